use std::time::Duration;

/// Hears of each call to a cloud, for metrics.
pub trait Observer: Send + Sync {
    /// `status` is `None` when no answer came.
    fn call(&self, account: &str, operation: &'static str, status: Option<u16>, took: Duration);

    fn budget(&self, account: &str, remaining: u32, limit: u32);
}

/// An [`Observer`] that keeps nothing.
pub struct Unobserved;

impl Observer for Unobserved {
    fn call(&self, _: &str, _: &'static str, _: Option<u16>, _: Duration) {}

    fn budget(&self, _: &str, _: u32, _: u32) {}
}
