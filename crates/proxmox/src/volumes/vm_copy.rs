//! Copying a disk through two VMs, which a token may do. [`super::copy_vms`] decides the steps.

use tokio::time::Instant;

use super::copy::PATIENCE;
use super::copy_vms::{CopyStep, CopyVmRole, CopyVms, copy_name, holder_vmid};
use super::disks::not_found;
use super::hotplug::digest;
use super::in_use::Writers;
use super::layout::{Storage, StorageLayout};
use super::vm_configs::lock;
use super::{CachedVm, CopyProgress, Disk, Handle, Refusal, Region, Result, VolumeError};
use crate::api::{Task, TaskState, VmAddress};

/// A copy takes eight steps, and more if an earlier try left something behind.
const ROUNDS: usize = 16;
const PRIVILEGES: [&str; 3] = ["VM.Allocate", "VM.Clone", "VM.Config.Options"];

pub(super) struct CopyOrder<'a> {
    pub storage: &'a Storage,
    pub source: &'a Disk,
    /// The copy's name, which no other copy has.
    pub stem: &'a str,
    /// Where a local copy must end up.
    pub host: &'a str,
    pub format: Option<&'static str>,
    pub writers: Writers,
}

impl CopyOrder<'_> {
    pub fn target(&self) -> Handle {
        let host = (!self.storage.is_shared).then_some(self.host);
        Handle { disk: copy_name(self.stem, self.format), ..self.source.handle.on(host) }
    }
}

impl Region {
    /// Advances the copy for a few seconds. After an error that a retry would not fix, the partial copy is removed.
    pub(super) async fn copy_through_vms(&self, order: &CopyOrder<'_>) -> Result<CopyProgress> {
        let error = match self.advance(order).await {
            Ok(Ok(progress)) => return Ok(progress),
            Err(error) if error.may_pass() || error.refusal == Refusal::Conflict => return Err(error),
            Err(error) => error,
            Ok(Err(failure)) => {
                let attempt = format!("the copy of {} failed, and it is untouched", order.source.handle);
                let is_vague = failure.refusal == Refusal::Unavailable;
                if is_vague { failure.refused_as(Refusal::Failed) } else { failure }.during(attempt)
            }
        };
        match self.call_off_copy(&order.target()).await {
            Ok(()) => Err(error),
            Err(remains) => {
                Err(VolumeError::unavailable(format!("{}; {}", error.cause, remains.cause), remains.fix))
            }
        }
    }

    /// Runs the copy's steps. The inner error means that a Proxmox task failed; the outer one is any other failure.
    async fn advance(&self, order: &CopyOrder<'_>) -> Result<Result<CopyProgress>> {
        let (target, vmid) = (order.target(), holder_vmid(order.stem));
        for _ in 0..ROUNDS {
            let task = lock(&self.memory.copy_tasks).get(&vmid).cloned();
            if let Some(task) = task {
                let state = self.api.follow(&task, PATIENCE).await;
                if state == Ok(TaskState::Running) {
                    return Ok(Ok(CopyProgress::Running));
                }
                lock(&self.memory.copy_tasks).remove(&vmid);
                if let TaskState::Failed(error) = state? {
                    return Ok(Err(error.into()));
                }
            }
            let (layout, machines) = self.copy_vms(vmid).await?;
            let task = match self.task_of(vmid, &machines).await? {
                Some(task) => Some(task),
                None => {
                    let pair = self.idle_pair(vmid, &machines, Some(order.stem)).await?;
                    match pair.next(order.storage, &target.volume_id(), target.host.as_deref()) {
                        CopyStep::Done(holder) => {
                            let copy = target.on(Some(&holder.host));
                            let disk = self.locate(&layout, order.storage, &copy).await?;
                            return Ok(Ok(CopyProgress::Done(disk.ok_or_else(|| not_found(&copy))?)));
                        }
                        step => self.take(step, order, &layout).await?,
                    }
                }
            };
            lock(&self.memory.copy_tasks).extend(task.map(|task| (vmid, task)));
        }
        Ok(Ok(CopyProgress::Running))
    }

