//! Checks against Kubernetes objects that must pass before the backend is asked to delete a disk.

use std::sync::Arc;

use kubemoor_provider::volumes::{Refusal, Result, VolumeBackend, VolumeError, VolumeObject};

use super::Driver;

/// Whether a PersistentVolume asks for its disk to stay when it is deleted. `annotation` looks one up by its key.
pub fn is_kept<'a>(driver: &str, annotation: impl FnOnce(&str) -> Option<&'a str>) -> bool {
    annotation(&format!("{driver}/lifecycle")).is_some_and(|value| value.trim().eq_ignore_ascii_case("keep"))
}

fn refuse_for(id: &str, record: Option<&Arc<VolumeObject>>) -> Result<()> {
    let Some(record) = record else { return Ok(()) };
    let cause = format!("{id} is kept, as PersistentVolume {} has that disk", record.name);
    Err(VolumeError::blocked(cause, "delete that one first, or set this one's policy to Retain"))
}

/// False for an ID that cannot name any volume. The CSI spec requires deleting or detaching such an ID to succeed.
pub(super) fn may_exist(backend: &dyn VolumeBackend, id: &str) -> Result<bool> {
    match backend.check_id(id) {
        Err(error) if error.refusal == Refusal::NotFound => Ok(false),
        checked => checked.map(|_| true),
    }
}

impl Driver {
    pub(super) async fn delete_volume(&self, backend: &dyn VolumeBackend, id: &str) -> Result<()> {
        if !may_exist(backend, id)? {
            return Ok(());
        }
        let records = backend.records_of(id, &self.kubernetes).await?;
        let asks_to_keep = |record: &&Arc<VolumeObject>| {
            is_kept(backend.driver(), |key| record.annotations.get(key).map(String::as_str))
        };
        if let Some(record) = records.iter().find(asks_to_keep) {
            tracing::info!(volume = id, "kept, as PersistentVolume {} asks", record.name);
            return Ok(());
        }
        refuse_for(id, records.iter().find(|record| record.is_bound))?;
        backend.delete(id, &self.kubernetes).await?;
        tracing::info!(volume = id, "deleted");
        Ok(())
    }

    pub(super) async fn delete_snapshot(&self, backend: &dyn VolumeBackend, id: &str) -> Result<()> {
        if !may_exist(backend, id)? {
            return Ok(());
        }
        // Snapshot and volume IDs may look alike, so a hand-written VolumeSnapshotContent could name a volume's disk.
        refuse_for(id, backend.records_of(id, &self.kubernetes).await?.first())?;
        backend.delete_snapshot(id, &self.kubernetes).await?;
        tracing::info!(snapshot = id, "deleted");
        Ok(())
    }
}
