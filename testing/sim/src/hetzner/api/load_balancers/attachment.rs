//! `attach_to_network` and `detach_from_network`.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use serde_json::Value;

use super::{find_idle, not_attached, targets, work_on};
use crate::hetzner::api::error::Error;
use crate::hetzner::api::locations::Location;
use crate::hetzner::api::{Call, actions};
use crate::hetzner::cidr::Cidr;
use crate::hetzner::{Attachment, LoadBalancer, Project, Resource, Subnet};

pub fn attach(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let input = call.input();
    let network = input.require("network")?;
    let range = input.text("ip_range", |range| Cidr::parse(range).is_some(), "Not an IPv4 network.")?;
    if balancer.private_net.is_some() {
        let message = "the load balancer is already attached to a network";
        return Err(Error::refused("load_balancer_already_attached", message));
    }
    actions::ensure_idle(project, Resource::Network(network))?;
    let attachment =
        allocate(project, balancer, network, input.get("ip")?, range.as_deref().and_then(Cidr::parse))?;
    let reserved = Some(attachment.clone());
    let work =
        work_on(id, move |balancer| balancer.private_net = Some(attachment.clone())).reserving(reserved);
    let resources = [Resource::LoadBalancer(id), Resource::Network(network)];
    Ok(actions::start(project, "attach_to_network", &resources, work))
}

pub fn detach(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let network = call.input().require("network")?;
    if balancer.network() != Some(network) {
        return Err(not_attached());
    }
    actions::ensure_idle(project, Resource::Network(network))?;
    let private = balancer.targets.iter().filter(|target| targets::is_private(project, balancer, target));
    let dropped: Vec<_> = private.map(|target| target.kind.clone()).collect();
    let work = work_on(id, move |balancer| {
        balancer.private_net = None;
        balancer.targets.retain(|target| !dropped.contains(&target.kind));
    });
    let resources = [Resource::LoadBalancer(id), Resource::Network(network)];
    Ok(actions::start(project, "detach_from_network", &resources, work))
}

/// The `wanted` address, or the lowest free one, in a `cloud` subnet of the balancer's zone.
pub(super) fn allocate(
    project: &Project,
    balancer: &LoadBalancer,
    network_id: u64,
    wanted: Option<Ipv4Addr>,
    wanted_subnet: Option<Cidr>,
) -> Result<Attachment, Error> {
    let network = project.networks.get(&network_id).ok_or_else(|| Error::not_found("network not found"))?;
    if wanted.zip(wanted_subnet).is_some_and(|(ip, subnet)| !subnet.contains(ip)) {
        return Err(Error::invalid_input("ip", "Not in ip_range."));
    }
    let zone = Location::named(&balancer.location).network_zone;
    let subnets: Vec<_> = network
        .subnets
        .iter()
        .filter(|subnet| subnet.vswitch_id.is_none() && subnet.network_zone == zone)
        .filter_map(Subnet::range)
        .filter(|&range| wanted_subnet.is_none_or(|wanted| wanted == range))
        .collect();
    let taken = addresses_in(project, network_id);
    let is_free = |ip: &Ipv4Addr| !taken.contains(ip) && Some(*ip) != network.gateway();
    let no_subnet = || Error::refused("no_subnet_available", "no subnet or IP is available in the network");
    let ip = match wanted {
        _ if subnets.is_empty() => return Err(no_subnet()),
        Some(ip) if is_free(&ip) && subnets.iter().any(|subnet| subnet.has_host(ip)) => ip,
        Some(_) => return Err(Error::refused("ip_not_available", "the IP is not available")),
        None => subnets.into_iter().flat_map(Cidr::hosts).find(is_free).ok_or_else(no_subnet)?,
    };
    Ok(Attachment { network: network_id, ip: ip.to_string() })
}

fn addresses_in(project: &Project, network: u64) -> BTreeSet<Ipv4Addr> {
    let of_servers = project
        .servers
        .values()
        .flat_map(|server| &server.private_nets)
        .filter(|net| net.network == network)
        .flat_map(|net| net.alias_ips.iter().chain([&net.ip]));
    let of_balancers = project
        .load_balancers
        .values()
        .filter_map(|balancer| balancer.private_net.as_ref())
        .chain(project.actions.reserved_addresses())
        .filter(|attachment| attachment.network == network)
        .map(|attachment| &attachment.ip);
    of_servers.chain(of_balancers).filter_map(|ip| ip.parse().ok()).collect()
}
