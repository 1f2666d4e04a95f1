//! Only one process at a time works on a job. The newest takes over, so that nobody has to wait for a killed one.

use std::time::{SystemTime, UNIX_EPOCH};

use kubemoor_provider::volumes::{Result, VolumeError};
use serde_json::json;

use super::api::failed;
use super::job::RUNNER;
use super::{MovePlan, Mover};

pub(super) struct MoveRunner {
    /// The PersistentVolume whose job annotation is removed last. The runner's ID is stored on it.
    volume: String,
    id: String,
}

impl Mover<'_> {
    /// Takes the job over at the first call. Later ones fail if another process has done so since.
    pub(super) async fn hold(&self, plan: &MovePlan) -> Result<()> {
        let (None, Some(last)) = (self.runner.get(), plan.job.bindings.last()) else {
            return self.check_held().await;
        };
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let id = format!("{}-{}", std::process::id(), now.as_nanos());
        let patch = json!({ "metadata": { "annotations": { RUNNER: id } } });
        self.api.volumes.patch(&last.volume, &patch).await.map_err(failed)?;
        self.runner.get_or_init(|| MoveRunner { volume: last.volume.clone(), id });
        Ok(())
    }

    pub(super) async fn check_held(&self) -> Result<()> {
        let Some(MoveRunner { volume, id }) = self.runner.get() else { return Ok(()) };
        if self.api.volume(volume).await?.unwrap_or_default()["metadata"]["annotations"][RUNNER] == *id {
            Ok(())
        } else {
            Err(VolumeError::unavailable("another run has taken this job over", "let that one finish"))
        }
    }
}
