//! Changing one VM's disks: read, write with the digest, and read again until the guest agrees.
//!
//! Proxmox records a change as pending and then tries to apply it. Its answer says little: it reports success when
//! hot-plug is off, and a lost answer may hide either outcome. So only a later read counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use kubemoor_core::cloud::CloudError;
use tokio::time::Instant;

use super::{CachedVm, Drive, Handle, Hardware, Parameters, Refusal, Region, Result, Slot, VolumeError};

/// The most reads and writes to try for one change. Each conflicting write by someone else uses up a round.
const ROUNDS: usize = 10;

/// What to do next about one disk.
enum HotplugAction<T> {
    Done(T),
    /// One key of a config write, and its value.
    Write(String, String),
    /// The slot to empty.
    Remove(String),
}

/// The result of the write that should have made the change, or `None` before that write.
type HotplugOutcome = Option<std::result::Result<(), CloudError>>;

fn is_stale_digest(error: &CloudError) -> bool {
    ["checksum mismatch", "modified configuration"].iter().any(|text| error.detail.contains(text))
}

fn revert<T>(slot: &Slot) -> Result<HotplugAction<T>> {
    Ok(HotplugAction::Write("revert".to_owned(), slot.key.clone()))
}

fn hot_plug_is_off(vm: &CachedVm, hardware: &Hardware) -> VolumeError {
    if hardware.hot_plugs_disks {
        VolumeError::unavailable("Proxmox left the change pending", "check the VM's pending changes")
    } else {
        VolumeError::blocked(
            "the VM's hotplug setting lacks \"disk\", so disks change only when it restarts",
            format!("run: qm set {} --hotplug disk,network,usb", vm.vmid),
        )
    }
}

fn is_hot_plug_problem(error: &CloudError) -> bool {
    error.detail.contains("hotplug problem")
}

impl Region {
    /// Returns the slot in which the guest has the disk.
    pub(super) async fn plug(
        &self,
        vm: &CachedVm,
        handle: &Handle,
        parameters: &Parameters,
        is_read_only: bool,
        since: Instant,
    ) -> Result<Slot> {
        let (volume_id, turn) = (handle.volume_id(), self.turn_at(vm.vmid));
        let mut history = turn.lock().await;
        if self.same_machine(vm, since).await?.slot_of(&volume_id).is_none_or(|slot| slot.current.is_none()) {
            self.read_slot_history(vm, &mut history, since).await?;
        }
        let mut chosen = None;
        let step = |hardware: &Hardware, tried: &HotplugOutcome| match (hardware.slot_of(&volume_id), tried) {
            (Some(slot), _) if slot.plugged(&volume_id).is_some() && !slot.is_leaving => {
                Ok(HotplugAction::Done(slot.clone()))
            }
            // Revert the pending change: a hot-plug that did not happen, or a removal that the next restart would
            // complete.
            (Some(slot), _) => revert(slot),
            (None, None) => {
                let lun = history.choose(hardware)?;
                chosen = Some(lun);
                // Only this controller supports `iothread`. With any other, Proxmox warns at each start of the VM.
                let iothread = parameters.iothread && hardware.controller == "virtio-scsi-single";
                let drive =
                    Drive::new(handle, lun, &Parameters { iothread, ..parameters.clone() }, is_read_only);
                Ok(HotplugAction::Write(format!("scsi{lun}"), drive.to_string()))
            }
            (None, Some(Ok(()))) => Err(hot_plug_is_off(vm, hardware)),
            (None, Some(Err(error))) if is_hot_plug_problem(error) => {
                if let Some(lun) = chosen {
                    history.note_failure(lun);
                }
                let fix = if hardware.has_virtio_scsi() {
                    "the next try uses another slot; if all fail, restart the VM".to_owned()
                } else {
                    format!("run `qm set {} --scsihw virtio-scsi-single`, and restart the VM", vm.vmid)
                };
                Err(VolumeError::new(Refusal::Failed, &error.detail, fix))
            }
            (None, Some(Err(error))) => Err(error.clone().into()),
        };
        self.converge(vm, since, step).await
    }

    /// Succeeds once QEMU has let go. A removal that fails stays pending, so that stopping the VM completes it.
    pub(super) async fn unplug(&self, vm: &CachedVm, handle: &Handle, since: Instant) -> Result<()> {
        let (volume_id, turn) = (handle.volume_id(), self.turn_at(vm.vmid));
        let mut history = turn.lock().await;
        let mut removing = None;
        let step = |hardware: &Hardware, tried: &HotplugOutcome| match (hardware.slot_of(&volume_id), tried) {
            (None, _) => Ok(HotplugAction::Done(())),
            (Some(slot), _) if slot.plugged(&volume_id).is_none() => revert(slot),
            (Some(slot), Some(Ok(()))) if removing.as_ref() == Some(&slot.key) => {
                Err(hot_plug_is_off(vm, hardware))
            }
            (Some(_), Some(Err(error))) if is_hot_plug_problem(error) => {
                let fix =
                    "it is tried again; if that fails too, stop the VM. Until then no other VM gets the disk";
                Err(VolumeError::unavailable(&error.detail, fix))
            }
            (Some(_), Some(Err(error))) => Err(error.clone().into()),
            (Some(slot), _) => {
                removing = Some(slot.key.clone());
                Ok(HotplugAction::Remove(slot.key.clone()))
            }
        };
        history.expire();
        self.converge(vm, since, step).await
    }

