//! Deleting a disk, after proving that no VM has it.

use tokio::time::Instant;

use super::copy_vms::being_copied;
use super::layout::{Storage, StorageLayout};
use super::replication::holder_of;
use super::sight::prove_some_are_listed;
use super::{CachedVm, Disk, Handle, Region, Result, VolumeError};

impl Region {
    /// Succeeds once the disk, its replicas and its holder VM are proved gone. It fails if any of `node_vmids` exists
    /// but is hidden from the credentials: see [`Self::node_vmids`].
    pub async fn delete(&self, handle: &Handle, node_vmids: &[u32]) -> Result<()> {
        if handle.is_held_copy() {
            self.call_off_copy(handle).await?;
        }
        let began = Instant::now();
        let layout = self.vm_configs.layout(began).await?;
        let storage = self.storage(&layout, &handle.storage).await?;
        if self.settle_copies(handle).await? {
            return Err(VolumeError::busy(format!("{handle} is being copied")));
        }
        let is_roaming = handle.host.is_none() && !storage.is_shared;
        let disks = if is_roaming {
            self.copies_of(&layout, &storage, handle).await?
        } else {
            let (disk, flag) = self.with_flag(&layout, &storage, handle).await?;
            if flag.is_some() {
                self.await_unknown_copies(&layout, &storage).await?;
            }
            // Delete the flag disk last, because a partial copy without its flag would pass for a finished one.
            disk.into_iter().chain(flag).collect()
        };
        let has_holder =
            is_roaming || (handle.is_held_copy() && handle.owner().is_some_and(|id| layout.lists(id)));
        if disks.is_empty() && !has_holder {
            self.forget_copy(handle);
            return Ok(());
        }
        let machines =
            self.vm_configs.survey(&layout, |vm| storage.reaches(handle, vm).then_some(began)).await;
        let holder = holder_of(handle, &machines).filter(|vm| has_holder && storage.reaches(handle, vm));
        let kept = |error: VolumeError| error.during(format!("{handle} is kept"));
        prove_unused(&storage, handle, &machines, holder).map_err(kept)?;
        self.prove_not_hidden(&layout, &self.vm_configs.last_holders(&handle.volume_id()))
            .await
            .map_err(kept)?;
        self.prove_all_are_visible(began).await.map_err(kept)?;
        prove_some_are_listed(&layout, "PersistentVolume").map_err(kept)?;
        self.prove_not_hidden(&layout, node_vmids).await.map_err(kept)?;
        let in_reach: Vec<_> = machines.iter().filter(|vm| storage.reaches(handle, vm)).collect();
        self.prove_in_no_snapshot(handle, &in_reach).await.map_err(kept)?;
        let disks = match holder {
            Some(holder) => {
                self.retire(holder, handle).await?;
                self.copies_of(&layout, &storage, handle).await?
            }
            None => disks,
        };
        for disk in &disks {
            self.free(disk).await?;
        }
        self.forget_copy(handle);
        Ok(())
    }

    /// Reads which VMs have the disk, even as a pending change. The driver's own holder and reader VMs are left out.
    pub async fn users(&self, handle: &Handle) -> Result<Vec<CachedVm>> {
        let began = Instant::now();
        let layout = self.vm_configs.layout(began).await?;
        let storage = self.storage(&layout, &handle.storage).await?;
        let machines =
            self.vm_configs.survey(&layout, |vm| storage.reaches(handle, vm).then_some(began)).await;
        let users: Vec<_> =
            users(&storage, handle, &machines, holder_of(handle, &machines)).cloned().collect();
        if users.is_empty() {
            prove_read(&machines)?;
            self.prove_not_hidden(&layout, &self.vm_configs.last_holders(&handle.volume_id())).await?;
        }
        Ok(users)
    }

    async fn await_unknown_copies(&self, layout: &StorageLayout, storage: &Storage) -> Result<()> {
        for host in storage.hosts.iter().filter(|host| layout.is_up(host)) {
            if self.has_unknown_copies(host).await? {
                return Err(VolumeError::busy(format!(
                    "a copy from host {host} may still be writing the disk"
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn free(&self, disk: &Disk) -> Result<()> {
        let Handle { storage, disk: name, .. } = &disk.handle;
        let freeing = async { self.finish(self.api.free_disk(disk.host(), storage, name).await?).await };
        freeing.await.map_err(|error| error.during(format!("cannot delete {}", disk.handle)))
    }
}

pub(super) fn users<'a>(
    storage: &'a Storage,
    handle: &'a Handle,
    machines: &'a [CachedVm],
    holder: Option<&'a CachedVm>,
) -> impl Iterator<Item = &'a CachedVm> {
    let volume_id = handle.volume_id();
    let others = machines.iter().filter(move |vm| holder.is_none_or(|holder| holder.vmid != vm.vmid));
    others
        .filter(move |vm| storage.reaches(handle, vm) && vm.slot_of(&volume_id).is_some() && !vm.is_reader())
}

fn prove_unused(
    storage: &Storage,
    handle: &Handle,
    machines: &[CachedVm],
    holder: Option<&CachedVm>,
) -> Result<()> {
    let reads_it = |vm: &&CachedVm| storage.reaches(handle, vm) && vm.slot_of(&handle.volume_id()).is_some();
    if let Some(reader) = machines.iter().filter(|vm| vm.is_reader()).find(reads_it) {
        return Err(being_copied(handle, reader));
    }
    match users(storage, handle, machines, holder).next() {
        Some(vm) => Err(VolumeError::blocked(format!("it is attached to {vm}"), "detach it there")),
        None => prove_read(machines),
    }
}

fn prove_read(machines: &[CachedVm]) -> Result<()> {
    match machines.iter().find_map(|vm| Some((vm, vm.unread.clone()?))) {
        Some((vm, error)) => Err(error.during(format!("{vm} may have it, and cannot be read"))),
        None => Ok(()),
    }
}
