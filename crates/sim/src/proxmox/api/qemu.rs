//! Calls about one VM, which are relayed to the host in the path.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::call::{Call, parse_vmid};
use super::error::Error;
use crate::ids;
use crate::json::{Object, wrap};
use crate::proxmox::{Agent, Cluster, GuestInterface, GuestKind, Hardware, Host, Power, Smbios, Version, Vm};

const DISK_GIB: u64 = 32;

/// Finds the VM in Proxmox's order: any one of `privileges`, the relay, the parameters, the file.
fn locate<'c>(
    cluster: &'c Cluster,
    call: &Call,
    privileges: &[&str],
    parameters: &[&str],
) -> Result<(u32, &'c Vm, &'c Host), Error> {
    let vmid = parse_vmid(call.path.get("vmid"));
    let vm = vmid.as_ref().ok().and_then(|vmid| cluster.listed_vms().get(vmid));

    let (acl, path) = (call.caller.acl(cluster), format!("/vms/{}", call.path.get("vmid")));
    let pool = vm.and_then(|vm| vm.pool.as_deref());
    if !privileges.iter().any(|privilege| acl.allows(&path, pool, privilege)) {
        return Err(Error::forbidden(&path, &privileges.join("|")));
    }

    let name = call.path.get("node");
    let host = call.relay(cluster)?;
    call.accept(parameters)?;
    let vmid = vmid?;
    let vm = vm.filter(|vm| vm.host == name && vm.kind != GuestKind::Container).ok_or_else(|| {
        Error::died(&format!("Configuration file 'nodes/{name}/qemu-server/{vmid}.conf' does not exist"))
    })?;
    Ok((vmid, vm, host))
}

pub(super) fn config(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let (vmid, vm, _) = locate(cluster, call, &["VM.Audit"], &["current"])?;
    let hardware =
        if call.flag("current")? { &vm.hardware } else { vm.pending.as_ref().unwrap_or(&vm.hardware) };
    let has_agent = vm.agent != Agent::NotConfigured;
    let mut config = json!({
        "name": vm.name,
        "boot": "order=scsi0",
        "ostype": "l26",
        "scsihw": "virtio-scsi-single",
        "scsi0": format!("local-lvm:vm-{vmid}-disk-0,iothread=1,size={DISK_GIB}G"),
        "digest": ids::digest(&(&vm.name, &vm.hardware, &vm.pending, &vm.tags, &vm.lock, has_agent), 40),
    });
    config.merge(hardware_keys(hardware));
    config.set_some("agent", has_agent.then_some("1"));
    config.merge(markers(vm));
    Ok(config)
}

fn hardware_keys(hardware: &Hardware) -> Value {
    let mut keys = json!({"cores": hardware.cores, "sockets": hardware.sockets, "memory": hardware.memory_mib.to_string()});
    keys.set_some("vcpus", hardware.vcpus);
    keys.set_some("smbios1", smbios1(&hardware.smbios));
    for (index, nic) in hardware.nics.iter().enumerate() {
        keys[format!("net{index}")] =
            format!("virtio={},bridge={}", nic.mac.to_uppercase(), nic.bridge).into();
    }
    keys
}

fn smbios1(smbios: &Smbios) -> Option<String> {
    let sku = smbios.sku.as_ref().map(|sku| {
        if smbios.base64 {
            format!("base64=1,sku={}", BASE64_STANDARD.encode(sku))
        } else {
            format!("sku={sku}")
        }
    });
    let uuid = smbios.uuid.as_ref().map(|uuid| format!("uuid={uuid}"));
    sku.into_iter().chain(uuid).reduce(|list, property| format!("{list},{property}"))
}

/// Keys that the configuration and the status both have, and both omit when unset.
fn markers(vm: &Vm) -> Value {
    let mut keys = json!({});
    keys.set_some("template", (vm.kind == GuestKind::Template).then_some(1));
    keys.set_some("tags", tags(vm));
    keys.set_some("lock", vm.lock.as_deref());
    keys
}

pub(super) fn tags(vm: &Vm) -> Option<String> {
    (!vm.tags.is_empty()).then(|| vm.tags.join(";"))
}

/// What a host measures, both live and for the cluster's list.
pub(super) fn statistics(version: Version, vm: &Vm) -> Value {
    let is_running = vm.power != Power::Stopped;
    let used = |amount: u64| if is_running { amount } else { 0 };
    let memory = vm.hardware.memory_bytes();
    let mut statistics = json!({
        "name": vm.name,
        "status": vm.status(),
        "cpu": if is_running { json!(0.04) } else { json!(0) },
        "maxmem": memory,
        "mem": used(memory / 3),
        "maxdisk": DISK_GIB << 30,
        "disk": 0,
        "diskread": used(740 << 20),
        "diskwrite": used(5 << 30),
        "netin": used(9 << 30),
        "netout": used(7 << 30),
    });
    statistics.set_some("memhost", (version >= Version::Pve9).then(|| used(memory / 2)));
    statistics
}

pub(super) fn status(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let (vmid, vm, host) = locate(cluster, call, &["VM.Audit"], &[])?;
    let mut status = statistics(cluster.version, vm);
    status.merge(json!({
        "vmid": vmid,
        "qmpstatus": if matches!(vm.power, Power::Paused(_)) { "paused" } else { vm.status() },
        "cpus": vm.hardware.cpus(host.cpus),
        "uptime": vm.uptime_seconds(SystemTime::now()),
        "ha": vm.ha_state.as_ref().map_or(json!({"managed": 0}), |state| json!({"managed": 1, "state": state})),
    }));
    status.set_some("agent", (vm.agent != Agent::NotConfigured).then_some(1));
    status.merge(markers(vm));
    Ok(status)
}

pub(super) fn interfaces(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let privileges: &[&str] = if cluster.version >= Version::Pve9 {
        &["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"]
    } else {
        &["VM.Monitor"]
    };
    let (vmid, vm, _) = locate(cluster, call, privileges, &[])?;
    match (vm.agent, vm.power) {
        (Agent::NotConfigured, _) => Err(Error::died("No QEMU guest agent configured")),
        (_, Power::Stopped) => Err(Error::died(&format!("VM {vmid} is not running"))),
        (Agent::NotRunning, _) | (_, Power::Paused(_)) => Err(Error::died("QEMU guest agent is not running")),
        (Agent::Running, Power::Running(_)) => {
            Ok(wrap("result", Value::from_iter(vm.interfaces.iter().map(interface))))
        }
    }
}

fn interface(interface: &GuestInterface) -> Value {
    let address = |ip: &String| {
        let (family, prefix) = match ip.as_str() {
            "127.0.0.1" => ("ipv4", 8),
            "::1" => ("ipv6", 128),
            _ if ip.contains(':') => ("ipv6", 64),
            _ => ("ipv4", 24),
        };
        json!({"ip-address": ip, "ip-address-type": family, "prefix": prefix})
    };
    let addresses: Vec<Value> = interface.addresses.iter().map(address).collect();
    let mut entry = json!({"name": interface.name});
    entry.set_some("hardware-address", interface.mac.as_deref());
    entry.set_some("ip-addresses", (!addresses.is_empty()).then_some(addresses));
    entry
}
