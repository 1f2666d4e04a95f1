//! `/floatingips`.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::call::{OWNER, check_quota};
use super::list::{self, Resource, find};
use super::{Call, Error, standard_attributes};
use crate::http::Reply;
use crate::json::Object;
use crate::openstack::input::{Attribute, Input, Kind, Schema, optional, required};
use crate::openstack::router::{GATEWAY_OWNER, INTERFACE_OWNER};
use crate::openstack::subnet::is_ipv6;
use crate::openstack::{FloatingIp, Network, Port, Region};

const CHANGEABLE: &[Attribute] = &[
    optional("port_id", Kind::Uuid),
    optional("fixed_ip_address", Kind::Ip),
    optional("description", Kind::Text),
];
const PLACEMENT: &[Attribute] = &[
    required("floating_network_id", Kind::Uuid),
    optional("subnet_id", Kind::Uuid),
    optional("floating_ip_address", Kind::Ip),
];
const CREATE: Schema = &[CHANGEABLE, PLACEMENT, OWNER];

impl Resource for FloatingIp {
    const NAME: &str = "FloatingIP";
    const MEMBER: &str = "floatingip";
    const COLLECTION: &str = "floatingips";
    const FILTERS: &[&str] =
        &["floating_ip_address", "floating_network_id", "port_id", "fixed_ip_address", "router_id", "status"];
    const IGNORES_LOST_MARKER: bool = true;

    fn all(region: &Region) -> &BTreeMap<String, Self> {
        &region.floating_ips
    }

    fn is_visible(&self, _: &Region, call: &Call) -> bool {
        call.caller.may_read(&self.project_id)
    }

    fn render(&self, id: &str, region: &Region) -> Value {
        let target = target(region, self);
        let details = target.map(|(port, _)| {
            json!({
                "name": port.name,
                "network_id": port.network_id,
                "mac_address": port.mac,
                "admin_state_up": port.enabled,
                "status": port.status,
                "device_id": port.device_id,
                "device_owner": port.device_owner,
            })
        });
        let mut body = standard_attributes(id, &self.project_id, self.created);
        body.merge(json!({
            "floating_ip_address": self.address,
            "floating_network_id": self.network_id,
            "router_id": target.and_then(|(port, ip)| router_between(region, port, ip, &self.network_id)),
            "port_id": target.and(self.port_id.as_ref()),
            "fixed_ip_address": target.map(|(_, ip)| ip),
            "port_details": details,
            "status": if target.is_some() { "ACTIVE" } else { "DOWN" },
            "description": self.description,
            "tags": self.tags,
            "revision_number": self.revision,
        }));
        body
    }
}

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let body = call.body("floatingip", CREATE)?;
    let project_id = call.owner(&body)?;
    let may_choose = call.caller.is_admin || region.neutron.users_choose_floating_ips;
    if !body.text("floating_ip_address").is_empty() && !may_choose {
        let message =
            "(rule:create_floatingip and rule:create_floatingip:floating_ip_address) is disallowed by policy";
        return Err(Error::new(403, "PolicyNotAuthorized", message));
    }
    let used = region.floating_ips.values().filter(|floating| floating.project_id == project_id).count();
    check_quota("floatingip", region.neutron.floating_ip_quota, used)?;

    let address = allocate(region, call, &body)?;
    let mut floating =
        FloatingIp { project_id, ..FloatingIp::new(body.text("floating_network_id"), &address) };
    apply(region, call, "", &mut floating, &body)?;
    let id = region.add_floating_ip(floating);
    let mut body = find::<FloatingIp>(region, call, &id)?.render(&id, region);
    // The router has not set it up yet.
    body["status"] = "DOWN".into();
    Ok(Reply::json(201, json!({"floatingip": body})))
}

pub(super) fn update(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let (id, mut body) = (call.path.get("id"), call.body("floatingip", &[CHANGEABLE])?);
    let mut floating = find::<FloatingIp>(region, call, id)?.clone();
    call.check_revision(region, floating.revision)?;
    // An empty update detaches.
    if body == json!({}) {
        body = json!({"port_id": null});
    }
    apply(region, call, id, &mut floating, &body)?;
    floating.revision += 1;
    region.floating_ips.insert(id.into(), floating);
    list::one::<FloatingIp>(200, region, call, id)
}

pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    call.check_revision(region, find::<FloatingIp>(region, call, id)?.revision)?;
    region.floating_ips.remove(id);
    Ok(Reply::empty(204))
}

