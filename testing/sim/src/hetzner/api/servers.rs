//! `/servers`, in the shape that it has had since July 2026: `location`, and no `datacenter`.

use serde_json::{Value, json};

use super::error::Error;
use super::list::{self, Row};
use super::load_balancers::balancers_of;
use super::locations::Location;
use super::{Call, actions, rfc3339};
use crate::hetzner::action::Work;
use crate::hetzner::{PrivateNet, Project, Resource, Server};
use crate::json::wrap;

const STATUSES: [&str; 9] = [
    "running",
    "initializing",
    "starting",
    "stopping",
    "off",
    "deleting",
    "migrating",
    "rebuilding",
    "unknown",
];
const LONG_AGO: &str = "2024-04-25T13:26:27Z";
const INCLUDED_TRAFFIC: u64 = 20 << 40;

pub(super) fn list(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let statuses = call.query.all("status");
    if !statuses.iter().all(|status| STATUSES.contains(status)) {
        return Err(Error::invalid_input("status", "not a valid status"));
    }
    let rows = project
        .servers
        .iter()
        .filter(|(_, server)| statuses.is_empty() || statuses.contains(&server.status.as_str()))
        .map(|(&id, server)| Row {
            id,
            name: &server.name,
            labels: &server.labels,
            created: server.created,
            resource: server,
        });
    list::page(call, "servers", rows, |id, server| render(project, id, server))
}

pub(super) fn show(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, server) = call.find("server", &project.servers)?;
    Ok(wrap("server", render(project, id, server)))
}

pub(super) fn switch(
    project: &mut Project,
    call: &Call,
    command: &str,
    status: &'static str,
) -> Result<Value, Error> {
    let (id, server) = call.find("server", &project.servers)?;
    if server.locked {
        return Err(Error::typical(423));
    }
    actions::ensure_idle(project, Resource::Server(id))?;
    let work = Work::new(move |project| {
        project.servers.get_mut(&id).ok_or_else(actions::resource_gone)?.status = status.into();
        Ok(())
    });
    Ok(actions::start(project, command, &[Resource::Server(id)], work))
}

pub(super) fn render(project: &Project, id: u64, server: &Server) -> Value {
    let mut body = json!({
        "id": id,
        "name": server.name,
        "status": server.status,
        "created": rfc3339(server.created),
        "labels": server.labels,
        "iso": null,
        "rescue_enabled": false,
        "locked": server.locked || project.actions.holds(Resource::Server(id)),
        "backup_window": null,
        "outgoing_traffic": 7_u64 << 30,
        "ingoing_traffic": 9_u64 << 30,
        "included_traffic": INCLUDED_TRAFFIC,
        "protection": {"delete": server.is_protected, "rebuild": server.is_protected},
        "volumes": project.volumes_of(id),
        "primary_disk_size": 40,
    });
    body["public_net"] = public_net(id, server);
    body["private_net"] = server.private_nets.iter().map(private_net).collect();
    body["location"] = Location::named(&server.location).render();
    body["server_type"] = server_type(server, &body["location"]["id"]);
    body["load_balancers"] = balancers_of(project, id, server).collect();
    body["image"] = image(server);
    body["placement_group"] = placement_group(project, id).into();
    body
}

fn public_net(id: u64, server: &Server) -> Value {
    let dns_ptr = format!("server-{id}.example.net");
    json!({
        "ipv4": server.ipv4.as_ref().map(|ip| json!({"id": id, "ip": ip, "blocked": false, "dns_ptr": dns_ptr})),
        "ipv6": server.ipv6.as_ref().map(|ip| json!({"id": id ^ (1 << 32), "ip": ip, "blocked": false, "dns_ptr": []})),
        "floating_ips": [],
        "firewalls": [],
    })
}

fn private_net(net: &PrivateNet) -> Value {
    json!({"network": net.network, "ip": net.ip, "alias_ips": net.alias_ips, "mac_address": net.mac})
}

fn placement_group(project: &Project, server_id: u64) -> Option<Value> {
    let (name, group) =
        project.placement_groups.iter().find(|(_, group)| group.servers.contains(&server_id))?;
    let servers: Vec<_> = group.servers.iter().filter(|id| project.servers.contains_key(id)).collect();
    Some(
        json!({"id": group.id, "name": name, "type": "spread", "servers": servers, "labels": {}, "created": LONG_AGO}),
    )
}

fn architecture(server: &Server) -> &'static str {
    if server.server_type.starts_with("cax") { "arm" } else { "x86" }
}

/// Only the name and what follows from its prefix vary; sizes and prices are the same for all types.
pub(super) fn server_type(server: &Server, location_id: &Value) -> Value {
    let price = |amount| json!({"net": amount, "gross": amount});
    json!({
        "id": 114,
        "name": server.server_type,
        "description": server.server_type.to_uppercase(),
        "architecture": architecture(server),
        "cpu_type": if server.server_type.starts_with("ccx") { "dedicated" } else { "shared" },
        "cores": 2,
        "memory": 4,
        "disk": 40,
        "storage_type": "local",
        "deprecated": false,
        "deprecation": null,
        "locations": [{
            "id": location_id,
            "name": server.location,
            "deprecation": null,
            "available": true,
            "recommended": true,
        }],
        "prices": [{
            "location": server.location,
            "included_traffic": INCLUDED_TRAFFIC,
            "price_hourly": price("0.0060"),
            "price_monthly": price("3.9900"),
            "price_per_tb_traffic": price("1.0000"),
        }],
    })
}

fn image(server: &Server) -> Value {
    json!({
        "id": 161_547_269,
        "type": "system",
        "status": "available",
        "name": "ubuntu-24.04",
        "description": "Ubuntu 24.04",
        "architecture": architecture(server),
        "os_flavor": "ubuntu",
        "os_version": "24.04",
        "image_size": null,
        "disk_size": 5,
        "created": LONG_AGO,
        "created_from": null,
        "bound_to": null,
        "rapid_deploy": true,
        "protection": {"delete": false},
        "deprecated": null,
        "deleted": null,
        "labels": {},
    })
}
