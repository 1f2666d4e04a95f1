//! One target for each eligible Node, as far as the balancer has room.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use kubemoor_core::cloud::{CloudChange, Instance};
use kubemoor_core::cluster::{Family, Node};
use kubemoor_core::keys::Topology;
use kubemoor_core::services::{Admission, Candidate, NodeInstance, TargetHealth, TargetRow, TargetStatus};
use kubemoor_core::{Address, AddressKind};

use super::diff::Diff;
use super::model::{BalancerTarget, Destination, HcloudBalancer, PortStatus};
use super::options::BalancerOptions;
use super::ownership::{could_be, may_remove, target_mark};
use super::pacing::{self, TargetChanges};
use crate::cloud::api::HcloudWrite;
use crate::cloud::api::requests::{BalancerAction, HcloudRequest, IpRef, ServerRef, Target};
use crate::provider_id::ProviderId;

/// The network zone of each location. A server in one that is not listed here is offered to Hetzner, which decides.
const NETWORK_ZONES: [(&str, &str); 6] = [
    ("fsn1", "eu-central"),
    ("nbg1", "eu-central"),
    ("hel1", "eu-central"),
    ("ash", "us-east"),
    ("hil", "us-west"),
    ("sin", "ap-southeast"),
];

fn network_zone_of(location: &str) -> Option<&'static str> {
    NETWORK_ZONES.iter().find(|(known, _)| known.eq_ignore_ascii_case(location)).map(|(_, zone)| *zone)
}

fn left_out(why: &'static str, fix: &'static str) -> TargetStatus {
    TargetStatus::LeftOut { why: why.into(), fix }
}

/// Where the balancer should send a Node's traffic, or why the Node cannot be a target.
fn destination(
    options: &BalancerOptions,
    network_zone: Option<&str>,
    candidate: &Candidate<'_>,
    is_target: bool,
) -> Result<Destination, TargetStatus> {
    let node = candidate.node;
    match candidate.admission(&options.node_selector) {
        Admission::Welcome => {}
        // Only a server of this project can be a target, so a Node that already is one is known to be in the project.
        Admission::Tolerated(_) if is_target => {}
        Admission::Tolerated(status) | Admission::Barred(status) => return Err(status),
    }
    let instance =
        if let NodeInstance::Listed(_, instance) = candidate.node_instance() { Some(instance) } else { None };
    match ProviderId::of(node) {
        Some(ProviderId::Cloud(id)) => {
            let obstacle = |server| in_another_zone(network_zone?, server).filter(|_| !is_target);
            let obstacle =
                instance.and_then(|server| obstacle(server).or_else(|| unreachable(options, server)));
            obstacle.map_or(Ok(Destination::Server(id)), Err)
        }
        Some(ProviderId::Robot(_)) => {
            let private =
                node.ips(AddressKind::InternalIp, Family::V4).next().filter(|_| options.uses_private_ips);
            let public = instance.and_then(|server| server.ips.iter().copied().find(IpAddr::is_ipv4));
            private.or(public).map(Destination::Ip).ok_or(left_out(
                "Robot does not give its IPv4 address",
                "check ROBOT_ENABLED and the Robot credentials; or use private IPs, with --node-ip on the vSwitch",
            ))
        }
        None if node.provider_id.is_some() => {
            Err(TargetStatus::Excluded("it is not a Hetzner server".into()))
        }
        None | Some(ProviderId::Malformed) => Err(left_out(
            "it has no usable provider ID",
            "have the Node initialised, or register it again with --provider-id=hcloud://<server ID>",
        )),
    }
}

fn in_another_zone(network_zone: &str, server: &Instance) -> Option<TargetStatus> {
    let location = server.topology(Topology::Region)?;
    let own = network_zone_of(location).filter(|own| !own.eq_ignore_ascii_case(network_zone))?;
    Some(TargetStatus::LeftOut {
        why: format!(
            "its server is in {location}, of network zone {own}, and the load balancer is in {network_zone}"
        )
        .into(),
        fix: "a load balancer serves one network zone: keep the others out with the annotation \
              load-balancer.hetzner.cloud/node-selector, and give each of them a Service with its own location",
    })
}

