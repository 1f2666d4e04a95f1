//! `/access/permissions`: what the caller may do.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::call::Call;
use super::error::Error;
use crate::json::wrap;
use crate::proxmox::{Acl, Cluster, Version};

/// Paths that are reported even when no ACL entry names them.
const STANDARD_PATHS: [&str; 8] =
    ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];

pub(super) fn list(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&["path"])?;
    let acl = call.caller.acl(cluster);
    if let Some(path) = call.params.get("path") {
        return Ok(wrap(path, held_on(cluster, acl, path)));
    }
    let pooled =
        cluster.vms.iter().filter(|(_, vm)| vm.pool.is_some()).map(|(vmid, _)| format!("/vms/{vmid}"));
    let paths: BTreeSet<String> = STANDARD_PATHS
        .map(String::from)
        .into_iter()
        .chain(acl.grants.keys().cloned())
        .chain(pooled)
        .collect();
    Ok(paths
        .into_iter()
        .map(|path| (held_on(cluster, acl, &path), path))
        .filter(|(held, _)| !held.is_empty())
        .map(|(held, path)| (path, held))
        .collect())
}

fn held_on(cluster: &Cluster, acl: &Acl, path: &str) -> Map<String, Value> {
    let vm = path.strip_prefix("/vms/").and_then(|vmid| cluster.vms.get(&vmid.parse().ok()?));
    acl.privileges(path, vm.and_then(|vm| vm.pool.as_deref()))
        .filter(|(privilege, _)| exists_in(cluster.version, privilege))
        .map(|(privilege, propagate)| (privilege.into(), u8::from(propagate).into()))
        .collect()
}

fn exists_in(version: Version, privilege: &str) -> bool {
    if version >= Version::Pve9 {
        privilege != "VM.Monitor"
    } else {
        !privilege.starts_with("VM.GuestAgent.")
    }
}
