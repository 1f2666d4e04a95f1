//! `/snapshots` and `/backups`.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::catalogue::check_quota;
use super::{Call, text, time, volumes};
use crate::ids;
use crate::json::{Object, wrap};
use crate::openstack::fault::Fault;
use crate::openstack::volume_work::Step;
use crate::openstack::{BlockStorage, VolumeCopy};

/// Whether the call is about backups, and what it calls one.
fn kind(call: &Call) -> (bool, &'static str) {
    if call.request.path().contains("/v3/backups") { (true, "backup") } else { (false, "snapshot") }
}

pub(super) fn find<'s>(
    storage: &'s BlockStorage,
    call: &Call,
    id: &str,
    is_backup: bool,
) -> Result<&'s VolumeCopy, Fault> {
    let copy = storage
        .copies
        .get(id)
        .filter(|copy| copy.is_backup == is_backup && call.caller.may_read(&copy.project_id));
    copy.ok_or_else(|| {
        Fault::new(404, format!("{} {id} could not be found.", if is_backup { "Backup" } else { "Snapshot" }))
    })
}

pub(super) fn list(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let (is_backup, noun) = kind(call);
    let shown = storage.copies.iter().filter(|(_, copy)| {
        let filters = [("name", &copy.name), ("volume_id", &copy.volume_id), ("status", &copy.status)];
        copy.is_backup == is_backup
            && copy.project_id == call.project
            && filters.iter().all(|(key, value)| call.admits(key, value))
    });
    call.page(
        storage,
        &format!("{noun}s"),
        shown.map(|(id, copy)| (copy.created, render(call, id, copy))).collect(),
    )
}

pub(super) fn show(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let ((is_backup, noun), id) = (kind(call), call.path.get("id"));
    Ok(wrap(noun, render(call, id, find(storage, call, id, is_backup)?)))
}

pub(super) fn create(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let (is_backup, noun) = kind(call);
    let asked = &call.body[noun];
    let (volume_id, snapshot_id) =
        (text(&asked["volume_id"]).unwrap_or_default(), text(&asked["snapshot_id"]));
    let volume = volumes::find(storage, call, &volume_id)?;
    if let Some(id) = &snapshot_id {
        find(storage, call, id, false)?;
    } else if !(volume.status == "available" || volume.status == "in-use" && asked["force"] == true) {
        let status = &volume.status;
        return Err(Fault::new(
            400,
            format!(
                "Invalid volume: Volume {volume_id} status must be available, but current status is: {status}."
            ),
        ));
    }
    let is_too_new = |key, since| is_backup && !asked[key].is_null() && call.microversion < since;
    if is_too_new("metadata", 43) || is_too_new("availability_zone", 51) {
        return Err(Fault::new(
            400,
            "Invalid input for field/attribute backup. Additional properties are not allowed",
        ));
    }
    check_quota(storage, call, 0, if is_backup { 0 } else { volume.size })?;
    let copy = VolumeCopy {
        is_backup,
        name: text(&asked["name"]).unwrap_or_default(),
        description: text(&asked["description"]),
        project_id: call.project.into(),
        size: volume.size,
        volume_id,
        snapshot_id,
        status: "creating".into(),
        metadata: serde_json::from_value(asked["metadata"].clone()).unwrap_or_default(),
        created: Timestamp::now(),
    };
    let id = ids::uuid();
    let shown = if is_backup {
        json!({"id": id, "name": copy.name, "links": call.links("backups", &id)})
    } else {
        render(call, &id, &copy)
    };
    storage.copies.insert(id.clone(), copy);
    storage.begin(Step::Copy(id));
    Ok(wrap(noun, shown))
}

pub(super) fn delete(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let ((is_backup, noun), id) = (kind(call), call.path.get("id"));
    let is_idle = matches!(&*find(storage, call, id, is_backup)?.status, "available" | "error");
    let is_read = storage
        .copies
        .values()
        .any(|copy| copy.status == "creating" && copy.snapshot_id.as_deref() == Some(id));
    if !is_idle || is_read {
        return Err(Fault::new(400, format!("Invalid {noun}: its status must be available or error.")));
    }
    storage.copies.entry(id.into()).and_modify(|copy| copy.status = "deleting".into());
    storage.begin(Step::DeleteCopy(id.into()));
    Ok(Value::Null)
}

fn render(call: &Call, id: &str, copy: &VolumeCopy) -> Value {
    let mut shown = json!({
        "id": id,
        "name": copy.name,
        "description": copy.description,
        "status": copy.status,
        "size": copy.size,
        "volume_id": copy.volume_id,
        "created_at": time(copy.created),
        "updated_at": time(copy.created),
    });
    shown.merge(if copy.is_backup {
        json!({
            "object_count": 0,
            "availability_zone": "nova",
            "container": null,
            "fail_reason": (copy.status == "error").then_some("the backup store is full"),
            "links": call.links("backups", id),
            "is_incremental": false,
            "has_dependent_backups": false,
            "snapshot_id": copy.snapshot_id,
            "data_timestamp": time(copy.created),
        })
    } else {
        json!({
            "metadata": copy.metadata,
            "os-extended-snapshot-attributes:project_id": copy.project_id,
            "os-extended-snapshot-attributes:progress": "100%",
        })
    });
    shown
}