fn allocate(region: &Region, call: &Call, body: &Value) -> Result<String, Error> {
    let (network_id, subnet_id) = (body.text("floating_network_id"), body.text("subnet_id"));
    let wanted = body["floating_ip_address"].as_str();
    if !find::<Network>(region, call, network_id)?.external {
        return Err(bad_request(&format!("Network {network_id} is not a valid external network")));
    }
    let mut subnets: Vec<_> =
        region.subnets_of(network_id).map(|(_, subnet)| subnet).filter(|subnet| !subnet.is_ipv6()).collect();
    if subnets.is_empty() {
        return Err(bad_request(&format!("Network {network_id} does not contain any IPv4 subnet")));
    }
    // A subnet may be named even by a caller who cannot see it.
    if !subnet_id.is_empty() {
        let subnet = region.subnets.get(subnet_id).ok_or_else(|| Error::not_found("Subnet", subnet_id))?;
        if subnet.network_id != network_id {
            let message = format!(
                "Invalid input for operation: Failed to create port on network {network_id}, because fixed_ips included invalid subnet {subnet_id}."
            );
            return Err(Error::new(400, "InvalidInput", message));
        }
        subnets = if subnet.is_ipv6() { Vec::new() } else { vec![subnet] };
    }
    // Where a subnet holds the wanted address, its refusal is the one to report.
    subnets.sort_by_key(|subnet| wanted.is_some_and(|ip| !subnet.holds(ip)));
    let first_success =
        subnets.iter().map(|subnet| region.free_address(subnet, wanted)).min_by_key(Result::is_err);
    let message = format!("Unable to find any IP address on external network {network_id}.");
    Ok(first_success.ok_or_else(|| Error::new(400, "ExternalIpAddressExhausted", message))??)
}

/// Naming another port moves an attached floating IP without a word.
fn apply(
    region: &Region,
    call: &Call,
    id: &str,
    floating: &mut FloatingIp,
    body: &Value,
) -> Result<(), Error> {
    body.assign("description", &mut floating.description);
    let wanted = body["fixed_ip_address"].as_str();
    let Some(port_id) = body["port_id"].as_str() else {
        if wanted.is_some() {
            return Err(bad_request("fixed_ip_address cannot be specified without a port_id"));
        }
        if body.get("port_id").is_some() {
            (floating.port_id, floating.fixed_ip) = (None, None);
        }
        return Ok(());
    };
    let port = find::<Port>(region, call, port_id)?;
    let (fixed_ip, network_id) = (choose_fixed_ip(port_id, port, wanted)?, &floating.network_id);
    if router_between(region, port, fixed_ip, network_id).is_none() {
        let subnet_id = region.subnet_holding(&port.network_id, fixed_ip).unwrap_or_default();
        let message = format!(
            "External network {network_id} is not reachable from subnet {subnet_id}.  Therefore, cannot associate Port {port_id} with a Floating IP."
        );
        return Err(Error::new(404, "ExternalGatewayForFloatingIPNotFound", message));
    }
    let is_rival = |(other_id, other): (&String, &FloatingIp)| {
        other_id != id
            && other.network_id == *network_id
            && other.port_id.as_deref() == Some(port_id)
            && target(region, other).is_some_and(|(_, ip)| ip == fixed_ip)
    };
    if region.floating_ips.iter().any(is_rival) {
        let message = format!(
            "Cannot associate floating IP {} ({id}) with port {port_id} using fixed IP {fixed_ip}, as that fixed IP already has a floating IP on external network {network_id}.",
            floating.address
        );
        return Err(Error::new(409, "FloatingIPPortAlreadyAssociated", message));
    }
    (floating.port_id, floating.fixed_ip) = (Some(port_id.into()), Some(fixed_ip.into()));
    Ok(())
}

fn choose_fixed_ip<'p>(port_id: &str, port: &'p Port, wanted: Option<&str>) -> Result<&'p str, Error> {
    let fits = |ip: &&String| !is_ipv6(ip) && wanted.is_none_or(|wanted| wanted == *ip);
    let problem = match (&port.fixed_ips.iter().filter(fits).collect::<Vec<_>>()[..], wanted) {
        ([only], _) => return Ok(only),
        (_, Some(ip)) if is_ipv6(ip) => {
            format!("Cannot process floating IP association with {ip}, since that is not an IPv4 address")
        }
        (_, Some(ip)) => format!("Port {port_id} does not have fixed ip {ip}"),
        ([], None) => format!("Cannot add floating IP to port {port_id} that has no fixed IPv4 addresses"),
        (_, None) => format!("Port {port_id} has multiple fixed IPv4 addresses"),
    };
    Err(bad_request(&problem))
}

/// The port and the fixed address that a floating IP leads to.
fn target<'r>(region: &'r Region, floating: &'r FloatingIp) -> Option<(&'r Port, &'r str)> {
    let port = region.ports.all().get(floating.port_id.as_ref()?)?;
    let ip = floating.fixed_ip.as_ref().or_else(|| port.fixed_ips.iter().find(|ip| !is_ipv6(ip)))?;
    Some((port, ip))
}

/// The router with an interface on the address's subnet and its gateway on the external network.
fn router_between<'r>(region: &'r Region, port: &Port, ip: &str, external_id: &str) -> Option<&'r String> {
    let subnet = region.subnets.get(region.subnet_holding(&port.network_id, ip)?)?;
    let is_gateway = |own: &Port| own.device_owner == GATEWAY_OWNER && own.network_id == external_id;
    let is_interface = |own: &Port| {
        own.device_owner == INTERFACE_OWNER
            && own.network_id == port.network_id
            && own.fixed_ips.iter().any(|ip| subnet.holds(ip))
    };
    region
        .routers
        .keys()
        .find(|id| region.ports_of(id).any(is_gateway) && region.ports_of(id).any(is_interface))
}

fn bad_request(problem: &str) -> Error {
    Error::new(400, "BadRequest", format!("Bad floatingip request: {problem}."))
}
