use jiff::Timestamp;
use tokio::time::Instant;

/// Wall-clock time that advances monotonically, so that a jump of the system clock cannot shorten a grace period.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    wall: Timestamp,
    monotonic: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { wall: Timestamp::now(), monotonic: Instant::now() }
    }

    pub fn now(&self) -> Timestamp {
        self.wall + self.monotonic.elapsed()
    }

    pub fn instant(&self, time: Timestamp) -> Instant {
        self.monotonic + time.duration_since(self.wall).try_into().unwrap_or_default()
    }
}
