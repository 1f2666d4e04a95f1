//! `/servers/{id}/os-volume_attachments`.

use serde_json::{Value, json};

use super::Call;
use crate::ids;
use crate::json::wrap;
use crate::openstack::fault::Fault;
use crate::openstack::volume_work::Step;
use crate::openstack::{Region, Server};

fn render(server: &str, volume: &str) -> Value {
    json!({"id": volume, "volumeId": volume, "serverId": server, "device": "/dev/vdb"})
}

fn invalid(problem: &str) -> Fault {
    Fault::new(400, format!("Invalid volume: {problem}"))
}

fn check_state(id: &str, server: &Server, verb: &str) -> Result<(), Fault> {
    if matches!(&*server.status, "BUILD" | "RESCUE" | "SUSPENDED" | "ERROR") {
        let state = super::server_view::states(&server.status).0;
        return Err(Fault::new(
            409,
            format!("Cannot '{verb}' instance {id} while it is in vm_state {state}"),
        ));
    }
    Ok(())
}

/// The IDs in the path, if Nova has that volume on that server.
fn attachment<'c>(region: &mut Region, call: &'c Call) -> Result<(&'c str, &'c str), Fault> {
    let (server, volume) = (call.server(region)?.0, call.path.get("volume"));
    let is_known = region.block_storage.volumes.get(volume).is_some_and(|one| one.in_nova.contains(server));
    let absent = || Fault::new(404, format!("Instance {server} is not attached to volume {volume}"));
    is_known.then_some((server, volume)).ok_or_else(absent)
}

pub(super) fn list(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let (server, _) = call.server(region)?;
    let own = region.block_storage.volumes.iter().filter(|(_, volume)| volume.in_nova.contains(server));
    Ok(wrap("volumeAttachments", Value::from_iter(own.map(|(id, _)| render(server, id)))))
}

pub(super) fn show(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    attachment(region, call).map(|(server, volume)| wrap("volumeAttachment", render(server, volume)))
}

pub(super) fn list_requests(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let (server, _) = call.server(region)?;
    let own = region.block_storage.requests.iter().rev().filter(|(own, ..)| own == server);
    let render =
        |(_, action, id): &(_, _, _)| json!({"action": action, "request_id": id, "instance_uuid": server});
    Ok(wrap("instanceActions", Value::from_iter(own.map(render))))
}

pub(super) fn attach(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let (server, found) = call.server(region)?;
    check_state(server, found, "attach_volume")?;
    let id = call.body["volumeAttachment"]["volumeId"].as_str().unwrap_or_default();
    let storage = &mut region.block_storage;
    let volume = storage.volumes.get(id).filter(|volume| call.caller.may_read(&volume.project_id));
    let volume = volume.ok_or_else(|| Fault::new(404, format!("Volume {id} could not be found.")))?;
    let is_multi_attach = storage.is_multi_attach(volume);
    if let Some(holder) = volume.in_nova.iter().find(|holder| *holder == server || !is_multi_attach) {
        return Err(invalid(&format!("volume {id} is already attached to instances: {holder}")));
    }
    if is_multi_attach && call.microversion < 60 {
        return Err(Fault::new(
            400,
            "Multiattach volumes are only supported starting with compute API version 2.60.",
        ));
    }
    if !(volume.status == "available" || is_multi_attach && volume.status == "in-use") {
        return Err(invalid(&format!(
            "Volume {id} status must be available or downloading to reserve, but the current status is {}.",
            volume.status
        )));
    }
    if storage.volumes.values().filter(|one| one.in_nova.contains(server)).count() >= storage.attach_limit {
        let limit = storage.attach_limit;
        return Err(Fault::new(
            403,
            format!(
                "The maximum allowed number of disk devices ({limit}) to attach to a single instance has been exceeded."
            ),
        ));
    }
    if let Some(volume) = storage.volumes.get_mut(id) {
        volume.in_nova.insert(server.into());
        volume.reserve(server);
    }
    storage.requests.push((server.into(), "attach_volume", format!("req-{}", ids::uuid())));
    storage.begin(Step::Attach(id.into(), server.into()));
    Ok(wrap("volumeAttachment", render(server, id)))
}

pub(super) fn detach(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let (server, id) = attachment(region, call)?;
    check_state(server, &region.servers[server], "detach_volume")?;
    if region.servers[server].is_host_down {
        return Err(Fault::new(409, "Service is unavailable at this time."));
    }
    let storage = &mut region.block_storage;
    let volume = storage.volumes.get_mut(id).filter(|volume| volume.status == "in-use");
    let volume = volume.ok_or_else(|| invalid("Unable to detach volume. Volume status must be 'in-use' and attach_status must be 'attached' to detach."))?;
    volume.set_status("detaching");
    storage.requests.push((server.into(), "detach_volume", format!("req-{}", ids::uuid())));
    storage.begin(Step::Detach(id.into(), server.into()));
    Ok(Value::Null)
}
