//! The security group that lets a balancer reach the node ports.

use std::collections::BTreeSet;
use std::fmt;

use ipnet::IpNet;
use kubemoor_core::abridged;
use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::Family;
use kubemoor_core::services::{DeliveredPort, Delivery, Sender, TargetStatus};

use super::ownership::Share;
use super::placement::member_subnet;
use super::shape::{Frontend, Shape};
use super::targets::{MemberTarget, Targets};
use super::{OctaviaContext, OctaviaPlan};
use crate::api::ResourceKind;
use crate::api::fields::{RuleFields, SecurityGroupFields};
use crate::api::networking::{SecuredPort, SecurityGroup, SecurityGroupRule, everywhere};
use crate::api::octavia::Balancer;
use crate::balancers::operation::OctaviaOperation;
use crate::balancers::snapshot::PoolTree;

/// A rule that lets one range reach one port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Opening {
    protocol: String,
    port: u16,
    from: IpNet,
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to node port {}/{}", self.from, self.port, self.protocol)
    }
}

impl Opening {
    fn of(rule: &SecurityGroupRule) -> Option<Self> {
        let is_by_range = rule.remote_group_id.is_none() && rule.remote_address_group_id.is_none();
        let port = rule.port_range_min.filter(|_| rule.direction == "ingress" && is_by_range)?;
        let (from, protocol) = (rule.range()?, rule.protocol_name()?);
        (rule.port_range_max == Some(port)).then_some(Self { protocol, port, from })
    }
}

impl<'a> OctaviaContext<'a, '_> {
    /// The Service's security groups, with one that is in use first. There are several if a creation was repeated.
    fn groups(&self) -> Vec<&'a SecurityGroup> {
        let mut groups: Vec<_> =
            self.neutron.groups.iter().filter(|group| group.name == self.marks.security_group).collect();
        groups.sort_by_cached_key(|group| (self.ports_in(group).next().is_none(), &group.id));
        groups
    }

    fn ports_in(&self, group: &SecurityGroup) -> impl Iterator<Item = &'a SecuredPort> {
        self.neutron.ports.all().filter(|port| port.security_groups.contains(&group.id))
    }

    /// The port on which a group takes effect for a target.
    fn secured_port(
        &self,
        balancer: &Balancer,
        &MemberTarget { node, address }: &MemberTarget<'_>,
    ) -> Option<&'a SecuredPort> {
        let is_on_member_subnet =
            |port: &SecuredPort| port.subnet_of(address) == member_subnet(self, balancer, address);
        self.port_of(node, address, is_on_member_subnet).filter(|port| port.is_secured())
    }
}

/// On OVN the security group enforces source ranges, so a Node whose port cannot have the group would let everyone
/// in. Such a Node is not made a member. Returns false if one is a member already, unless unrestricted access is
/// allowed.
pub(super) fn leave_out_unguarded(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    shape: &Shape,
    targets: &mut Targets<'_>,
    plan: &mut OctaviaPlan<'_>,
) -> bool {
    if !(shape.is_ovn && cx.config.manages_security_groups && shape.restricts(cx)) {
        return true;
    }
    let unguarded = targets.wanted.iter().filter(|target| cx.secured_port(share.balancer, target).is_none());
    let unguarded: BTreeSet<_> = unguarded.map(|target| &target.node.name).collect();
    let cause = format!(
        "provider ovn cannot enforce source ranges on {}, for lack of a port with port security",
        abridged(&unguarded)
    );
    let remedy = "turn port security on, or keep them out with node-selector";
    if unguarded.is_empty() || plan.assessment.may_open_unrestricted(cx.request, &cause, remedy) {
        return true;
    }
    let mut new = BTreeSet::new();
    for row in targets.rows.iter_mut().filter(|row| unguarded.contains(&row.node.name)) {
        if row.status == TargetStatus::Missing {
            row.status =
                TargetStatus::LeftOut { why: "it has no port with port security".into(), fix: remedy };
            new.insert(&row.node.name);
        }
    }
    targets.wanted.retain(|target| !new.contains(&target.node.name));
    new == unguarded
}

