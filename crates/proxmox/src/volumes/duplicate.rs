//! Snapshots and moves: which disks can be copied, how, and where to.

use tokio::time::Instant;

use super::copy_vms::copy_name;
use super::disks::not_found;
use super::handle::{disk_name, fingerprint, stem_for};
use super::in_use::Writers;
use super::layout::Storage;
use super::vm_copy::CopyOrder;
use super::{CopyProgress, Disk, Handle, Refusal, Region, Result, SnapshotParameters, VolumeError};

/// The kinds of storage on which a copy through VMs has been seen to work, on Proxmox's own code.
const TRIED_THROUGH_VMS: [&str; 6] = ["btrfs", "dir", "lvm", "lvmthin", "nfs", "rbd"];

pub struct DiskSnapshot {
    pub handle: Handle,
    pub progress: CopyProgress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CopyMethod {
    /// See [`super::copy`].
    Direct,
    /// See [`super::copy_vms`].
    ThroughVms,
}

/// The format for a copy: the same as the source's, where Proxmox can clone to that format.
fn format_of(storage: &Storage, source: &Disk) -> Option<&'static str> {
    storage.format(source.handle.disk.ends_with(".qcow2") && storage.can_clone_to_qcow2())
}

/// The name of the copy that a move makes.
fn move_stem(source: &Handle, host: &str) -> String {
    format!("moved-{}", fingerprint(&format!("{source} {host}")))
}

fn check_host(storage: &Storage, host: &str) -> Result<()> {
    if storage.is_on(host) {
        Ok(())
    } else {
        Err(VolumeError::invalid(
            format!("{host:?} is no host with storage {:?}", storage.id),
            format!("choose among {}", storage.hosts.join(", ")),
        ))
    }
}

impl Region {
    /// Succeeds if the disk can be copied without a VM.
    pub(super) fn check_direct(&self, storage: &Storage, source: &Disk, format: Option<&str>) -> Result<()> {
        let Storage { id, kind, .. } = storage;
        if storage.is_shared
            || kind == "rbd"
            || source.handle.disk.ends_with(".qcow2")
            || format == Some("qcow2")
        {
            return Err(VolumeError::invalid(
                format!(
                    "on storage {id:?}, which is of type {kind}, only raw disks that are not shared are copied"
                ),
                "copy the data from a pod, or use the storage's own snapshots",
            ));
        }
        if !self.is_root {
            return Err(VolumeError::new(
                Refusal::Denied,
                format!(
                    "on storage {id:?}, which is of type {kind}, only root@pam can copy a disk, and no token"
                ),
                "log in with `username: root@pam` and a password",
            ));
        }
        Ok(())
    }

    /// Chooses how to copy. A direct copy is preferred because it needs no VMs, except where a copy through VMs can use
    /// a point-in-time snapshot. A direct copy that has already begun (`is_begun`) is continued.
    pub(super) fn method(
        &self,
        storage: &Storage,
        source: &Disk,
        format: Option<&str>,
        is_begun: bool,
    ) -> Result<CopyMethod> {
        match self.check_direct(storage, source, format) {
            Ok(()) if is_begun || !storage.can_clone_a_snapshot() => Ok(CopyMethod::Direct),
            _ if TRIED_THROUGH_VMS.contains(&&*storage.kind) => Ok(CopyMethod::ThroughVms),
            direct => direct.map(|()| CopyMethod::Direct),
        }
    }

    /// Takes a snapshot as a full copy of `source`, on the host that the class names or else on the source's host.
    pub async fn snapshot(
        &self,
        source: &Handle,
        name: &str,
        class: &SnapshotParameters,
    ) -> Result<DiskSnapshot> {
        let host = class.host.as_deref();
        let layout = self.vm_configs.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &source.storage).await?;
        let source = self.locate(&layout, &storage, source).await?.ok_or_else(|| not_found(source))?;
        host.map_or(Ok(()), |host| check_host(&storage, host))?;
        let (stem, host) = (stem_for(name), host.unwrap_or(source.host()));
        let handle = Handle {
            disk: disk_name(self.owner, &stem, storage.format(false)),
            ..source.handle.on(Some(host))
        };
        if handle == source.handle {
            return Err(VolumeError::new(
                Refusal::Conflict,
                "the source itself has this name",
                "use another",
            ));
        }
        let is_begun = self.is_root && self.with_flag(&layout, &storage, &handle).await? != (None, None);
        if self.method(&storage, &source, None, is_begun)? == CopyMethod::ThroughVms {
            let (format, writers) =
                (format_of(&storage, &source), Writers::through_vms(&storage, class.copies_in_use));
            let order = CopyOrder { storage: &storage, source: &source, stem: &stem, host, format, writers };
            let progress = self.copy_through_vms(&order).await?;
            let handle = match &progress {
                CopyProgress::Done(copy) if !storage.is_shared => copy.handle.clone(),
                _ => order.target(),
            };
            return Ok(DiskSnapshot { handle, progress });
        }
        self.check_owner(&layout).await?;
        let writers = Writers::on(&storage, class.copies_in_use);
        let progress = self.copy_within(&layout, &storage, &source, &handle, writers).await?;
        Ok(DiskSnapshot { handle, progress })
    }

    /// Where `source` would be on `host`, if it can be copied there and nothing is in the way.
    pub async fn move_target(&self, source: &Handle, host: &str) -> Result<Handle> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &source.storage).await?;
        if storage.is_shared || source.host.is_none() {
            let cause = format!("{source} is shared or replicated, and so follows its pod");
            return Err(VolumeError::invalid(cause, "move the pod"));
        }
        check_host(&storage, host)?;
        let disk = self.locate(&layout, &storage, source).await?.ok_or_else(|| not_found(source))?;
        // Nothing writes during a move, so a direct copy is safe. A disk that a holder VM owns needs a new holder and a
        // new name, because one holder cannot own two disks of the same name.
        let target = match self.method(&storage, &disk, None, true)? {
            CopyMethod::Direct if !source.is_held_copy() => source.on(Some(host)),
            _ => {
                let disk = copy_name(&move_stem(source, host), format_of(&storage, &disk));
                Handle { disk, ..source.on(Some(host)) }
            }
        };
        match self.with_flag(&layout, &storage, &target).await? {
            (Some(_), None) => Err(VolumeError::blocked(
                format!("{target} exists already"),
                format!("if it is left over, run on {host}: {}", target.removal_command()),
            )),
            _ => Ok(target),
        }
    }

    /// Whether the disk exists and is not an unfinished copy.
    pub async fn is_whole(&self, handle: &Handle) -> Result<bool> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &handle.storage).await?;
        let is_there = matches!(self.with_flag(&layout, &storage, handle).await?, (Some(_), None));
        Ok(is_there && (!handle.is_held_copy() || self.is_handed_out(handle).await?))
    }

    /// Advances a copy by one step. A disk that is already at `target` and has no flag disk counts as the finished
    /// copy. The caller must keep the source from being written to.
    pub async fn copy(&self, source: &Handle, target: &Handle) -> Result<CopyProgress> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &source.storage).await?;
        let (host, writers) = (target.host.as_deref().unwrap_or_default(), Writers::Allowed);
        let stem = &move_stem(source, host);
        let source = &self.locate(&layout, &storage, source).await?.ok_or_else(|| not_found(source))?;
        if target.is_held_copy() {
            let format = format_of(&storage, source);
            return self
                .copy_through_vms(&CopyOrder { storage: &storage, source, stem, host, format, writers })
                .await;
        }
        self.check_direct(&storage, source, None)?;
        self.copy_within(&layout, &storage, source, target, writers).await
    }
}
