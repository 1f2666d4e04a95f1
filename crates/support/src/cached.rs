use std::time::Duration;

use tokio::time::Instant;

/// A value and when it was read.
#[derive(Clone, Debug)]
pub struct Cached<T> {
    pub value: T,
    read_at: Instant,
}

impl<T> Cached<T> {
    pub fn new(value: T) -> Self {
        Self { value, read_at: Instant::now() }
    }

    /// Dates the value from the start of a slow read, as changes made after that may be missing from it.
    pub fn read_at(value: T, read_at: Instant) -> Self {
        Self { value, read_at }
    }

    pub fn age(&self) -> Duration {
        self.read_at.elapsed()
    }

    /// Whether `slot` is empty or at least `max_age` old.
    pub fn is_due(slot: Option<&Self>, max_age: Duration) -> bool {
        slot.is_none_or(|cached| cached.age() >= max_age)
    }
}
