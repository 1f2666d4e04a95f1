//! Clones of a VM. A linked one is copied like a full one.

use serde_json::Value;

use super::call::{Call, parse_vmid};
use super::error::Error;
use super::{qemu, tasks, update};
use crate::proxmox::backend::Backend;
use crate::proxmox::drive::key_of;
use crate::proxmox::task::Work;
use crate::proxmox::{Cluster, Content, Drive, Vm, Volume};

/// One disk of the new VM.
struct Copy {
    slot: u8,
    drive: Drive,
    source: String,
    /// What the snapshot has. Without one, the copy gets whatever the source holds when the task ends.
    content: Option<Content>,
}

/// The new VMID is taken at once, by a configuration that holds only a lock.
pub(super) fn create(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let vmid = qemu::admit(
        cluster,
        call,
        &["VM.Clone"],
        &["description", "format", "full", "name", "newid", "pool", "snapname", "storage", "target"],
    )?;
    let (host, new_vmid) = (call.path.get("node").to_owned(), parse_vmid(call.required("newid")?)?);
    call.require(cluster, &format!("/vms/{new_vmid}"), &["VM.Allocate"])?;
    let mut original = update::open(cluster, &host, vmid, None)?.clone();
    let target = call.params.get("target").unwrap_or(&host).to_owned();
    let is_local = |storage: &String| cluster.storages.get(storage).is_some_and(|storage| !storage.shared);
    if target != host && original.boot_storage.as_ref().is_some_and(is_local) {
        return Err(Error::died(&format!("can't clone VM to node '{target}' (VM uses local storage)")));
    }
    original.config.extend(call.params.get("description").map(|text| ("description".into(), text.into())));
    original.pool = call.params.get("pool").map(String::from);
    original.boot_storage =
        original.boot_storage.map(|own| call.params.get("storage").map_or(own, String::from));
    let snapshot = call.params.get("snapname").map(|name| {
        original.snapshots.get(name).cloned().ok_or_else(|| format!("snapshot '{name}' does not exist"))
    });
    let snapshot = snapshot.transpose()?;
    for snapshot in snapshot.iter() {
        original.config.clone_from(&snapshot.config);
    }
    if cluster.vms.contains_key(&new_vmid) {
        return Err(Error::died(&format!("unable to create VM {new_vmid}: config file already exists")));
    }

    let mut sources = Vec::new();
    for (slot, drive) in original.drives() {
        let id = cluster.parse_volume(&drive.volume)?;
        call.require(cluster, &format!("/storage/{}", id.storage), &["Datastore.AllocateSpace"])?;
        if snapshot.is_some() && id.backend == Backend::Zfs {
            let problem = format!("Full clone feature is not supported for a snapshot of '{}'", drive.volume);
            return Err(Error::died(&format!("{problem} (scsi{slot})")));
        }
        let content = snapshot.as_ref().and_then(|snapshot| snapshot.contents.get(&drive.volume).cloned());
        sources.push(Copy { slot, source: drive.volume.clone(), drive, content });
    }
    let name = call.params.get("name").map_or_else(|| format!("Copy-of-VM-{}", original.name), String::from);
    cluster.vms.insert(new_vmid, Vm::bare("clone").on(&host));

    let format = call.choice("format", &["raw", "qcow2", "vmdk"])?;
    let allocated: Result<Vec<_>, _> =
        sources.into_iter().map(|copy| allocate(cluster, (&host, new_vmid), format, copy)).collect();
    let own_host = host.clone();
    let work = Work::new(move |cluster| {
        let mut config = original.config.clone();
        config.retain(|key, _| key != "parent" && !key.starts_with("unused"));
        for Copy { slot, drive, source, content } in
            allocated.as_ref().map_err(|why| format!("clone failed: {why}"))?
        {
            let source = cluster.open_volume(&host, source)?.clone();
            let content = content.clone().unwrap_or_else(|| source.content.clone());
            cluster.fill(&host, &drive.volume, &Volume { content, ..source })?;
            config.insert(key_of(*slot), drive.to_string());
        }
        let vm = cluster.vms.get_mut(&new_vmid).ok_or("clone failed")?;
        (vm.name, vm.config, vm.lock) = (name.clone(), config, None);
        (vm.host, vm.pool, vm.tags) = (target.clone(), original.pool.clone(), original.tags.clone());
        (vm.boot_storage, vm.agent) = (original.boot_storage.clone(), original.agent);
        Ok(())
    });
    let work = work.or_else(move |cluster| {
        cluster.vms.remove(&new_vmid);
        cluster.volumes.retain(|volume| volume.owner != new_vmid || !volume.is_on(&own_host));
    });
    Ok(tasks::start(cluster, call, "qmclone", &vmid.to_string(), work))
}

/// Under the first name of the form `vm-<vmid>-disk-<n>` that is free.
fn allocate(
    cluster: &mut Cluster,
    (host, vmid): (&str, u32),
    format: Option<&str>,
    mut copy: Copy,
) -> Result<Copy, String> {
    let id = cluster.parse_volume(&copy.source)?;
    // Whatever is asked for, and with no warning.
    let format = if cluster.storage(id.storage)?.kind == "btrfs" { Some("raw") } else { format };
    let name = |number: u32| match id.backend {
        Backend::Files => {
            let format = format.unwrap_or(id.backend.format(id.name));
            format!("{}:{vmid}/vm-{vmid}-disk-{number}.{format}", id.storage)
        }
        _ => format!("{}:vm-{vmid}-disk-{number}", id.storage),
    };
    copy.drive.volume = (0..).map(name).find(|name| cluster.volume(host, name).is_none()).unwrap_or_default();
    let size = cluster.open_volume(host, &copy.source)?.size_bytes;
    cluster.allocate(host, &copy.drive.volume, size)?.content = Content::Partial;
    Ok(copy)
}
