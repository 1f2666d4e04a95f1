//! When an account is listed next.

use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::Backoff;
use kubemoor_core::cloud::{CloudError, ErrorKind, Listing};

/// Nodes that join within this time of a listing share the next one.
const MIN_GAP: Duration = Duration::from_millis(250);
/// Replaces `MIN_GAP` after a provider could only answer an urgent listing from its cache.
const CACHED_GAP: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Pacing {
    /// When the last listing began and ended.
    last: Option<(Timestamp, Timestamp)>,
    /// Set while listings fail.
    retry: Option<Retry>,
    was_declined: bool,
    /// A Node is waiting.
    pub is_urgent: bool,
}

#[derive(Clone, Copy)]
enum Retry {
    BackOff {
        earlier_failures: u32,
    },
    /// For errors that a quick retry does not fix. Repeated bad logins can even lock an account.
    NextPeriod,
}

impl Pacing {
    /// `pause` is what the cloud's rate budget asks for.
    pub fn due(&self, period: Duration, pause: Duration) -> Timestamp {
        let Some((began, ended)) = self.last else { return Timestamp::UNIX_EPOCH };
        // After a slow listing, wait as long as it took, however many Nodes are joining.
        let took = ended.duration_since(began).unsigned_abs();
        let gap = if self.was_declined { CACHED_GAP } else { took.max(MIN_GAP) }.min(period);
        let wanted = match self.retry {
            Some(Retry::BackOff { earlier_failures }) => {
                ended + Backoff::new(FIRST_RETRY, period).delay(earlier_failures, ended)
            }
            Some(Retry::NextPeriod) => ended + period,
            None if self.is_urgent => ended + gap,
            None => (began + period).max(ended + took.min(period)),
        };
        wanted.max(ended + pause)
    }

    pub fn is_failing(&self) -> bool {
        self.retry.is_some()
    }

    pub fn record(
        &mut self,
        began: Timestamp,
        ended: Timestamp,
        was_urgent: bool,
        outcome: Result<&Listing, &CloudError>,
    ) {
        self.last = Some((began, ended));
        // Every Node is planned again after a listing, and one that is still waiting sets this again.
        self.is_urgent = false;
        self.was_declined = was_urgent && outcome.is_ok_and(|listing| !listing.age.is_zero());
        self.retry = outcome.err().map(|error| match (error.kind, self.retry) {
            (ErrorKind::Unreachable | ErrorKind::BadAnswer, None) => Retry::BackOff { earlier_failures: 0 },
            (ErrorKind::Unreachable | ErrorKind::BadAnswer, Some(Retry::BackOff { earlier_failures })) => {
                Retry::BackOff { earlier_failures: earlier_failures.saturating_add(1) }
            }
            _ => Retry::NextPeriod,
        });
    }
}

#[cfg(test)]
mod tests {
    use kubemoor_core::cloud::Scope;

    use super::*;

    const PERIOD: Duration = Duration::from_secs(30);

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    fn listed_in(millis: i64) -> Pacing {
        let mut pacing = Pacing::default();
        pacing.record(at(0), at(millis), false, Ok(&Listing::new(Scope::Named(String::new()), Vec::new())));
        pacing
    }

    #[test]
    fn a_waiting_node_brings_the_next_listing_forward_but_not_past_the_rate_budget() {
        let mut pacing = listed_in(100);
        assert_eq!(pacing.due(PERIOD, Duration::ZERO), at(30_000));
        pacing.is_urgent = true;
        assert_eq!(pacing.due(PERIOD, Duration::ZERO), at(350));
        assert_eq!(pacing.due(PERIOD, Duration::from_secs(60)), at(60_100));
    }

    #[test]
    fn a_cloud_slower_than_the_period_is_not_listed_back_to_back() {
        assert_eq!(listed_in(40_000).due(PERIOD, Duration::ZERO), at(70_000));
    }

    #[test]
    fn an_outage_is_retried_ever_more_slowly_and_a_refused_login_once_a_period() {
        let retries = |kind| {
            let mut pacing = Pacing::default();
            [(); 7].map(|()| {
                pacing.record(at(0), at(0), false, Err(&CloudError::new(kind, "")));
                pacing.due(PERIOD, Duration::ZERO).as_millisecond()
            })
        };
        for (due, seconds) in retries(ErrorKind::Unreachable).into_iter().zip([1, 2, 4, 8, 16, 30, 30]) {
            assert!((900 * seconds..=1000 * seconds).contains(&due), "{due} ms for {seconds} s");
        }
        assert_eq!(retries(ErrorKind::Unauthorized), [30_000; 7]);
    }
}
