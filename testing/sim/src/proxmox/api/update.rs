//! Writes to a VM's configuration.

use serde_json::Value;

use super::call::Call;
use super::error::Error;
use super::{content, qemu, tasks};
use crate::proxmox::drive::{Drive, parse_size, slot_of};
use crate::proxmox::task::Work;
use crate::proxmox::{Cluster, Pending, Power, Version, Vm};

const DISK: &str = "VM.Config.Disk";
const ANY_CHANGE: &[&str] = &[
    DISK,
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.HWType",
    "VM.Config.Options",
    "VM.Config.Cloudinit",
];

/// The privilege for each key that can be written here.
pub(super) fn privilege_for(key: &str) -> Option<&'static str> {
    match key {
        "description" | "name" | "onboot" | "ostype" | "protection" | "tags" => Some("VM.Config.Options"),
        "hotplug" | "machine" | "scsihw" => Some("VM.Config.HWType"),
        "cores" | "sockets" => Some("VM.Config.CPU"),
        "memory" => Some("VM.Config.Memory"),
        "ide0" | "ide1" | "ide2" | "ide3" => Some("VM.Config.CDROM"),
        "boot" => Some(DISK),
        _ => slot_of(key).map(|_| DISK),
    }
}

/// One call's changes, checked as far as they can be before the VM is looked at.
#[derive(Clone, Default)]
pub(super) struct Update {
    host: String,
    vmid: u32,
    digest: Option<String>,
    set: Vec<(String, String)>,
    delete: Vec<String>,
    revert: Vec<String>,
    force: bool,
}

impl Update {
    /// `deleting` names the parameter that lists keys to delete.
    pub fn read(cluster: &Cluster, call: &Call, vmid: u32, deleting: &str) -> Result<Self, Error> {
        let list = |name| -> Vec<String> {
            let keys = call.params.get(name).unwrap_or_default().split([',', ';', ' ']);
            keys.filter(|key| !key.is_empty()).map(String::from).collect()
        };
        let set = call.params.pairs().filter(|(key, _)| privilege_for(key).is_some());
        let update = Self {
            host: call.path.get("node").into(),
            vmid,
            digest: call.params.get("digest").map(String::from),
            set: set.map(|(key, value)| (key.into(), value.into())).collect(),
            delete: list(deleting),
            revert: list("revert"),
            force: call.flag("force")?,
        };
        for (name, keys) in [("revert", &update.revert), ("delete", &update.delete)] {
            for key in keys {
                let privilege = privilege_for(key).or(key.starts_with("unused").then_some(DISK));
                let privilege =
                    privilege.ok_or_else(|| Error::parameter(name, format!("unknown option '{key}'")))?;
                if call.params.get(key).is_some() || (name == "delete" && update.revert.contains(key)) {
                    let problem = format!("you can't use '-{key}' and -{name} {key}' at the same time");
                    return Err(Error::parameter("delete", problem));
                }
                call.require(cluster, &format!("/vms/{vmid}"), &[privilege])?;
            }
        }
        for (key, value) in &update.set {
            if slot_of(key).is_some() {
                check_drive(
                    cluster,
                    call,
                    vmid,
                    &Drive::parse(value).map_err(|why| Error::parameter(key, why))?,
                )?;
            }
            call.require(cluster, &format!("/vms/{vmid}"), privilege_for(key).as_slice())?;
        }
        Ok(update)
    }

    fn check(&self, cluster: &Cluster) -> Result<(), Error> {
        if self.set.is_empty() && self.delete.is_empty() && self.revert.is_empty() {
            return Err(Error::died("no options specified"));
        }
        Ok(open(cluster, &self.host, self.vmid, self.digest.as_deref()).map(drop)?)
    }

    fn run(&self, cluster: &mut Cluster) -> Result<(), Error> {
        self.check(cluster)?;
        self.apply(cluster)
    }

