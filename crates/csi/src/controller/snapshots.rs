//! Snapshots, which are full copies.

use std::time::SystemTime;

use kubemoor_proxmox::volumes::{Handle, Progress, Refusal, Result, SnapshotParameters, VolumeError};

use super::lifecycle::refuse_for;
use super::{Driver, lock, signed};
use crate::proto::{CreateSnapshotRequest, CreateSnapshotResponse, DeleteSnapshotResponse, Snapshot};

#[derive(Clone)]
pub(super) struct Taken {
    source: Handle,
    handle: Handle,
    at: SystemTime,
}

impl Driver {
    pub(super) async fn snapshot(&self, request: &CreateSnapshotRequest) -> Result<CreateSnapshotResponse> {
        let (region, source) = self.resolve(&request.source_volume_id)?;
        let earlier = lock(&self.snapshots).get(&request.name).cloned();
        if let Some(other) = earlier.as_ref().filter(|earlier| earlier.source != source) {
            let cause = format!("snapshot {:?} is one of {}", request.name, other.source);
            return Err(VolumeError::new(Refusal::Conflict, cause, "use another name"));
        }
        let at = earlier.as_ref().map_or_else(SystemTime::now, |earlier| earlier.at);
        let mut class = SnapshotParameters::of_class(&request.parameters)?;
        // A replicated source may have moved since the copy began.
        class.host = class.host.or(earlier.and_then(|taken| taken.handle.host));
        let copy = region.snapshot(&source, &request.name, &class).await?;
        let taken = Taken { source: source.clone(), handle: copy.handle.clone(), at };
        lock(&self.snapshots).insert(request.name.clone(), taken);
        // Any success tells a backup tool that the cut is made, and that it may let the application write again.
        let Progress::Done(disk) = copy.progress else {
            return Err(VolumeError::busy(format!("{source} is being copied")));
        };
        let snapshot = Snapshot {
            size_bytes: signed(disk.size),
            snapshot_id: copy.handle.to_string(),
            source_volume_id: request.source_volume_id.clone(),
            creation_time: Some(at.into()),
            ready_to_use: true,
            ..Snapshot::default()
        };
        Ok(CreateSnapshotResponse { snapshot: Some(snapshot) })
    }

    pub(super) async fn delete_snapshot(&self, snapshot_id: &str) -> Result<DeleteSnapshotResponse> {
        let (region, handle) = match self.resolve(snapshot_id) {
            Err(error) if error.refusal == Refusal::NotFound => return Ok(DeleteSnapshotResponse {}),
            resolved => resolved?,
        };
        // The two kinds of ID look alike, so a hand-made snapshot could name a volume.
        refuse_for(&handle, self.records_of_disk(&region, &handle).await?.first())?;
        region.delete(&handle).await?;
        lock(&self.snapshots).retain(|_, taken| taken.handle != handle);
        tracing::info!(snapshot = %handle, "deleted");
        Ok(DeleteSnapshotResponse {})
    }
}
