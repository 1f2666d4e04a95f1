use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// With no tick for this long, the loop has stalled. Even when idle, it ticks every few seconds.
const STALL: Duration = Duration::from_secs(60);

/// What the probes report. A failing cloud is not among it: a restart would not help.
#[derive(Default)]
pub struct Health(Mutex<HealthState>);

#[derive(Default)]
struct HealthState {
    /// When the loop last ticked. `None` while standing by.
    last_tick: Option<Instant>,
    cluster_error: Option<String>,
}

impl Health {
    fn state(&self) -> MutexGuard<'_, HealthState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn record_tick(&self) {
        self.state().last_tick = Some(Instant::now());
    }

    pub fn set_cluster_error(&self, error: Option<String>) {
        self.state().cluster_error = error;
    }

    pub(crate) fn liveness(&self) -> Result<(), String> {
        match self.state().last_tick {
            Some(turn) if turn.elapsed() > STALL => Err("the control loop has stalled".to_owned()),
            _ => Ok(()),
        }
    }

    pub(crate) fn readiness(&self) -> Result<(), String> {
        self.liveness()?;
        self.state()
            .cluster_error
            .as_ref()
            .map_or(Ok(()), |error| Err(format!("the cluster cannot be read: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_standby_is_live_and_a_leader_whose_loop_stalls_is_not() {
        let health = Health::default();
        tokio::time::advance(STALL * 2).await;
        assert!(health.liveness().is_ok());
        health.record_tick();
        tokio::time::advance(STALL * 2).await;
        assert!(health.liveness().is_err() && health.readiness().is_err());
    }
}
