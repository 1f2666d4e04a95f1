//! The status of storages on one host.

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use crate::json::Object;
use crate::proxmox::{Cluster, Storage};

/// Either will do.
const PRIVILEGES: [&str; 2] = ["Datastore.Audit", "Datastore.AllocateSpace"];

fn may_see(cluster: &Cluster, call: &Call, id: &str) -> bool {
    let (acl, path) = (call.caller.acl(cluster), format!("/storage/{id}"));
    PRIVILEGES.iter().any(|privilege| acl.allows(&path, None, privilege))
}

/// Leaves out what the caller may not see, with no error.
pub(super) fn list(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    call.accept(&[])?;
    let visible = cluster.storages.iter().filter(|(id, _)| may_see(cluster, call, id));
    let entry = |(id, storage): (&String, &Storage)| {
        let mut entry = describe(storage, call.path.get("node"));
        entry.merge(json!({"storage": id}));
        entry
    };
    Ok(visible.map(entry).collect())
}

pub(super) fn status(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let id = call.path.get("storage");
    if !may_see(cluster, call, id) {
        return Err(Error::forbidden(&format!("/storage/{id}"), &PRIVILEGES.join("|")));
    }
    call.relay(cluster)?;
    call.accept(&[])?;
    let storage = cluster.storages.get(id).ok_or_else(|| Error::parameter("storage", "No such storage."))?;
    Ok(describe(storage, call.path.get("node")))
}

fn describe(storage: &Storage, host: &str) -> Value {
    let is_enabled = storage.is_enabled_on(host);
    let is_active = is_enabled && storage.activates;
    let (total, used) = if is_active { (storage.total_bytes, storage.used_bytes) } else { (0, 0) };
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
