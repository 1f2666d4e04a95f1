//! Proxmox records every change to a VM as pending, and then tries to apply it.

use super::drive::{Drive, slot_of};
use super::{Cluster, Pending, Power, Version, Vm};

/// Keys that mean nothing to a running guest.
const INSTANT_KEYS: [&str; 3] = ["description", "onboot", "protection"];
const MAX_SERIAL_BYTES: usize = 20;

/// Whether a change took effect. One that did not, and raised no error, stays pending in silence.
type Applied = Result<bool, String>;

impl Vm {
    pub(super) fn check_lock(&self) -> Result<(), String> {
        self.lock.as_ref().map_or(Ok(()), |lock| Err(format!("VM is locked ({lock})")))
    }

    pub(super) fn check_protection(&self, action: &str) -> Result<(), String> {
        let is_protected = self.config.get("protection").is_some_and(|flag| flag == "1");
        if is_protected { Err(format!("{action} - protection mode enabled")) } else { Ok(()) }
    }

    pub(super) fn pending_value(&self, key: &str) -> Option<&String> {
        match self.pending_config.get(key)? {
            Pending::Set(value) => Some(value),
            Pending::Delete { .. } => None,
        }
    }

    /// Puts a pending change into effect.
    pub(super) fn commit(&mut self, key: &str) {
        match self.pending_config.remove(key) {
            Some(Pending::Set(value)) => self.config.insert(key.into(), value),
            Some(Pending::Delete { .. }) => self.config.remove(key),
            None => None,
        };
    }

    pub(super) fn keep_as_unused(&mut self, volume: &str) {
        if let Some(key) = (0..256).map(|n| format!("unused{n}")).find(|key| !self.config.contains_key(key)) {
            self.config.insert(key, volume.into());
        }
    }

    fn hotplugs_disks(&self) -> bool {
        let features = self.config.get("hotplug");
        features
            .is_none_or(|features| features == "1" || features.split(',').any(|feature| feature == "disk"))
    }

    fn drive(&self, key: &str) -> Option<Drive> {
        Drive::parse(self.config.get(key)?).ok()
    }
}

impl Cluster {
    /// Checks that the volume exists, and notes its size.
    pub(super) fn stage_drive(&mut self, vmid: u32, key: &str, mut drive: Drive) -> Result<(), String> {
        let host = self.vm(vmid).host.clone();
        drive.set_size(self.open_volume(&host, &drive.volume)?.size_bytes);
        self.stage(vmid, key, Pending::Set(drive.to_string()));
        Ok(())
    }

    /// A change to what is in effect already only cancels the one before it.
    pub(super) fn stage(&mut self, vmid: u32, key: &str, change: Pending) {
        let vm = self.vm(vmid);
        let displaced = vm.pending_value(key).filter(|_| slot_of(key).is_some());
        let displaced = displaced.and_then(|value| Drive::parse(value).ok());
        vm.pending_config.insert(key.into(), change);
        if vm.pending_value(key) == vm.config.get(key) {
            vm.pending_config.remove(key);
        }
        if let Some(drive) = displaced {
            self.set_aside(vmid, &drive.volume, false);
        }
    }

    /// Tries the pending changes to `keys`, removals first; all of them if the VM is stopped.
    /// Gives each key that failed, with the reason.
    pub(super) fn apply_pending(&mut self, vmid: u32, keys: &[String]) -> Vec<(String, String)> {
        let vm = self.vm(vmid);
        let is_running = vm.power != Power::Stopped;
        let mut changes = Vec::from_iter(vm.pending_config.clone());
        changes.retain(|(key, _)| !is_running || keys.contains(key));
        changes.sort_by_key(|(_, change)| matches!(change, Pending::Set(_)));

        let mut problems = Vec::new();
        for (key, change) in changes {
            let old = slot_of(&key).and_then(|_| self.vm(vmid).drive(&key));
            match if is_running { self.apply_live(vmid, &key, &change) } else { Ok(true) } {
                Ok(true) => {
                    self.vm(vmid).commit(&key);
                    if let Some(old) = old {
                        self.set_aside(vmid, &old.volume, change == Pending::Delete { force: true });
                    }
                }
                Ok(false) => {}
                Err(problem) => problems.push((key, format!("hotplug problem - {problem}\n"))),
            }
        }
        let vm = self.vm(vmid);
        let in_use: Vec<String> = vm.drives().into_values().map(|drive| drive.volume).collect();
        vm.config.retain(|key, volume| !key.starts_with("unused") || !in_use.contains(volume));
        self.past_double_plugs = self.double_plugs();
        problems
    }

    fn apply_live(&mut self, vmid: u32, key: &str, change: &Pending) -> Applied {
        let vm = self.vm(vmid);
        let Some(slot) = slot_of(key) else {
            let mut features = vm.config.get(key).into_iter().chain(vm.pending_value(key));
            let needs_start =
                features.any(|features| features.contains("cpu") || features.contains("memory"));
            return Ok(INSTANT_KEYS.contains(&key) || (key == "hotplug" && !needs_start));
        };
        let new = match change {
            Pending::Set(value) => Some(Drive::parse(value)?),
            Pending::Delete { .. } => None,
        };
        if let (Some(old), Some(new)) = (vm.drive(key), &new)
            && old.volume == new.volume
        {
            // A new `serial` or `wwn` is recorded too, though the guest keeps seeing the old one.
            return Ok(!old.differs_in_cold_options(new));
        }
        if !vm.hotplugs_disks() {
            return Ok(false);
        }
        vm.unplug(vmid, slot)?;
        new.map(|drive| self.plug(vmid, slot, &drive)).transpose()?;
        Ok(true)
    }

    fn plug(&mut self, vmid: u32, slot: u8, drive: &Drive) -> Result<(), String> {
        let (version, host) = (self.version, self.vm(vmid).host.clone());
        let file = self.open_volume(&host, &drive.volume)?.file.clone();
        let vm = self.vm(vmid);
        if vm.hotplug.broken.contains(&slot) {
            return Err(format!("error on hotplug device 'virtioscsi{slot}'"));
        }
        if version >= Version::Pve9 && vm.hotplug.ejected.contains(&slot) {
            let problem = format!("attempt to add duplicate property 'throttle-drive-scsi{slot}' to object");
            return Err(format!("VM {vmid} qmp command 'object-add' failed - {problem} (type 'container')"));
        }
        if drive.serial().is_some_and(|serial| serial.len() > MAX_SERIAL_BYTES) {
            return Err(format!("The serial number can't be longer than {MAX_SERIAL_BYTES} characters"));
        }
        if let Some(monitor) = vm.monitor()? {
            let file =
                file.ok_or("the simulated cluster had no volume_directory when the volume was made")?;
            monitor.plug(version, slot, drive, &file)?;
        }
        vm.hotplug.released.remove(&slot);
        Ok(())
    }

    /// A disk that leaves its slot becomes `unusedN` if the VM owns it, and is otherwise forgotten.
    pub(super) fn set_aside(&mut self, vmid: u32, volume: &str, destroy: bool) {
        let is_owned = self.parse_volume(volume).is_ok_and(|id| id.owner == vmid);
        let vm = self.vm(vmid);
        if !is_owned || vm.referenced_volumes().contains(volume) {
            return;
        }
        if destroy {
            let host = vm.host.clone();
            self.remove_volume(&host, volume);
        } else {
            vm.keep_as_unused(volume);
        }
    }
}
