//! `/volumes`.

use std::ops::RangeInclusive;

use serde_json::{Value, json};

use super::error::Error;
use super::list::{self, Row};
use super::locations::Location;
use super::{Call, actions, labels, rfc3339};
use crate::hetzner::action::Work;
use crate::hetzner::{ActionError, Project, Resource, Volume};
use crate::json::{Object, wrap};

const SIZES: RangeInclusive<u64> = 10..=10240;
const PER_SERVER: u8 = 16;

fn failed(message: String) -> ActionError {
    ActionError { message, ..ActionError::new("action_failed") }
}

fn volume_mut(project: &mut Project, id: u64) -> Result<&mut Volume, ActionError> {
    project.volumes.get_mut(&id).ok_or_else(actions::resource_gone)
}

/// The volume in the path, unless an action holds it.
fn idle<'p>(project: &'p Project, call: &Call) -> Result<(u64, &'p Volume), Error> {
    let (id, volume) = call.find("volume", &project.volumes)?;
    actions::ensure_idle(project, Resource::Volume(id)).map(|()| (id, volume))
}

fn ensure_server_idle(project: &Project, id: u64) -> Result<(), Error> {
    if project.servers.get(&id).is_some_and(|server| server.locked) {
        return Err(Error::typical(423));
    }
    actions::ensure_idle(project, Resource::Server(id))
}

fn ensure_room(project: &Project, more: u64) -> Result<(), Error> {
    let used: u64 = project.volumes.values().map(|volume| volume.size).sum();
    if used + more > project.volume_quota { Err(Error::limit_exceeded("volumes_size")) } else { Ok(()) }
}

pub(super) fn list(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let statuses = call.query.all("status");
    let shown =
        project.volumes.iter().filter(|(_, one)| statuses.is_empty() || statuses.contains(&&*one.status));
    let rows = shown.map(|(&id, one)| Row {
        id,
        name: &one.name,
        labels: &one.labels,
        created: one.created,
        resource: one,
    });
    list::page(call, "volumes", rows, render)
}

pub(super) fn show(project: &mut Project, call: &Call) -> Result<Value, Error> {
    call.find("volume", &project.volumes).map(|(id, volume)| wrap("volume", render(id, volume)))
}

pub(super) fn list_actions(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, _) = call.find("volume", &project.volumes)?;
    let own =
        project.actions.log.iter().filter(|(_, action)| action.resources.contains(&Resource::Volume(id)));
    let statuses = call.query.all("status");
    let shown = own.filter(|(id, action)| {
        statuses.is_empty()
            || statuses.iter().any(|status| actions::render(**id, action)["status"] == *status)
    });
    list::page(call, "actions", shown.map(|(id, action)| Row::of_catalogue(*id, "", action)), actions::render)
}

pub(super) fn create(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let input = call.input();
    let is_name = |name: &str| {
        let is_end = |c: char| c.is_ascii_alphanumeric();
        name.len() <= 64
            && name.starts_with(is_end)
            && name.ends_with(is_end)
            && name.chars().all(|c| is_end(c) || "-_.".contains(c))
    };
    let name = input.text("name", is_name, "not a valid name")?.ok_or_else(|| input.missing("name"))?;
    let size = input.within("size", SIZES)?.ok_or_else(|| input.missing("size"))?;
    let location = input.id_or_name("location")?.ok_or_else(|| input.missing("location"))?;
    let location = Location::find(&location)
        .ok_or_else(|| input.invalid("location", "location not found"))?
        .name
        .to_owned();
    let labels = labels::read(&input)?.unwrap_or_default();
    if project.volumes.values().any(|volume| volume.name == name) {
        return Err(Error::name_taken());
    }
    if call.account.sold_out_locations.contains(&location) {
        return Err(Error::refused(
            "no_space_left_in_location",
            "there is no volume space left in the given location",
        ));
    }
    ensure_room(project, size)?;

    let volume = Volume { size, location, labels, status: "creating".into(), ..Volume::new(&name) };
    let id = project.add_volume(volume.clone());
    let work = Work::new(move |project| {
        project.backing.create(&id.to_string(), size, None).map_err(failed)?;
        "available".clone_into(&mut volume_mut(project, id)?.status);
        Ok(())
    });
    let mut body = actions::start(project, "create_volume", &[Resource::Volume(id)], work);
    body.merge(json!({"volume": render(id, &volume), "next_actions": []}));
    Ok(body)
}