    async fn take(
        &self,
        step: CopyStep<'_>,
        order: &CopyOrder<'_>,
        layout: &StorageLayout,
    ) -> Result<Option<Task>> {
        let CopyOrder { storage, source, stem, writers, .. } = *order;
        let vmid = holder_vmid(stem);
        let snapshot = format!("kubemoor{vmid}");
        Ok(match step {
            CopyStep::MakeReader => {
                self.check_privileges(order).await?;
                if !self.is_whole(&source.handle).await? {
                    return Err(VolumeError::busy(format!(
                        "{} is itself a copy that is not finished",
                        source.handle
                    )));
                }
                self.check_writers(&source.handle, writers).await?;
                let name =
                    if writers == Writers::Barred { CopyVmRole::SoleReader } else { CopyVmRole::Reader }
                        .name(stem);
                let drive = format!("{},backup=0,replicate=0", source.handle.volume_id());
                self.api
                    .create_vm(
                        VmAddress { host: source.host(), vmid: vmid + 1 },
                        &[("name", &name), ("scsi1", &drive)],
                    )
                    .await?
            }
            CopyStep::TakeSnapshot(reader) => self.api.take_snapshot(reader.address(), &snapshot).await?,
            CopyStep::CloneReader(reader) => {
                if reader.slot_of(&source.handle.volume_id()).is_none() {
                    let cause = format!("{reader} is making a copy of this name from another disk");
                    return Err(VolumeError::new(Refusal::Conflict, cause, "use another name"));
                }
                // Check again: now that the reader exists, new attaches see it, but one may have got through before.
                self.check_writers(&source.handle, writers).await?;
                self.free_remains(layout, storage, &reader.host, vmid).await?;
                let snapshot = storage.can_clone_a_snapshot().then_some(&*snapshot);
                let name = CopyVmRole::Unchecked.name(stem);
                self.api.clone_vm(reader.address(), vmid, &name, snapshot, order.format).await?
            }
            CopyStep::Accept(holder) => {
                self.check_writers(&source.handle, writers).await?;
                self.set(holder, ("name", &CopyVmRole::Holder.name(stem))).await.map(|()| None)?
            }
            CopyStep::Reject(holder) => {
                let cause =
                    format!("Proxmox did not call the disk of {holder} {}", order.target().volume_id());
                return Err(VolumeError::new(Refusal::Failed, cause, "report this, with the storage's type"));
            }
            CopyStep::Remove(vm) => self.remove_copy_vm(vm).await.map(|()| None)?,
            CopyStep::Migrate(holder) => self.api.migrate_vm(holder.address(), order.host).await?,
            CopyStep::Protect(holder) => self.set(holder, ("protection", "1")).await.map(|()| None)?,
            CopyStep::Done(_) => None,
        })
    }

    /// Checks all privileges before anything is created, so that one error names every missing privilege.
    async fn check_privileges(&self, order: &CopyOrder<'_>) -> Result<()> {
        let held = self.api.privileges(&format!("/vms/{}", holder_vmid(order.stem))).await?;
        let mut needed = PRIVILEGES.to_vec();
        needed.extend(order.storage.can_clone_a_snapshot().then_some("VM.Snapshot"));
        needed
            .extend((!order.storage.is_shared && order.host != order.source.host()).then_some("VM.Migrate"));
        needed.retain(|wanted| held.iter().all(|privilege| privilege != wanted));
        if needed.is_empty() {
            Ok(())
        } else {
            Err(self.lacks(&needed.join(", "), "/vms", "no disk can be copied"))
        }
    }

    /// Removes the VMs and disks of an unfinished copy. A copy that may already be in use is left alone.
    pub(super) async fn call_off_copy(&self, copy: &Handle) -> Result<()> {
        let Some(vmid) = copy.owner() else { return Ok(()) };
        let (layout, machines) = self.copy_vms(vmid).await?;
        if self.task_of(vmid, &machines).await?.is_some() {
            return Err(VolumeError::busy(format!("{copy} is being copied")));
        }
        lock(&self.memory.copy_tasks).remove(&vmid);
        let CopyVms { reader, holder } = match self.idle_pair(vmid, &machines, None).await {
            // Somebody else's VM has that ID, and is left alone.
            Err(error) if error.refusal == Refusal::Conflict => return Ok(()),
            pair => pair?,
        };
        let has_arrived = |vm: &CachedVm| copy.host.as_ref().is_none_or(|host| *host == vm.host);
        let may_be_in_use = |vm: &CachedVm| {
            vm.is_protected() || (vm.has_role(CopyVmRole::Holder) && reader.is_none() && has_arrived(vm))
        };
        if holder.is_some_and(may_be_in_use) {
            return Ok(());
        }
        let storage = self.storage(&layout, &copy.storage).await?;
        for vm in holder.into_iter().chain(reader) {
            self.remove_copy_vm(vm).await?;
            self.free_remains(&layout, &storage, &vm.host, vmid).await?;
        }
        Ok(())
    }

