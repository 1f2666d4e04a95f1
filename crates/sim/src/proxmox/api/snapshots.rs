//! Reading a VM's snapshots.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use super::qemu::{config_in_effect, digest, locate};
use crate::proxmox::{Cluster, Power, Snapshot};

/// The VM's present state is an entry too, under the name `current`.
pub(super) fn list(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let (_, vm, _) = locate(cluster, call, &["VM.Audit"], &[])?;
    let entry = |(name, snapshot)| json!({"name": name, "description": "", "snaptime": seconds(snapshot), "vmstate": 0});
    let running = u8::from(vm.power != Power::Stopped);
    let current =
        json!({"name": "current", "description": "You are here!", "digest": digest(vm), "running": running});
    Ok(vm.snapshots.iter().map(entry).chain([current]).collect())
}

pub(super) fn config(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let (vmid, vm, _) = locate(cluster, call, &["VM.Snapshot", "VM.Snapshot.Rollback", "VM.Audit"], &[])?;
    let missing = || Error::died("snapshot does not exist");
    let snapshot = vm.snapshots.get(call.path.get("snapname")).ok_or_else(missing)?;
    let mut then = vm.clone();
    then.config.clone_from(&snapshot.config);
    let mut config = config_in_effect(vmid, &then);
    config.as_object_mut().map(|keys| keys.remove("digest"));
    config["snaptime"] = seconds(snapshot).into();
    Ok(config)
}

fn seconds(snapshot: &Snapshot) -> u64 {
    snapshot.taken.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
