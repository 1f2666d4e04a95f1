//! Attaching a disk. Success means that the guest has the disk and that no other VM has it.

use kubemoor_core::cloud::Power;
use tokio::time::Instant;

use super::copy_vms::{CopyVmRole, being_copied};
use super::dead_hosts::prove_harmless;
use super::disks::not_found;
use super::layout::{Storage, StorageLayout};
use super::replication::holder_of;
use super::{
    AttachmentRecord, AttachmentRecords, CachedVm, Drive, Handle, Kubernetes, Parameters, Refusal, Region,
    Result, Slot, TargetNode, VolumeError,
};

pub struct AttachOrder<'a> {
    pub handle: &'a Handle,
    pub to: &'a TargetNode,
    pub parameters: &'a Parameters,
    pub is_read_only: bool,
}

/// Where the guest finds a disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attached {
    pub lun: u8,
    /// The disk's WWN, including the `0x` prefix.
    pub wwn: String,
    /// A disk that the Go driver attached has none.
    pub serial: Option<String>,
    /// See [`Drive::can_be_impersonated`].
    pub can_be_impersonated: bool,
    /// No VM had the disk before this one.
    pub is_first: bool,
    /// Why the disk is smaller than was promised.
    pub shortfall: Option<VolumeError>,
}

impl Region {
    pub async fn attach(
        &self,
        order: &AttachOrder<'_>,
        nodes: &dyn Kubernetes,
        attachments: &mut AttachmentRecords<'_>,
    ) -> Result<Attached> {
        let &AttachOrder { handle, to, parameters, is_read_only } = order;
        self.check_not_being_copied(handle).await?;
        self.remove_stale(handle, attachments).await?;
        let (trusted, volume_id) = (self.vm_configs.trusted_since(1.0), handle.volume_id());
        let began = Instant::now();
        let (layout, visible) =
            tokio::join!(self.vm_configs.layout(began), self.prove_all_are_visible(began));
        let layout = layout?;
        let storage = self.storage(&layout, &handle.storage).await?;
        visible?;

        // Each snapshot has a holder VM, which never runs and has no other disk, so its cached config is good enough.
        let is_idle_holder = |vm: &CachedVm| {
            vm.has_role(CopyVmRole::Holder) && vm.power == Power::Stopped && !vm.holds(handle)
        };
        let since =
            |vm: &CachedVm| if storage.reaches(handle, vm) && !is_idle_holder(vm) { began } else { trusted };
        let mut machines = self.vm_configs.survey(&layout, |vm| Some(since(vm))).await;
        if self.matcher(&machines).vm_of(to).is_err() {
            machines = self.vm_configs.survey(&layout, |_| Some(began)).await;
        }
        let matcher = self.matcher(&machines);
        let vm = matcher.vm_of(to).map_err(|error| unless_unread(error, to, &machines))?;

        let is_roaming = handle.host.is_none() && !storage.is_shared;
        let holder = holder_of(handle, &machines).filter(|_| is_roaming || handle.is_held_copy());
        check_site(&storage, handle, vm)?;
        let rivals = machines.iter().filter(|rival| {
            storage.reaches(handle, rival)
                && [Some(vm), holder].iter().flatten().all(|own| own.vmid != rival.vmid)
        });
        let (unreachable, reachable): (Vec<_>, Vec<_>) = rivals.partition(|rival| rival.is_host_down);
        check_rivals(handle, &reachable)?;
        let mut recorded = prove_harmless(handle, &unreachable, attachments, &matcher, nodes)
            .await
            .map_err(|error| error.during(format!("cannot attach {volume_id} to {vm}")))?;
        let mut suspects = self.vm_configs.last_holders(&volume_id);
        suspects.extend(attachments.iter().map(|attachment| attachment.vmid));
        suspects.extend(self.node_vmids(nodes, Some(vm.vmid)).await?);
        self.prove_not_hidden(&layout, &suspects)
            .await
            .map_err(|error| error.during(format!("another VM may still have {volume_id}")))?;
        if is_roaming {
            self.bring_replica(&layout, &storage, order, holder, vm).await?;
        }
        check_impostors(handle, vm)?;

        let is_first = attachments.of_vm(vm.vmid).map_or_else(
            || attachments.is_unused() && vm.slot_of(&volume_id).is_none(),
            |earlier| earlier.is_first,
        );
        recorded.push(AttachmentRecord { is_first, ..AttachmentRecord::new(vm.vmid, &to.name) });
        attachments.set(recorded).await?;
        self.clear_broken_slot(vm, handle, began).await?;
        let slot = match self.plug(vm, handle, parameters, is_read_only, began).await {
            Ok(slot) => slot,
            Err(error) => {
                return Err(match self.locate(&layout, &storage, handle).await {
                    Ok(None) => not_found(handle),
                    Err(damage) if damage.refusal == Refusal::Blocked => damage,
                    _ => error.during(format!("cannot attach {volume_id} to {vm}")),
                });
            }
        };
        let attached = describe(&slot, handle, is_read_only)
            .map_err(|error| error.during(format!("{vm} has {volume_id} already")))?;
        // QEMU cannot grow a disk that is read-only.
        let shortfall = match parameters.wanted_size.filter(|_| !is_read_only) {
            Some(size) => match self.grow_in(vm, handle, size).await {
                // The storage is full. Attach the disk at its old size, because the pod needs its data more than the
                // extra space.
                Err(error) if error.refusal == Refusal::Exhausted => Some(error),
                grown => grown.map(|_| None)?,
            },
            None => None,
        };
        Ok(Attached { is_first, shortfall, ..attached })
    }

