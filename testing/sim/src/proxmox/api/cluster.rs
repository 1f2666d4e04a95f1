//! Cluster-wide lists, which any host answers from its own copy.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::call::{Call, parse_vmid};
use super::error::Error;
use super::{qemu, storage};
use crate::json::Object;
use crate::proxmox::{Acl, Cluster, GuestKind, Host, HostState, Vm};

pub(super) fn resources(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&["type"])?;
    let wanted = call.choice("type", &["vm", "storage", "node", "sdn"])?;
    let (acl, now) = (call.caller.acl(cluster), SystemTime::now());
    let mut entries = Vec::new();
    if matches!(wanted, None | Some("vm")) {
        for (&vmid, vm) in cluster.listed_vms() {
            if acl.allows(&format!("/vms/{vmid}"), vm.pool.as_deref(), "VM.Audit") {
                entries.push(vm_entry(cluster, acl, vmid, vm, now));
            }
        }
    }
    if matches!(wanted, None | Some("node")) {
        entries.extend(cluster.hosts.iter().map(|(name, host)| host_entry(acl, name, host, now)));
    }
    if matches!(wanted, None | Some("storage")) {
        entries.extend(storage::resources(cluster, call));
    }
    Ok(entries.into())
}

pub(super) fn hosts(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&[])?;
    let (acl, now) = (call.caller.acl(cluster), SystemTime::now());
    Ok(cluster.hosts.iter().map(|(name, host)| host_entry(acl, name, host, now)).collect())
}

pub(super) fn host_status(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.require(cluster, &format!("/nodes/{}", call.path.get("node")), &["Sys.Audit"])?;
    let host = call.relay(cluster)?;
    call.accept(&[])?;
    Ok(json!({"cpu": 0.21, "uptime": 2_592_000, "cpuinfo": {"cpus": host.cpus}}))
}

fn vm_entry(cluster: &Cluster, acl: &Acl, vmid: u32, vm: &Vm, now: SystemTime) -> Value {
    let kind = if vm.kind == GuestKind::Container { "lxc" } else { "qemu" };
    let mut entry = json!({"id": format!("{kind}/{vmid}"), "vmid": vmid, "node": vm.host, "type": kind, "status": "unknown"});
    entry.set_some("lock", vm.lock.as_deref());
    entry.set_some("tags", qemu::tags(vm));
    entry.set_some("hastate", vm.ha_state.as_deref());
    entry.set_some(
        "pool",
        vm.pool.as_deref().filter(|pool| acl.allows(&format!("/pool/{pool}"), None, "Pool.Audit")),
    );

    if vm.has_statistics
        && let Some(host) = cluster.hosts.get(&vm.host)
        && let Some(reported) = host.last_report(now)
    {
        let uptime = vm.uptime_seconds(reported);
        entry.merge(qemu::statistics(cluster.version, vm));
        entry.merge(json!({
            "template": u8::from(vm.kind == GuestKind::Template),
            "maxcpu": vm.hardware.cpus(host.cpus),
            "uptime": uptime - uptime % cluster.statistics_period.as_secs().max(1),
        }));
    }
    entry
}

fn host_entry(acl: &Acl, name: &str, host: &Host, now: SystemTime) -> Value {
    let status = match host.state {
        HostState::Online => "online",
        HostState::Silent => "unknown",
        HostState::Offline(_) => "offline",
    };
    let mut entry = json!({"id": format!("node/{name}"), "node": name, "type": "node", "status": status});
    entry.set_some("hastate", host.ha_state.as_deref());
    if host.last_report(now).is_none() {
        return entry;
    }
    entry["level"] = "".into();
    if acl.allows(&format!("/nodes/{name}"), None, "Sys.Audit") {
        entry.merge(json!({"maxcpu": host.cpus, "maxmem": 512_u64 << 30, "maxdisk": 96_u64 << 30}));
        if host.is_online() {
            entry
                .merge(json!({"cpu": 0.21, "mem": 128_u64 << 30, "disk": 12_u64 << 30, "uptime": 2_592_000}));
        }
    }
    entry
}

/// Needs no privilege, and so tells a hidden VM from a deleted one. The number is sent as a string.
pub(super) fn next_id(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&["vmid"])?;
    let is_free = |vmid: &u32| !cluster.listed_vms().contains_key(vmid);
    let vmid = match call.params.get("vmid").map(parse_vmid).transpose()? {
        Some(vmid) if is_free(&vmid) => vmid,
        Some(vmid) => return Err(Error::parameter("vmid", format!("VM {vmid} already exists"))),
        None => (100..1_000_000).find(is_free).ok_or_else(|| Error::died("unable to get any free VMID"))?,
    };
    Ok(vmid.to_string().into())
}

pub(super) fn status(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.require_sys_audit(cluster)?;
    call.accept(&[])?;
    let local = cluster.answering_host(call.position).map(|(name, _)| name);
    let summary = json!({
        "type": "cluster",
        "id": "cluster",
        "name": cluster.name,
        "nodes": cluster.hosts.len(),
        "quorate": u8::from(cluster.quorate),
        "version": cluster.hosts.len(),
    });
    let hosts = cluster.hosts.iter().zip(1..).map(|((name, host), nodeid)| {
        json!({
            "type": "node",
            "id": format!("node/{name}"),
            "name": name,
            "nodeid": nodeid,
            "ip": host.ip,
            "level": "",
            "local": u8::from(local == Some(name)),
            "online": u8::from(host.is_online()),
        })
    });
    Ok(std::iter::once(summary).chain(hosts).collect())
}
