//! When to try a change again.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::Backoff;
use crate::cloud::{ChangeKey, CloudChange, Reason, WriteError};

/// A change is reported as an obstacle after this many tries, or at once if the cloud refuses it.
const QUIET_TRIES: u32 = 3;
/// The longest pause between two tries, in periods.
const SLOWEST_RETRY: u32 = 10;

/// The retry state of each change that one object still needs.
#[derive(Clone, Debug, Default)]
pub struct Attempts(BTreeMap<ChangeKey, Attempt>);

#[derive(Clone, Debug)]
struct Attempt {
    count: u32,
    retry_at: Timestamp,
    /// `None`: the cloud accepted it.
    error: Option<WriteError>,
    node: Option<String>,
}

/// A list of changes, sorted by what can be done about each now. Numbers are positions in the list.
#[derive(Debug, Default)]
pub struct Triage {
    pub runnable: Vec<usize>,
    /// The changes to report as failing, whether or not they are retried now.
    pub obstacles: Vec<(usize, Reason)>,
    /// Whether progress is still expected: some change has no known obstacle, and is not held up behind one.
    pub is_under_way: bool,
    pub retry_at: Option<Timestamp>,
}

impl Attempts {
    pub fn record(
        &mut self,
        change: &CloudChange,
        error: Option<WriteError>,
        period: Duration,
        now: Timestamp,
    ) {
        if change.is_destructive && error.is_none() {
            // A removal may have freed the quota that a refused change needed, so retry those now.
            for attempt in self.0.values_mut().filter(|attempt| attempt.is_refused()) {
                attempt.retry_at = now;
            }
        }
        let count = self.0.get(&change.key).map_or(0, |attempt| attempt.count).saturating_add(1);
        let slow = Backoff::new(period, period * SLOWEST_RETRY);
        let seed = (&change.key, now);
        let pause = match &error {
            None if count < QUIET_TRIES => Duration::ZERO,
            None => slow.delay(count - QUIET_TRIES, seed),
            Some(WriteError::Stale(_)) => {
                Backoff::new(Duration::from_millis(250), period).delay(count - 1, seed)
            }
            Some(WriteError::Failed(_)) => {
                Backoff::new(Duration::from_secs(1), period).delay(count - 1, seed)
            }
            Some(WriteError::Refused(_)) => slow.delay(count - 1, seed),
        };
        let retry_at = now + pause;
        self.0.insert(change.key.clone(), Attempt { count, retry_at, error, node: change.node.clone() });
    }

    /// Forgets the changes that are no longer needed. A refused change is remembered until its back-off ends.
    pub fn keep_only(&mut self, changes: &[CloudChange], now: Timestamp) {
        self.0.retain(|key, attempt| {
            (attempt.is_refused() && attempt.retry_at > now)
                || changes.iter().any(|change| change.key == *key)
        });
    }

    pub fn refused_nodes(&self) -> Vec<String> {
        self.0
            .values()
            .filter(|attempt| attempt.is_refused())
            .filter_map(|attempt| attempt.node.clone())
            .collect()
    }

    pub fn triage(&self, changes: &[CloudChange], now: Timestamp) -> Triage {
        let mut triage = Triage::default();
        let mut is_behind_obstacle = false;
        for (at, change) in changes.iter().enumerate() {
            let attempt = self.0.get(&change.key);
            let obstacle = attempt.and_then(Attempt::obstacle);
            triage.is_under_way |= obstacle.is_none() && !is_behind_obstacle;
            // A stale or failed write ends the round of writes. On a slow cloud it is due again by the next round, so
            // the changes after it are never tried and must not count as under way.
            let ends_round = attempt.is_some_and(|attempt| attempt.error.is_some() && !attempt.is_refused());
            is_behind_obstacle |= obstacle.is_some() && (change.gates_rest || ends_round);
            triage.obstacles.extend(obstacle.map(|why| (at, why)));
            let Some(retry_at) = attempt.map(|attempt| attempt.retry_at).filter(|&due| due > now) else {
                triage.runnable.push(at);
                continue;
            };
            triage.retry_at = Some(triage.retry_at.map_or(retry_at, |earlier| earlier.min(retry_at)));
            if change.gates_rest {
                break;
            }
        }
        triage
    }
}