    /// Whether the copy is finished: its reader is gone and its holder is accepted. A disk with neither VM counts as
    /// finished.
    pub(super) async fn is_handed_out(&self, copy: &Handle) -> Result<bool> {
        let Some(vmid) = copy.owner() else { return Ok(true) };
        let (_, machines) = self.copy_vms(vmid).await?;
        Ok(machines.iter().all(|vm| vm.vmid == vmid && vm.has_role(CopyVmRole::Holder)))
    }

    /// Reads the holder with this VMID and its reader, and returns whichever of them exist.
    async fn copy_vms(&self, vmid: u32) -> Result<(std::sync::Arc<StorageLayout>, Vec<CachedVm>)> {
        let (began, is_one) = (Instant::now(), |vm: &CachedVm| vm.vmid & !1 == vmid);
        let layout = self.vm_configs.layout(began).await?;
        let mut machines = self.vm_configs.survey(&layout, |vm| is_one(vm).then_some(began)).await;
        machines.retain(is_one);
        match machines.iter().find_map(|vm| Some((vm, vm.unread.clone()?))) {
            Some((vm, error)) => Err(error.during(format!("cannot read {vm}"))),
            None => Ok((layout, machines)),
        }
    }

    /// The task that is running on the copy's holder or reader, if any. It may have begun before the driver restarted.
    async fn task_of(&self, vmid: u32, machines: &[CachedVm]) -> Result<Option<Task>> {
        let Some(vm) = machines.first() else { return Ok(None) };
        let running = self.api.running_tasks(&vm.host).await?;
        Ok(running.into_iter().find(|task| task.vmid().is_some_and(|subject| subject & !1 == vmid)))
    }

    /// Returns the copy's reader and holder. Fails if either is locked, is not the driver's, or belongs to a copy other
    /// than `stem` (when that is given).
    async fn idle_pair<'m>(
        &self,
        vmid: u32,
        machines: &'m [CachedVm],
        stem: Option<&str>,
    ) -> Result<CopyVms<'m>> {
        for vm in machines {
            let is_ours = match vm.copy_role() {
                Some((_, own)) => stem.is_none_or(|stem| stem == own),
                // A VM that Proxmox is still creating has neither a name nor a disk.
                None => vm.hardware.as_ref().is_some_and(|one| one.name.is_empty() && one.slots.is_empty()),
            };
            if !is_ours {
                let cause = format!("{vm} has the ID that a copy of this name needs");
                return Err(VolumeError::new(Refusal::Conflict, cause, "make the copy under another name"));
            }
            // The task may have ended since the VM was read, so it is read again.
            if vm.hardware.as_ref().is_some_and(|hardware| hardware.lock.is_some()) {
                let Some(lock) = self.vm_configs.hardware(vm, Instant::now()).await?.lock.clone() else {
                    return Err(VolumeError::busy(format!("{vm} has just changed")));
                };
                return Err(VolumeError::unavailable(
                    format!("{vm} is locked ({lock}) by a task that was cut short"),
                    format!("only root may unlock a VM; on host {} run: qm unlock {}", vm.host, vm.vmid),
                ));
            }
        }
        let with_id = |vmid| machines.iter().find(|vm| vm.vmid == vmid);
        Ok(CopyVms { holder: with_id(vmid), reader: with_id(vmid + 1) })
    }

    /// Destroys a reader or holder VM. Its snapshot is deleted first, because destroying a reader does not touch the
    /// source disk and would leave the snapshot on it.
    async fn remove_copy_vm(&self, vm: &CachedVm) -> Result<()> {
        if let Some(snapshot) = vm.hardware.as_ref().and_then(|hardware| hardware.snapshot.as_ref()) {
            self.finish(self.api.delete_snapshot(vm.address(), snapshot).await?).await?;
        }
        self.finish(self.api.destroy_vm(vm.address()).await?).await
    }

    /// Deletes the orphaned disks of a clone that was killed. Otherwise the next clone's disk would get a different
    /// name.
    async fn free_remains(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        host: &str,
        vmid: u32,
    ) -> Result<()> {
        for disk in self.list(layout, storage, Some(host), Some(vmid)).await? {
            self.free(&disk).await?;
        }
        Ok(())
    }

    /// Changes one key of a stopped VM that has just been read.
    pub(super) async fn set(&self, vm: &CachedVm, setting: (&str, &str)) -> Result<()> {
        let hardware = self.same_machine(vm, Instant::now()).await?;
        Ok(self.api.update_vm(vm.address(), setting, digest(&hardware)?).await?)
    }
}
