//! Snapshots, which are full copies.

use std::time::SystemTime;

use kubemoor_proxmox::volumes::{Context, Handle, Progress, Refusal, Result, VolumeError};

use super::lifecycle::refuse_for;
use super::{Driver, lock, signed};
use crate::proto::{CreateSnapshotRequest, CreateSnapshotResponse, DeleteSnapshotResponse, Snapshot};

#[derive(Clone)]
pub(super) struct Taken {
    source: Handle,
    handle: Handle,
    at: SystemTime,
}

/// The host that a VolumeSnapshotClass sends copies to.
fn target_host(parameters: &Context) -> Result<Option<&str>> {
    let mut host = None;
    for (key, value) in parameters.iter().filter(|(key, _)| !key.starts_with("csi.storage.k8s.io/")) {
        if !key.trim().eq_ignore_ascii_case("zone") {
            let cause = format!("the VolumeSnapshotClass has an unknown parameter {key:?}");
            return Err(VolumeError::invalid(cause, "remove it; there is only `zone`"));
        }
        host = Some(value.trim()).filter(|host| !host.is_empty());
    }
    Ok(host)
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
        // A replicated source may have moved since the copy began.
        let host = target_host(&request.parameters)?
            .or(earlier.as_ref().and_then(|taken| taken.handle.host.as_deref()));
        let copy = region.snapshot(&source, &request.name, host).await?;
        lock(&self.snapshots).insert(request.name.clone(), Taken { source, handle: copy.handle.clone(), at });
        let (size, ready_to_use) = match &copy.progress {
            Progress::Done(disk) => (disk.size, true),
            Progress::Running => (copy.source_size, false),
        };
        let snapshot = Snapshot {
            size_bytes: signed(size),
            snapshot_id: copy.handle.to_string(),
            source_volume_id: request.source_volume_id.clone(),
            creation_time: Some(at.into()),
            ready_to_use,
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