    /// Changes the disk options that take effect in a running guest: the backup flag and the rate limits.
    pub(super) async fn retune(
        &self,
        vm: &CachedVm,
        handle: &Handle,
        backup: Option<bool>,
        limits: &BTreeMap<&str, u64>,
    ) -> Result<()> {
        let (volume_id, turn) = (handle.volume_id(), self.turn_at(vm.vmid));
        let _turn = turn.lock().await;
        let step = |hardware: &Hardware, tried: &HotplugOutcome| {
            // Writing to a slot whose removal is pending would cancel that removal.
            let slot = hardware.slot_of(&volume_id).filter(|slot| !slot.is_leaving);
            let Some((slot, drive)) = slot.and_then(|slot| Some((slot, slot.plugged(&volume_id)?))) else {
                return Ok(HotplugAction::Done(()));
            };
            match (drive.clone().with_attributes(backup, limits), tried) {
                (wanted, _) if wanted == *drive => Ok(HotplugAction::Done(())),
                (wanted, None) => Ok(HotplugAction::Write(slot.key.clone(), wanted.to_string())),
                (_, Some(Ok(()))) => Err(hot_plug_is_off(vm, hardware)),
                (_, Some(Err(error))) => Err(error.clone().into()),
            }
        };
        self.converge(vm, Instant::now(), step).await
    }

    /// Grows a disk that `vm` has, unless it is large enough. Returns its size.
    pub(super) async fn grow_in(&self, vm: &CachedVm, handle: &Handle, size: u64) -> Result<u64> {
        let (volume_id, turn) = (handle.volume_id(), self.turn_at(vm.vmid));
        let _turn = turn.lock().await;
        let growing = async {
            let hardware = self.same_machine(vm, Instant::now()).await?;
            let slot = hardware.slot_of(&volume_id).and_then(|slot| Some((slot, slot.plugged(&volume_id)?)));
            let (slot, drive) = slot.ok_or_else(|| VolumeError::busy("it is being attached or detached"))?;
            match drive.size().filter(|&present| present >= size) {
                Some(present) => Ok(present),
                None => {
                    let task =
                        self.api.resize_disk(vm.address(), &slot.key, size, digest(&hardware)?).await?;
                    self.finish(task).await.map(|()| size)
                }
            }
        };
        growing.await.map_err(|error: VolumeError| error.during(format!("cannot grow {volume_id} in {vm}")))
    }

    async fn converge<T>(
        &self,
        vm: &CachedVm,
        mut since: Instant,
        mut step: impl FnMut(&Hardware, &HotplugOutcome) -> Result<HotplugAction<T>> + Send,
    ) -> Result<T> {
        let mut tried = None;
        for _ in 0..ROUNDS {
            let hardware = self.same_machine(vm, since).await?;
            let (is_revert, outcome) = match step(&hardware, &tried)? {
                HotplugAction::Done(outcome) => return Ok(outcome),
                HotplugAction::Write(key, value) => (
                    key == "revert",
                    self.api.update_vm(vm.address(), (&key, &value), digest(&hardware)?).await,
                ),
                HotplugAction::Remove(slot) => {
                    (false, self.api.remove_disk(vm.address(), &slot, digest(&hardware)?).await)
                }
            };
            since = Instant::now();
            match outcome {
                Err(error) if is_stale_digest(&error) => {}
                Err(error) if is_revert => {
                    return Err(VolumeError::from(error).during("cannot revert a pending change"));
                }
                Ok(()) if is_revert => {}
                outcome => tried = Some(outcome),
            }
        }
        Err(VolumeError::busy("something else keeps changing the VM's config"))
    }

    /// Reads the VM's config, and fails if its UUID has changed, because a VMID can be reused for another VM.
    pub(super) async fn same_machine(&self, vm: &CachedVm, since: Instant) -> Result<Arc<Hardware>> {
        let hardware = self.vm_configs.hardware(vm, since).await?;
        if vm.hardware.as_ref().is_none_or(|earlier| earlier.uuid == hardware.uuid) {
            Ok(hardware)
        } else {
            Err(VolumeError::busy("its ID has just passed to another VM"))
        }
    }
}

pub(super) fn digest(hardware: &Hardware) -> Result<&str> {
    let missing =
        || VolumeError::unavailable("the VM's config came with no digest", "check any proxy in between");
    hardware.digest.as_deref().ok_or_else(missing)
}
