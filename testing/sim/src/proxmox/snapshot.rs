//! Snapshots of a whole VM, as `qm snapshot` takes them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::backend::Backend;
use super::{Cluster, Content, Vm};

/// A VM's snapshot. Its name is its key in [`Vm::snapshots`].
#[derive(Clone, Debug, Hash)]
pub struct Snapshot {
    /// The VM's [`config`](Vm::config) as it was.
    pub config: BTreeMap<String, String>,
    /// By volume ID, what its disks held. A volume's file is not kept.
    pub contents: BTreeMap<String, Content>,
    /// When it was taken.
    pub taken: SystemTime,
}

impl Vm {
    /// Takes a snapshot that keeps no data. It names every disk that the VM has, even one with `backup=0`.
    pub fn snapshot(&mut self, name: &str) {
        let snapshot =
            Snapshot { config: self.config.clone(), contents: BTreeMap::new(), taken: SystemTime::now() };
        self.snapshots.insert(name.into(), snapshot);
        self.config.insert("parent".into(), name.into());
    }

    /// Deletes a snapshot, if there is one. A disk that only it named stays behind as `unusedN`.
    pub fn delete_snapshot(&mut self, name: &str) {
        let Some(Snapshot { config, .. }) = self.snapshots.remove(name) else { return };
        if self.config.get("parent").is_some_and(|parent| parent == name) {
            self.config.remove("parent");
            self.config.extend(config.get("parent").map(|parent| ("parent".into(), parent.clone())));
        }
        for drive in (Self { config, ..self.clone() }).drives().into_values() {
            if !self.referenced_volumes().contains(&drive.volume) {
                self.keep_as_unused(&drive.volume);
            }
        }
    }
}

impl Cluster {
    /// Takes a snapshot of a VM and of what its disks hold.
    pub fn take_snapshot(&mut self, vmid: u32, name: &str) -> Result<(), String> {
        let (vm, mut contents) = (self.vm(vmid).clone(), BTreeMap::new());
        if vm.snapshots.contains_key(name) {
            return Err(format!("snapshot name '{name}' already used"));
        }
        for drive in vm.drives().into_values() {
            let id = self.parse_volume(&drive.volume)?;
            if matches!(id.backend, Backend::Files | Backend::Lvm) && id.backend.format(id.name) != "qcow2" {
                return Err("snapshot feature is not available".into());
            }
            contents.insert(drive.volume.clone(), self.open_volume(&vm.host, &drive.volume)?.content.clone());
        }
        let vm = self.vm(vmid);
        vm.snapshot(name);
        vm.snapshots.entry(name.into()).and_modify(|snapshot| snapshot.contents = contents);
        Ok(())
    }

    /// Rolls a VM back and starts it. Its disks are reverted and plugged in, whoever has them now. If one is gone, the
    /// VM stays stopped and locked.
    ///
    /// # Panics
    /// If there is no such VM or snapshot.
    pub fn roll_back(&mut self, vmid: u32, name: &str) -> Result<(), String> {
        let vm = self.vm(vmid);
        let (host, Snapshot { config, contents, .. }) = (vm.host.clone(), vm.snapshots[name].clone());
        (vm.power, vm.lock) = (super::Power::Stopped, Some("rollback".into()));
        for drive in (Vm { config: config.clone(), ..vm.clone() }).drives().into_values() {
            self.open_volume(&host, &drive.volume)?;
        }
        for (id, content) in contents {
            if let Some(volume) = self.volume_mut(&host, &id) {
                volume.content = content.clone();
            }
        }
        let vm = self.vm(vmid);
        (vm.config, vm.pending_config, vm.lock) = (config, BTreeMap::new(), None);
        vm.config.insert("parent".into(), name.into());
        vm.reboot();
        self.past_double_plugs = self.double_plugs();
        Ok(())
    }
}
