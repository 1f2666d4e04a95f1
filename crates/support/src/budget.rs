//! Staying inside a cloud's rate limit.

use std::time::Duration;

use tokio::time::Instant;

const HOUR: Duration = Duration::from_secs(3600);

/// An hourly budget that the cloud reports in each answer, and that other clients spend too.
#[derive(Clone, Copy, Debug)]
pub struct ReportedBudget {
    limit: u32,
    remaining: u32,
    reported_at: Instant,
}

impl ReportedBudget {
    pub fn new(limit: u32, remaining: u32) -> Self {
        Self { limit: limit.max(1), remaining, reported_at: Instant::now() }
    }

    fn refill_time(&self) -> Duration {
        HOUR / self.limit
    }

    /// How long until one more call would be accepted.
    pub fn wait(&self) -> Duration {
        match self.remaining {
            0 => self.refill_time().saturating_sub(self.reported_at.elapsed()),
            _ => Duration::ZERO,
        }
    }

    /// How many calls bulk work may make now. A quarter of the limit is reserved, so that a fifth is still left after
    /// the reads that accompany the work.
    pub fn spare(&self) -> u32 {
        self.remaining.saturating_sub(self.limit / 4)
    }

    /// Whether enough calls are spare for a batch of bulk work to justify the reads before and after it.
    pub fn has_room_for_batch(&self) -> bool {
        self.spare() > (self.limit / 20).min(25)
    }

    /// The pause between two rounds of `calls` calls. There is none while half the budget is left. Below that, the
    /// rounds slow down to use half of the refill rate, falling to a tenth as the budget runs out.
    pub fn pause(&self, calls: u32) -> Duration {
        let left = f64::from(self.remaining) / f64::from(self.limit);
        if left >= 0.5 { Duration::ZERO } else { (self.refill_time() * calls).div_f64(0.1 + 0.8 * left) }
    }
}

/// A token bucket for an hourly limit that the cloud does not report: a small burst, then a steady rate.
#[derive(Debug)]
pub struct Allowance {
    interval: Duration,
    burst: u32,
    /// When the whole burst is available again.
    full_at: Instant,
}

impl Allowance {
    pub fn new(per_hour: u32, burst: u32) -> Self {
        Self { interval: HOUR / per_hour.max(1), burst, full_at: Instant::now() }
    }

    /// Takes one call if there is one, leaving at least `reserve` of the burst.
    pub fn take(&mut self, reserve: u32) -> bool {
        let now = Instant::now();
        let full_at = self.full_at.max(now) + self.interval;
        let is_allowed = full_at <= now + self.interval * self.burst.saturating_sub(reserve);
        if is_allowed {
            self.full_at = full_at;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn rounds_slow_down_only_as_the_reported_budget_runs_low() {
        let pause = |remaining| ReportedBudget::new(3600, remaining).pause(10).as_secs();
        assert_eq!([pause(3600), pause(1800), pause(1799), pause(900), pause(0)], [0, 0, 20, 33, 100]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_empty_budget_waits_for_one_refill_and_not_for_the_full_reset() {
        let budget = ReportedBudget::new(3600, 0);
        assert_eq!(budget.wait(), Duration::from_secs(1));
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(budget.wait(), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn an_allowance_gives_its_burst_and_then_its_rate() {
        let mut allowance = Allowance::new(60, 5);
        let mut taken = 0;
        for _ in 0..=3600 {
            taken += u32::from(allowance.take(0));
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(taken, 65);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reserve_is_left_for_calls_that_matter_more() {
        let mut allowance = Allowance::new(60, 3);
        assert_eq!([2, 2, 0, 0, 0].map(|reserve| allowance.take(reserve)), [true, false, true, true, false]);
    }
}
