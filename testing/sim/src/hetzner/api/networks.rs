//! `/networks`.

use serde_json::{Value, json};

use super::error::Error;
use super::list::{self, Row};
use super::{Call, rfc3339};
use crate::hetzner::cidr::Cidr;
use crate::hetzner::{Network, Project, Subnet};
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
    let balancers = project.load_balancers.iter().filter(|(_, balancer)| balancer.network() == Some(id));
    let routes = network
        .routes
        .iter()
        .map(|route| json!({"destination": route.destination, "gateway": route.gateway}));
    json!({
        "id": id,
        "name": network.name,
        "ip_range": network.ip_range,
        "subnets": Value::from_iter(network.subnets.iter().map(|subnet| render_subnet(network, subnet))),
        "routes": Value::from_iter(routes),
        "servers": attached.map(|(id, _)| id).collect::<Vec<_>>(),
        "load_balancers": balancers.map(|(id, _)| id).collect::<Vec<_>>(),
        "protection": {"delete": false},
        "labels": network.labels,
        "created": rfc3339(network.created),
        "expose_routes_to_vswitch": false,
    })
}

fn render_subnet(network: &Network, subnet: &Subnet) -> Value {
    let (kind, gateway) = match subnet.vswitch_id {
        Some(_) => ("vswitch", subnet.range().map(Cidr::first_host)),
        None => ("cloud", network.gateway()),
    };
    json!({
        "type": kind,
        "ip_range": subnet.ip_range,
        "network_zone": subnet.network_zone,
        "gateway": gateway,
        "vswitch_id": subnet.vswitch_id,
    })
}
