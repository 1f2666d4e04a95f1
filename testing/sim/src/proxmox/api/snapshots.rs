//! A VM's snapshots.

use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use super::qemu::{admit, config_in_effect, digest, locate};
use super::{tasks, update};
use crate::proxmox::task::Work;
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

/// Every failure but a bad parameter is the task's.
pub(super) fn create(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let vmid = admit(cluster, call, &["VM.Snapshot"], &["snapname"])?;
    let (host, name) = (call.path.get("node").to_owned(), call.required("snapname")?.to_owned());
    let work = Work::new(move |cluster| {
        update::open(cluster, &host, vmid, None)?;
        cluster.take_snapshot(vmid, &name)
    });
    Ok(tasks::start(cluster, call, "qmsnapshot", &vmid.to_string(), work))
}

pub(super) fn delete(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let vmid = admit(cluster, call, &["VM.Snapshot"], &[])?;
    let (host, name) = (call.path.get("node").to_owned(), call.path.get("snapname").to_owned());
    let work = Work::new(move |cluster| {
        let vm = update::open(cluster, &host, vmid, None)?;
        let snapshot = vm.snapshots.get(&name).ok_or_else(|| format!("snapshot '{name}' does not exist"))?;
        if let Some(missing) = snapshot.contents.keys().find_map(|id| cluster.open_volume(&host, id).err()) {
            cluster.vm(vmid).lock = Some("snapshot-delete".into());
            return Err(missing);
        }
        cluster.vm(vmid).delete_snapshot(&name);
        Ok(())
    });
    Ok(tasks::start(cluster, call, "qmdelsnapshot", &vmid.to_string(), work))
}

fn seconds(snapshot: &Snapshot) -> u64 {
    snapshot.taken.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
