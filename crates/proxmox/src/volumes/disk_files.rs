//! Finding disks on file storage, one by one.
//!
//! To list such a storage, Proxmox opens every file. One that is damaged fails the list, and hundreds outlast its time.

use kubemoor_core::Code;

use super::layout::Storage;
use super::{Disk, Handle, Refusal, Region, Result, VolumeError};
use crate::api::DiskFile;

impl Region {
    /// Those of `wanted` that exist. One is left out only on proof.
    pub(super) async fn disk_files(
        &self,
        host: &str,
        storage: &Storage,
        wanted: &[&Handle],
    ) -> Result<Vec<Disk>> {
        // First, as asking for its status also mounts the storage.
        self.prove_mounted(host, storage).await?;
        let mut disks = Vec::new();
        for handle in wanted {
            disks.extend(self.disk_file(host, handle).await?);
        }
        Ok(disks)
    }

    /// `None` also if the storage is not mounted.
    pub(super) async fn disk_file(&self, host: &str, handle: &Handle) -> Result<Option<Disk>> {
        let (size, damage) = match self.api.disk_file(host, &handle.storage, &handle.disk).await? {
            DiskFile::Readable(size) => (size, None),
            DiskFile::Damaged(why) => (0, Some(why)),
            DiskFile::Unseen => return Ok(None),
        };
        Ok(Some(Disk { handle: Handle { region: self.name.clone(), ..handle.on(Some(host)) }, size, damage }))
    }

    pub(super) async fn prove_mounted(&self, host: &str, storage: &Storage) -> Result<()> {
        if self.api.storage(host, &storage.id).await?.is_some_and(|status| status.active == Some(1)) {
            return Ok(());
        }
        let cause = format!("storage {:?} is not active on host {host}", storage.id);
        let fix = "find out why with pvesm status on that host";
        Err(VolumeError::new(Refusal::Unavailable, cause, fix).coded(Code::StorageUnusable))
    }
}
