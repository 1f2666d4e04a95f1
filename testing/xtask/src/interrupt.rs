//! Turns Ctrl-C into an error, so that destructors run.

use std::fmt;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

/// The error that Ctrl-C becomes.
#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

/// Runs `work`, or drops it at SIGINT, SIGTERM or SIGHUP.
///
/// From the first call on, these signals no longer end the process by themselves. Put all of a task's
/// remaining work in one call.
pub async fn or_interrupt<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        outcome = work => outcome,
        _ = interrupt.recv() => bail!(Interrupted),
        _ = terminate.recv() => bail!("terminated"),
        _ = hangup.recv() => bail!("the terminal was closed"),
    }
}