pub(super) fn delete(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, volume) = idle(project, call)?;
    if volume.is_protected {
        return Err(Error::new(423, "protected", "volume is delete protected"));
    }
    if volume.server.is_some() {
        return Err(Error::refused("service_error", "volume is still attached to a server"));
    }
    project.volumes.remove(&id);
    project.backing.delete(&id.to_string());
    Ok(Value::Null)
}

pub(super) fn attach(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, volume) = idle(project, call)?;
    let server: u64 = call.input().require("server")?;
    let found = project.servers.get(&server).ok_or_else(|| Error::not_found("server not found"))?;
    ensure_server_idle(project, server)?;
    if volume.server.is_some() {
        return Err(Error::new(409, "volume_already_attached", "volume is already attached to a server"));
    }
    call.input().ensure(
        found.location == volume.location,
        "server",
        "server and volume are in different locations",
    )?;
    let taken: Vec<_> = project.volumes_of(server).iter().map(|id| project.volumes[id].lun).collect();
    let lun = (1..=PER_SERVER).find(|lun| !taken.contains(lun)).filter(|_| taken.len() < PER_SERVER.into());
    let lun =
        lun.ok_or_else(|| Error::refused("service_error", "maximum number of volumes per server reached"))?;

    let set = move |project: &mut Project, server| {
        volume_mut(project, id).map(|volume| (volume.server, volume.lun) = (server, lun))
    };
    if project.shows_attach_early {
        _ = set(project, Some(server));
    }
    let work = Work::new(move |project| {
        let handle = id.to_string();
        let mut device =
            json!({"driver": "scsi-hd", "bus": "scsihw0.0", "channel": 0, "scsi-id": 0, "lun": lun});
        device.merge(json!({"vendor": "HC", "product": "Volume", "serial": handle}));
        project.backing.plug(&server.to_string(), &handle, device).map_err(failed)?;
        set(project, Some(server))
    });
    let work = work.on_failure(move |project, _| _ = set(project, None));
    Ok(actions::start(project, "attach_volume", &[Resource::Server(server), Resource::Volume(id)], work))
}

pub(super) fn detach(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, volume) = idle(project, call)?;
    let server =
        volume.server.ok_or_else(|| Error::refused("service_error", "volume not attached to a server"))?;
    ensure_server_idle(project, server)?;
    let work = Work::new(move |project| {
        project.backing.unplug(&server.to_string(), &id.to_string()).map_err(failed)?;
        volume_mut(project, id)?.server = None;
        Ok(())
    });
    Ok(actions::start(project, "detach_volume", &[Resource::Server(server), Resource::Volume(id)], work))
}

pub(super) fn resize(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let ((id, volume), input) = (idle(project, call)?, call.input());
    let size = input.within("size", SIZES)?.ok_or_else(|| input.missing("size"))?;
    input.ensure(size > volume.size, "size", "volume size is too small")?;
    ensure_room(project, size - volume.size)?;
    let work = Work::new(move |project| {
        let server = volume_mut(project, id)?.server.map(|server| server.to_string());
        project.backing.resize(server.as_deref(), &id.to_string(), size).map_err(failed)?;
        volume_mut(project, id)?.size = size;
        Ok(())
    });
    Ok(actions::start(project, "resize_volume", &[Resource::Volume(id)], work))
}

fn render(id: u64, volume: &Volume) -> Value {
    json!({
        "id": id,
        "name": volume.name,
        "size": volume.size,
        "status": volume.status,
        "server": volume.server,
        "location": Location::named(&volume.location).render(),
        "linux_device": format!("/dev/disk/by-id/scsi-0HC_Volume_{id}"),
        "format": null,
        "protection": {"delete": volume.is_protected},
        "labels": volume.labels,
        "created": rfc3339(volume.created),
    })
}
