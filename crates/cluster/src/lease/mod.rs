//! Leader election on a Lease.

mod annotations;
mod board;
mod presence;
mod record;
mod rules;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

pub use self::annotations::LeaseAnnotations;
pub use self::board::FindingsBoard;
use self::presence::LeasePresence;
use self::record::{LeaseObject, LeaseRecord};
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
    /// False under `--leader-elect=false`. The Lease then only keeps Kubemoor's own processes apart: one that may
    /// not take it works without it, and one that cannot renew it pauses and does not exit.
    pub is_required: bool,
}

/// Whether this process may write. It lapses by itself, so a process that was frozen cannot act
/// before it has learned that it lost the Lease.
#[derive(Clone)]
pub struct Leadership {
    /// `None` for a process that works without a Lease.
    held_until: Arc<Mutex<Option<Instant>>>,
    is_elected: bool,
}

impl Leadership {
    /// For a process that runs with no Lease.
    pub fn uncontested() -> Self {
        Self { held_until: Arc::default(), is_elected: false }
    }

    pub fn is_held(&self) -> bool {
        self.until().is_none_or(|until| Instant::now() < until)
    }

    /// Whether leadership comes from the same Lease that a Go controller with the same flags would compete for.
    pub fn is_elected(&self) -> bool {
        self.is_elected
    }

    fn until(&self) -> Option<Instant> {
        *self.held_until.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set_until(&self, until: Option<Instant>) {
        *self.held_until.lock().unwrap_or_else(PoisonError::into_inner) = until;
    }
}

pub struct Elector {
    record: LeaseRecord,
    options: ElectionOptions,
    observation: Observation,
    presence: Option<LeasePresence>,
    /// As we last wrote it. Renewing from it saves a read.
    written: Option<LeaseObject>,
    last_try: Instant,
    leadership: Leadership,
}

impl Elector {
    pub fn new(cluster: &Cluster, mut options: ElectionOptions) -> Self {
        let (namespace, name, now) = (options.namespace.clone(), options.name.clone(), Instant::now());
        Self {
            record: LeaseRecord { cluster: cluster.clone(), namespace, name },
            observation: Observation::default(),
            presence: (!options.is_required)
                .then(|| LeasePresence::announce(&mut options.identity))
                .flatten(),
            written: None,
            last_try: now,
            leadership: Leadership {
                held_until: Arc::new(Some(now).into()),
                is_elected: options.is_required,
            },
            options,
        }
    }

    pub fn annotations(&self) -> LeaseAnnotations {
        LeaseAnnotations(self.record.clone())
    }

    pub fn findings_board(&self) -> FindingsBoard {
        let (holder, leadership) = (self.options.identity.clone(), self.leadership.clone());
        FindingsBoard { lease: self.annotations(), holder, leadership }
    }

    /// Waits until this process holds the Lease. `report` is called after each attempt, with its error or `None`.
    pub async fn acquire(&mut self, report: impl Fn(Option<&ApiError>)) -> Leadership {
        let mut last_seen = None;
        loop {
            let outcome = self.attempt().await;
            if self.does_without(&outcome) {
                report(None);
                return self.leadership.clone();
            }
            report(outcome.as_ref().err().filter(|error| **error != ApiError::Conflict));
            let lease = self.title();
            match &outcome {
                Ok(None) => {
                    tracing::info!(lease, identity = self.options.identity, "became the leader");
                    return self.leadership.clone();
                }
                _ if last_seen.as_ref() == Some(&outcome) => {}
                Ok(Some(holder)) => tracing::info!(lease, ?holder, "another process leads; standing by"),
                Err(ApiError::Conflict) => {}
                Err(error) => tracing::warn!(lease, %error, "cannot take part in the election; still trying"),
            }
            last_seen = Some(outcome);
            sleep_until(self.last_try + self.options.retry_period).await;
        }
    }

