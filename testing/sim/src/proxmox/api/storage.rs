//! Storages: their definitions, and their status on each host.

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use crate::ids;
use crate::json::Object;
use crate::proxmox::{Cluster, Storage};

/// Either will do.
pub(super) const SEE: &[&str] = &["Datastore.Audit", "Datastore.AllocateSpace"];

/// The storages on which the caller has any of `privileges`. Lists leave the others out, with no error.
fn visible<'c>(
    cluster: &'c Cluster,
    call: &Call,
    privileges: &[&str],
) -> impl Iterator<Item = (&'c String, &'c Storage)> {
    cluster
        .storages
        .iter()
        .filter(|(id, _)| call.require(cluster, &format!("/storage/{id}"), privileges).is_ok())
}

pub(super) fn definitions(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&["type"])?;
    let wanted = visible(cluster, call, SEE)
        .filter(|(_, storage)| call.params.get("type").is_none_or(|kind| kind == storage.kind));
    Ok(wanted.map(|(id, storage)| define(id, storage)).collect())
}

pub(super) fn definition(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let id = call.path.get("storage");
    call.require(cluster, &format!("/storage/{id}"), &["Datastore.Allocate"])?;
    call.accept(&[])?;
    Ok(define(id, cluster.storage(id)?))
}

/// Keys that are not set are absent.
fn define(id: &str, storage: &Storage) -> Value {
    let mut entry = json!({"storage": id, "type": storage.kind, "content": storage.content.join(",")});
    for (key, value) in storage.backend().location(id) {
        entry[key] = value.into();
    }
    entry.set_some("shared", storage.shared.then_some(1));
    entry.set_some("disable", storage.disabled.then_some(1));
    entry.set_some("nodes", (!storage.hosts.is_empty()).then(|| storage.hosts.join(",")));
    entry["digest"] = ids::digest(&entry.to_string(), 40).into();
    entry
}

pub(super) fn list(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    call.accept(&["content", "enabled", "storage"])?;
    let (host, only_enabled) = (call.path.get("node"), call.flag("enabled")?);
    let entry = |(id, storage): (&String, &Storage)| {
        let mut entry = describe(cluster, id, storage, host);
        entry.merge(json!({"storage": id}));
        entry
    };
    let holds = |storage: &Storage, kind| storage.content.iter().any(|own| own == kind);
    Ok(visible(cluster, call, SEE)
        .filter(|(id, _)| call.params.get("storage").is_none_or(|wanted| wanted == *id))
        .filter(|(_, storage)| call.params.get("content").is_none_or(|kind| holds(storage, kind)))
        .filter(|(_, storage)| !only_enabled || storage.is_enabled_on(host))
        .map(entry)
        .collect())
}

pub(super) fn status(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let id = call.path.get("storage");
    call.require(cluster, &format!("/storage/{id}"), SEE)?;
    call.relay(cluster)?;
    call.accept(&[])?;
    let storage = cluster.storages.get(id).ok_or_else(|| Error::parameter("storage", "No such storage."))?;
    Ok(describe(cluster, id, storage, call.path.get("node")))
}

fn describe(cluster: &Cluster, id: &str, storage: &Storage, host: &str) -> Value {
    let is_enabled = storage.is_enabled_on(host);
    let is_active = is_enabled && storage.activates;
    let (total, used) = if is_active { (storage.total_bytes, cluster.used_bytes(host, id)) } else { (0, 0) };
    json!({
        "type": storage.kind,
        "content": storage.content.join(","),
        "shared": u8::from(storage.shared),
        "enabled": u8::from(is_enabled),
        "active": u8::from(is_active),
        "total": total,
        "used": used,
        "avail": total.saturating_sub(used),
    })
}

/// The rows of `/cluster/resources`: one for each host that a storage is enabled on. A host that
/// has just died still shows its storages as available.
pub(super) fn resources(cluster: &Cluster, call: &Call) -> Vec<Value> {
    let (mut rows, now) = (Vec::new(), std::time::SystemTime::now());
    for (id, storage) in visible(cluster, call, &["Datastore.Audit"]) {
        for (name, host) in cluster.hosts.iter().filter(|(name, _)| storage.is_enabled_on(name)) {
            let mut row =
                json!({"id": format!("storage/{name}/{id}"), "type": "storage", "storage": id, "node": name});
            row.merge(json!({"status": "unknown", "plugintype": storage.kind, "content": storage.content.join(",")}));
            row["shared"] = u8::from(storage.shared).into();
            if storage.activates && host.last_report(now).is_some() {
                let used = cluster.used_bytes(name, id);
                row.merge(json!({"status": "available", "maxdisk": storage.total_bytes, "disk": used}));
            }
            rows.push(row);
        }
    }
    rows
}
