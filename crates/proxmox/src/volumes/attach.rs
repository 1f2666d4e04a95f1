//! Attaching a disk. Success means that the guest has it, and no other VM.

use tokio::time::Instant;

use super::delete::users;
use super::disks::not_found;
use super::layout::Storage;
use super::ledger::lock;
use super::replication::holder_of;
use super::{Addressee, Drive, Handle, Machine, Parameters, Refusal, Region, Result, Slot, VolumeError};

/// Where the guest finds a disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attached {
    pub lun: u8,
    /// With its `0x`.
    pub wwn: String,
    /// A disk that the Go driver attached has none.
    pub serial: Option<String>,
}

impl Region {
    pub async fn attach(
        &self,
        handle: &Handle,
        to: &Addressee,
        parameters: &Parameters,
        is_read_only: bool,
    ) -> Result<Attached> {
        self.check_not_being_copied(handle).await?;
        let (trusted, volume_id) = (self.ledger.trusted_since(1.0), handle.volume_id());
        let began = Instant::now();
        let layout = self.ledger.layout(began).await?;
        let storage = self.storage(&layout, &handle.storage).await?;

        let unsettled = lock(&self.memory.unsettled).get(&volume_id).copied();
        let matters = |vm: &Machine| {
            vm.slot_of(&volume_id).is_some()
                || check_impostors(handle, vm).is_err()
                || [unsettled, handle.owner()].contains(&Some(vm.vmid))
        };
        let mut machines =
            self.ledger.survey(&layout, |vm| Some(if matters(vm) { began } else { trusted })).await;
        if self.matcher(&machines).vm_of(to).is_err() {
            machines = self.ledger.survey(&layout, |_| Some(began)).await;
        }
        let found = self.matcher(&machines).vm_of(to);
        if found.as_ref().is_err_and(|error| error.refusal == Refusal::NotFound) && to.node.is_some() {
            self.prove_all_are_visible().await?;
        }
        let vm = found.map_err(|error| unless_unread(error, to, &machines))?;

        let holder = holder_of(handle, &machines).filter(|_| handle.host.is_none() && !storage.is_shared);
        check_site(&storage, handle, vm)?;
        check_rivals(&storage, handle, vm, &machines, holder, unsettled)?;
        self.prove_not_hidden(&layout, &self.suspects(&volume_id))
            .await
            .map_err(|error| error.during(format!("another VM may still have {volume_id}")))?;
        match holder {
            Some(holder) => self.bring_holder(holder, &vm.host).await?,
            None if parameters.replicate && handle.host.is_none() && !storage.is_shared => {
                self.locate(&layout, &storage, handle).await?.ok_or_else(|| not_found(handle))?;
                let cause = format!(
                    "{handle} is replicated, but no stopped VM holds it, so a replica could be stale"
                );
                return Err(VolumeError::blocked(
                    cause,
                    "stop or restore the VM whose ID is in the disk's name",
                ));
            }
            None => {}
        }

        check_impostors(handle, vm)?;
        // An unplug that failed may have got half way, so the config no longer tells whether the guest has the disk.
        let can_unplug = vm.hardware.as_ref().is_some_and(|hardware| hardware.hot_plugs_disks);
        if can_unplug && vm.slot_of(&volume_id).is_some_and(|slot| slot.is_leaving) {
            self.unplug(vm, handle, began)
                .await
                .map_err(|error| error.during(format!("{vm} is giving up {volume_id}")))?;
        }
        let slot = match self.plug(vm, handle, parameters, is_read_only, began).await {
            Ok(slot) => slot,
            Err(error) => {
                let is_gone = self.locate(&layout, &storage, handle).await.is_ok_and(|disk| disk.is_none());
                return Err(if is_gone {
                    not_found(handle)
                } else {
                    error.during(format!("cannot attach {volume_id} to {vm}"))
                });
            }
        };
        let attached = describe(&slot, handle, is_read_only)
            .map_err(|error| error.during(format!("{vm} has {volume_id} already")))?;
        if let Some(size) = parameters.wanted_size {
            self.grow_in(vm, handle, size).await?;
        }
        Ok(attached)
    }
}

/// A Node that matches no VM may be one that could not be read.
fn unless_unread(error: VolumeError, to: &Addressee, machines: &[Machine]) -> VolumeError {
    let unread =
        machines.iter().filter(|vm| vm.hardware.is_none()).find_map(|vm| Some((vm, vm.unread.clone()?)));
    match unread.filter(|_| to.node.is_some() && error.refusal == Refusal::NotFound) {
        Some((vm, cause)) => cause.during(format!("{}, unless it is {vm}", error.cause)),
        None => error,
    }
}

fn check_site(storage: &Storage, handle: &Handle, vm: &Machine) -> Result<()> {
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

fn check_rivals(
    storage: &Storage,
    handle: &Handle,
    target: &Machine,
    machines: &[Machine],
    holder: Option<&Machine>,
    unsettled: Option<u32>,
) -> Result<()> {
    let volume_id = handle.volume_id();
    if let Some(rival) = users(storage, handle, machines, holder).find(|vm| vm.vmid != target.vmid) {
        let state = match rival.slot_of(&volume_id) {
            Some(Slot { key, is_leaving: true, .. }) => format!("whose guest has not let go of {key}"),
            slot => format!("in {}", slot.map_or("", |slot| &slot.key)),
        };
        let cause =
            format!("{volume_id} is still attached to {rival}, {state}, and two writers would destroy it");
        return Err(VolumeError::blocked(
            cause,
            "wait until it is detached there; if that fails, stop that VM",
        ));
    }
    // What is on a host that is down writes nothing, and must not keep volumes from failing over.
    let is_in_doubt = |vm: &&Machine| {
        let may_have_it = unsettled == Some(vm.vmid) || (vm.hardware.is_none() && !vm.is_host_down);
        vm.vmid != target.vmid && storage.reaches(handle, vm) && may_have_it
    };
    match machines.iter().filter(is_in_doubt).find_map(|vm| Some((vm, vm.unread.clone()?))) {
        Some((vm, error)) => Err(error.during(format!("{vm} may have {volume_id}, and cannot be read"))),
        None => Ok(()),
    }
}

/// Restoring a backup that includes the volume makes a new disk, under the old one's WWN and serial.
fn check_impostors(handle: &Handle, vm: &Machine) -> Result<()> {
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
                "a pod may be writing to that copy: stop it, save what you need, and detach the copy",
            ));
        }
    }
    Ok(())
}

/// The entry is never rewritten: a serial or `ro` would show in the config, and not in the guest.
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
    Ok(Attached { lun, wwn: wwn.to_lowercase(), serial: serial.map(str::to_owned) })
}
