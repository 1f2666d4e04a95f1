//! Asks the cloud for a batch of servers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kubemoor_cluster::ApiError;
use kubemoor_core::cloud::{Reason, WriteError};
use kubemoor_core::servers::{Report, ServerRecord, ServersSpec, Sighting};
use kubemoor_provider::{Mould, Order};

use super::executor::{Executor, api_reason, cloud_reason, write_reason};

const CONCURRENT_CREATIONS: usize = 50;
const NAME: &str = "__KUBEMOOR_SERVER_NAME__";
const TOKEN: &str = "__KUBEMOOR_BOOTSTRAP_TOKEN__";
/// A token outlives the time to join by this much, as clocks differ.
const TOKEN_MARGIN: Duration = Duration::from_secs(60);

/// A server that may exist must stay on record.
fn unsent(may_exist: bool, reason: Box<Reason>) -> Report {
    if may_exist { Report::Doubt(reason) } else { Report::NotSent(Some(reason)) }
}

impl Executor {
    pub(super) async fn create_all(&self, batch: Vec<(ServerRecord, bool)>) -> Vec<(ServerRecord, Report)> {
        let spec = self.group.servers().cloned().unwrap_or_default();
        let prepare = async {
            Ok::<_, Box<Reason>>((
                self.user_data(&spec).await?,
                self.maker.prepare(&spec).await.map_err(write_reason)?,
            ))
        };
        let (template, mould) = match prepare.await {
            Ok(prepared) => prepared,
            Err(reason) => {
                return batch
                    .into_iter()
                    .map(|(record, may_exist)| (record, unsent(may_exist, reason.clone())))
                    .collect();
            }
        };
        let (spec, template, mould, is_refused) =
            (&spec, template.as_deref(), &*mould, &AtomicBool::new(false));
        let create = |(record, may_exist): (ServerRecord, bool)| async move {
            if is_refused.load(Ordering::Relaxed) && !may_exist {
                return (record, Report::NotSent(None));
            }
            let report = match self.fill_in(spec, template, &record).await {
                Ok(user_data) => {
                    let order =
                        Order { record: &record, mark: &self.mark(&record), user_data: user_data.as_deref() };
                    self.create(mould, &order, may_exist).await
                }
                Err(reason) => unsent(may_exist, reason),
            };
            is_refused.fetch_or(matches!(report, Report::Refused(_) | Report::NotSent(_)), Ordering::Relaxed);
            (record, report)
        };
        stream::iter(batch).map(create).buffer_unordered(CONCURRENT_CREATIONS).collect().await
    }

    async fn create(&self, mould: &dyn Mould, order: &Order<'_>, may_exist: bool) -> Report {
        let find = || self.maker.find(order.record, order.mark);
        let found = if may_exist { find().await } else { Ok(None) };
        let made = match found {
            Err(error) => return Report::Doubt(cloud_reason(&error)),
            _ if !self.cluster_writer.writer.is_leader() => {
                return unsent(may_exist, api_reason(&ApiError::NotLeader));
            }
            Ok(Some(server)) => Ok(server),
            Ok(None) => match mould.create(order).await {
                // A proxy may have sent the request twice.
                Err(WriteError::Stale(_)) => match find().await {
                    Ok(Some(server)) => Ok(server),
                    Err(error) if may_exist => Err(error.into()),
                    Ok(None) | Err(_) => return Report::Taken,
                },
                made => made,
            },
        };
        let complete = async |server: Sighting| mould.complete(order, &server).await.map(|()| server);
        match async { complete(made?).await }.await {
            Ok(server) => Report::Seen(server),
            Err(WriteError::Refused(reason)) => Report::Refused(reason),
            Err(error) => Report::Doubt(write_reason(error)),
        }
    }

    async fn user_data(&self, spec: &ServersSpec) -> Result<Option<Vec<u8>>, Box<Reason>> {
        let Some(source) = &spec.user_data_secret else { return Ok(None) };
        let value =
            self.cluster.secret_value(&self.namespace, source).await.map_err(|error| api_reason(&error))?;
        let cause =
            || format!("there is no Secret {}/{} with the key {}", self.namespace, source.name, source.key);
        value
            .map(Some)
            .ok_or_else(|| Reason::because(cause(), "create it, or correct servers.userDataSecret"))
    }

    /// User data that is not text is passed on as it is.
    async fn fill_in(
        &self,
        spec: &ServersSpec,
        template: Option<&[u8]>,
        record: &ServerRecord,
    ) -> Result<Option<Vec<u8>>, Box<Reason>> {
        let Some(Ok(text)) = template.map(str::from_utf8) else { return Ok(template.map(<[u8]>::to_vec)) };
        let mut text = text.replace(NAME, &record.name);
        if text.contains(TOKEN) {
            let unasked =
                || Reason::because(format!("the user data has {TOKEN}"), "set servers.bootstrapToken");
            let group = &spec.bootstrap_token.as_ref().ok_or_else(unasked)?.group;
            let [id, secret] = [6, 16]
                .map(|length| String::from_iter(std::iter::repeat_with(random_character).take(length)));
            let expiry = Timestamp::now() + spec.join_timeout() + TOKEN_MARGIN;
            let made = self
                .cluster_writer
                .writer
                .create_bootstrap_token((&id, &secret), group, &record.name, expiry)
                .await;
            // An admission webhook's answer could quote the token.
            let scrubbed = |error| {
                let Reason { cause, fix } = *api_reason(&error);
                Reason::because(cause.replace(&secret, "[redacted]"), fix)
            };
            self.cluster_writer.count("bootstrap_token", made).map_err(scrubbed)?;
            text = text.replace(TOKEN, &format!("{id}.{secret}"));
        }
        Ok(Some(text.into_bytes()))
    }
}

/// A lower-case letter or a digit, each as likely as any other.
fn random_character() -> char {
    loop {
        let mut byte = [0];
        // It fails only by ending the process.
        if aws_lc_rs::rand::fill(&mut byte).is_ok()
            && let Some(character) = char::from_digit(u32::from(byte[0] % 64), 36)
        {
            return character;
        }
    }
}
