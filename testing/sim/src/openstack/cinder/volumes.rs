//! `/volumes` and `/attachments`.

use serde_json::{Value, json};

use super::catalogue::check_quota;
use super::{Call, copies, text, time};
use crate::ids;
use crate::json::{Object, wrap};
use crate::openstack::block_storage::DEFAULT_TYPE;
use crate::openstack::fault::Fault;
use crate::openstack::volume_work::Step;
use crate::openstack::{Attachment, BlockStorage, USER_ID, Volume};

pub(super) fn find<'s>(storage: &'s BlockStorage, call: &Call, id: &str) -> Result<&'s Volume, Fault> {
    let volume = storage.volumes.get(id).filter(|volume| call.caller.may_read(&volume.project_id));
    volume.ok_or_else(|| Fault::new(404, format!("Volume {id} could not be found.")))
}

fn invalid(problem: &str) -> Fault {
    Fault::new(400, format!("Invalid input received: {problem}"))
}

fn start(storage: &mut BlockStorage, id: &str, status: &str, step: Step) -> Value {
    if let Some(volume) = storage.volumes.get_mut(id) {
        volume.set_status(status);
    }
    storage.begin(step);
    Value::Null
}

pub(super) fn list(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let own = storage
        .volumes
        .iter()
        .filter(|(_, one)| one.project_id == call.project && call.admits("name", &one.name));
    call.page(
        storage,
        "volumes",
        own.map(|(id, one)| (one.created, render(storage, call, id, one))).collect(),
    )
}

pub(super) fn show(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let id = call.path.get("id");
    Ok(wrap("volume", render(storage, call, id, find(storage, call, id)?)))
}

pub(super) fn create(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let asked = &call.body["volume"];
    let size =
        asked["size"].as_u64().filter(|size| *size > 0).ok_or_else(|| invalid("the size must be above 0"))?;
    let mut volume = Volume {
        size,
        description: text(&asked["description"]),
        project_id: call.project.into(),
        status: "creating".into(),
        zone: text(&asked["availability_zone"])
            .or_else(|| storage.zones.first().cloned())
            .unwrap_or_default(),
        metadata: serde_json::from_value(asked["metadata"].clone()).unwrap_or_default(),
        snapshot_id: text(&asked["snapshot_id"]),
        source_volid: text(&asked["source_volid"]),
        hints: serde_json::from_value(call.body["OS-SCH-HNT:scheduler_hints"].clone()).unwrap_or_default(),
        ..Volume::new(asked["name"].as_str().unwrap_or_default())
    };
    let kind = asked["volume_type"].as_str().unwrap_or(DEFAULT_TYPE);
    let known = storage.types.keys().find(|name| *name == kind || ids::uuid_of(name) == kind);
    volume.volume_type = known
        .ok_or_else(|| Fault::new(404, format!("Volume type with name {kind} could not be found.")))?
        .clone();
    if !storage.zones.contains(&volume.zone) {
        return Err(Fault::new(400, format!("Availability zone '{}' is invalid.", volume.zone)));
    }

    let backup = text(&asked["backup_id"]);
    if backup.is_some() && call.microversion < 47 {
        return Err(invalid("Additional properties are not allowed ('backup_id' was unexpected)"));
    }
    let source_size = match (&volume.source_volid, volume.snapshot_id.as_ref().or(backup.as_ref())) {
        (Some(id), _) => find(storage, call, id)?.size,
        (None, Some(id)) => match copies::find(storage, call, id, backup.is_some())? {
            copy if copy.status == "available" => copy.size,
            _ => return Err(invalid("the source's status must be available")),
        },
        (None, None) => 0,
    };
    if size < source_size {
        return Err(invalid(&format!(
            "Volume size '{size}'GB cannot be smaller than original size {source_size}GB."
        )));
    }
    check_quota(storage, call, 1, size)?;

    let source = volume.source_volid.clone().or_else(|| volume.snapshot_id.clone()).or(backup);
    let id = storage.add_volume(volume.clone());
    let mut shown = render(storage, call, &id, &volume);
    shown["updated_at"] = Value::Null;
    shown.as_object_mut().map(|shown| shown.remove("os-vol-tenant-attr:tenant_id"));
    storage.begin(Step::Create { id, source });
    Ok(wrap("volume", shown))
}

