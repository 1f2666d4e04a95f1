//! Finding disks on file storage, one by one.
//!
//! To list such a storage, Proxmox opens every file. One damaged file fails the whole list, and hundreds of files make
//! it time out.

use kubemoor_core::Code;

use super::layout::Storage;
use super::{Disk, Handle, Refusal, Region, Result, VolumeError};
use crate::api::DiskFile;

impl Region {
    /// Returns the disks in `wanted` that exist. A disk is left out only if it is proved not to exist.
    pub(super) async fn disk_files(
        &self,
        host: &str,
        storage: &Storage,
        wanted: &[&Handle],
    ) -> Result<Vec<Disk>> {
        // This comes first, because asking for a storage's status also mounts it.
        self.prove_mounted(host, storage).await?;
        let mut disks = Vec::new();
        for handle in wanted {
            disks.extend(self.disk_file(host, handle).await?);
        }
        Ok(disks)
    }

    /// Looks up one disk. `None` means that it does not exist or that the storage is not mounted.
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
