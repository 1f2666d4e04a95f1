//! Lists one kind, and then follows its changes, as client-go's reflector does.
//!
//! kube-runtime's watcher cannot do this job. It fails a whole list on one byte that is not UTF-8, which any user can
//! put in an object's `managedFields`. It reads only JSON. And after etcd is restored, it waits on a resource version
//! that lies in the future.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ListParams, WatchParams};
use kubemoor_core::Backoff;
use kubemoor_core::cluster::OddObject;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::events::{self, Events, FrameDecoder};
use super::timing::FIRST_RETRY;
use super::{Update, WatchChange, WatchProgress, is_older};
use crate::call::{MAX_RETRY_AFTER, accepting_protobuf};
use crate::decode::{self, Decoded};
use crate::error::Failure;
use crate::watch_event::WatchEvent;
use crate::wire::Wire;
use crate::{ApiError, Cluster};

/// Kept small because a page is in memory twice while it is decoded, which sets the process's peak memory.
const PAGE_SIZE: u32 = 200;
/// The API server itself gives up on a list after a minute.
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
/// After this many watches in a row end in an error, the resource version is assumed to be bad, and the kind is
/// relisted.
const MAX_BROKEN_WATCHES: u32 = 3;

pub(super) struct Watcher<W: Wire> {
    cluster: Cluster,
    from_protobuf: Option<FrameDecoder<W>>,
    progress: WatchProgress,
    phase: Phase<W>,
    /// Where a watch is resumed. It is empty until the first page has come.
    version: String,
    /// What is ready to be reported.
    updates: VecDeque<Update<W::Model>>,
    /// The objects that cannot be decoded in full, by key.
    odd: BTreeMap<String, OddObject>,
    /// The earliest time for the next request.
    pub(super) not_before: Instant,
    /// How many back-off pauses there have been since a watch last worked.
    pauses: u32,
    broken_watches: u32,
    failing_since: Option<Instant>,
    is_interrupted: bool,
}

enum Phase<W> {
    Starting,
    Listing {
        token: Option<String>,
        has_objects: bool,
    },
    /// The server has been away, and may have come back with a restored etcd.
    CheckingVersion,
    Opening,
    Watching {
        events: Events<W>,
        opened: Instant,
    },
}

impl<W: Wire> Watcher<W> {
    pub fn new(cluster: &Cluster, from_protobuf: Option<FrameDecoder<W>>, progress: WatchProgress) -> Self {
        Self {
            cluster: cluster.clone(),
            from_protobuf,
            progress,
            phase: Phase::Starting,
            version: String::new(),
            updates: VecDeque::new(),
            odd: BTreeMap::new(),
            not_before: Instant::now(),
            pauses: 0,
            broken_watches: 0,
            failing_since: None,
            is_interrupted: false,
        }
    }

    pub async fn next(&mut self) -> Update<W::Model> {
        loop {
            if let Some(update) = self.updates.pop_front() {
                return update;
            }
            let outcome = match &mut self.phase {
                Phase::Watching { events, opened } => {
                    let (opened, deadline) = (*opened, self.cluster.watch_timing.watch_deadline());
                    let event = timeout_at(opened + deadline, events.next()).await;
                    self.take(event.ok(), opened)
                }
                // Boxed, or the rare requests would make every event's future as large as theirs.
                _ => Box::pin(self.request()).await,
            };
            outcome.unwrap_or_else(|failure| self.recover(failure));
        }
    }

    async fn request(&mut self) -> Result<(), Failure> {
        if Instant::now() < self.not_before {
            sleep_until(self.not_before).await;
        }
        match &self.phase {
            Phase::Starting => {
                self.odd.clear();
                self.phase = Phase::Listing { token: None, has_objects: false };
                self.report(WatchChange::ListBegun);
                Ok(())
            }
            Phase::Listing { token, has_objects } => self.read_page(token.clone(), *has_objects).await,
            Phase::CheckingVersion => self.check_version().await,
            Phase::Opening | Phase::Watching { .. } => self.open_watch().await,
        }
    }

    async fn read_page(&mut self, continue_token: Option<String>, had_objects: bool) -> Result<(), Failure> {
        let request =
            W::requests().list(&ListParams { continue_token, ..ListParams::default().limit(PAGE_SIZE) });
        let page =
            decode::page::<W>(W::KIND, &self.cluster.call(request).within(PAGE_DEADLINE).bytes().await?)?;
        self.failing_since = None;
        self.advance_to(&page.version);
        let has_objects = had_objects || page.items.iter().any(|item| !matches!(item, Decoded::LeftOut(..)));
        for item in page.items {
            let (key, _, model) = self.unpack(item);
            self.updates.push_back(match model {
                Some(model) => Update::Change(WatchChange::Listed(key, model)),
                None => Update::Skipped(key),
            });
        }
        if page.next.is_some() {
            self.phase = Phase::Listing { token: page.next, has_objects };
            return Ok(());
        }
        self.report_odd();
        match self.odd.values().next().filter(|_| !has_objects) {
            // To go on as if there were no Nodes would take every target off every load balancer.
            Some(odd) => {
                let cause = format!("no {} can be decoded: {}", W::KIND, odd.finding().message);
                self.pause();
                self.fail(ApiError::Refused(cause));
            }
            None => {
                (self.phase, self.is_interrupted, self.broken_watches) = (Phase::Opening, false, 0);
                self.report(WatchChange::ListDone);
            }
        }
        Ok(())
    }

