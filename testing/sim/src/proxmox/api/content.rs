//! The volumes of one storage.

use serde_json::{Value, json};

use super::call::{Call, parse_vmid};
use super::error::Error;
use super::storage::SEE;
use super::tasks;
use crate::proxmox::backend::{Backend, file_format};
use crate::proxmox::task::Work;
use crate::proxmox::{Cluster, Content, Volume};

/// Proxmox runs `qemu-img info` for each file of a list. For so many, that has outlasted its proxy's 30 seconds.
const TOO_MANY_FILES: usize = 800;

/// Demands the right to use a volume. A VM that is being changed may always use its `own`.
pub(super) fn require_access(
    cluster: &Cluster,
    call: &Call,
    volume: &str,
    own: Option<u32>,
) -> Result<(), Error> {
    if volume.starts_with('/') {
        return Err(Error::died("Only root can pass arbitrary filesystem paths."));
    }
    let id = cluster.parse_volume(volume)?;
    let path = format!("/storage/{}", id.storage);
    if call.may(cluster, &path, "Datastore.Allocate") || own == Some(id.owner) {
        return Ok(());
    }
    call.require(cluster, &path, &["Datastore.Audit"])?;
    call.require(cluster, &format!("/vms/{}", id.owner), &["VM.Config.Disk"])
}

/// Leaves out what the caller may not use, and everything if the storage is not meant for disks.
pub(super) fn list(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    if call.params.get("content") == Some("iso") {
        return super::isos::list(cluster, call);
    }
    let (host, id) = (call.path.get("node"), call.path.get("storage"));
    call.require(cluster, &format!("/storage/{id}"), SEE)?;
    call.relay(cluster)?;
    call.accept(&["content", "vmid"])?;
    let owner = call.params.get("vmid").map(parse_vmid).transpose()?;
    let storage = cluster.activate(host, id)?;
    let lists_disks = storage.content.iter().any(|kind| kind == "images")
        && call.params.get("content").is_none_or(|kind| kind == "images");

    let mut volumes: Vec<&Volume> = cluster
        .volumes
        .iter()
        .filter(|volume| lists_disks && volume.storage() == id && volume.is_on(host))
        .filter(|volume| owner.is_none_or(|owner| volume.owner == owner))
        .collect();
    if storage.backend() == Backend::Files {
        if volumes.len() >= TOO_MANY_FILES {
            return Err(Error::typical(596));
        }
        if let Some(damaged) = volumes.iter().find(|volume| volume.content == Content::Damaged) {
            cluster.open_volume(host, &damaged.id)?;
        }
    }
    volumes.retain(|volume| require_access(cluster, call, &volume.id, None).is_ok());
    volumes.sort_by_key(|volume| volume.id.to_lowercase());
    let entry = |volume: &Volume| {
        let format = storage.backend().format(&volume.id);
        json!({"volid": volume.id, "vmid": volume.owner, "size": volume.size_bytes, "format": format, "content": "images"})
    };
    Ok(volumes.into_iter().map(entry).collect())
}

pub(super) fn allocate(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let (host, storage) = (call.path.get("node"), call.path.get("storage"));
    call.require(cluster, &format!("/storage/{storage}"), &["Datastore.AllocateSpace"])?;
    call.relay(cluster)?;
    call.accept(&["filename", "format", "size", "vmid"])?;
    let (filename, owner) = (call.required("filename")?, parse_vmid(call.required("vmid")?)?);
    let bytes = allocation_size(call.required("size")?)
        .ok_or_else(|| Error::parameter("size", "value does not match the regex pattern"))?;
    let format =
        match (call.choice("format", &["raw", "qcow2", "subvol", "vmdk"])?, file_format(filename).ok()) {
            (Some(asked), Some(named)) if asked != named => {
                return Err(Error::parameter(
                    "format",
                    format!("different storage formats ({asked} != {named})"),
                ));
            }
            (asked, named) => asked.or(named).unwrap_or("raw"),
        };
    let definition = cluster.activate(host, storage)?;
    if definition.shared {
        cluster.check_quorum()?;
    }
    let id = format!("{storage}:{}", definition.backend().new_name(owner, filename, format)?);
    cluster.allocate(host, &id, bytes)?;
    Ok(id.into())
}

/// A bare number is in KiB.
fn allocation_size(text: &str) -> Option<u64> {
    let with_unit =
        [('M', 20), ('G', 30)].iter().find_map(|(unit, shift)| Some((text.strip_suffix(*unit)?, *shift)));
    let (number, shift) = with_unit.unwrap_or((text, 10));
    Some(number.parse::<u64>().ok()?.saturating_mul(1 << shift))
}

