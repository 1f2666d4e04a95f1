//! Creating, starting, stopping, migrating and destroying a VM.

use serde_json::Value;

use super::call::{Call, parse_vmid};
use super::error::Error;
use super::update::{Update, privilege_for};
use super::{qemu, tasks};
use crate::proxmox::task::Work;
use crate::proxmox::{Agent, Cluster, Power, Vm};

/// Keys that only a new VM takes here.
const HARDWARE: [(&str, &str); 6] = [
    ("agent", "VM.Config.Options"),
    ("cores", "VM.Config.CPU"),
    ("kvm", "VM.Config.HWType"),
    ("memory", "VM.Config.Memory"),
    ("smbios1", "VM.Config.HWType"),
    ("sockets", "VM.Config.CPU"),
];

/// The VMID is taken at once, by a configuration that holds only a lock.
pub(super) fn create(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    let keys = call.params.keys().filter(|key| privilege_for(key).is_some());
    call.accept(&keys.chain(HARDWARE.map(|(key, _)| key)).chain(["pool", "vmid"]).collect::<Vec<_>>())?;
    let vmid = parse_vmid(call.required("vmid")?)?;
    cluster.check_quorum()?;
    let path = format!("/vms/{vmid}");
    if !call.may(cluster, &path, "VM.Allocate") {
        return Err(Error::typical(403));
    }
    for (_, privilege) in HARDWARE.iter().filter(|(key, _)| call.params.get(key).is_some()) {
        call.require(cluster, &path, &[privilege])?;
    }
    if call.params.get("name").is_some_and(|name| !is_dns_name(name)) {
        return Err(Error::parameter("name", "invalid format - value does not look like a valid DNS name\n"));
    }
    let update = Update::read(cluster, call, vmid, "delete")?;
    if let Some(vm) = cluster.vms.get(&vmid) {
        let host = &vm.host;
        return Err(Error::died(&format!(
            "unable to create VM {vmid} - VM {vmid} already exists on node '{host}'"
        )));
    }

    let mut vm = Vm::bare("create").on(call.path.get("node"));
    vm.hardware.cores = call.number("cores")?.unwrap_or(1) as u32;
    vm.hardware.sockets = call.number("sockets")?.unwrap_or(1) as u32;
    vm.hardware.memory_mib = call.number("memory")?.unwrap_or(512) as u64;
    vm.agent = if call.params.get("agent") == Some("1") { Agent::NotRunning } else { Agent::NotConfigured };
    vm.pool = call.params.get("pool").map(String::from);
    if let Some(uuid) = call.params.get("smbios1").and_then(|text| text.strip_prefix("uuid=")) {
        vm = vm.uuid(uuid);
    }
    vm.has_statistics = false;
    cluster.vms.insert(vmid, vm);

    let work = Work::new(move |cluster| {
        let has_statistics = cluster.new_vms_have_statistics;
        let vm = cluster.vms.get_mut(&vmid).ok_or_else(|| format!("unable to create VM {vmid}"))?;
        (vm.lock, vm.has_statistics) = (None, has_statistics);
        update
            .apply(cluster)
            .map_err(|error| format!("unable to create VM {vmid} - {}", error.into_exit_status()))
    });
    let work = work.or_else(move |cluster| drop(cluster.vms.remove(&vmid)));
    Ok(tasks::start(cluster, call, "qmcreate", &vmid.to_string(), work))
}

fn is_dns_name(name: &str) -> bool {
    name.split('.').all(|label| {
        let is_plain = label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        is_plain && !label.is_empty() && label.trim_matches('-') == label
    })
}

pub(super) fn start(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    switch(cluster, call, "qmstart", |vmid, vm| match vm.power {
        Power::Stopped => {
            vm.reboot();
            Ok(())
        }
        _ => Err(format!("VM {vmid} already running")),
    })
}

pub(super) fn stop(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    switch(cluster, call, "qmstop", |_, vm| {
        vm.power = Power::Stopped;
        Ok(())
    })
}

fn switch(
    cluster: &mut Cluster,
    call: &Call,
    kind: &str,
    change: fn(u32, &mut Vm) -> Result<(), String>,
) -> Result<Value, Error> {
    let (vmid, host) =
        (qemu::admit(cluster, call, &["VM.PowerMgmt"], &[])?, call.path.get("node").to_owned());
    let work = Work::new(move |cluster| {
        super::update::open(cluster, &host, vmid, None)?;
        change(vmid, cluster.vm(vmid))
    });
    Ok(tasks::start(cluster, call, kind, &vmid.to_string(), work))
}

pub(super) fn destroy(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let vmid = qemu::admit(cluster, call, &["VM.Allocate"], &["destroy-unreferenced-disks", "purge"])?;
    let (purges, sweeps) = (call.flag("purge")?, call.flag("destroy-unreferenced-disks")?);
    let host = call.path.get("node").to_owned();
    check_destroyable(cluster, &host, vmid, purges)?;
    let work = Work::new(move |cluster| {
        check_destroyable(cluster, &host, vmid, purges)?.check_lock()?;
        cluster.check_quorum()?;
        cluster.destroy_vm(vmid);
        cluster.replication.retain(|_, job| job.guest != vmid);
        let owned = cluster.volumes.iter().filter(|volume| sweeps && volume.owner == vmid);
        for id in owned.map(|volume| volume.id.clone()).collect::<Vec<_>>() {
            cluster.remove_volume(&host, &id);
        }
        Ok(())
    });
    Ok(tasks::start(cluster, call, "qmdestroy", &vmid.to_string(), work))
}

fn check_destroyable<'c>(
    cluster: &'c Cluster,
    host: &str,
    vmid: u32,
    purges: bool,
) -> Result<&'c Vm, String> {
    let vm = qemu::load(cluster, host, vmid)?;
    vm.check_protection(&format!("can't remove VM {vmid}"))?;
    if !purges && vm.ha_state.is_some() {
        return Err(format!(
            "unable to remove VM {vmid} - used in HA resources and purge parameter not set."
        ));
    }
    if let Some((id, _)) = cluster.replication.iter().find(|(_, job)| !purges && job.guest == vmid) {
        return Err(format!(
            "There is a replication job '{id}' for guest '{vmid}' - Please remove that first."
        ));
    }
    if vm.power == Power::Stopped { Ok(vm) } else { Err(format!("VM {vmid} is running - destroy failed")) }
}

/// A refusal over a disk shows only in the task's log.
pub(super) fn migrate(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let vmid =
        qemu::admit(cluster, call, &["VM.Migrate"], &["bwlimit", "online", "target", "with-local-disks"])?;
    let (host, target) = (call.path.get("node"), call.required("target")?.to_owned());
    if target == host {
        return Err(Error::parameter("target", "target is local node."));
    }
    if !cluster.hosts.contains_key(&target) {
        return Err(Error::died(&format!("no such cluster node '{target}'")));
    }
    if super::update::open(cluster, host, vmid, None)?.power != Power::Stopped && !call.flag("online")? {
        return Err(Error::died("can't migrate running VM without --online"));
    }
    cluster.vm(vmid).lock = Some("migrate".into());
    let unlock =
        move |cluster: &mut Cluster| cluster.vms.get_mut(&vmid).into_iter().for_each(|vm| vm.lock = None);
    let work = Work::new(move |cluster| cluster.migrate_vm(vmid, &target).map(|()| unlock(cluster)));
    Ok(tasks::start(cluster, call, "qmigrate", &vmid.to_string(), work.or_else(unlock)))
}
