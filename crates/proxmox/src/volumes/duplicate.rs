//! Snapshots and moves: which disks can be copied, and where to.

use tokio::time::Instant;

use super::disks::not_found;
use super::handle::{disk_name, stem_for};
use super::in_use::Writers;
use super::layout::Storage;
use super::{Handle, Progress, Refusal, Region, Result, SnapshotParameters, VolumeError};

pub struct Snapshot {
    pub handle: Handle,
    pub progress: Progress,
}

pub(super) fn can_copy(
    region: &Region,
    storage: &Storage,
    source: &Handle,
    format: Option<&str>,
) -> Result<()> {
    if storage.is_shared || storage.kind == "rbd" {
        let cause = format!("Proxmox cannot copy a disk within shared storage {:?}", storage.id);
        return Err(VolumeError::invalid(
            cause,
            "copy the data from a pod, or use the storage's own snapshots",
        ));
    }
    if source.disk.ends_with(".qcow2") || format == Some("qcow2") {
        return Err(VolumeError::invalid("only raw disks are copied, not qcow2", "use storageFormat: raw"));
    }
    if !region.is_root {
        let cause = "Proxmox lets only root@pam copy a disk, and not with a token";
        return Err(VolumeError::new(
            Refusal::Denied,
            cause,
            "log in with `username: root@pam` and a password",
        ));
    }
    Ok(())
}

fn check_host(storage: &Storage, host: &str) -> Result<()> {
    match storage.is_on(host) {
        true => Ok(()),
        false => Err(VolumeError::invalid(
            format!("{host:?} is no host with storage {:?}", storage.id),
            format!("choose among {}", storage.hosts.join(", ")),
        )),
    }
}

impl Region {
    /// A full copy of `source`, on the class's host or else on its own.
    pub async fn snapshot(
        &self,
        source: &Handle,
        name: &str,
        class: &SnapshotParameters,
    ) -> Result<Snapshot> {
        let host = class.host.as_deref();
        let layout = self.ledger.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &source.storage).await?;
        let source = self.locate(&layout, &storage, source).await?.ok_or_else(|| not_found(source))?;
        can_copy(self, &storage, &source.handle, None)?;
        host.map_or(Ok(()), |host| check_host(&storage, host))?;
        let disk = disk_name(self.owner, &stem_for(name), storage.format(false));
        let handle = Handle { disk, ..source.handle.on(host.or(Some(source.host()))) };
        if handle == source.handle {
            return Err(VolumeError::new(
                Refusal::Conflict,
                "the source itself has this name",
                "use another",
            ));
        }
        self.check_owner(&layout).await?;
        let writers = Writers::on(&storage, class.copies_in_use);
        let progress = self.copy_within(&layout, &storage, &source, &handle, writers).await?;
        Ok(Snapshot { handle, progress })
    }

    /// Where `source` would be on `host`, if it can be copied there and nothing is in the way.
    pub async fn move_target(&self, source: &Handle, host: &str) -> Result<Handle> {
        let layout = self.ledger.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &source.storage).await?;
        if storage.is_shared || source.host.is_none() {
            let cause = format!("{source} is shared or replicated, and so follows its pod");
            return Err(VolumeError::invalid(cause, "move the pod"));
        }
        can_copy(self, &storage, source, None)?;
        check_host(&storage, host)?;
        self.locate(&layout, &storage, source).await?.ok_or_else(|| not_found(source))?;
        let target = source.on(Some(host));
        match self.with_flag(&layout, &storage, &target).await? {
            (Some(_), None) => Err(VolumeError::blocked(
                format!("{target} exists already"),
                format!(
                    "if it is left over, run on {host}: pvesm free {}",
                    kubemoor_core::shell_word(&target.volume_id())
                ),
            )),
            _ => Ok(target),
        }
    }

    /// Whether the disk exists, and is no copy that has yet to finish.
    pub async fn is_whole(&self, handle: &Handle) -> Result<bool> {
        let layout = self.ledger.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &handle.storage).await?;
        Ok(matches!(self.with_flag(&layout, &storage, handle).await?, (Some(_), None)))
    }

    /// Takes a copy one step further. A disk that is at `target` already, with no flag, counts as the copy. The caller
    /// keeps writers away.
    pub async fn copy(&self, source: &Handle, target: &Handle) -> Result<Progress> {
        let layout = self.ledger.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &source.storage).await?;
        let source = self.locate(&layout, &storage, source).await?.ok_or_else(|| not_found(source))?;
        can_copy(self, &storage, &source.handle, None)?;
        self.copy_within(&layout, &storage, &source, target, Writers::Allowed).await
    }
}