/// The volume ID that a parameter means, with or without its storage.
fn volume_id(call: &Call, volume: &str) -> Result<String, Error> {
    let storage = call.path.get("storage");
    match volume.split_once(':') {
        None => Ok(format!("{storage}:{volume}")),
        Some((named, _)) if named == storage => Ok(volume.into()),
        Some((named, _)) => {
            Err(Error::parameter("volume", format!("storage ID mismatch ({named} != {storage})\n")))
        }
    }
}

pub(super) fn show(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    call.accept(&[])?;
    let volume = volume_id(call, call.path.get("volume"))?;
    require_access(cluster, call, &volume, None)?;
    let (host, id) = (call.path.get("node"), cluster.parse_volume(&volume)?);
    // This call mounts nothing, so a storage that is not mounted looks empty.
    let is_seen = cluster.activate(host, id.storage).is_ok() && cluster.volume(host, &volume).is_some();
    if id.backend == Backend::Files && !is_seen {
        return Err(Error::died(&format!("volume_size_info on '{volume}' failed - no format")));
    }
    let size = cluster.open_volume(host, &volume)?.size_bytes;
    let (path, format) = (id.backend.path(id.storage, id.name), id.backend.format(id.name));
    Ok(json!({"path": path, "size": size, "used": 0, "format": format}))
}

/// Does not look whether a VM uses the volume.
pub(super) fn delete(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    if call.path.get("volume").contains(":iso/") {
        return super::isos::delete(cluster, call);
    }
    call.accept(&["delay"])?;
    let (host, volume) = (call.path.get("node").to_owned(), volume_id(call, call.path.get("volume"))?);
    let id = cluster.parse_volume(&volume)?;
    call.require(cluster, &format!("/storage/{}", id.storage), &["Datastore.Allocate"])?;
    let subject = format!("{}@{}", id.owner, id.storage);
    let work = Work::new(move |cluster| {
        let id = cluster.parse_volume(&volume)?;
        cluster.activate(&host, id.storage)?;
        let is_done = cluster.remove_volume(&host, &volume).is_some() || id.backend.forgives_second_delete();
        if is_done { Ok(()) } else { Err(id.backend.missing(id.storage, id.name)) }
    });
    let upid = tasks::start(cluster, call, "imgdel", &subject, work);
    tasks::await_briefly(cluster, call, "delay", upid, "")
}

/// Every failure but a bad parameter is the task's.
pub(super) fn copy(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    if !call.caller.is_root() {
        return Err(Error::new(403, "Permission check failed (user != root@pam)\n"));
    }
    call.relay(cluster)?;
    call.accept(&["target", "target_node"])?;
    let (source, target) =
        (volume_id(call, call.path.get("volume"))?, volume_id(call, call.required("target")?)?);
    let host = call.path.get("node");
    let work = begin_copy(cluster, (host, source), (call.params.get("target_node").unwrap_or(host), target))
        .unwrap_or_else(|error| Work::new(move |_| Err(error.clone())));
    Ok(tasks::start(cluster, call, "imgcopy", "", work))
}

/// Allocates the target, which is therefore listed at its full size from the start.
fn begin_copy(cluster: &mut Cluster, from: (&str, String), to: (&str, String)) -> Result<Work, String> {
    let (from_host, source, to_host, target) = (from.0.to_owned(), from.1, to.0.to_owned(), to.1);
    let member = cluster.hosts.get(&to_host).ok_or_else(|| format!("no such cluster node '{to_host}'"))?;
    if cluster.parse_volume(&source)?.is_shared {
        return Ok(Work::new(|_| Ok(())));
    }
    let failed =
        |reason: String| format!("{reason}\ncommand 'pvesm export | ssh pvesm import' failed: exit code 255");
    if !member.is_online() {
        return Err(failed(format!("ssh: connect to host {} port 22: No route to host", member.ip)));
    }
    let size = cluster.open_volume(&from_host, &source).map_err(failed)?.size_bytes;
    cluster.allocate(&to_host, &target, size).map_err(failed)?.content = Content::Partial;
    let partial = (to_host.clone(), target.clone());
    let work = Work::new(move |cluster| {
        let source = cluster.open_volume(&from_host, &source).map_err(failed)?.clone();
        cluster.fill(&to_host, &target, &source).map_err(failed)
    });
    Ok(work.or_else(move |cluster| drop(cluster.remove_volume(&partial.0, &partial.1))))
}