    async fn bring_replica(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        &AttachOrder { handle, parameters, .. }: &AttachOrder<'_>,
        holder: Option<&CachedVm>,
        vm: &CachedVm,
    ) -> Result<()> {
        match holder {
            Some(holder) => self.bring_holder(holder, &vm.host).await,
            None if parameters.replicate => {
                self.locate(layout, storage, handle).await?.ok_or_else(|| not_found(handle))?;
                Err(VolumeError::blocked(
                    format!(
                        "{handle} is replicated, but no stopped VM holds it, so a replica could be stale"
                    ),
                    "stop or restore the VM whose ID is in the disk's name",
                ))
            }
            None => Ok(()),
        }
    }

    /// Removes the VM's entry for the disk if QEMU has lost the disk, or if an unplug failed and may have got half way.
    async fn clear_broken_slot(&self, vm: &CachedVm, handle: &Handle, since: Instant) -> Result<()> {
        let volume_id = handle.volume_id();
        let can_unplug = vm.hardware.as_ref().is_some_and(|hardware| hardware.hot_plugs_disks);
        let Some(slot) = vm.slot_of(&volume_id).filter(|_| can_unplug) else { return Ok(()) };
        if !slot.is_leaving {
            if !self.lost_slots(vec![vm]).await.contains(&(vm.vmid, slot.key.clone())) {
                return Ok(());
            }
            tracing::warn!(volume = %handle, "{vm} has lost the disk in {}, which is attached again", slot.key);
            if let Some(lun) = slot.lun() {
                self.turn_at(vm.vmid).lock().await.note_failure(lun);
            }
        }
        self.unplug(vm, handle, since)
            .await
            .map_err(|error| error.during(format!("{vm} is giving up {volume_id}")))
    }
}

/// Replaces `NotFound` with the read error of a VM whose config is unknown, because that VM may be the Node's.
fn unless_unread(error: VolumeError, to: &TargetNode, machines: &[CachedVm]) -> VolumeError {
    let unread =
        machines.iter().filter(|vm| vm.hardware.is_none()).find_map(|vm| Some((vm, vm.unread.clone()?)));
    match unread.filter(|_| to.node.is_some() && error.refusal == Refusal::NotFound) {
        Some((vm, cause)) => cause.during(format!("{}, unless it is {vm}", error.cause)),
        None => error,
    }
}

