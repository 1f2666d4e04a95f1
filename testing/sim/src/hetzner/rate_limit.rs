//! A Cloud project's budget of calls.

use std::time::{Duration, Instant};

/// A bucket that each call takes from, and that refills one call at a time.
#[derive(Clone, Debug)]
pub struct RateLimit {
    limit: u32,
    refill_every: Duration,
    /// The budget at `counted_at`.
    counted: u32,
    counted_at: Instant,
}

impl Default for RateLimit {
    /// Hetzner's: 3600 calls, refilled at one a second.
    fn default() -> Self {
        Self::new(3600, Duration::from_secs(1))
    }
}

impl RateLimit {
    /// A full budget of `limit` calls, which gains one `refill_every` so long.
    pub fn new(limit: u32, refill_every: Duration) -> Self {
        Self { limit, refill_every, counted: limit, counted_at: Instant::now() }
    }

    /// The size of the full budget.
    pub fn limit(&self) -> u32 {
        self.limit
    }

    /// How many calls may be made now.
    pub fn remaining(&self) -> u32 {
        self.refilled().0
    }

    /// Sets what is left, as if another program had spent the rest.
    pub fn set_remaining(&mut self, remaining: u32) {
        (self.counted, self.counted_at) = (remaining, Instant::now());
    }

    /// Spends one call, if there is one.
    pub(super) fn take(&mut self) -> bool {
        let (remaining, since) = self.refilled();
        (self.counted, self.counted_at) = (remaining.saturating_sub(1), since);
        remaining > 0
    }

    pub(super) fn time_until_full(&self) -> Duration {
        let (remaining, since) = self.refilled();
        self.refill_every.saturating_mul(self.limit - remaining).saturating_sub(since.elapsed())
    }

    /// The budget now, and when the wait for its next call began.
    fn refilled(&self) -> (u32, Instant) {
        let now = Instant::now();
        let gained = (now - self.counted_at).as_nanos().checked_div(self.refill_every.as_nanos());
        match gained.and_then(|gained| u32::try_from(gained).ok()) {
            Some(gained) if self.counted.saturating_add(gained) < self.limit => {
                (self.counted + gained, self.counted_at + self.refill_every * gained)
            }
            _ => (self.limit, now),
        }
    }
}
