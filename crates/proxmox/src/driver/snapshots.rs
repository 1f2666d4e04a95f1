//! Snapshots, which are full copies.

use std::time::SystemTime;

use kubemoor_provider::volumes::{Refusal, Result, VolumeContext, VolumeError, VolumeSnapshot};

use super::ProxmoxVolumes;
use crate::volumes::{CopyProgress, Handle, SnapshotParameters, lock};

#[derive(Clone)]
pub(super) struct TakenSnapshot {
    source: Handle,
    handle: Handle,
    at: SystemTime,
}

impl ProxmoxVolumes {
    pub(super) async fn take_snapshot(
        &self,
        name: &str,
        source_id: &str,
        class: &VolumeContext,
    ) -> Result<VolumeSnapshot> {
        let (region, source) = self.resolve(source_id)?;
        let earlier = lock(&self.snapshots).get(name).cloned();
        if let Some(other) = earlier.as_ref().filter(|earlier| earlier.source != source) {
            let cause = format!("snapshot {name:?} is one of {}", other.source);
            return Err(VolumeError::new(Refusal::Conflict, cause, "use another name"));
        }
        let at = earlier.as_ref().map_or_else(SystemTime::now, |earlier| earlier.at);
        let mut class = SnapshotParameters::of_class(class)?;
        // A replicated source may have moved since the copy began.
        class.host = class.host.or(earlier.and_then(|taken| taken.handle.host));
        let copy = region.snapshot(&source, name, &class).await?;
        let taken = TakenSnapshot { source: source.clone(), handle: copy.handle.clone(), at };
        lock(&self.snapshots).insert(name.to_owned(), taken);
        match copy.progress {
            CopyProgress::Done(disk) => Ok(VolumeSnapshot {
                id: copy.handle.to_string(),
                source_id: source_id.to_owned(),
                is_ready: true,
                size: disk.size,
                taken_at: at,
            }),
            CopyProgress::Running => Err(VolumeError::busy(format!("{source} is being copied"))),
        }
    }

    pub(super) async fn remove_snapshot(&self, id: &str) -> Result<()> {
        let (region, handle) = self.resolve(id)?;
        // A snapshot's disk is never attached to a Node, so there are no Node VMIDs to check.
        region.delete(&handle, &[]).await?;
        lock(&self.snapshots).retain(|_, taken| taken.handle != handle);
        Ok(())
    }
}
