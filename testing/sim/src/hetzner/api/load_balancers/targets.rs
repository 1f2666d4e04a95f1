//! `add_target` and `remove_target`, and which servers a target stands for.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde_json::Value;

use super::{change, find_idle, limits, not_attached};
use crate::hetzner::api::error::Error;
use crate::hetzner::api::input::Input;
use crate::hetzner::api::locations::Location;
use crate::hetzner::api::selector::Selector;
use crate::hetzner::api::{Call, load_balancer_types};
use crate::hetzner::{Hetzner, LoadBalancer, Project, Server, Target, TargetKind};

pub fn add(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let target = read_new(project, call.account, balancer, &call.input())?;
    change(project, id, "add_target", move |balancer| balancer.targets.push(target.clone()))
}

pub fn remove(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let kind = read_kind(&call.input())?;
    if !balancer.targets.iter().any(|target| target.kind == kind) {
        return Err(Error::new(404, "load_balancer_target_not_found", "target not found"));
    }
    change(project, id, "remove_target", move |balancer| balancer.remove_target(&kind))
}

/// The IDs of the balancers that send traffic to a server.
pub fn balancers_of(project: &Project, id: u64, server: &Server) -> impl Iterator<Item = u64> {
    let selects = move |target: &Target| match &target.kind {
        TargetKind::Server(target_id) => *target_id == id,
        TargetKind::LabelSelector(text) => Selector::parse(text).is_some_and(|it| it.matches(&server.labels)),
        TargetKind::Ip(_) => false,
    };
    let balancers = project.load_balancers.iter();
    balancers.filter(move |(_, balancer)| balancer.targets.iter().any(selects)).map(|(&id, _)| id)
}

/// The IDs of the Cloud servers that a target stands for.
pub(super) fn servers_of(project: &Project, target: &Target) -> Vec<u64> {
    match &target.kind {
        TargetKind::Server(id) => vec![*id],
        TargetKind::Ip(_) => Vec::new(),
        TargetKind::LabelSelector(text) => {
            let Some(selector) = Selector::parse(text) else { return Vec::new() };
            let selected = project.servers.iter().filter(|(_, server)| selector.matches(&server.labels));
            selected.map(|(&id, _)| id).collect()
        }
    }
}

/// Whether traffic to a target goes through the balancer's network.
pub(super) fn is_private(project: &Project, balancer: &LoadBalancer, target: &Target) -> bool {
    let TargetKind::Ip(address) = &target.kind else { return target.use_private_ip };
    let network = balancer.network().and_then(|id| project.networks.get(&id));
    network.zip(address.parse().ok()).is_some_and(|(network, address)| network.is_behind_vswitch(address))
}

/// A target that `balancer` can take.
pub(super) fn read_new(
    project: &Project,
    account: &Hetzner,
    balancer: &LoadBalancer,
    input: &Input,
) -> Result<Target, Error> {
    let target = Target {
        use_private_ip: input.get("use_private_ip")?.unwrap_or(false),
        ..Target::new(read_kind(input)?).health(&project.new_target_health)
    };
    if balancer.targets.iter().any(|other| other.kind == target.kind) {
        return Err(Error::refused("target_already_defined", "the target is already defined"));
    }
    if target.use_private_ip {
        input.ensure(!matches!(target.kind, TargetKind::Ip(_)), "use_private_ip", "Not for ip targets.")?;
        balancer.network().ok_or_else(not_attached)?;
    }
    let is_private = is_private(project, balancer, &target);
    match &target.kind {
        TargetKind::Server(id) => check_server(project, balancer, *id, is_private, input)?,
        TargetKind::Ip(address) if !is_private => {
            check_public_ip(project, account, balancer, address, input)?
        }
        _ => {}
    }
    if !is_private && !balancer.public_interface {
        return Err(Error::refused(
            "load_balancer_public_interface_disabled",
            "the public interface is disabled",
        ));
    }
    let after = balancer.clone().target(target.clone());
    let exceeded = limits::on_targets(project, &after, load_balancer_types::of(account, balancer));
    exceeded.map_or(Ok(target), |limit| Err(Error::limit_exceeded(limit)))
}

