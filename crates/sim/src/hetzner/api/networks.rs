//! `/networks`.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::error::Error;
use super::list::{self, Row};
use super::{Call, rfc3339};
use crate::hetzner::{Network, Project};
use crate::json::wrap;

pub(super) fn list(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let rows = project.networks.iter().map(|(&id, network)| Row {
        id,
        name: &network.name,
        labels: &network.labels,
        created: network.created,
        resource: network,
    });
    list::page(call, "networks", rows, |id, network| render(project, id, network))
}

pub(super) fn show(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, network) = call.find("network", &project.networks)?;
    Ok(wrap("network", render(project, id, network)))
}

fn render(project: &Project, id: u64, network: &Network) -> Value {
    let attached =
        project.servers.iter().filter(|(_, server)| server.private_nets.iter().any(|net| net.network == id));
    json!({
        "id": id,
        "name": network.name,
        "ip_range": network.ip_range,
        "subnets": [{
            "type": "cloud",
            "ip_range": network.ip_range,
            "network_zone": "eu-central",
            "gateway": gateway(&network.ip_range),
            "vswitch_id": null,
        }],
        "routes": [],
        "servers": attached.map(|(id, _)| id).collect::<Vec<_>>(),
        "load_balancers": [],
        "protection": {"delete": false},
        "labels": network.labels,
        "created": rfc3339(network.created),
        "expose_routes_to_vswitch": false,
    })
}

fn gateway(ip_range: &str) -> Option<Ipv4Addr> {
    let first: Ipv4Addr = ip_range.split('/').next()?.parse().ok()?;
    Some(Ipv4Addr::from_bits(first.to_bits() | 1))
}
