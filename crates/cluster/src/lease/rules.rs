//! When a Lease may be taken, by the rules of client-go, with which it may be shared.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::record::LeaseSpec;

/// The Lease as last seen, and when this process saw it change. Expiry is measured from then, because `renewTime` comes
/// from another machine's clock.
#[derive(Default)]
pub(super) struct Observation(Option<(LeaseSpec, Instant)>);

impl Observation {
    /// The holder, if it is someone else and its time has not run out.
    pub fn rival<'a>(&mut self, spec: &'a LeaseSpec, identity: &str) -> Option<&'a str> {
        self.0.take_if(|(seen, _)| seen != spec);
        let (_, since) = self.0.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let duration = Duration::from_secs(
            spec.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).unwrap_or(0),
        );
        let holder =
            spec.holder_identity.as_deref().filter(|holder| !holder.is_empty() && *holder != identity);
        holder.filter(|_| since.elapsed() < duration)
    }
}

pub(super) fn is_held_by(spec: &LeaseSpec, identity: &str) -> bool {
    spec.holder_identity.as_deref() == Some(identity)
}

/// The record that takes or renews the Lease.
pub(super) fn held(
    previous: Option<&LeaseSpec>,
    identity: &str,
    duration: Duration,
    now: Timestamp,
) -> LeaseSpec {
    let is_renewal = previous.is_some_and(|spec| is_held_by(spec, identity));
    let transitions =
        previous.map(|spec| spec.lease_transitions.unwrap_or(0).saturating_add(i32::from(!is_renewal)));
    LeaseSpec {
        holder_identity: Some(identity.to_owned()),
        lease_duration_seconds: Some(duration.as_secs_f64().ceil() as i32),
        acquire_time: previous
            .filter(|_| is_renewal)
            .and_then(|spec| spec.acquire_time.clone())
            .or(Some(micro_time(now))),
        renew_time: Some(micro_time(now)),
        lease_transitions: Some(transitions.unwrap_or(0)),
        ..previous.cloned().unwrap_or_default()
    }
}

/// Formats a `MicroTime`, for which the API server requires exactly six fractional digits.
fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

#[cfg(test)]
mod tests {
    use super::*;

    const DURATION: Duration = Duration::from_secs(15);

    #[tokio::test(start_paused = true)]
    async fn expiry_counts_from_the_last_change_that_we_saw_whatever_the_holders_clock_says() {
        let renewed_at = |second| held(None, "go", DURATION, Timestamp::from_second(second).unwrap());
        let mut observation = Observation::default();
        for (wait, spec, rival) in
            [(0, 1, Some("go")), (14, 2, Some("go")), (14, 2, Some("go")), (1, 2, None)]
        {
            tokio::time::advance(Duration::from_secs(wait)).await;
            assert_eq!(observation.rival(&renewed_at(spec), "us"), rival);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_released_lease_and_our_own_are_free_at_once() {
        for holder in ["", "us"] {
            assert_eq!(
                Observation::default().rival(&held(None, holder, DURATION, Timestamp::UNIX_EPOCH), "us"),
                None
            );
        }
    }

    #[test]
    fn only_a_change_of_holder_is_a_transition() {
        let later = Timestamp::from_second(9).unwrap();
        let first = held(None, "go", DURATION, Timestamp::UNIX_EPOCH);
        let (renewed, taken) =
            (held(Some(&first), "go", DURATION, later), held(Some(&first), "us", DURATION, later));
        assert_eq!((renewed.lease_transitions, renewed.acquire_time), (Some(0), first.acquire_time));
        assert_eq!((taken.lease_transitions, taken.acquire_time), (Some(1), Some(micro_time(later))));
    }
}
