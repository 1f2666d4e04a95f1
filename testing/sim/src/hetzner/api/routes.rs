//! A network's `add_route` and `delete_route`.

use std::net::Ipv4Addr;

use serde_json::Value;

use super::error::Error;
use super::input::Input;
use super::{Call, actions};
use crate::hetzner::action::Work;
use crate::hetzner::cidr::Cidr;
use crate::hetzner::{Network, Project, Resource, Route, Subnet};

/// Every server's way to the internet.
const PUBLIC_GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 31, 1, 1);

pub(super) fn add(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, network) = find_idle(project, call)?;
    let (route, destination, gateway) = read(&call.input())?;
    check_destination(network, destination)?;
    check_gateway(network, gateway)?;
    if network.routes.len() >= network.max_routes {
        return Err(Error::typical(403).saying("route limit reached"));
    }
    Ok(change(project, id, "add_route", move |routes| routes.push(route.clone())))
}

pub(super) fn delete(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, network) = find_idle(project, call)?;
    let (route, ..) = read(&call.input())?;
    if !network.routes.contains(&route) {
        return Err(Error::not_found("route not found"));
    }
    Ok(change(project, id, "delete_route", move |routes| routes.retain(|other| *other != route)))
}

fn find_idle<'p>(project: &'p Project, call: &Call) -> Result<(u64, &'p Network), Error> {
    let (id, network) = call.find("network", &project.networks)?;
    actions::ensure_idle(project, Resource::Network(id))?;
    Ok((id, network))
}

fn read(input: &Input) -> Result<(Route, Cidr, Ipv4Addr), Error> {
    let text: String = input.require("destination")?;
    let destination =
        Cidr::parse(&text).ok_or_else(|| input.invalid("destination", "Not an IPv4 network."))?;
    let gateway: Ipv4Addr = input.require("gateway")?;
    Ok((Route::new(&text, &gateway.to_string()), destination, gateway))
}

fn check_destination(network: &Network, destination: Cidr) -> Result<(), Error> {
    let is_default = destination == Cidr::EVERYTHING;
    if !is_default && (!destination.is_private() || destination.contains(PUBLIC_GATEWAY)) {
        return Err(invalid("destination", "invalid destination"));
    }
    let routed = network.routes.iter().filter_map(|route| Cidr::parse(&route.destination));
    let mut taken = network.subnets.iter().filter_map(Subnet::range).chain(routed);
    // The default route covers everything, and clashes only with another one.
    if taken.any(|range| (range == Cidr::EVERYTHING) == is_default && range.overlaps(destination)) {
        let problem = "network route destination overlaps with another subnetwork or network route";
        return Err(invalid("destination", problem));
    }
    Ok(())
}

/// No server needs to have the address.
fn check_gateway(network: &Network, gateway: Ipv4Addr) -> Result<(), Error> {
    let is_inside = Cidr::parse(&network.ip_range).is_some_and(|range| range.has_host(gateway));
    let is_reserved = gateway == PUBLIC_GATEWAY || Some(gateway) == network.gateway();
    if !is_inside || is_reserved || network.is_behind_vswitch(gateway) {
        return Err(invalid("gateway", "invalid gateway"));
    }
    Ok(())
}

fn invalid(field: &str, problem: &str) -> Error {
    Error::invalid_input(field, problem).saying(problem)
}

fn change(
    project: &mut Project,
    id: u64,
    command: &str,
    effect: impl Fn(&mut Vec<Route>) + Send + Sync + 'static,
) -> Value {
    let work = Work::new(move |project| {
        effect(&mut project.networks.get_mut(&id).ok_or_else(actions::resource_gone)?.routes);
        Ok(())
    });
    actions::start(project, command, &[Resource::Network(id)], work)
}