/// Why the balancer cannot reach a server, if so. This is checked in advance, so that a working target is never
/// removed in favour of one that Hetzner would refuse.
fn unreachable(options: &BalancerOptions, server: &Instance) -> Option<TargetStatus> {
    let is_in_network = |ip: &IpAddr| server.addresses.contains(&Address::internal(*ip));
    let is_public = |ip: &IpAddr| matches!(ip, IpAddr::V4(v4) if !v4.is_private()) && !is_in_network(ip);
    if options.uses_private_ips {
        (!server.ips.iter().any(is_in_network)).then(|| {
            left_out("its server is not in the network", "attach the server to the network in HCLOUD_NETWORK")
        })
    } else {
        (!server.ips.iter().any(is_public)).then(|| {
            left_out("its server has no public IPv4 address", "set use-private-ip, or give the server one")
        })
    }
}

/// The first `room` targets.
pub(super) fn for_new_balancer(diff: &Diff<'_, '_>, room: usize) -> Vec<Target> {
    let options = &diff.desired.options;
    let shortlist = diff.request.nodes.shortlist(&options.node_selector);
    let mut seen = BTreeSet::new();
    let zone = options
        .location
        .as_deref()
        .map_or(options.network_zone.as_deref(), |location| network_zone_of(location));
    let destinations =
        shortlist.iter().filter_map(|candidate| destination(options, zone, candidate, false).ok());
    let distinct = destinations.filter(|destination| seen.insert(*destination));
    distinct.take(room).map(|destination| target(destination, options.uses_private_ips)).collect()
}

