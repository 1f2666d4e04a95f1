//! A VM's disks: in its configuration, pending, and in the guest.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::drive::{Drive, key_of, slot_of};
use super::qmp::Monitor;
use super::{Cluster, Power, Vm};

pub(super) const BOOT_DISK_GIB: u64 = 32;
const ALL_SLOTS: std::ops::RangeInclusive<u8> = 0..=30;

/// A change to one key of a VM's configuration that has not taken effect.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pending {
    /// A new value.
    Set(String),
    /// Removal.
    Delete {
        /// Whether a disk that the VM owns is then destroyed.
        force: bool,
    },
}

/// How the running guest takes hot-plug. Slots are the N of `scsiN`.
#[derive(Clone, Debug, Default)]
pub struct Hotplug {
    /// Slots in which hot-plug fails.
    pub broken: BTreeSet<u8>,
    /// QEMU's monitor does not answer, so no disk comes or goes.
    pub is_stuck: bool,
    /// The guest takes longer to eject a controller than Proxmox waits, as one that is paused does.
    pub is_slow: bool,
    /// The monitor of a real QEMU; see [`Vm::qmp`].
    pub qmp: Option<PathBuf>,
    /// Slots whose controller the guest has been asked to eject, and has yet to.
    ejecting: BTreeSet<u8>,
    /// Slots whose disk was ejected along with its controller. Proxmox 9 keeps a part of it, which fails the next plug.
    pub(super) ejected: BTreeSet<u8>,
    /// Slots that QEMU has given up while the configuration still has them.
    pub(super) released: BTreeSet<u8>,
}

impl Hotplug {
    pub(super) fn forget_devices(&mut self) {
        (self.ejecting, self.ejected, self.released) = Default::default();
    }
}

/// A disk that two running VMs had at the same time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DoublePlug {
    /// Its volume ID.
    pub volume: String,
    /// The VMs.
    pub vmids: BTreeSet<u32>,
}

impl Vm {
    /// Sets a key of its [`config`](Self::config), as in `.with("hotplug", "network")`.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.config.insert(key.into(), value.into());
        self
    }

    /// Puts a real QEMU behind it, which must have a `virtio-scsi-pci` controller with the ID
    /// `scsihw0` and leave this monitor socket to the simulator. The cluster needs a
    /// [`volume_directory`](Cluster::volume_directory).
    pub fn qmp(mut self, socket: impl Into<PathBuf>) -> Self {
        self.hotplug.qmp = Some(socket.into());
        self
    }

    /// Makes hot-plug fail in every slot.
    pub fn fail_hotplug(&mut self) {
        self.hotplug.broken.extend(ALL_SLOTS);
    }

    /// Makes hot-plug fail in one slot.
    pub fn fail_hotplug_in(&mut self, slot: u8) {
        self.hotplug.broken.insert(slot);
    }

    /// Lets hot-plug work again.
    pub fn mend_hotplug(&mut self) {
        self.hotplug.broken.clear();
    }

    /// Pauses the guest, if it runs. Its QEMU goes on answering.
    pub fn pause(&mut self) {
        if let Power::Running(since) = self.power {
            self.power = Power::Paused(since);
        }
    }

    /// The guest runs at full speed again, and ejects the controllers that it was asked for, with whatever disk is on
    /// them now. Proxmox does not notice.
    ///
    /// # Panics
    /// If a real QEMU does not answer.
    pub fn resume(&mut self) {
        if let Power::Paused(since) = self.power {
            self.power = Power::Running(since);
        }
        self.hotplug.is_slow = false;
        for slot in std::mem::take(&mut self.hotplug.ejecting) {
            self.eject(slot);
        }
    }

    /// QEMU loses the disk in a slot, if it has one. The configuration keeps it.
    ///
    /// # Panics
    /// If a real QEMU does not answer.
    pub fn eject(&mut self, slot: u8) {
        if self.has_device(slot) {
            self.remove_device(slot).unwrap_or_else(|error| panic!("{error}"));
            self.hotplug.ejected.insert(slot);
        }
    }

    /// The disks of the configuration in effect, by slot, without the stand-in for the boot disk.
    pub fn drives(&self) -> BTreeMap<u8, Drive> {
        self.config
            .iter()
            .filter_map(|(key, value)| Some((slot_of(key)?, Drive::parse(value).ok()?)))
            .collect()
    }

    /// The volume IDs that the guest really has, by slot. A stopped VM has none.
    pub fn plugged(&self) -> BTreeMap<u8, String> {
        let drives = self.drives().into_iter().filter(|(slot, _)| self.has_device(*slot));
        drives.map(|(slot, drive)| (slot, drive.volume)).collect()
    }

    pub(super) fn has_device(&self, slot: u8) -> bool {
        self.power != Power::Stopped
            && self.config.contains_key(&key_of(slot))
            && !self.hotplug.released.contains(&slot)
    }

    pub(super) fn boot_disk(&self, vmid: u32) -> Option<String> {
        Some(format!("{}:vm-{vmid}-disk-0,iothread=1,size={BOOT_DISK_GIB}G", self.boot_storage.as_ref()?))
    }

    pub(super) fn monitor(&self) -> Result<Option<Monitor>, String> {
        self.hotplug.qmp.as_deref().map(Monitor::connect).transpose()
    }

    /// The disk goes at once, mounted or not. Only the ejection of a controller that it had to itself needs the guest.
    pub(super) fn unplug(&mut self, vmid: u32, slot: u8) -> Result<(), String> {
        if self.hotplug.is_stuck {
            return Err(format!("VM {vmid} qmp command 'query-pci' failed - got timeout"));
        }
        if !self.has_device(slot) {
            return Ok(());
        }
        self.remove_device(slot)?;
        let has_own_controller = self.config.get("scsihw").is_some_and(|kind| kind == "virtio-scsi-single");
        if has_own_controller && (self.hotplug.is_slow || matches!(self.power, Power::Paused(_))) {
            self.hotplug.ejecting.insert(slot);
            return Err(format!("error on hot-unplugging device 'virtioscsi{slot}'"));
        }
        Ok(())
    }

    fn remove_device(&mut self, slot: u8) -> Result<(), String> {
        self.monitor()?.map(|monitor| monitor.unplug(slot)).transpose()?;
        self.hotplug.released.insert(slot);
        Ok(())
    }

    /// Every volume that the configuration names: in effect, pending or unused.
    pub(super) fn referenced_volumes(&self) -> BTreeSet<String> {
        let pending = self.pending_config.iter().filter_map(|(key, change)| match change {
            Pending::Set(value) => Some((key, value)),
            Pending::Delete { .. } => None,
        });
        let disks = self.config.iter().chain(pending);
        let disks = disks.filter(|(key, _)| slot_of(key).is_some() || key.starts_with("unused"));
        disks.filter_map(|(_, value)| Some(Drive::parse(value).ok()?.volume)).collect()
    }
}

