//! Waiting for a condition.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::time::{Instant, sleep, timeout_at};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Repeats `check` until it succeeds, and returns its value.
///
/// The check describes what it saw in its error, for instance with [`anyhow::ensure!`].
///
/// # Panics
///
/// After `timeout`, with the last error. Unwinding makes every [`Process`](crate::Process) show its log.
pub async fn eventually<T>(what: &str, timeout: Duration, check: impl AsyncFnMut() -> Result<T>) -> T {
    wait_for(what, timeout, check).await.unwrap_or_else(|error| panic!("{error:#}"))
}

/// Like [`eventually`], but returns an error where that panics.
pub async fn wait_for<T>(
    what: &str,
    timeout: Duration,
    mut check: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut last_state = anyhow!("the check never returned");
    while start.elapsed() < timeout {
        match timeout_at(start + timeout, check()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(state)) => last_state = state,
            Err(_) => break,
        }
        // Polling adds a few percent to a wait, and a long wait costs little CPU.
        sleep((start.elapsed() / 25).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
    bail!("timed out after {timeout:?} waiting for {what}; last state: {last_state:#}")
}

#[cfg(test)]
mod tests {
    use anyhow::ensure;

    use super::*;

    #[tokio::test]
    async fn the_first_success_is_returned() {
        let mut attempts = 0;
        let seen = eventually("three attempts", Duration::from_secs(30), async || {
            attempts += 1;
            ensure!(attempts >= 3);
            Ok(attempts)
        });
        assert_eq!(seen.await, 3);
    }

    #[tokio::test]
    async fn a_timeout_reports_the_last_state_even_if_the_check_then_hangs() {
        let mut first = true;
        let result = wait_for("the taint to lift", Duration::from_millis(200), async || {
            ensure!(!std::mem::take(&mut first), "still tainted");
            std::future::pending::<Result<()>>().await
        });
        assert_eq!(
            result.await.unwrap_err().to_string(),
            "timed out after 200ms waiting for the taint to lift; last state: still tainted"
        );
    }
}