pub(super) fn delete(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let id = call.path.get("id");
    let is_idle = matches!(
        &*find(storage, call, id)?.status,
        "available" | "error" | "error_restoring" | "error_extending"
    );
    if !is_idle || storage.copies.values().any(|copy| copy.volume_id == id && !copy.is_backup) {
        let rule =
            "Volume status must be available or error and must not be migrating, attached or have snapshots.";
        return Err(Fault::new(400, format!("Invalid volume: {rule}")));
    }
    Ok(start(storage, id, "deleting", Step::Delete(id.into())))
}

pub(super) fn extend(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let id = call.path.get("id");
    let volume = find(storage, call, id)?;
    let size = call.body["os-extend"]["new_size"]
        .as_u64()
        .ok_or_else(|| Fault::new(400, "There is no such action"))?;
    if !(volume.status == "available" || volume.status == "in-use" && call.microversion >= 42) {
        let status = &volume.status;
        return Err(Fault::new(
            400,
            format!("Invalid volume: Volume {id} status must be available to extend, currently {status}."),
        ));
    }
    if size <= volume.size {
        return Err(invalid("New size for extend must be greater than current size."));
    }
    check_quota(storage, call, 0, size - volume.size)?;
    Ok(start(storage, id, "extending", Step::Extend(id.into(), size)))
}

pub(super) fn list_attachments(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    call.needs(27)?;
    let own = storage
        .volumes
        .iter()
        .filter(|(id, one)| one.project_id == call.project && call.admits("volume_id", id));
    let all = own.flat_map(|(id, volume)| {
        volume.attachments.iter().map(move |one| {
            let status = if one.is_complete { "attached" } else { "reserved" };
            json!({"id": one.id, "status": status, "instance": one.server, "volume_id": id})
        })
    });
    Ok(wrap("attachments", Value::from_iter(all)))
}

pub(super) fn delete_attachment(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    call.needs(27)?;
    let id = call.path.get("id");
    let mut own = storage.volumes.values_mut().filter(|volume| call.caller.may_read(&volume.project_id));
    let found =
        own.find_map(|volume| Some((volume.attachments.iter().position(|one| one.id == id)?, volume)));
    let (at, volume) =
        found.ok_or_else(|| Fault::new(404, format!("Volume attachment {id} could not be found.")))?;
    let server = &volume.attachments[at].server;
    if volume.in_nova.contains(server) {
        let message = format!(
            "ConflictNovaUsingAttachment: Detach volume from instance {server} using the Compute API"
        );
        return Err(Fault::new(409, message));
    }
    volume.attachments.remove(at);
    volume.come_to_rest();
    Ok(json!({"attachments": []}))
}

fn render(storage: &BlockStorage, call: &Call, id: &str, volume: &Volume) -> Value {
    let attachment = |one: &Attachment| {
        json!({
            "id": id,
            "attachment_id": one.id,
            "volume_id": id,
            "server_id": one.server,
            "host_name": null,
            "device": "/dev/vdb",
            "attached_at": time(volume.updated),
        })
    };
    let mut shown = json!({
        "id": id,
        "name": volume.name,
        "description": volume.description,
        "status": volume.status,
        "size": volume.size,
        "availability_zone": volume.zone,
        "volume_type": volume.volume_type,
        "created_at": time(volume.created),
        "updated_at": time(volume.updated),
        "snapshot_id": volume.snapshot_id,
        "source_volid": volume.source_volid,
        "metadata": volume.metadata,
        "multiattach": storage.is_multi_attach(volume),
        "attachments": Value::from_iter(volume.attachments.iter().filter(|one| one.is_complete).map(attachment)),
    });
    shown.merge(json!({
        "links": call.links("volumes", id),
        "user_id": USER_ID,
        "bootable": "false",
        "encrypted": false,
        "replication_status": null,
        "consistencygroup_id": null,
        "os-vol-tenant-attr:tenant_id": volume.project_id,
    }));
    shown
}
