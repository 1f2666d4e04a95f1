//! Growing a volume, and changing its attributes.

use tokio::time::Instant;

use super::delete::users;
use super::disks::not_found;
use super::replication::holder_of;
use super::{CachedVm, Disk, Handle, Parameters, Refusal, Region, Result, VolumeContext, VolumeError};
use crate::api::MAKE_ROOM;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grown {
    /// It has this size now.
    To(u64),
    /// Proxmox can only grow a disk that is attached to a VM, so this one is grown at its next attach.
    Later,
}

impl Region {
    pub async fn grow(&self, handle: &Handle, size: u64) -> Result<Grown> {
        let (disk, users) = self.with_users(handle).await?;
        match users.first() {
            _ if disk.size >= size => Ok(Grown::To(disk.size)),
            Some(vm) => self.grow_in(vm, handle, size).await.map(Grown::To),
            None => self.check_room(&disk, size).await.map(|()| Grown::Later),
        }
    }

    /// Fails if the storage has no room to grow the disk, so that Kubernetes is not promised a size that cannot fit.
    async fn check_room(&self, disk: &Disk, size: u64) -> Result<()> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        let storage = self.storage(&layout, &disk.handle.storage).await?;
        let (_, free) = self.roomiest(&layout, &storage, &[disk.host().to_owned()]).await?;
        let needed = size.saturating_sub(disk.size);
        if needed <= free {
            return Ok(());
        }
        let cause = format!("{} needs {needed} bytes more, and its storage has {free} free", disk.handle);
        Err(VolumeError::new(Refusal::Exhausted, cause, MAKE_ROOM))
    }

    /// Applies the output of [`super::attributes_context`] to the VM that has the disk, if one does.
    pub async fn modify(&self, handle: &Handle, change: &VolumeContext) -> Result<()> {
        let wanted = Parameters::of_volume(change);
        let backup = change.contains_key("backup").then_some(wanted.backup);
        for vm in self.with_users(handle).await?.1 {
            let retuning = self.retune(&vm, handle, backup, &wanted.limits).await;
            retuning
                .map_err(|error| error.during(format!("cannot change {} in {vm}", handle.volume_id())))?;
        }
        match &wanted.replicate_schedule {
            Some(schedule) => self.reschedule(handle, schedule).await,
            None => Ok(()),
        }
    }

    async fn with_users(&self, handle: &Handle) -> Result<(Disk, Vec<CachedVm>)> {
        let began = Instant::now();
        let layout = self.vm_configs.layout(began).await?;
        let storage = self.storage(&layout, &handle.storage).await?;
        let disk = self.locate(&layout, &storage, handle).await?.ok_or_else(|| not_found(handle))?;
        let using = |machines: &[CachedVm]| -> Vec<_> {
            users(&storage, handle, machines, holder_of(handle, machines)).cloned().collect()
        };
        // The VM that last had it is asked first, and all the others only if it no longer does.
        let known = self.vm_configs.last_holders(&handle.volume_id());
        let found =
            using(&self.vm_configs.survey(&layout, |vm| known.contains(&vm.vmid).then_some(began)).await);
        if !found.is_empty() {
            return Ok((disk, found));
        }
        let is_candidate = |vm: &CachedVm| storage.reaches(handle, vm) && !vm.is_host_down;
        let machines = self.vm_configs.survey(&layout, |vm| is_candidate(vm).then_some(began)).await;
        match (using(&machines), machines.iter().find_map(|vm| vm.unread.clone())) {
            (found, Some(error)) if found.is_empty() => Err(error),
            (found, _) => Ok((disk, found)),
        }
    }
}