/// Returns whether the group lets in no more than it should.
pub(super) fn plan(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    shape: &Shape,
    targets: &[MemberTarget<'_>],
    plan: &mut OctaviaPlan<'_>,
) -> bool {
    if !cx.config.manages_security_groups {
        remove_all(cx, plan);
        return true;
    }
    let (balancer, groups) = (share.balancer, cx.groups());
    let Some((group, twins)) = groups.split_first() else {
        let fields = SecurityGroupFields {
            name: Some(cx.marks.security_group.clone()),
            description: Some(cx.marks.group_description()),
        };
        let summary = format!("create security group {:?}, and then its rules", cx.marks.security_group);
        plan.push(CloudChange::add("security-group", summary), OctaviaOperation::create(fields));
        return true;
    };
    let openings = openings(cx, share, shape, targets);
    if !(shape.is_ovn && shape.holds_ranges) {
        plan_rules(group, &openings, plan);
    }

    let mut wanted = BTreeSet::new();
    for target @ MemberTarget { node, .. } in targets {
        let Some(port) = cx.secured_port(balancer, target) else { continue };
        if wanted.insert(&port.id) && !port.security_groups.contains(&group.id) {
            let change = CloudChange::add(
                format!("port/{}/security-group/{}", port.id, group.id),
                format!("add the security group to port {} of Node {}", port.id, node.name),
            );
            let operation = OctaviaOperation::SetGroup {
                port: port.id.clone(),
                group: group.id.clone(),
                is_wanted: true,
            };
            plan.push(change.for_node(&node.name), operation);
        }
    }
    // A Node that is being removed still gets connections, so its port keeps the group until its last member is gone.
    let members: BTreeSet<_> = share.backends().flat_map(PoolTree::members).map(|one| one.address).collect();
    let is_spare = |port: &&SecuredPort| {
        !wanted.contains(&port.id) && port.fixed_ips.iter().all(|fixed| !members.contains(&fixed.ip_address))
    };
    for port in cx.ports_in(group).filter(is_spare) {
        take_off(group, port, plan);
    }
    for twin in twins.iter() {
        remove(cx, twin, plan);
    }
    let mut inbound = group.rules.iter().filter(|rule| rule.direction == "ingress");
    inbound.all(|rule| Opening::of(rule).is_some_and(|opening| openings.contains(&opening)))
}

/// What the members' security groups must let in, whoever manages them.
pub(super) fn delivery(cx: &OctaviaContext<'_, '_>, share: &Share<'_>, shape: &Shape) -> Delivery {
    let delivered = |frontend: &Frontend| {
        let node_port = frontend.node_port?;
        Some(DeliveredPort {
            port: frontend.port,
            protocol: frontend.transport,
            node_port,
            checked_port: frontend.monitor_kind.map(|_| frontend.monitor_port.unwrap_or(node_port)),
            speaks_proxy: frontend.pool_protocol.starts_with("PROXY"),
        })
    };
    let sender = match &*share.balancer.provider {
        "ovn" if !cx.options.is_internal => Sender::Clients(shape.source_ranges.clone()),
        "amphora" | "amphorav2" | "octavia" => Sender::Balancer(member_subnets(cx, share, &[])),
        _ => Sender::Unfiltered,
    };
    Delivery { ports: shape.frontends.iter().filter_map(delivered).collect(), sender }
}

fn member_subnets(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    targets: &[MemberTarget<'_>],
) -> Vec<IpNet> {
    // A member keeps the subnet that it was made with, and is reached from there.
    let of_members = share.backends().flat_map(PoolTree::members).filter_map(|one| one.subnet_id.as_deref());
    let of_new = targets.iter().filter_map(|target| member_subnet(cx, share.balancer, target.address));
    let mut subnet_ids = BTreeSet::new();
    subnet_ids.extend(of_members.chain(of_new));
    subnet_ids.iter().filter_map(|id| cx.neutron.layout.subnet(id)).map(|subnet| subnet.cidr).collect()
}

fn openings(
    cx: &OctaviaContext<'_, '_>,
    share: &Share<'_>,
    shape: &Shape,
    targets: &[MemberTarget<'_>],
) -> BTreeSet<Opening> {
    let subnets = member_subnets(cx, share, targets);
    // OVN keeps the client's address, so it is here that source ranges are enforced.
    let clients = match (shape.is_ovn, &shape.source_ranges[..]) {
        (false, _) => subnets.clone(),
        (true, []) => shape.families.iter().copied().map(everywhere).collect(),
        (true, ranges) => ranges.to_vec(),
    };
    let mut openings = BTreeSet::new();
    let mut open = |protocol: &str, port: Option<u16>, ranges: &[IpNet]| {
        let opening = |&from| Some(Opening { protocol: protocol.to_ascii_lowercase(), port: port?, from });
        openings.extend(ranges.iter().filter_map(opening));
    };
    for frontend in &shape.frontends {
        open(frontend.transport.as_str(), frontend.node_port, &clients);
        // OVN's checks come from the members' own subnet.
        if frontend.monitor_kind.is_some() && !shape.source_ranges.is_empty() {
            open(frontend.transport.as_str(), frontend.node_port, &subnets);
        }
    }
    open("tcp", cx.service.spec.health_check_node_port, &subnets);
    openings
}

/// The egress rules that Neutron gives a new group go too: they would widen what the Nodes may send.
fn plan_rules(group: &SecurityGroup, wanted: &BTreeSet<Opening>, plan: &mut OctaviaPlan<'_>) {
    let present: BTreeSet<_> = group.rules.iter().filter_map(Opening::of).collect();
    for opening in wanted.difference(&present) {
        let fields = RuleFields {
            security_group_id: Some(group.id.clone()),
            direction: Some("ingress"),
            ethertype: Some(Family::of(opening.from.addr()).to_string()),
            protocol: Some(opening.protocol.clone()),
            port_range_min: Some(opening.port),
            port_range_max: Some(opening.port),
            remote_ip_prefix: Some(opening.from),
        };
        plan.push(
            CloudChange::add(format!("rule/{opening}"), format!("allow {opening}")),
            OctaviaOperation::create(fields),
        );
    }
    for rule in &group.rules {
        let summary = match Opening::of(rule) {
            Some(opening) if wanted.contains(&opening) => continue,
            Some(opening) => format!("stop allowing {opening}"),
            None => format!("remove {} rule {} from the security group", rule.direction, rule.id),
        };
        plan.push(
            CloudChange::remove(format!("rule/{}", rule.id), summary).destructive(),
            OctaviaOperation::delete(ResourceKind::Rule, &rule.id),
        );
    }
}

pub(super) fn remove_all(cx: &OctaviaContext<'_, '_>, plan: &mut OctaviaPlan<'_>) {
    for group in cx.groups() {
        remove(cx, group, plan);
    }
}

fn remove(cx: &OctaviaContext<'_, '_>, group: &SecurityGroup, plan: &mut OctaviaPlan<'_>) {
    for port in cx.ports_in(group) {
        take_off(group, port, plan);
    }
    let change = CloudChange::remove(
        format!("security-group/{}", group.id),
        format!("delete security group {:?} ({})", group.name, group.id),
    );
    plan.push(change.destructive(), OctaviaOperation::delete(ResourceKind::SecurityGroup, &group.id));
}

fn take_off(group: &SecurityGroup, port: &SecuredPort, plan: &mut OctaviaPlan<'_>) {
    let change = CloudChange::remove(
        format!("port/{}/security-group/{}", port.id, group.id),
        format!("take security group {} off port {}", group.id, port.id),
    );
    plan.push(
        change.destructive(),
        OctaviaOperation::SetGroup { port: port.id.clone(), group: group.id.clone(), is_wanted: false },
    );
}