impl Cluster {
    /// A VM that is known to exist.
    ///
    /// # Panics
    /// If it does not.
    pub fn vm(&mut self, vmid: u32) -> &mut Vm {
        self.vms.get_mut(&vmid).unwrap_or_else(|| panic!("there is no VM {vmid}"))
    }

    /// Attaches a disk as an administrator would: `attach(100, 1, "local-lvm:vm-9999-a,backup=0")`.
    ///
    /// # Panics
    /// If the volume does not exist, or hot-plug fails.
    pub fn attach(&mut self, vmid: u32, slot: u8, drive: &str) {
        let key = key_of(slot);
        let staged = Drive::parse(drive).and_then(|drive| self.stage_drive(vmid, &key, drive));
        staged.unwrap_or_else(|error| panic!("cannot attach {drive}: {error}"));
        let problems = self.apply_pending(vmid, &[key]);
        assert!(problems.is_empty(), "cannot attach {drive}: {problems:?}");
    }

    /// Restores a VM from a backup of its present state, and starts it. Disks with `backup=0` drop
    /// out of its configuration; their volumes stay.
    ///
    /// # Panics
    /// If there is no such VM, or a real QEMU does not answer.
    pub fn restore_from_backup(&mut self, vmid: u32) {
        let vm = self.vm(vmid);
        vm.pending_config.clear();
        for (slot, _) in vm.drives().into_iter().filter(|(_, drive)| !drive.is("backup", true)) {
            vm.remove_device(slot).unwrap_or_else(|error| panic!("{error}"));
            vm.config.remove(&key_of(slot));
        }
        vm.reboot();
    }

    /// The running VMs that really have this volume.
    pub fn plugged_into(&self, volume: &str) -> Vec<u32> {
        let has_it = |vm: &Vm| vm.plugged().values().any(|plugged| plugged == volume);
        self.vms.iter().filter(|(_, vm)| has_it(vm)).map(|(vmid, _)| *vmid).collect()
    }

    /// Every disk that two running VMs have had at once, now or earlier. The copies of a replicated
    /// volume count as one disk.
    pub fn double_plugs(&self) -> Vec<DoublePlug> {
        let mut users = BTreeMap::<_, BTreeSet<u32>>::new();
        for (&vmid, vm) in &self.vms {
            for volume in vm.plugged().into_values() {
                let is_everywhere =
                    self.parse_volume(&volume).is_ok_and(|id| id.is_shared || self.is_replicated(id.owner));
                users.entry((volume, (!is_everywhere).then_some(&vm.host))).or_default().insert(vmid);
            }
        }
        let now = users.into_iter().filter(|(_, vmids)| vmids.len() > 1);
        let now = now.map(|((volume, _), vmids)| DoublePlug { volume, vmids });
        now.chain(self.past_double_plugs.iter().cloned()).collect::<BTreeSet<_>>().into_iter().collect()
    }
}
