//! How far a watch has come.

use std::time::Duration;

use tokio::sync::watch;

/// The longest that a write waits for a lagging watch to catch up.
const PATIENCE: Duration = Duration::from_secs(1);

/// The watch's resource version. There is none while it is broken, or if nothing watches.
#[derive(Clone, Default)]
pub(crate) struct WatchProgress(watch::Sender<Option<u128>>);

impl WatchProgress {
    pub fn reach(&self, version: &str) {
        self.0.send_replace(version.parse().ok());
    }

    /// Waits, for a short while at most, until the watch has shown this version.
    pub async fn catch_up_with(&self, version: &str) {
        let (mut reached, wanted) = (self.0.subscribe(), version.parse::<u128>().ok());
        _ = tokio::time::timeout(PATIENCE, reached.wait_for(|at| at.is_none() || *at >= wanted)).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_working_watch_that_is_behind_is_waited_for_and_not_for_long() {
        let (soon, at_once) = (PATIENCE / 4, Duration::ZERO);
        for (first, then, wait) in [
            ("", "", at_once),
            ("10", "10", at_once),
            ("9", "11", soon),
            ("9", "", soon),
            ("8", "9", PATIENCE),
        ] {
            let (progress, start) = (WatchProgress::default(), Instant::now());
            progress.reach(first);
            let waiting = async {
                progress.catch_up_with("10").await;
                start.elapsed()
            };
            let watching = async {
                sleep(soon).await;
                progress.reach(then);
            };
            assert_eq!(tokio::join!(waiting, watching).0, wait, "{first} and then {then}");
        }
    }
}
