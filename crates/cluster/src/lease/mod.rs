//! Leader election on a Lease, with only `get`, `create` and `update`.

mod rules;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{ObjectMeta, PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::rules::Observation;
use crate::{ApiError, Cluster};

const RELEASE_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct ElectionOptions {
    pub namespace: String,
    pub name: String,
    /// Unique to this process.
    pub identity: String,
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// Whether this process may write. It lapses by itself, so a process that was frozen cannot act
/// before it has learned that it lost the Lease.
#[derive(Clone)]
pub struct Leadership(Option<Arc<Mutex<Instant>>>);

impl Leadership {
    /// For a process that runs with no election.
    pub fn uncontested() -> Self {
        Self(None)
    }

    pub fn is_held(&self) -> bool {
        self.0
            .as_ref()
            .is_none_or(|until| Instant::now() < *until.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

pub struct Elector {
    api: Api<Lease>,
    options: ElectionOptions,
    observation: Observation,
    /// As we last wrote it. Renewing from it saves a read.
    written: Option<Lease>,
    held_until: Arc<Mutex<Instant>>,
}

impl Elector {
    pub fn new(cluster: &Cluster, options: ElectionOptions) -> Self {
        let api = Api::namespaced(cluster.client.clone(), &options.namespace);
        let held_until = Arc::new(Mutex::new(Instant::now()));
        Self { api, options, observation: Observation::default(), written: None, held_until }
    }

    /// Waits until the Lease is ours. `report` hears of each try's error, or that it had none.
    pub async fn acquire(&mut self, report: impl Fn(Option<&ApiError>)) -> Leadership {
        let mut last_seen = None;
        loop {
            let outcome = timeout(self.options.renew_deadline, self.attempt()).await;
            let outcome = outcome
                .unwrap_or_else(|_| Err(ApiError::Unavailable("the API server does not answer".to_owned())));
            report(outcome.as_ref().err().filter(|error| **error != ApiError::Conflict));
            let lease = format!("{}/{}", self.options.namespace, self.options.name);
            match &outcome {
                Ok(None) => {
                    tracing::info!(lease, identity = self.options.identity, "became the leader");
                    return Leadership(Some(Arc::clone(&self.held_until)));
                }
                _ if last_seen.as_ref() == Some(&outcome) => {}
                Ok(Some(holder)) => tracing::info!(lease, ?holder, "another process leads; standing by"),
                Err(ApiError::Conflict) => {}
                Err(error) => tracing::warn!(lease, %error, "cannot take part in the election; still trying"),
            }
            last_seen = Some(outcome);
            sleep(self.options.retry_period).await;
        }
    }

    /// Renews the Lease until it is lost, and then says why.
    pub async fn hold(&mut self) -> String {
        let mut last_error = None;
        loop {
            let deadline = *self.held_until.lock().unwrap_or_else(PoisonError::into_inner);
            let retry_period = self.options.retry_period;
            let renewal = async {
                sleep(retry_period).await;
                self.attempt().await
            };
            match timeout_at(deadline, renewal).await {
                Ok(Ok(None)) => last_error = None,
                Ok(Ok(Some(holder))) => return format!("{holder:?} has taken it"),
                Ok(Err(error)) => last_error = Some(error),
                Err(_) => {
                    let cause = last_error.map(|error| format!(": {error}")).unwrap_or_default();
                    return format!(
                        "it could not be renewed within {:?}{cause}",
                        self.options.renew_deadline
                    );
                }
            }
        }
    }

    /// Hands the Lease over at once, so that the next leader need not wait for it to expire.
    pub async fn release(&mut self) {
        self.set_held_until(Instant::now());
        let release = async {
            let mut lease = self.api.get(&self.options.name).await?;
            if let Some(spec) =
                lease.spec.as_mut().filter(|spec| rules::is_held_by(spec, &self.options.identity))
            {
                (spec.holder_identity, spec.lease_duration_seconds) = (Some(String::new()), Some(1));
                self.api.replace(&self.options.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, ApiError>(())
        };
        if !matches!(timeout(RELEASE_DEADLINE, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the Lease; it will expire");
        }
    }

    fn set_held_until(&self, until: Instant) {
        *self.held_until.lock().unwrap_or_else(PoisonError::into_inner) = until;
    }

    /// Takes or renews the Lease, or returns who holds it.
    async fn attempt(&mut self) -> Result<Option<String>, ApiError> {
        let (ElectionOptions { name, identity, lease_duration, renew_deadline, .. }, began) =
            (&self.options, Instant::now());
        let present = match self.written.take() {
            Some(lease) => Some(lease),
            None => self.api.get_opt(name).await?,
        };
        let spec = present.as_ref().and_then(|lease| lease.spec.as_ref());
        if let Some(rival) = spec.and_then(|spec| self.observation.rival(spec, identity)) {
            let rival = rival.to_owned();
            self.set_held_until(began);
            return Ok(Some(rival));
        }
        let spec = Some(rules::held(spec, identity, *lease_duration, Timestamp::now()));
        let params = PostParams::default();
        self.written = Some(match present {
            Some(Lease { metadata, .. }) => {
                self.api.replace(name, &params, &Lease { metadata, spec }).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                self.api.create(&params, &Lease { metadata, spec }).await?
            }
        });
        self.set_held_until(began + *renew_deadline);
        Ok(None)
    }
}