fn read_kind(input: &Input) -> Result<TargetKind, Error> {
    let kind =
        input.one_of("type", &["server", "ip", "label_selector"])?.ok_or_else(|| input.missing("type"))?;
    let details = input.require_object(&kind)?;
    Ok(match kind.as_str() {
        "server" => TargetKind::Server(details.require("id")?),
        "ip" => TargetKind::Ip(details.require::<IpAddr>("ip")?.to_string()),
        _ => {
            let selector: String = details.require("selector")?;
            let is_valid = !selector.is_empty() && Selector::parse(&selector).is_some();
            details.ensure(is_valid, "selector", "not a valid label selector")?;
            TargetKind::LabelSelector(selector)
        }
    })
}

fn check_server(
    project: &Project,
    balancer: &LoadBalancer,
    id: u64,
    is_private: bool,
    input: &Input,
) -> Result<(), Error> {
    let server = project.servers.get(&id).ok_or_else(|| input.invalid("server", "server not found"))?;
    let zone = |location| Location::named(location).network_zone;
    input.ensure(zone(&server.location) == zone(&balancer.location), "server", "in another network zone")?;
    if is_private && !server.private_nets.iter().any(|net| Some(net.network) == balancer.network()) {
        let message = "the server is not attached to the load balancer's network";
        return Err(Error::refused("resolve_cloud_private_targets_error", message));
    }
    if !is_private && server.ipv4.is_none() {
        return Err(Error::refused(
            "resolve_cloud_public_targets_error",
            "the server has no public IPv4 address",
        ));
    }
    Ok(())
}

/// Checks an address that is not behind a vSwitch of the balancer's network.
fn check_public_ip(
    project: &Project,
    account: &Hetzner,
    balancer: &LoadBalancer,
    address: &str,
    input: &Input,
) -> Result<(), Error> {
    let is_near_robot = Location::named(&balancer.location).network_zone == "eu-central";
    input.ensure(is_near_robot, "ip", "Only for load balancers in eu-central.")?;
    let is_owned =
        account.robot.servers.values().any(|server| is_among(address, &server.ipv4, &server.ipv6_net));
    let is_of_cloud =
        account.projects.values().chain([project]).any(|project| is_cloud_address(project, address));
    let is_behind_vswitch = address
        .parse()
        .is_ok_and(|address| project.networks.values().any(|network| network.is_behind_vswitch(address)));
    let attached = balancer.network().and_then(|id| project.networks.get(&id));
    let is_private = address.parse().is_ok_and(|address: Ipv4Addr| address.is_private());
    if !is_owned && is_behind_vswitch {
        Err(not_attached())
    } else if !is_owned && is_of_cloud {
        Err(Error::refused("cloud_resource_ip_not_allowed", "the IP belongs to a Cloud resource"))
    } else if let Some(network) = attached.filter(|_| !is_owned && is_private) {
        Err(if network.subnets.iter().any(|subnet| subnet.vswitch_id.is_some()) {
            Error::refused("ip_not_in_vswitch_subnet", "the IP is outside the vSwitch subnet")
        } else {
            Error::refused("network_has_no_vswitch_subnet", "the network has no vSwitch subnet")
        })
    } else if account.robot_unavailable {
        Err(Error::new(503, "robot_unavailable", "Robot was not available"))
    } else if !is_owned {
        Err(Error::refused("ip_not_owned", "the IP is not owned by the project's owner"))
    } else {
        Ok(())
    }
}

fn is_cloud_address(project: &Project, address: &str) -> bool {
    let has_it = |server: &Server| {
        is_among(address, &server.ipv4, &server.ipv6)
            || server.private_nets.iter().any(|net| net.ip == address)
    };
    project.servers.values().any(has_it)
        || project.load_balancers.values().any(|balancer| balancer.has_public_ip(address))
}

/// Whether `address` is a machine's IPv4 address or lies in its /64.
fn is_among(address: &str, ipv4: &Option<String>, ipv6_net: &Option<String>) -> bool {
    let prefix = |text: &str| Some(text.split('/').next()?.parse::<Ipv6Addr>().ok()?.to_bits() >> 64);
    let own_prefix = ipv6_net.as_deref().and_then(prefix);
    ipv4.as_deref() == Some(address) || (own_prefix.is_some() && own_prefix == prefix(address))
}
