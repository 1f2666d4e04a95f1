//! When to read a cloud, write to it and back off, for one object: a Service's balancer, or a route table.
//!
//! ```text
//!                 a read that was asked for          a plan with work
//!    NeedsRead ───────────────────────────▶ Fresh ───────────────────▶ Writing
//!      ▲  │                                  ▲ │                          │
//!      │  │ a routine read         such a read │ │ any other plan         │
//!      │  └────────────────────────────────▶ Cached                       │
//!      └──────────────────────────────────────────────────────────────────┘
//!                             the writes have ended, however they went
//! ```
//!
//! Writes begin only in `Fresh`, and every write is followed by a read. So a lost answer or a slow list never
//! repeats or undoes a write. Nothing here outlives a restart, and nothing needs to.

mod attempts;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::{Timestamp, TimestampRound, Unit};

pub use self::attempts::{Attempts, Triage};
use crate::Finding;
use crate::cloud::{CloudChange, WriteError};

/// While a cloud fails, an object that needs no change is judged by its last read for this many periods. A short outage
/// then causes no write at all.
pub(crate) const OUTAGE_TOLERANCE: u32 = 10;
/// The usual pause before looking again at an object that is locked, or that the cloud is working on.
const FIRST_POLL: Duration = Duration::from_millis(250);
/// How long after a read ends it may still lead to writes. An object that waits longer in the queue is read again.
const FRESHNESS: Duration = Duration::from_secs(5);

/// `T` is what a read of the cloud yields.
#[derive(Debug)]
pub struct Reconciler<T> {
    state: ReconcileState<T>,
    /// Why the latest read failed, if it did.
    read_failure: Option<Finding>,
    /// When the last write ended. A read that began earlier may not show it.
    written_at: Timestamp,
    attempts: Attempts,
    /// Since when the cloud has been working on the object.
    awaiting_since: Option<Timestamp>,
    has_reported_obstacle: bool,
}

#[derive(Debug, Default)]
enum ReconcileState<T> {
    /// Nothing has been read since the last write.
    #[default]
    NeedsRead,
    /// Read on request, and not yet acted on.
    Fresh(Read<T>),
    /// Recent enough for reporting status, but a new read is needed before any write.
    Cached(Read<T>),
    Writing,
}

/// One read of the cloud.
#[derive(Clone, Debug)]
pub struct Read<T> {
    pub observed: T,
    pub began: Timestamp,
    pub ended: Timestamp,
    /// Whether this is the periodic read, which may use cached values for facts that rarely change.
    pub is_routine: bool,
}

/// The result of planning from [`Reconciler::observed`].
#[derive(Clone, Copy, Debug)]
pub struct Planned<'a> {
    pub changes: &'a [CloudChange],
    /// The cloud is still working on the object.
    pub awaits_cloud: bool,
    pub lock: Lock,
}

/// Whether another reconciler writes to the same object, as Services that share a balancer do.
#[derive(Clone, Copy, Debug)]
pub enum Lock {
    Held,
    FreeSince(Timestamp),
}

impl Lock {
    pub const UNSHARED: Self = Self::FreeSince(Timestamp::UNIX_EPOCH);
}

/// What to do next.
#[derive(Debug)]
pub enum Next {
    Read,
    /// A write is under way. Plan again at this time.
    Wait(Timestamp),
    /// Make the changes at these positions, then call [`Reconciler::finish_writes`].
    Write(Vec<usize>),
    /// Nothing can be written now: all is done, the cloud is working, or the changes are backing off.
    Report(ReconcileStatus),
}

#[derive(Debug)]
pub struct ReconcileStatus {
    pub triage: Triage,
    /// For how long the cloud has been working on the object.
    pub awaited: Duration,
    /// Whether the read would have allowed a write. A finalizer comes off only on such a read.
    pub is_fresh: bool,
    pub needs_read: bool,
    /// The read is too old to report status from. If reads are failing, the failure is reported instead.
    pub is_outdated: bool,
    /// When to plan again, for a retry or a poll.
    pub wake_at: Option<Timestamp>,
}

/// The nearest multiple of `FIRST_POLL`, so that objects which wait together are polled in one read.
fn on_the_beat(due: Timestamp) -> Timestamp {
    let beat = TimestampRound::new().smallest(Unit::Millisecond).increment(FIRST_POLL.subsec_millis().into());
    due.round(beat).unwrap_or(due)
}

impl<T> Reconciler<T> {
    /// Reads that began before `now` are ignored, as someone may have written since.
    pub fn new(now: Timestamp) -> Self {
        Self {
            state: ReconcileState::NeedsRead,
            read_failure: None,
            written_at: now,
            attempts: Attempts::default(),
            awaiting_since: None,
            has_reported_obstacle: false,
        }
    }

    fn last_read(&self) -> Option<&Read<T>> {
        match &self.state {
            ReconcileState::Fresh(read) | ReconcileState::Cached(read) => Some(read),
            ReconcileState::NeedsRead | ReconcileState::Writing => None,
        }
    }

    /// The last read, to plan from. `None` means that a read is needed first.
    pub fn observed(&self) -> Option<&T> {
        self.last_read().map(|read| &read.observed)
    }