fn check_site(storage: &Storage, handle: &Handle, vm: &CachedVm) -> Result<()> {
    match &handle.host {
        Some(host) if !storage.reaches(handle, vm) => Err(VolumeError::blocked(
            format!("{} is on local storage of host {host}, and the Node is {vm}", handle.volume_id()),
            format!("move the VM back to {host}, or the volume with `kubemoor volume migrate`"),
        )),
        _ if !storage.is_on(&vm.host) => Err(VolumeError::blocked(
            format!("the Node is {vm}, where storage {:?} is not enabled", storage.id),
            "add that host to the storage's nodes, or move the VM",
        )),
        _ => Ok(()),
    }
}

/// `rivals` are the other VMs that could have the disk, read just now.
fn check_rivals(handle: &Handle, rivals: &[&CachedVm]) -> Result<()> {
    let volume_id = handle.volume_id();
    let has_it = |vm: &&&CachedVm| vm.slot_of(&volume_id).is_some() && !vm.has_role(CopyVmRole::Reader);
    if let Some(rival) = rivals.iter().find(has_it) {
        if rival.is_reader() {
            return Err(being_copied(handle, rival).during("a write would tear the copy"));
        }
        let state = match rival.slot_of(&volume_id) {
            Some(Slot { key, is_leaving: true, .. }) => format!("which has not let go of {key}"),
            slot => format!("in {}", slot.map_or("", |slot| &slot.key)),
        };
        let cause =
            format!("{volume_id} is still attached to {rival}, {state}, and two writers would destroy it");
        return Err(VolumeError::blocked(
            cause,
            "wait until it is detached there; if that fails, stop that VM",
        ));
    }
    match rivals.iter().find_map(|vm| Some((vm, vm.unread.clone()?))) {
        Some((vm, error)) => Err(error.during(format!("{vm} may have {volume_id}, and cannot be read"))),
        None => Ok(()),
    }
}

/// Fails if the VM has another disk with this volume's serial, which the guest would mistake for the volume. Restoring
/// a backup that includes the volume makes such a disk, with the same WWN and serial.
fn check_impostors(handle: &Handle, vm: &CachedVm) -> Result<()> {
    let (volume_id, serial) = (handle.volume_id(), handle.serial());
    for slot in vm.hardware.iter().flat_map(|hardware| &hardware.slots) {
        if let Some(drive) = slot
            .current
            .as_ref()
            .filter(|drive| drive.option("serial") == Some(&serial) && drive.volume_id != volume_id)
        {
            return Err(VolumeError::blocked(
                format!(
                    "{vm} has {} in {} with the serial of {volume_id}, as after a restore",
                    drive.volume_id, slot.key
                ),
                "detach that copy; to go on from its data, give it a PersistentVolume of its own",
            ));
        }
    }
    Ok(())
}

/// Describes the disk as it is already attached. Its config entry is never rewritten, because a new serial or `ro`
/// option would show in the config without reaching the guest.
fn describe(slot: &Slot, handle: &Handle, is_read_only: bool) -> Result<Attached> {
    let drive = slot.current.as_ref();
    let (Some(lun), Some(wwn)) = (slot.lun(), drive.and_then(|drive| drive.option("wwn"))) else {
        let cause = format!("in {}, with no WWN by which the guest could find it", slot.key);
        return Err(VolumeError::blocked(cause, "detach it in Proxmox, and let the driver attach it"));
    };
    if drive.is_some_and(Drive::is_read_only) != is_read_only {
        let cause = if is_read_only { "for writing" } else { "read-only" };
        return Err(VolumeError::new(Refusal::Conflict, cause, "detach it first"));
    }
    let serial = drive.and_then(|drive| drive.option("serial")).filter(|serial| *serial == handle.serial());
    Ok(Attached {
        lun,
        wwn: wwn.to_lowercase(),
        serial: serial.map(str::to_owned),
        can_be_impersonated: serial.is_none() || drive.is_some_and(Drive::can_be_impersonated),
        is_first: false,
        shortfall: None,
    })
}
