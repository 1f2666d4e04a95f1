//! Where hosts, VMs and storages are, from one list call.

use kubemoor_core::cloud::Power;
use kubemoor_core::label;

use crate::api::Resource;

const FILE_STORAGES: [&str; 6] = ["dir", "nfs", "cifs", "cephfs", "btrfs", "glusterfs"];

#[derive(Debug)]
pub(super) struct StorageLayout {
    pub resources: Vec<Resource>,
}

/// A storage that the credentials can see, and that is enabled on some host.
#[derive(Clone, Debug)]
pub(super) struct Storage {
    pub id: String,
    /// Such as `lvmthin`.
    pub kind: String,
    pub is_shared: bool,
    pub holds_vm_disks: bool,
    /// The hosts on which it is enabled. Hosts where it is available come first, and hosts that are down come last.
    pub hosts: Vec<String>,
}

impl Storage {
    /// What a disk's name ends with here, if it is a file.
    pub fn format(&self, wants_qcow2: bool) -> Option<&'static str> {
        self.keeps_files().then_some(if wants_qcow2 { "qcow2" } else { "raw" })
    }

    pub fn keeps_files(&self) -> bool {
        FILE_STORAGES.contains(&&*self.kind)
    }

    pub fn is_on(&self, host: &str) -> bool {
        self.hosts.iter().any(|own| own == host)
    }
}

impl StorageLayout {
    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(move |resource| resource.kind == kind)
    }

    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.of_kind("node").map(|host| &*host.host)
    }

    pub fn is_up(&self, host: &str) -> bool {
        self.of_kind("node").any(|listed| listed.host == host && listed.status != "offline")
    }

    /// The host that a zone label names.
    pub fn host_called(&self, zone: &str) -> Option<&str> {
        self.hosts().find(|host| label::to_value(host).as_deref() == Some(zone))
    }

    /// The VMs by VMID. Templates are included, because they can have disks too.
    pub fn vms(&self) -> impl Iterator<Item = (u32, &Resource)> {
        self.of_kind("qemu").filter_map(|vm| Some((vm.vmid?, vm)))
    }

    pub fn lists(&self, vmid: u32) -> bool {
        self.resources.iter().any(|resource| resource.vmid == Some(vmid))
    }

    pub fn power(&self, vm: &Resource) -> Power {
        if self.is_up(&vm.host) { vm.power() } else { Power::Unknown }
    }

    pub fn storage_ids(&self) -> impl Iterator<Item = &str> {
        self.of_kind("storage").filter_map(|entry| entry.storage.as_deref())
    }

    pub fn storage(&self, id: &str) -> Option<Storage> {
        let mut entries: Vec<_> =
            self.of_kind("storage").filter(|entry| entry.storage.as_deref() == Some(id)).collect();
        entries.sort_by_key(|entry| (!self.is_up(&entry.host), entry.status != "available", &entry.host));
        let first = entries.first()?;
        Some(Storage {
            id: id.to_owned(),
            kind: first.plugintype.clone().unwrap_or_default(),
            is_shared: first.shared == Some(1),
            holds_vm_disks: first
                .content
                .as_ref()
                .is_none_or(|all| all.split(',').any(|one| one == "images")),
            hosts: entries.iter().map(|entry| entry.host.clone()).collect(),
        })
    }
}