    /// What was staged before an error stays staged.
    pub fn apply(&self, cluster: &mut Cluster) -> Result<(), Error> {
        let (vmid, mut set, mut delete) = (self.vmid, self.set.clone(), self.delete.clone());
        let keys: Vec<String> =
            set.iter().map(|(key, _)| key).chain(&delete).chain(&self.revert).cloned().collect();
        let vm = cluster.vm(vmid);
        if keys.iter().any(|key| key == "scsi0")
            && let Some(boot_disk) = vm.boot_disk(vmid)
        {
            vm.boot_storage = None;
            vm.config.entry("scsi0".into()).or_insert(boot_disk);
        }
        // Reverting is writing the old value again, or deleting a new key; so protection forbids the latter.
        for key in &self.revert {
            match vm.config.get(key) {
                Some(value) => set.push((key.clone(), value.clone())),
                None => delete.push(key.clone()),
            }
        }
        delete.iter().try_for_each(|key| self.stage_removal(cluster, key))?;
        for (key, value) in set {
            match &*key {
                "name" => cluster.vm(vmid).name = value,
                "cores" | "sockets" | "memory" => {
                    let number: u32 =
                        value.parse().map_err(|_| Error::parameter(&key, "type check ('integer') failed"))?;
                    let vm = cluster.vm(vmid);
                    let hardware =
                        if vm.power == Power::Stopped { &mut vm.hardware } else { vm.pending_mut() };
                    match &*key {
                        "cores" => hardware.cores = number,
                        "sockets" => hardware.sockets = number,
                        _ => hardware.memory_mib = number.into(),
                    }
                }
                "tags" => cluster.vm(vmid).tags = value.split([';', ',']).map(str::to_lowercase).collect(),
                _ if slot_of(&key).is_some() => cluster.stage_drive(vmid, &key, Drive::parse(&value)?)?,
                _ => cluster.stage(vmid, &key, Pending::Set(value)),
            }
        }
        let problems = cluster.apply_pending(vmid, &keys);
        if problems.is_empty() { Ok(()) } else { Err(Error::parameters(problems)) }
    }

    /// Deleting a key that is not set is no error.
    fn stage_removal(&self, cluster: &mut Cluster, key: &str) -> Result<(), String> {
        let vm = cluster.vm(self.vmid);
        let Some(value) = vm.config.get(key).or(vm.pending_value(key)).cloned() else { return Ok(()) };
        if key.starts_with("unused") {
            vm.check_protection(&format!("can't remove unused disk '{value}'"))?;
            vm.config.remove(key);
            cluster.set_aside(self.vmid, &value, true);
            return Ok(());
        }
        if slot_of(key).is_some() {
            vm.check_protection(&format!("can't remove drive '{key}'"))?;
        }
        cluster.stage(self.vmid, key, Pending::Delete { force: self.force });
        Ok(())
    }
}

fn check_drive(cluster: &Cluster, call: &Call, vmid: u32, drive: &Drive) -> Result<(), Error> {
    content::require_access(cluster, call, &drive.volume, Some(vmid))?;
    let id = cluster.parse_volume(&drive.volume)?;
    let spoils_replication =
        drive.is("replicate", true) && !id.is_shared && !cluster.can_replicate(id.storage);
    if spoils_replication && cluster.is_replicated(vmid) {
        return Err(Error::died("cannot add non-replicatable volume to a replicated VM"));
    }
    Ok(())
}

/// The VM, if it may be written now.
pub(super) fn open<'c>(
    cluster: &'c Cluster,
    host: &str,
    vmid: u32,
    digest: Option<&str>,
) -> Result<&'c Vm, String> {
    let vm = qemu::load(cluster, host, vmid)?;
    if digest.is_some_and(|digest| !digest.is_empty() && digest != qemu::digest(vm)) {
        return Err("checksum mismatch (file change by other user?)".into());
    }
    vm.check_lock()?;
    cluster.check_quorum().map(|()| vm)
}

