//! A VM's disks, keeping what the guest has now separate from pending changes.

use std::ops::RangeInclusive;

use kubemoor_core::Uuid;

use super::Drive;
use crate::api::{Setting, smbios_uuid};

/// Slot 0 is the boot disk's, by custom.
const LUNS: RangeInclusive<u8> = 1..=30;
const BUSES: [&str; 6] = ["scsi", "virtio", "sata", "ide", "efidisk", "tpmstate"];

#[derive(Clone, Debug, Default)]
pub struct Hardware {
    pub name: String,
    pub uuid: Option<Uuid>,
    /// The config's digest. A write that includes it fails if the config has changed since this read.
    pub digest: Option<String>,
    pub slots: Vec<Slot>,
    /// The `hotplug` setting includes disks.
    pub hot_plugs_disks: bool,
    /// The `scsihw` setting.
    pub controller: String,
    /// The `protection` setting, which forbids every detach.
    pub is_protected: bool,
    /// The lock that Proxmox holds on the VM, such as `backup`.
    pub lock: Option<String>,
    /// The snapshot from which its present state descends.
    pub snapshot: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    /// Such as `scsi1`.
    pub key: String,
    /// What the guest has.
    pub current: Option<Drive>,
    /// What it will have at its next start.
    pub pending: Option<Drive>,
    /// The disk's removal is pending, and the guest has not released it yet.
    pub is_leaving: bool,
}

impl Slot {
    pub fn lun(&self) -> Option<u8> {
        self.key.strip_prefix("scsi")?.parse().ok()
    }

    /// The entry, if the guest has this disk here.
    pub fn plugged(&self, volume_id: &str) -> Option<&Drive> {
        self.current.as_ref().filter(|drive| drive.volume_id == volume_id)
    }

    /// The entry, if the guest has this disk here or is going to.
    pub fn naming(&self, volume_id: &str) -> Option<&Drive> {
        self.current.iter().chain(&self.pending).find(|drive| drive.volume_id == volume_id)
    }
}

impl Hardware {
    pub fn new(settings: &[Setting]) -> Self {
        let value = |key: &str| settings.iter().find(|setting| setting.key == key)?.value.clone();
        let is_disk = |key: &str| {
            let bus = key.trim_end_matches(|c: char| c.is_ascii_digit());
            bus != key && BUSES.contains(&bus)
        };
        let slots = settings.iter().filter(|setting| is_disk(&setting.key)).map(|setting| Slot {
            key: setting.key.clone(),
            current: setting.value.as_deref().map(Drive::parse),
            pending: setting.pending.as_deref().map(Drive::parse),
            is_leaving: setting.delete.is_some_and(|delete| delete != 0),
        });
        let includes_disks =
            |kinds: String| kinds == "1" || kinds.split([',', ';', ' ']).any(|k| k == "disk");
        Self {
            name: value("name").unwrap_or_default(),
            uuid: value("smbios1").as_deref().and_then(smbios_uuid),
            digest: value("digest"),
            slots: slots.collect(),
            hot_plugs_disks: value("hotplug").is_none_or(includes_disks),
            controller: value("scsihw").unwrap_or_else(|| "lsi".to_owned()),
            is_protected: value("protection").is_some_and(|flag| flag == "1"),
            lock: value("lock"),
            snapshot: value("parent"),
        }
    }

    /// Where the guest has the disk, or else where it is pending. Volume IDs are compared whole.
    pub fn slot_of(&self, volume_id: &str) -> Option<&Slot> {
        let find = |is_it: fn(&Slot, &str) -> bool| self.slots.iter().find(|slot| is_it(slot, volume_id));
        find(|slot, id| slot.plugged(id).is_some()).or_else(|| find(|slot, id| slot.naming(id).is_some()))
    }

    pub fn has_virtio_scsi(&self) -> bool {
        self.controller.starts_with("virtio-scsi")
    }

    /// The free SCSI slots, lowest first. A slot with a pending change is not free.
    pub(super) fn free_luns(&self) -> impl Iterator<Item = u8> {
        LUNS.filter(|&lun| self.slots.iter().all(|slot| slot.lun() != Some(lun)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pending_and_leaving_disks_occupy_their_slots_and_names_match_whole() {
        let settings = json!([
            {"key": "scsi1", "value": "a:vm-100-disk-10"},
            {"key": "scsi2", "pending": "a:vm-9999-new"},
            {"key": "scsi3", "value": "a:vm-9999-old", "delete": 1},
            {"key": "unused0", "value": "a:vm-100-disk-1"},
            {"key": "scsihw", "value": "virtio-scsi-single"},
            {"key": "hotplug", "value": 0},
        ]);
        let vm = Hardware::new(&serde_json::from_value::<Vec<Setting>>(settings).unwrap());
        assert_eq!((vm.slot_of("a:vm-100-disk-1"), vm.slot_of("b:vm-100-disk-10")), (None, None));
        assert_eq!(vm.slot_of("a:vm-9999-new").unwrap().current, None);
        assert!(vm.slot_of("a:vm-9999-old").unwrap().is_leaving && !vm.hot_plugs_disks);
        assert_eq!(vm.free_luns().next(), Some(4));
    }
}
