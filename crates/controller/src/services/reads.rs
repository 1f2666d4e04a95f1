//! When the cloud's balancers are read: all of them each period, and in between those that need it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::Backoff;
use kubemoor_core::cloud::CloudId;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::ClusterIdentity;
use kubemoor_core::services::ObservedBalancers;
use kubemoor_core::{Finding, World};
use kubemoor_provider::{BalancerWriter, ObserveRequest};

use crate::clouds::CloudHandle;

/// Services that need a read within this time of each other share one.
const GATHERING: Duration = Duration::from_millis(25);
/// The most reads under way at once, not counting the routine one.
const CONCURRENT_READS: usize = 2;
/// How many requested (not routine) reads stay cached for later plans. The limit saves memory: each can hold lists of
/// the whole project, and hundreds are made while many Services are new.
const KEPT_READS: usize = 4;
const FIRST_RETRY: Duration = Duration::from_secs(1);

pub(super) type ReadOutcome = Result<Arc<dyn ObservedBalancers>, Finding>;

#[derive(Default)]
pub(super) struct ReadSchedule {
    wanted: BTreeSet<String>,
    wanted_since: Timestamp,
    /// The Services in a read other than the routine one.
    awaited: BTreeSet<String>,
    under_way: usize,
    /// When each of the cached reads began. See `KEPT_READS`.
    kept: VecDeque<Timestamp>,
    is_routine_under_way: bool,
    routine_at: Option<Timestamp>,
    /// While reads fail: the time of the last failure, and the number of failures in a row.
    failures: Option<(Timestamp, u32)>,
}

/// The Services of one read.
pub(super) struct ReadBatch {
    keys: Vec<String>,
    is_routine: bool,
    began: Timestamp,
}

pub(crate) struct BatchRead {
    pub(super) cloud: CloudId,
    keys: Vec<String>,
    /// As they were when the read began.
    pub(super) services: Vec<Service>,
    pub(super) is_routine: bool,
    pub(super) began: Timestamp,
    pub(super) outcome: ReadOutcome,
}

impl ReadSchedule {
    pub fn want(&mut self, key: &str, now: Timestamp) {
        if self.wanted.is_empty() {
            self.wanted_since = now;
        }
        if !self.awaited.contains(key) {
            self.wanted.insert(key.to_owned());
        }
    }

    pub fn forget(&mut self, key: &str) {
        self.wanted.remove(key);
    }

    fn wanted_due(&self, pace: Duration) -> Option<Timestamp> {
        let retry = |(failed, count): (Timestamp, u32)| {
            failed + Backoff::new(FIRST_RETRY, pace).delay(count - 1, failed)
        };
        let due = (self.wanted_since + GATHERING).max(self.failures.map(retry).unwrap_or_default());
        (!self.wanted.is_empty() && self.under_way < CONCURRENT_READS).then_some(due)
    }

    fn routine_due(&self, pace: Duration) -> Option<Timestamp> {
        self.routine_at.filter(|_| !self.is_routine_under_way).map(|last| last + pace)
    }

    pub fn next_due(&self, pace: Duration) -> Option<Timestamp> {
        self.wanted_due(pace).into_iter().chain(self.routine_due(pace)).min()
    }

    /// `all` are the Services that a routine read would cover; `pace` is the time between two.
    pub fn next_batch<'a>(
        &mut self,
        all: impl Iterator<Item = &'a String>,
        pace: Duration,
        now: Timestamp,
    ) -> Option<ReadBatch> {
        self.routine_at.get_or_insert(now);
        if self.wanted_due(pace).is_some_and(|due| due <= now) {
            let keys: Vec<_> = std::mem::take(&mut self.wanted).into_iter().collect();
            self.awaited.extend(keys.iter().cloned());
            self.under_way += 1;
            return Some(ReadBatch { keys, is_routine: false, began: now });
        }
        self.routine_due(pace).filter(|&due| due <= now)?;
        self.routine_at = Some(now);
        let is_covered = |key: &&String| self.wanted.contains(*key) || self.awaited.contains(*key);
        let keys: Vec<_> = all.filter(|key| !is_covered(key)).cloned().collect();
        self.is_routine_under_way = !keys.is_empty();
        self.is_routine_under_way.then_some(ReadBatch { keys, is_routine: true, began: now })
    }

    /// If more reads are now kept than allowed, returns the time before which they are to be evicted.
    pub fn finish(&mut self, read: &BatchRead, now: Timestamp) -> Option<Timestamp> {
        if read.is_routine {
            self.is_routine_under_way = false;
        } else {
            self.under_way -= 1;
            for key in &read.keys {
                self.awaited.remove(key);
            }
            self.kept.extend(read.outcome.is_ok().then_some(read.began));
        }
        let count = self.failures.map_or(0, |(_, count)| count).saturating_add(1);
        self.failures = read.outcome.is_err().then_some((now, count));
        let has_too_many = self.kept.len() > KEPT_READS;
        self.kept.pop_front_if(|_| has_too_many)?;
        self.kept.iter().copied().min()
    }
}

impl ReadBatch {
    pub fn take(
        self,
        world: &World,
        cloud: &CloudHandle<dyn BalancerWriter>,
        identity: ClusterIdentity,
        period: Duration,
    ) -> impl Future<Output = BatchRead> + use<> {
        let Self { keys, is_routine, began } = self;
        let services = keys.iter().filter_map(|key| world.cluster.services.get(key).cloned()).collect();
        let request = ObserveRequest { services, identity, is_routine, period };
        let (api, title) = (Arc::clone(&cloud.api), cloud.profile.title.clone());
        let cloud = cloud.profile.cloud.clone();
        async move {
            let outcome = api.observe(&request).await.map_err(|error| error.finding(&title));
            BatchRead { cloud, keys, services: request.services, is_routine, began, outcome }
        }
    }
}
