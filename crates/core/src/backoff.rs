//! How long to wait before trying again.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

/// The share of a delay that jitter may take off. It never adds, so `longest` is a true limit.
const JITTER: f64 = 0.1;

/// Delays that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest }
    }

    /// The delay before the next try, given how many failures came before the latest one.
    ///
    /// The jitter is derived from `seed`, so that planners stay pure. Pass the time of the failure, and the object's
    /// name if several objects can fail at one instant.
    pub fn delay(self, earlier_failures: u32, seed: impl Hash) -> Duration {
        let full = self.first.saturating_mul(2u32.saturating_pow(earlier_failures)).min(self.longest);
        let mut hasher = DefaultHasher::new();
        (seed, earlier_failures).hash(&mut hasher);
        let chance = hasher.finish() as f64 / u64::MAX as f64;
        full.saturating_sub(full.mul_f64(JITTER * chance))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));

    #[test]
    fn delays_double_up_to_the_limit_and_jitter_takes_off_at_most_a_tenth() {
        for (failures, seconds) in [(0, 1.0), (1, 2.0), (4, 16.0), (5, 30.0), (u32::MAX, 30.0)] {
            for seed in 0..100 {
                let delay = BACKOFF.delay(failures, seed).as_secs_f64();
                assert!((0.9 * seconds..=seconds).contains(&delay), "{delay} s after {failures} failures");
            }
        }
    }

    #[test]
    fn objects_that_fail_together_retry_apart() {
        let delays: BTreeSet<_> = (0..100).map(|node| BACKOFF.delay(5, node).as_millis()).collect();
        assert!(delays.len() > 90, "{delays:?}");
    }
}