    pub fn read_failure(&self) -> Option<&Finding> {
        self.read_failure.as_ref()
    }

    pub fn attempts(&self) -> &Attempts {
        &self.attempts
    }

    pub fn is_writing(&self) -> bool {
        matches!(self.state, ReconcileState::Writing)
    }

    /// Forgets what was read and tried, for when the desired state or the credentials have changed.
    pub fn reset(&mut self) {
        self.attempts = Attempts::default();
        if !self.is_writing() {
            self.state = ReconcileState::NeedsRead;
        }
    }

    /// Reads may end in any order. One that could be older than what is known is dropped.
    pub fn finish_read(&mut self, outcome: Result<Read<T>, Finding>) {
        let read = match outcome {
            Ok(read) => read,
            Err(failure) => return self.read_failure = Some(failure),
        };
        self.read_failure = None;
        let known_until = self.last_read().map_or(self.written_at, |last| last.began);
        if read.began >= known_until && !self.is_writing() {
            self.state =
                if read.is_routine { ReconcileState::Cached(read) } else { ReconcileState::Fresh(read) };
        }
    }

    /// Frees the memory of a requested (not periodic) read that began before `time` and has already been planned from.
    pub fn evict_before(&mut self, time: Timestamp) {
        if matches!(&self.state, ReconcileState::Cached(read) if !read.is_routine && read.began < time) {
            self.state = ReconcileState::NeedsRead;
        }
    }

    fn may_write(&self, lock: Lock, now: Timestamp) -> bool {
        let (ReconcileState::Fresh(read), Lock::FreeSince(unlocked)) = (&self.state, lock) else {
            return false;
        };
        unlocked <= read.began && now <= read.ended + FRESHNESS
    }

    /// Returns the triage if every change that is left to try has failed before, at most once between two writes.
    ///
    /// When a read and a write take longer than the back-off, some change is always due. [`Self::next`] would then
    /// never return a report, and the failure would never be shown.
    pub fn take_obstacle(&mut self, planned: Planned<'_>, now: Timestamp) -> Option<Triage> {
        if self.has_reported_obstacle || planned.awaits_cloud || !self.may_write(planned.lock, now) {
            return None;
        }
        let triage = self.attempts.triage(planned.changes, now);
        self.has_reported_obstacle =
            !triage.runnable.is_empty() && !triage.obstacles.is_empty() && !triage.is_under_way;
        self.has_reported_obstacle.then_some(triage)
    }

    /// Takes a plan that was made from [`Self::observed`]. Only the first plan from each read can lead to writes.
    pub fn next(&mut self, planned: Planned<'_>, period: Duration, now: Timestamp) -> Next {
        if self.is_writing() {
            return Next::Wait(now + FIRST_POLL);
        }
        let is_fresh = self.may_write(planned.lock, now);
        let (ReconcileState::Fresh(read) | ReconcileState::Cached(read)) = std::mem::take(&mut self.state)
        else {
            return Next::Read;
        };
        let Read { began, ended, .. } = read;
        if matches!(planned.lock, Lock::FreeSince(unlocked) if unlocked > began) {
            return Next::Read;
        }
        self.state = ReconcileState::Cached(read);
        if matches!(planned.lock, Lock::Held) {
            return Next::Wait(now + FIRST_POLL);
        }

        // While the cloud is working, the plan omits changes that are still needed, so keep their retry state.
        if !planned.awaits_cloud {
            self.attempts.keep_only(planned.changes, now);
        }
        let triage = self.attempts.triage(planned.changes, now);
        let has_work = !triage.runnable.is_empty();
        if has_work && is_fresh {
            self.state = ReconcileState::Writing;
            self.awaiting_since = None;
            self.has_reported_obstacle = false;
            return Next::Write(triage.runnable);
        }

        self.awaiting_since = planned.awaits_cloud.then(|| self.awaiting_since.unwrap_or(now));
        // The longer the cloud has taken, the less often it is asked.
        let poll_at = self.awaiting_since.map(|since| {
            on_the_beat(ended + (ended.duration_since(since).unsigned_abs() / 4).min(period).max(FIRST_POLL))
        });
        let needs_read = has_work || poll_at.is_some_and(|due| due <= now);
        Next::Report(ReconcileStatus {
            awaited: self
                .awaiting_since
                .map_or(Duration::ZERO, |since| now.duration_since(since).unsigned_abs()),
            is_fresh,
            needs_read,
            is_outdated: needs_read || began + period * OUTAGE_TOLERANCE < now,
            wake_at: poll_at.into_iter().chain(triage.retry_at).filter(|&due| due > now).min(),
            triage,
        })
    }

    /// Takes the changes that were tried, each with its error.
    pub fn finish_writes(
        &mut self,
        tried: impl IntoIterator<Item = (CloudChange, Option<WriteError>)>,
        period: Duration,
        now: Timestamp,
    ) {
        for (change, error) in tried {
            self.attempts.record(&change, error, period, now);
        }
        self.state = ReconcileState::NeedsRead;
        self.written_at = now;
    }
}