    /// Renews the Lease until it is lost, and then says why.
    pub async fn hold(&mut self) -> String {
        let (mut last_error, mut is_paused) = (None, false);
        while let Some(deadline) = self.leadership.until() {
            let is_required = self.options.is_required;
            let renewal = async {
                sleep_until(self.last_try + self.options.retry_period).await;
                self.attempt().await
            };
            let outcome = if is_required { timeout_at(deadline, renewal).await } else { Ok(renewal.await) };
            match outcome {
                Ok(outcome) if self.does_without(&outcome) => {}
                Ok(Ok(None)) => (last_error, is_paused) = (None, false),
                Ok(Ok(Some(holder))) => return format!("{holder:?} has taken it"),
                Ok(Err(error)) => {
                    if !self.leadership.is_held() && !std::mem::replace(&mut is_paused, true) {
                        tracing::warn!(lease = self.title(), %error, "nothing is written until the Lease is renewed");
                    }
                    last_error = Some(error);
                }
                Err(_) => {
                    let cause = last_error.map(|error| format!(": {error}")).unwrap_or_default();
                    return format!(
                        "it could not be renewed within {:?}{cause}",
                        self.options.renew_deadline
                    );
                }
            }
        }
        std::future::pending().await
    }

    /// Hands the Lease over at once, so that the next leader need not wait for it to expire.
    pub async fn release(&mut self) {
        if self.leadership.until().is_none() {
            return;
        }
        self.leadership.set_until(Some(Instant::now()));
        let release = async {
            let mut lease = self.record.read().await?;
            if rules::is_held_by(&lease.spec, &self.options.identity) {
                (lease.spec.holder_identity, lease.spec.lease_duration_seconds) =
                    (Some(String::new()), Some(1));
                self.record.write(lease).await?;
            }
            Ok::<_, ApiError>(())
        };
        if !matches!(timeout(RELEASE_DEADLINE, release).await, Ok(Ok(()))) {
            tracing::warn!("could not release the Lease; it will expire");
        }
    }

    fn title(&self) -> String {
        format!("{}/{}", self.options.namespace, self.options.name)
    }

    /// Switches to working without the Lease if it is optional and the API server denies access. Returns whether it
    /// did.
    fn does_without(&self, outcome: &Result<Option<String>, ApiError>) -> bool {
        match outcome {
            Err(ApiError::Forbidden(cause) | ApiError::Refused(cause) | ApiError::NotFound(cause))
                if !self.options.is_required =>
            {
                tracing::info!(
                    lease = self.title(),
                    cause,
                    "working without a Lease, so run only one pod, or let its role get, create and update leases"
                );
                self.leadership.set_until(None);
                true
            }
            _ => false,
        }
    }

    /// Takes or renews the Lease, or returns who holds it. As in client-go, one try gets half of the renew
    /// deadline, so that a request which hangs leaves time for another.
    async fn attempt(&mut self) -> Result<Option<String>, ApiError> {
        self.last_try = Instant::now();
        let deadline = self.options.renew_deadline / 2;
        let tries = async {
            // The copy that we wrote is stale if someone has annotated the Lease, or has deleted it.
            if let Some(written) = self.written.take() {
                match self.claim(written).await {
                    Err(ApiError::Conflict | ApiError::NotFound(_)) => {}
                    outcome => return outcome,
                }
            }
            let present = self.record.read().await?;
            self.claim(present).await
        };
        let outcome = timeout(deadline, tries).await;
        outcome.unwrap_or_else(|_| {
            self.record.cluster.pool.discard();
            Err(ApiError::Unavailable("the API server does not answer".to_owned()))
        })
    }

    async fn claim(&mut self, mut lease: LeaseObject) -> Result<Option<String>, ApiError> {
        let ElectionOptions { identity, lease_duration, renew_deadline, .. } = &self.options;
        let has_ended =
            |holder: &str| self.presence.as_ref().is_some_and(|presence| presence.has_ended(holder));
        if let Some(rival) = self.observation.rival(&lease.spec, identity).filter(|rival| !has_ended(rival)) {
            self.leadership.set_until(Some(self.last_try));
            return Ok(Some(rival.to_owned()));
        }
        let previous = lease.exists().then_some(&lease.spec);
        lease.spec = rules::held(previous, identity, *lease_duration, Timestamp::now());
        self.written = Some(self.record.write(lease).await?);
        self.leadership.set_until(Some(self.last_try + *renew_deadline));
        Ok(None)
    }
}
