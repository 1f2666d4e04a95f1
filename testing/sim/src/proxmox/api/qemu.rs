//! Calls about one VM, which are relayed to the host in the path.

use std::collections::BTreeSet;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::call::{Call, parse_vmid};
use super::error::Error;
use crate::ids;
use crate::json::{Object, wrap};
use crate::proxmox::disks::BOOT_DISK_GIB;
use crate::proxmox::drive::key_of;
use crate::proxmox::{
    Agent, Cluster, GuestInterface, GuestKind, Hardware, Host, Pending, Power, Smbios, Version, Vm,
};

/// Makes the checks that come before the VM is looked for, in Proxmox's order: any one of
/// `privileges`, the relay, the parameters.
pub(super) fn admit(
    cluster: &Cluster,
    call: &Call,
    privileges: &[&str],
    parameters: &[&str],
) -> Result<u32, Error> {
    call.require(cluster, &format!("/vms/{}", call.path.get("vmid")), privileges)?;
    call.relay(cluster)?;
    call.accept(parameters)?;
    parse_vmid(call.path.get("vmid"))
}

pub(super) fn load<'c>(cluster: &'c Cluster, host: &str, vmid: u32) -> Result<&'c Vm, String> {
    let vm = cluster.listed_vms().get(&vmid).filter(|vm| vm.host == host && vm.kind != GuestKind::Container);
    vm.ok_or_else(|| format!("Configuration file 'nodes/{host}/qemu-server/{vmid}.conf' does not exist"))
}

pub(super) fn locate<'c>(
    cluster: &'c Cluster,
    call: &Call,
    privileges: &[&str],
    parameters: &[&str],
) -> Result<(u32, &'c Vm, &'c Host), Error> {
    let vmid = admit(cluster, call, privileges, parameters)?;
    Ok((vmid, load(cluster, call.path.get("node"), vmid)?, call.relay(cluster)?))
}

pub(super) fn digest(vm: &Vm) -> String {
    let has_agent = vm.agent != Agent::NotConfigured;
    let keys = (&vm.config, &vm.pending_config, &vm.snapshots);
    ids::digest(&(&vm.name, &vm.hardware, &vm.pending, keys, &vm.tags, &vm.lock, has_agent), 40)
}

pub(super) fn config(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let (vmid, vm, _) = locate(cluster, call, &["VM.Audit"], &["current"])?;
    Ok(if call.flag("current")? { config_in_effect(vmid, vm) } else { config_to_be(vmid, vm) })
}

pub(super) fn config_in_effect(vmid: u32, vm: &Vm) -> Value {
    let mut config = json!({"digest": digest(vm)});
    config.set_some("name", Some(&*vm.name).filter(|name| !name.is_empty()));
    config.set_some("scsi0", vm.boot_disk(vmid));
    for (key, value) in &vm.config {
        let flag = matches!(&**key, "onboot" | "protection").then(|| u8::from(value == "1"));
        config[key] = flag.map_or_else(|| value.as_str().into(), Value::from);
    }
    config.merge(hardware_keys(&vm.hardware));
    config.set_some("agent", (vm.agent != Agent::NotConfigured).then_some("1"));
    config.merge(markers(vm));
    config
}

fn config_to_be(vmid: u32, vm: &Vm) -> Value {
    let mut restarted = vm.clone();
    restarted.reboot();
    let mut config = config_in_effect(vmid, &restarted);
    config["digest"] = digest(vm).into();
    config
}

/// Numbers stay numbers, whatever the schema says, and the digest is a row like any other.
pub(super) fn pending(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let (vmid, vm, _) = locate(cluster, call, &["VM.Audit"], &[])?;
    let (now, then) = (config_in_effect(vmid, vm), config_to_be(vmid, vm));
    let keys = [&now, &then].into_iter().filter_map(Value::as_object).flat_map(|config| config.keys());
    let row = |key: &String| {
        let is_forced = vm.pending_config.get(key) == Some(&Pending::Delete { force: true });
        let mut row = json!({"key": key});
        row.set_some("value", now.get(key).cloned());
        row.set_some("pending", then.get(key).filter(|value| now.get(key) != Some(value)).cloned());
        row.set_some("delete", then.get(key).is_none().then_some(1 + u8::from(is_forced)));
        row
    };
    Ok(keys.collect::<BTreeSet<_>>().into_iter().map(row).collect())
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
        "maxdisk": BOOT_DISK_GIB << 30,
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
    if vm.power != Power::Stopped && !vm.hotplug.is_stuck {
        status.merge(from_qemu(cluster.version, vm));
    }
    Ok(status)
}

/// What only a QEMU that answers can tell. `blockstat` is left out when it has no disk.
fn from_qemu(version: Version, vm: &Vm) -> Value {
    let slots = vm.boot_storage.iter().map(|_| 0).chain(vm.plugged().into_keys());
    let disks: Map<_, _> =
        slots.map(|slot| (key_of(slot), json!({"rd_bytes": 4096, "wr_bytes": 0}))).collect();
    let mut status = json!({"running-qemu": if version >= Version::Pve9 { "10.1.2" } else { "9.2.0" }});
    status.set_some("blockstat", (!disks.is_empty()).then_some(disks));
    status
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
        (Agent::Restricted, Power::Running(_)) => {
            let desc = "Command guest-network-get-interfaces has been disabled";
            Ok(json!({"result": {"error": {"class": "CommandNotFound", "desc": desc}}}))
        }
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