fn read_config_call(cluster: &Cluster, call: &Call, extra: &[&str]) -> Result<Update, Error> {
    let keys = call.params.keys().filter(|key| privilege_for(key).is_some());
    let parameters: Vec<&str> =
        keys.chain(["delete", "digest", "force", "revert"]).chain(extra.iter().copied()).collect();
    Update::read(cluster, call, qemu::admit(cluster, call, ANY_CHANGE, &parameters)?, "delete")
}

pub(super) fn put(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    read_config_call(cluster, call, &[])?.run(cluster).map(|()| Value::Null)
}

/// The digest and the lock are checked at once, and again by the task.
pub(super) fn post(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let update = read_config_call(cluster, call, &["background_delay"])?;
    update.check(cluster)?;
    let vmid = update.vmid;
    let work = Work::new(move |cluster| update.run(cluster).map_err(Error::into_exit_status));
    let upid = tasks::start(cluster, call, "qmconfig", &vmid.to_string(), work);
    tasks::await_briefly(cluster, call, "background_delay", upid, &format!("failed to update VM {vmid}: "))
}

pub(super) fn unlink(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let vmid = qemu::admit(cluster, call, &[DISK], &["force", "idlist"])?;
    call.required("idlist")?;
    Update::read(cluster, call, vmid, "idlist")?.run(cluster).map(|()| Value::Null)
}

/// Every failure but a bad parameter is the task's, even a missing VM or privilege on the storage.
pub(super) fn resize(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let vmid = qemu::admit(cluster, call, &[DISK], &["digest", "disk", "size"])?;
    let (key, size) = (call.required("disk")?, call.required("size")?);
    let slot = slot_of(key).ok_or_else(|| {
        Error::parameter("disk", format!("value '{key}' does not have a value in the enumeration"))
    })?;
    let is_relative = size.starts_with('+');
    let bytes = parse_size(&size[usize::from(is_relative)..])
        .ok_or_else(|| Error::parameter("size", "value does not match the regex pattern"))?;
    let (host, digest) = (call.path.get("node").to_owned(), call.params.get("digest").map(String::from));
    let acl = call.caller.acl(cluster).clone();

    let work = Work::new(move |cluster| {
        let vm = open(cluster, &host, vmid, digest.as_deref())?;
        let mut drive =
            vm.drives().remove(&slot).ok_or_else(|| format!("disk 'scsi{slot}' does not exist"))?;
        let path = format!("/storage/{}", cluster.parse_volume(&drive.volume)?.storage);
        if !acl.allows(&path, None, "Datastore.AllocateSpace") {
            return Err(Error::forbidden(&path, "Datastore.AllocateSpace").into_exit_status());
        }
        let old = cluster.open_volume(&host, &drive.volume)?.size_bytes;
        let new = if is_relative { old.saturating_add(bytes) } else { bytes };
        if new <= old {
            return if new == old { Ok(()) } else { Err("shrinking disks is not supported".into()) };
        }
        if vm.power != Power::Stopped && !vm.has_device(slot) {
            return Err(match cluster.version {
                Version::Pve9 => format!("no block node inserted for drive 'scsi{slot}'"),
                _ => format!(
                    "VM {vmid} qmp command 'block_resize' failed - Cannot find device='drive-scsi{slot}' nor node-name=''"
                ),
            });
        }
        if vm.has_device(slot) && drive.is("ro", false) {
            return Err(format!("VM {vmid} qmp command 'block_resize' failed - Image is read-only"));
        }
        let rounded = cluster.grow(&host, &drive.volume, new)?;
        let vm = cluster.vm(vmid);
        if vm.has_device(slot) {
            vm.monitor()?.map(|monitor| monitor.resize(slot, rounded)).transpose()?;
        }
        drive.set_size(new);
        vm.config.insert(format!("scsi{slot}"), drive.to_string());
        Ok(())
    });
    Ok(tasks::start(cluster, call, "resize", &vmid.to_string(), work))
}