    /// Relists if the server's resource version is older than ours. That happens when etcd is restored from a backup,
    /// and a watch from a future version would stay silent.
    async fn check_version(&mut self) -> Result<(), Failure> {
        let body = self.cluster.call(W::requests().list(&ListParams::default().limit(1))).bytes().await?;
        let latest = decode::page::<IgnoredAny>(W::KIND, &body)?.version;
        self.phase = if is_older(&latest, Some(&self.version)) { Phase::Starting } else { Phase::Opening };
        Ok(())
    }

    async fn open_watch(&mut self) -> Result<(), Failure> {
        let params = WatchParams::default().timeout(self.cluster.watch_timing.watch_seconds);
        let request = W::requests().watch(&params, &self.version);
        let request = if self.from_protobuf.is_some() { accepting_protobuf(request) } else { request };
        let (response, _) = self.cluster.call(request).open().await?;
        let opened = Instant::now();
        self.phase = Phase::Watching { events: events::of(response, self.from_protobuf), opened };
        (self.not_before, self.failing_since) = (opened + FIRST_RETRY, None);
        self.progress.reach(&self.version);
        if std::mem::take(&mut self.is_interrupted) {
            self.updates.push_back(Update::Resumed);
        }
        Ok(())
    }

    /// Takes the next event, the end of the watch, or `None` if neither came in time.
    fn take(&mut self, next: Option<Option<WatchEvent<W>>>, opened: Instant) -> Result<(), Failure> {
        match next {
            None => {
                tracing::info!(kind = W::KIND, "a watch has gone silent; resuming it on a new connection");
                self.cluster.pool.discard();
                self.phase = Phase::CheckingVersion;
            }
            Some(None) => {
                self.phase = Phase::Opening;
                if opened.elapsed() < FIRST_RETRY {
                    self.pause();
                    return Ok(());
                }
            }
            Some(Some(WatchEvent::Error(failure, wait))) => {
                self.broken_watches += 1;
                self.not_before = Instant::now() + wait.min(MAX_RETRY_AFTER);
                return Err(failure);
            }
            Some(Some(WatchEvent::Bookmark(version))) => self.advance_to(&version),
            Some(Some(WatchEvent::Applied(object))) => self.take_object(object, false),
            Some(Some(WatchEvent::Deleted(object))) => self.take_object(object, true),
        }
        self.pauses = 0;
        self.broken_watches = 0;
        Ok(())
    }

    fn take_object(&mut self, object: Decoded<W>, is_deleted: bool) {
        let (odd_before, is_odd) = (self.odd.len(), !matches!(object, Decoded::Whole(_)));
        let (key, version, model) = self.unpack(object);
        self.advance_to(&version);
        if is_deleted {
            self.odd.remove(&key);
            self.report(WatchChange::Removed(key));
        } else if let Some(model) = model {
            self.report(WatchChange::Applied(key, model));
        }
        if is_odd || odd_before != self.odd.len() {
            self.report_odd();
        }
    }

    /// Notes whether the object is odd, and returns its key, its version and its model.
    fn unpack(&mut self, object: Decoded<W>) -> (String, String, Option<W::Model>) {
        let (wire, odd) = match object {
            Decoded::Whole(wire) => (wire, None),
            Decoded::Partial(wire, odd) => (wire, Some(odd)),
            Decoded::LeftOut(odd, version) => {
                let key = odd.key();
                self.odd.insert(key.clone(), *odd);
                return (key, version, None);
            }
        };
        let (key, version) = wire.identity();
        match odd {
            Some(odd) => self.odd.insert(key.clone(), *odd),
            None => self.odd.remove(&key),
        };
        (key, version.to_owned(), Some(wire.reduce()))
    }

    /// Backs off after a failure. The watch or list resumes where it was, unless its resource version is no longer
    /// usable.
    fn recover(&mut self, failure: Failure) {
        self.pause();
        let (is_expired, is_busy) = match &failure {
            Failure::Status { code, message } => {
                (*code == 410 || message.contains("Too large resource version"), *code == 429)
            }
            _ => (false, false),
        };
        let error = ApiError::from(failure);
        if !matches!(error, ApiError::Unavailable(_)) {
            return self.fail(error);
        }
        match self.phase {
            _ if is_expired => self.phase = Phase::Starting,
            Phase::Starting | Phase::Listing { .. } | Phase::CheckingVersion => {}
            _ if !is_busy && self.broken_watches >= MAX_BROKEN_WATCHES => self.phase = Phase::Starting,
            _ => self.phase = if is_busy { Phase::Opening } else { Phase::CheckingVersion },
        }
        let failing_for = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        if self.version.is_empty() || failing_for >= self.cluster.watch_timing.tolerance() {
            self.progress.reach("");
            self.is_interrupted = true;
            self.updates.push_back(Update::Interrupted(error));
        }
    }

    fn fail(&mut self, error: ApiError) {
        self.advance_to("");
        (self.phase, self.is_interrupted) = (Phase::Starting, false);
        self.report(WatchChange::Failed(error));
    }

    fn pause(&mut self) {
        let now = Instant::now();
        let backoff = Backoff::new(FIRST_RETRY, self.cluster.watch_timing.slowest_retry);
        self.not_before = self.not_before.max(now + backoff.delay(self.pauses, now));
        self.pauses = self.pauses.saturating_add(1);
    }

    fn report(&mut self, change: WatchChange<W::Model>) {
        self.updates.push_back(Update::Change(change));
    }

    fn report_odd(&mut self) {
        self.updates.push_back(Update::Odd(W::KIND, self.odd.values().cloned().collect()));
    }

    fn advance_to(&mut self, version: &str) {
        version.clone_into(&mut self.version);
        self.progress.reach(version);
    }
}
