//! What Cinder tells of itself and of a project: versions, types, zones, limits and messages.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Call, time};
use crate::ids;
use crate::json::wrap;
use crate::openstack::BlockStorage;
use crate::openstack::fault::Fault;

pub(super) fn versions(storage: &BlockStorage, root: &str) -> Value {
    let manual = json!({"rel": "describedby", "type": "text/html", "href": format!("{root}/docs")});
    json!({"versions": [{
        "id": "v3.0",
        "status": "CURRENT",
        "version": format!("3.{}", storage.max_microversion),
        "min_version": "3.0",
        "updated": "2023-08-31T00:00:00Z",
        "links": [manual, {"rel": "self", "href": format!("{root}/v3/")}],
        "media-types": [{"base": "application/json", "type": "application/vnd.openstack.volume+json;version=3"}],
    }]})
}

pub(super) fn types(storage: &mut BlockStorage, _: &Call) -> Result<Value, Fault> {
    let render = |(name, is_multi): (&String, &bool)| {
        let specs = if *is_multi { json!({"multiattach": "<is> True"}) } else { json!({}) };
        json!({"id": ids::uuid_of(name), "name": name, "is_public": true, "extra_specs": specs})
    };
    Ok(wrap("volume_types", Value::from_iter(storage.types.iter().map(render))))
}

pub(super) fn zones(storage: &mut BlockStorage, _: &Call) -> Result<Value, Fault> {
    let render = |name| json!({"zoneName": name, "zoneState": {"available": true}});
    Ok(wrap("availabilityZoneInfo", Value::from_iter(storage.zones.iter().map(render))))
}

/// The number of volumes, and the GiB of volumes and snapshots.
fn usage(storage: &BlockStorage, project: &str) -> (usize, u64) {
    let volumes = || storage.volumes.values().filter(|volume| volume.project_id == project);
    let snapshots = storage.copies.values().filter(|copy| copy.project_id == project && !copy.is_backup);
    (volumes().count(), volumes().map(|volume| volume.size).chain(snapshots.map(|copy| copy.size)).sum())
}

pub(super) fn check_quota(
    storage: &BlockStorage,
    call: &Call,
    volumes: usize,
    size: u64,
) -> Result<(), Fault> {
    let ((count, used), most) = (usage(storage, call.project), storage.gigabyte_quota);
    if used + size > most {
        return Err(Fault::new(
            413,
            format!(
                "VolumeSizeExceedsAvailableQuota: Requested volume or snapshot exceeds allowed gigabytes quota. Requested \
                 {size}G, quota is {most}G and {used}G has been consumed."
            ),
        ));
    }
    if volumes > 0 && count + volumes > storage.volume_quota {
        let most = storage.volume_quota;
        return Err(Fault::new(
            413,
            format!(
                "VolumeLimitExceeded: Maximum number of volumes allowed ({most}) exceeded for quota 'volumes'."
            ),
        ));
    }
    Ok(())
}

pub(super) fn limits(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    let (count, size) = usage(storage, call.project);
    Ok(json!({"limits": {"rate": [], "absolute": {
        "maxTotalVolumes": storage.volume_quota,
        "totalVolumesUsed": count,
        "maxTotalVolumeGigabytes": storage.gigabyte_quota,
        "totalGigabytesUsed": size,
    }}}))
}

pub(super) fn messages(storage: &mut BlockStorage, call: &Call) -> Result<Value, Fault> {
    call.needs(3)?;
    let render = |(about, message): (&String, &&str)| {
        let (id, now) = (ids::uuid_of(&(about, "message")), time(Timestamp::now()));
        json!({
            "id": id,
            "event_id": "VOLUME_VOLUME_001_003",
            "user_message": message,
            "message_level": "ERROR",
            "created_at": now,
            "guaranteed_until": now,
            "request_id": format!("req-{id}"),
            "links": call.links("messages", &id),
            "resource_type": "VOLUME",
            "resource_uuid": about,
        })
    };
    let shown = storage.messages.iter().filter(|(about, _)| call.admits("resource_uuid", about));
    Ok(wrap("messages", Value::from_iter(shown.map(render))))
}