/// Returns the destinations that are wanted.
pub(super) fn plan<'w>(
    diff: &mut Diff<'_, 'w>,
    balancer: &HcloudBalancer,
    ports: &[u16],
) -> Vec<Destination> {
    let (request, options) = (diff.request, &diff.desired.options);
    if diff.faults.holds(&["node-selector", "use-private-ip"]) {
        return Vec::new();
    }
    let present: BTreeMap<_, _> =
        balancer.targets.iter().filter_map(|one| Some((one.destination()?, one))).collect();
    let is_target = |node: &Node| match ProviderId::of(node) {
        Some(ProviderId::Cloud(id)) => present.contains_key(&Destination::Server(id)),
        _ => false,
    };
    let zone = Some(&*balancer.location.network_zone).filter(|zone| !zone.is_empty());
    let assess = |candidate: &Candidate<'w>| {
        (*candidate, destination(options, zone, candidate, is_target(candidate.node)))
    };
    let shortlist = request.nodes.shortlist(&options.node_selector);
    let mut nodes: Vec<_> = shortlist.iter().map(assess).collect();
    nodes.sort_by_key(|(candidate, _)| request.refused_nodes.contains(&candidate.node.name));
    let wanted: BTreeSet<_> = nodes.iter().filter_map(|(_, wanted)| wanted.as_ref().ok().copied()).collect();

    // A Node that should be served keeps its existing target while its destination cannot be determined.
    let is_undecided = |(candidate, why): &&(Candidate<'_>, _)| {
        matches!(why, Err(TargetStatus::LeftOut { .. }))
            || (matches!(candidate.admission(&options.node_selector), Admission::Tolerated(_))
                && !is_target(candidate.node))
    };
    let undecided: Vec<_> = nodes.iter().filter(is_undecided).collect();
    let is_in_doubt = |destination| {
        undecided.iter().any(|(candidate, _)| {
            let is_unknown = match destination {
                Destination::Ip(_) => matches!(candidate.node_instance(), NodeInstance::Unlisted),
                Destination::Server(_) => {
                    matches!(candidate.node_instance(), NodeInstance::Unbound)
                        && !request.world.accounts_in(&request.nodes.cloud).all(|one| one.is_up())
                }
            };
            is_unknown || could_be(request.world, candidate, destination)
        })
    };
    let is_spare = |&destination: &Destination| {
        !wanted.contains(&destination)
            && !is_in_doubt(destination)
            && may_remove(diff, balancer, &target_mark(destination))
    };
    let spare: Vec<_> = present.keys().copied().filter(is_spare).collect();

    let kind = &balancer.load_balancer_type;
    let free_now = kind.max_targets.saturating_sub(balancer.destinations().count());
    let (mut additions, mut switches, mut served) = (Vec::new(), Vec::new(), Vec::new());
    let mut rows = Vec::with_capacity(nodes.len());
    for (Candidate { node, .. }, destination) in nodes {
        let status = match destination.map(|destination| (destination, present.get(&destination))) {
            Err(status) => status,
            Ok((_, None)) if additions.len() >= free_now + spare.len() => left_out(
                "the load balancer is full",
                "choose a larger type, or fewer Nodes with node-selector",
            ),
            Ok((destination, target)) => {
                let is_private = options.uses_private_ips && matches!(destination, Destination::Server(_));
                let add = || addition(balancer, node, destination, is_private);
                match target {
                    None => additions.push(add()),
                    Some(target) if target.use_private_ip != is_private => {
                        let (change, write) = add();
                        switches.push([removal(balancer, destination), (change.gating(), write)]);
                    }
                    Some(_) => {}
                }
                served.push(destination);
                target.map_or(TargetStatus::Missing, |target| TargetStatus::Target(health(target, ports)))
            }
        };
        rows.push(TargetRow { node, status });
    }

    // Switching a target removes it before adding it again, so start no switch while a wanted target is missing.
    if !additions.is_empty() {
        switches.clear();
    }
    let removals = spare.into_iter().map(|destination| removal(balancer, destination)).collect();
    let working = served.len() - additions.len();
    pacing::schedule(diff, TargetChanges { additions, removals, switches, room: free_now, working });
    rows.sort_by_key(|row| &row.node.name);
    diff.plan.assessment.targets = Some(rows);
    served
}

fn health(target: &BalancerTarget, ports: &[u16]) -> TargetHealth {
    let mut statuses =
        target.health_status.iter().filter(|one| ports.contains(&one.listen_port)).map(|one| one.status);
    if statuses.clone().any(|status| status == PortStatus::Unhealthy) {
        TargetHealth::Unhealthy
    } else if statuses.any(|status| status == PortStatus::Healthy) {
        TargetHealth::Healthy
    } else {
        TargetHealth::Unknown
    }
}

fn target(destination: Destination, use_private_ip: bool) -> Target {
    match destination {
        Destination::Server(id) => Target::Server { server: ServerRef { id }, use_private_ip },
        Destination::Ip(ip) => Target::Ip { ip: IpRef { ip } },
    }
}

fn addition(
    balancer: &HcloudBalancer,
    node: &Node,
    destination: Destination,
    is_private: bool,
) -> (CloudChange, HcloudWrite) {
    let change = CloudChange::add(
        format!("target/{destination}"),
        format!("add Node {} ({destination}) as a target", node.name),
    )
    .for_node(&node.name);
    let action = BalancerAction::AddTarget(target(destination, is_private));
    (change, HcloudRequest::BalancerAction { id: balancer.id, action }.into())
}

pub(super) fn removal(balancer: &HcloudBalancer, destination: Destination) -> (CloudChange, HcloudWrite) {
    let change =
        CloudChange::remove(format!("target/{destination}"), format!("remove the target {destination}"))
            .destructive();
    let action = BalancerAction::RemoveTarget(target(destination, false));
    (change, HcloudRequest::BalancerAction { id: balancer.id, action }.into())
}
