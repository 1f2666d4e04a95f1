//! How long a watch lasts, and how soon one that has failed is tried again.

use std::time::Duration;

pub(super) const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);
const WATCH_SECONDS: std::ops::RangeInclusive<u64> = 5..=45;
/// How late the server may be in ending a watch.
const SLACK: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(super) slowest_retry: Duration,
    /// The server is asked to end each watch after this long. That is the only sure sign that the connection is alive,
    /// because a quiet watch sends nothing and TCP keep-alive reaches only the next proxy.
    pub(super) watch_seconds: u32,
}

impl Timing {
    /// A shorter sync period asks for quicker recovery.
    pub fn for_period(period: Duration) -> Self {
        let seconds = period.saturating_mul(2).as_secs().clamp(*WATCH_SECONDS.start(), *WATCH_SECONDS.end());
        Self { slowest_retry: period.clamp(FIRST_RETRY, SLOWEST_RETRY), watch_seconds: seconds as u32 }
    }

    /// A watch that is still open after this long is on a dead connection.
    pub(super) fn watch_deadline(self) -> Duration {
        Duration::from_secs(self.watch_seconds.into()) + SLACK
    }

    /// Failures that pass within this time are not reported, and work goes on meanwhile.
    pub(super) fn tolerance(self) -> Duration {
        Duration::from_secs(self.watch_seconds.into()) / 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_watch_is_noticed_within_a_minute_whatever_the_period() {
        for period in [Duration::from_millis(10), Duration::from_secs(30), Duration::MAX] {
            assert!(Timing::for_period(period).watch_deadline() <= Duration::from_secs(50), "{period:?}");
        }
    }
}
