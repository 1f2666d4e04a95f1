//! `POST /load_balancers`.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{attachment, ensure_name_is_free, listeners, settings, targets, view, work_on};
use crate::hetzner::api::error::Error;
use crate::hetzner::api::input::{Input, set_if_sent};
use crate::hetzner::api::locations::LOCATIONS;
use crate::hetzner::api::{Call, actions, labels, load_balancer_types};
use crate::hetzner::load_balancer::PUBLIC_ADDRESSES;
use crate::hetzner::{Hetzner, LoadBalancer, Project, Resource};

/// The balancer exists at once, but is bare until the action has finished.
pub fn create(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let whole = read(project, call.account, &call.input())?;
    if all_balancers(project, call.account).count() >= call.account.load_balancer_quota {
        return Err(Error::limit_exceeded("load_balancer"));
    }
    let bare = LoadBalancer {
        ipv4: None,
        ipv6: None,
        private_net: None,
        listeners: BTreeMap::new(),
        targets: Vec::new(),
        ..whole.clone()
    };
    let id = project.add_load_balancer(bare.clone());
    let reserved = whole.private_net.clone();
    let work = work_on(id, move |balancer| {
        let LoadBalancer { ipv4, ipv6, private_net, listeners, targets, .. } = whole.clone();
        *balancer = LoadBalancer { ipv4, ipv6, private_net, listeners, targets, ..balancer.clone() };
    });
    let work =
        work.reserving(reserved).on_failure(move |project, _| drop(project.load_balancers.remove(&id)));
    let mut body = actions::start(project, "create_load_balancer", &[Resource::LoadBalancer(id)], work);
    body["load_balancer"] = view::render(project, call.account, id, &bare);
    Ok(body)
}

fn read(project: &Project, account: &Hetzner, input: &Input) -> Result<LoadBalancer, Error> {
    let name = input.name()?.ok_or_else(|| input.missing("name"))?;
    let mut balancer = with_unused_addresses(project, account, &name)?
        .of_type(&load_balancer_types::read(account, input)?)
        .at(read_location(account, input)?);
    set_if_sent(&mut balancer.labels, labels::read(input)?);
    set_if_sent(&mut balancer.public_interface, input.get("public_interface")?);
    if let Some(algorithm) = input.object("algorithm")? {
        balancer.algorithm = settings::read_algorithm(&algorithm)?;
    }
    ensure_name_is_free(project, &name)?;

    if let Some(network) = input.get("network")? {
        balancer.private_net = Some(attachment::allocate(project, &balancer, network, None, None)?);
    }
    for service in input.objects("services")? {
        let (port, listener) = listeners::read_new(project, account, &balancer, &service)?;
        balancer.listeners.insert(port, listener);
    }
    for target in input.objects("targets")? {
        balancer.targets.push(targets::read_new(project, account, &balancer, &target)?);
    }
    Ok(balancer)
}

fn read_location(account: &Hetzner, input: &Input) -> Result<&'static str, Error> {
    let (key, wanted) = match (input.id_or_name("location")?, input.get::<String>("network_zone")?) {
        (Some(location), None) => ("location", location),
        (None, Some(zone)) => ("network_zone", zone),
        _ => return Err(input.invalid("location", "Exactly one of location and network_zone is required.")),
    };
    let fitting: Vec<_> = LOCATIONS
        .iter()
        .filter(|location| match key {
            "location" => location.name == wanted || location.id.to_string() == wanted,
            _ => location.network_zone == wanted,
        })
        .map(|location| location.name)
        .collect();
    input.ensure(!fitting.is_empty(), key, "not found")?;
    let available = fitting.into_iter().find(|&name| !account.sold_out_locations.contains(name));
    available.ok_or_else(|| Error::typical(412))
}

fn with_unused_addresses(project: &Project, account: &Hetzner, name: &str) -> Result<LoadBalancer, Error> {
    let is_unused = |new: &LoadBalancer| all_balancers(project, account).all(|other| other.ipv4 != new.ipv4);
    (0..PUBLIC_ADDRESSES).map(|_| LoadBalancer::new(name)).find(is_unused).ok_or_else(|| Error::typical(412))
}

fn all_balancers<'a>(project: &'a Project, account: &'a Hetzner) -> impl Iterator<Item = &'a LoadBalancer> {
    account.projects.values().chain([project]).flat_map(|project| project.load_balancers.values())
}