impl Attempt {
    fn is_refused(&self) -> bool {
        matches!(self.error, Some(WriteError::Refused(_)))
    }

    fn obstacle(&self) -> Option<Reason> {
        Some(*match &self.error {
            Some(WriteError::Refused(why)) => why.clone(),
            _ if self.count < QUIET_TRIES => return None,
            Some(WriteError::Stale(answer)) => {
                Reason::because(answer, "find what else keeps changing it; Kubemoor keeps trying")
            }
            Some(WriteError::Failed(error)) => Reason::because(&error.detail, error.finding("").fix),
            None => Reason::because(
                "the cloud accepts the change, but does not keep it",
                "stop any other controller or tool that manages the same object",
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_secs(30);
    const START: Timestamp = Timestamp::UNIX_EPOCH;

    fn change(object: &str) -> CloudChange {
        CloudChange::update(object, "change it")
    }

    fn refusal() -> Option<WriteError> {
        Some(WriteError::Refused(Reason::because("no", "ask")))
    }

    #[test]
    fn a_refused_change_holds_up_only_what_it_gates() {
        let changes = [change("a"), change("b").gating(), change("c")];
        let mut attempts = Attempts::default();
        attempts.record(&changes[0], refusal(), PERIOD, START);
        let triage = attempts.triage(&changes, START);
        assert_eq!((triage.runnable, triage.is_under_way), (vec![1, 2], true));

        attempts.record(&changes[1], refusal(), PERIOD, START);
        let triage = attempts.triage(&changes, START);
        assert_eq!((triage.runnable.len(), triage.obstacles.len(), triage.is_under_way), (0, 2, false));

        assert!(triage.retry_at.unwrap() <= START + PERIOD);
        let retry = attempts.triage(&changes, START + PERIOD);
        assert_eq!((retry.runnable, retry.obstacles.len(), retry.is_under_way), (vec![0, 1, 2], 2, false));
    }

    #[test]
    fn a_change_that_never_sticks_is_told_of_and_slowed_down() {
        let changes = [change("a")];
        let (mut attempts, mut now, mut writes) = (Attempts::default(), START, 0);
        while now < START + Duration::from_secs(3600) {
            attempts.record(&changes[0], None, PERIOD, now);
            writes += 1;
            now = attempts.triage(&changes, now).retry_at.unwrap_or(now);
        }
        assert!(writes < 20, "{writes}");
        assert!(attempts.triage(&changes, now).obstacles[0].1.cause.contains("does not keep"));
    }

    #[test]
    fn a_lock_is_told_of_though_later_changes_have_had_no_try() {
        let changes = [change("a"), change("b")];
        let mut attempts = Attempts::default();
        for _ in 0..QUIET_TRIES {
            assert!(attempts.triage(&changes, START).is_under_way);
            attempts.record(&changes[0], Some(WriteError::Stale("locked".into())), PERIOD, START);
        }
        let triage = attempts.triage(&changes, START + PERIOD);
        assert_eq!((triage.runnable, triage.obstacles.len(), triage.is_under_way), (vec![0, 1], 1, false));
    }

    #[test]
    fn a_change_is_known_by_its_key_whatever_its_wording() {
        let mut attempts = Attempts::default();
        attempts.record(&CloudChange::add("target/1", "add Node a"), refusal(), PERIOD, START);
        let changes =
            [CloudChange::add("target/1", "add Node b"), CloudChange::remove("target/1", "add Node a")];
        assert_eq!(attempts.triage(&changes, START).runnable, [1]);
    }

    #[test]
    fn a_removal_gives_refused_changes_another_try() {
        let changes = [change("add")];
        let mut attempts = Attempts::default();
        attempts.record(&changes[0], refusal(), PERIOD, START);
        attempts.record(&change("remove").destructive(), None, PERIOD, START);
        assert_eq!(attempts.triage(&changes, START).runnable, [0]);
    }
}
