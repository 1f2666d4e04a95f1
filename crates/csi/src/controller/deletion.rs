//! Checks against Kubernetes objects that must pass before the backend is asked to delete a disk.

use std::sync::Arc;

use kubemoor_provider::volumes::{Refusal, Result, VolumeError, VolumeObject};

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

impl Driver {
    /// False for an ID that cannot name any volume. The CSI spec requires deleting or detaching such an ID to succeed.
    pub(super) fn may_exist(&self, id: &str) -> Result<bool> {
        match self.backend.check_id(id) {
            Err(error) if error.refusal == Refusal::NotFound => Ok(false),
            checked => checked.map(|_| true),
        }
    }

    pub(super) async fn delete_volume(&self, id: &str) -> Result<()> {
        if !self.may_exist(id)? {
            return Ok(());
        }
        let records = self.backend.records_of(id, &self.kubernetes).await?;
        let asks_to_keep = |record: &&Arc<VolumeObject>| {
            is_kept(self.backend.driver(), |key| record.annotations.get(key).map(String::as_str))
        };
        if let Some(record) = records.iter().find(asks_to_keep) {
            tracing::info!(volume = id, "kept, as PersistentVolume {} asks", record.name);
            return Ok(());
        }
        refuse_for(id, records.iter().find(|record| record.is_bound))?;
        self.backend.delete(id, &self.kubernetes).await?;
        tracing::info!(volume = id, "deleted");
        Ok(())
    }

    pub(super) async fn delete_snapshot(&self, id: &str) -> Result<()> {
        if !self.may_exist(id)? {
            return Ok(());
        }
        // Snapshot and volume IDs may look alike, so a hand-written VolumeSnapshotContent could name a volume's disk.
        refuse_for(id, self.backend.records_of(id, &self.kubernetes).await?.first())?;
        self.backend.delete_snapshot(id).await?;
        tracing::info!(snapshot = id, "deleted");
        Ok(())
    }
}
