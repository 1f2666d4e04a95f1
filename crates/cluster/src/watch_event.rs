//! One event of a watch, whichever encoding it came in.

use std::time::Duration;

use crate::decode::Decoded;
use crate::error::Failure;

pub(crate) enum WatchEvent<W> {
    Applied(Decoded<W>),
    Deleted(Decoded<W>),
    /// With the resource version that the watch has reached.
    Bookmark(String),
    /// The server ends the watch, and may say how long to wait.
    Error(Failure, Duration),
}

impl<W> WatchEvent<W> {
    pub fn broken(problem: &str) -> Self {
        Self::Error(Failure::NoAnswer(format!("the watch sent {problem}")), Duration::ZERO)
    }

    pub fn error(code: u16, message: String, retry_after_seconds: u64) -> Self {
        Self::Error(Failure::Status { code, message }, Duration::from_secs(retry_after_seconds))
    }
}
