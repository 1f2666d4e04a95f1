//! Decides for each route in the table whether it stays, and then adds the routes that Nodes lack.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use jiff::Timestamp;

use super::ownership::{self, Ownership};
use super::{NodeRoutes, Route, RouteChange, RoutePlan, RouteTable, RoutedPort, Routing, explain};
use crate::cloud::CloudChange;
use crate::cluster::{Family, Node};
use crate::index::Clue;
use crate::{AddressKind, Code, Finding, Settings, Whereabouts, World, keys};

/// Why a route stays in the table.
enum Keep<'a> {
    ForNode(&'a Node),
    Foreign(String),
    Undecided,
}

struct Planner<'a> {
    world: &'a World,
    routing: &'a Routing<'a>,
    cluster_cidrs: &'a [IpNet],
    ownership: Ownership<'a>,
    ports: HashMap<IpAddr, &'a RoutedPort>,
    /// The route of each pod CIDR whose next hop is known.
    wanted: BTreeMap<Route, &'a Node>,
    /// The destinations in `wanted` that a live Node needs.
    needed: BTreeSet<IpNet>,
    /// The pod CIDRs whose next hop is not known, as their Node has lost its address or has yet to get one.
    unplaced: BTreeSet<IpNet>,
    /// The pod CIDRs of Nodes that are not known to be in this cloud.
    of_other_clouds: Vec<IpNet>,
    /// The pod CIDRs whose Nodes may replace a route, each with that route's next hop.
    permits: Vec<(IpNet, IpAddr)>,
    /// The table as this plan leaves it.
    kept: BTreeMap<Route, Keep<'a>>,
    added: Vec<Route>,
    plan: RoutePlan,
}

/// How one pod CIDR stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CidrStatus {
    Routed,
    /// The Node has no address that a route for this CIDR could lead to. Its other CIDRs may still be routed.
    Skipped,
    /// Its route is about to be created, or Kubemoor may not create it right now.
    Pending,
    Blocked,
}

pub fn plan(world: &World, settings: &Settings, routing: &Routing<'_>, now: Timestamp) -> RoutePlan {
    let (account, table) = (routing.account, routing.table);
    let (mut nodes, mut unplaced, mut of_other_clouds) = (Vec::new(), BTreeSet::new(), Vec::new());
    for node in world.cluster.nodes() {
        match world.whereabouts(node, &account.profile.cloud) {
            Whereabouts::Here => nodes.push(node),
            Whereabouts::Elsewhere => of_other_clouds.extend(&node.pod_cidrs),
            Whereabouts::Unknown => {
                of_other_clouds.extend(&node.pod_cidrs);
                unplaced.extend(&node.pod_cidrs);
            }
        }
    }
    // Of two Nodes with one pod CIDR and no route, the first in this order gets it.
    nodes.sort_by_key(|node| (!node.is_live(), node.created));
    let ports = table.ports.iter().flatten();
    let mut planner = Planner {
        world,
        routing,
        cluster_cidrs: &settings.cluster_cidrs,
        ownership: Ownership::of(world, settings, account, &nodes, now),
        ports: ports.flat_map(|port| port.ips.iter().map(move |&ip| (ip, port))).collect(),
        wanted: BTreeMap::new(),
        needed: BTreeSet::new(),
        unplaced,
        of_other_clouds,
        permits: Vec::new(),
        kept: BTreeMap::new(),
        added: Vec::new(),
        plan: RoutePlan::default(),
    };
    for node in nodes.iter() {
        planner.add_desired_routes(node);
    }
    // Removals come first, as they make room.
    for &route in table.routes.iter() {
        planner.judge(route);
    }
    for node in nodes.iter().filter(|node| !node.pod_cidrs.is_empty()) {
        planner.serve(node);
    }
    // `doctor` and `plan` record nothing: they see one moment, which does not show that Ready Nodes stay Ready.
    if planner.may_write() && planner.ownership.is_settled && world.leading_since.is_some() {
        planner.record();
    }
    planner.finish(now)
}

fn next_hop(table: &RouteTable, node: &Node, cidr: IpNet) -> Option<IpAddr> {
    let mut ips = node.ips(AddressKind::InternalIp, Family::of(cidr.addr()));
    ips.find(|ip| table.subnets.iter().any(|subnet| subnet.contains(ip)))
}

fn covered_subnet(table: &RouteTable, cidr: IpNet) -> Option<IpNet> {
    table.subnets.iter().copied().find(|subnet| cidr.contains(subnet))
}

impl<'a> Planner<'a> {
    fn may_write(&self) -> bool {
        self.ownership.sees_cluster && !self.cluster_cidrs.is_empty()
    }

    fn is_in_cluster(&self, cidr: IpNet) -> bool {
        self.cluster_cidrs.iter().any(|cluster| cluster.contains(&cidr))
    }

    fn port(&self, ip: IpAddr) -> Option<&'a RoutedPort> {
        self.ports.get(&ip).copied()
    }

    fn push(&mut self, change: RouteChange, node: Option<&str>) {
        self.plan.described.push(CloudChange { node: node.map(str::to_owned), ..change.describe() });
        self.plan.changes.push(change);
    }

    fn add_desired_routes(&mut self, node: &'a Node) {
        let table = self.routing.table;
        for &destination in node.pod_cidrs.iter().filter(|&&cidr| covered_subnet(table, cidr).is_none()) {
            let Some(next_hop) = next_hop(table, node, destination) else {
                self.unplaced.insert(destination);
                continue;
            };
            self.wanted.entry(Route { destination, next_hop }).or_insert(node);
            if node.is_live() {
                self.needed.insert(destination);
                let hops = node.annotation(keys::REPLACE_ROUTE).unwrap_or_default().split(',');
                self.permits.extend(hops.filter_map(|hop| Some((destination, hop.trim().parse().ok()?))));
            }
        }
    }

    fn judge(&mut self, route: Route) {
        if let Some(reason) = self.reason_to_keep(route) {
            self.plan.needs_inventory |= matches!(reason, Keep::Undecided);
            self.kept.insert(route, reason);
            return;
        }
        // Remove the port's allowed address pair first. Once the route is gone, nothing shows that the pair was ours.
        let has_pair =
            |port: &&RoutedPort| port.allowed.iter().flatten().any(|cidr| *cidr == route.destination);
        if let Some(port) = self.port(route.next_hop).filter(has_pair) {
            self.push(RouteChange::Revoke { port: port.id.clone(), cidr: route.destination }, None);
        }
        self.push(RouteChange::Remove(route), None);
    }

    fn reason_to_keep(&self, route: Route) -> Option<Keep<'a>> {
        let foreign = |why: &str| Some(Keep::Foreign(why.to_owned()));
        let permits =
            |&(cidr, hop): &(IpNet, IpAddr)| cidr.contains(&route.destination) && hop == route.next_hop;
        let is_given_up = self.may_write() && self.permits.iter().any(permits);
        match self.wanted.get(&route) {
            Some(node) if node.is_live() || !is_given_up => return Some(Keep::ForNode(node)),
            _ if is_given_up => return None,
            _ if !self.may_write() => return foreign("no route is changed"),
            _ => {}
        }
        if self.unplaced.contains(&route.destination) {
            return foreign("another Node has that pod CIDR");
        }
        let is_recorded = self.ownership.is_recorded(route);
        if !is_recorded && !self.is_in_cluster(route.destination) && !self.needed.contains(&route.destination)
        {
            return foreign("it lies outside --cluster-cidr");
        }
        // Keep an unrecorded route to another cloud's pods. A person may have made it, to the gateway of a tunnel.
        if !is_recorded && self.of_other_clouds.iter().any(|cidr| route.destination.contains(cidr)) {
            return foreign("it leads to pods in another cloud");
        }
        match is_recorded || self.ownership.leads_to_witness(route) {
            true if self.ownership.is_settled => None,
            true => self.next_hop_holder(route).and_then(|_| {
                foreign("Kubemoor has just started, and waits to see that the Ready Nodes stay Ready")
            }),
            false => self.next_hop_holder(route),
        }
    }

    /// Why the route's next hop may still exist, so that the route must stay. `None` if it is proved not to exist.
    fn next_hop_holder(&self, route: Route) -> Option<Keep<'a>> {
        let Routing { account, table, memory, .. } = self.routing;
        let foreign =
            |holder| Keep::Foreign(format!("it leads to {holder}, which is no Ready Node of this cluster"));
        if table.ports.is_some() {
            return self.port(route.next_hop).map(|port| foreign(format!("port {}", port.id)));
        }
        let Some(inventory) = &account.inventory else { return Some(Keep::Undecided) };
        let mut holders = inventory.find(&Clue::Ip(route.next_hop));
        if let Some(instance) = holders.find(|one| table.attached.contains(&one.id)) {
            return Some(foreign(format!("{} {:?}", account.profile.noun, instance.name)));
        }
        if memory.first_seen.get(&route).is_none_or(|&since| inventory.taken_at < since) {
            return Some(Keep::Undecided);
        }
        let is_whole = table.attached.iter().all(|id| inventory.instance(id).is_some());
        (!is_whole)
            .then(|| Keep::Foreign("the inventory is incomplete, so its next hop may exist".to_owned()))
    }

    fn serve(&mut self, node: &'a Node) {
        let mut findings = Vec::new();
        let standings: Vec<_> =
            node.pod_cidrs.iter().map(|&cidr| self.serve_cidr(node, cidr, &mut findings)).collect();
        findings.dedup();
        // A route that is about to be restored does not take the Node out of service.
        let is_routed = match standings.contains(&CidrStatus::Blocked) {
            true => Some(false),
            false if standings.contains(&CidrStatus::Pending) => None,
            false => standings.contains(&CidrStatus::Routed).then_some(true),
        };
        let is_routed = is_routed.filter(|_| self.may_write());
        self.plan.nodes.insert(node.name.clone(), NodeRoutes { is_routed, findings, record: None });
    }

    fn serve_cidr(&mut self, node: &'a Node, destination: IpNet, findings: &mut Vec<Finding>) -> CidrStatus {
        let Routing { account, table, .. } = self.routing;
        let Some(next_hop) = next_hop(table, node, destination) else {
            findings.extend((!node.is_uninitialized()).then(|| explain::skipped(table, destination)));
            return CidrStatus::Skipped;
        };
        if !self.ownership.sees_cluster {
            findings.extend(self.doubt_credentials(node));
            return CidrStatus::Pending;
        }
        if let Some(subnet) = covered_subnet(table, destination) {
            findings.push(explain::too_wide(table, destination, subnet));
            return CidrStatus::Blocked;
        }
        if self.may_write() && !self.is_in_cluster(destination) {
            findings.push(explain::outside(destination, self.cluster_cidrs));
        }

        let route = Route { destination, next_hop };
        let lacks_route = !self.kept.contains_key(&route);
        let lacks_pair = |port: &&RoutedPort| {
            port.allowed
                .as_ref()
                .is_some_and(|allowed| !allowed.iter().any(|cidr| cidr.contains(&destination)))
        };
        let port = self.port(next_hop).filter(lacks_pair);
        if !lacks_route && port.is_none() {
            return CidrStatus::Routed;
        }
        if !self.may_write() {
            findings.push(explain::no_cluster_cidr(table, destination));
            return CidrStatus::Pending;
        }
        // If this cluster is a restored copy, a silent Node belongs to the original, which may have changed its route
        // or its address since. So do not recreate the route.
        let is_unlisted = || ownership::instance_of(self.world, account, node).is_none();
        if !node.is_live() && (node.is_routed == Some(true) || is_unlisted()) {
            findings.push(explain::not_restored(table, route));
            return CidrStatus::Pending;
        }
        if lacks_route {
            match self.obstacle(destination) {
                None => {}
                Some((_, Keep::Undecided)) => return CidrStatus::Pending,
                Some((&other, Keep::ForNode(holder))) => {
                    findings.push(explain::shared_cidr(table, route, other, holder));
                    return CidrStatus::Blocked;
                }
                Some((&other, Keep::Foreign(why))) => {
                    findings.push(explain::blocked(table, node, route, other, why));
                    return CidrStatus::Blocked;
                }
            }
            self.kept.insert(route, Keep::ForNode(node));
            self.added.push(route);
            self.push(RouteChange::Add(route), Some(&node.name));
        }
        if let Some(port) = port {
            self.push(RouteChange::Allow { port: port.id.clone(), cidr: destination }, Some(&node.name));
        }
        CidrStatus::Pending
    }

    /// A route to `destination` or to a part of it. Such routes sort right after `destination` itself.
    fn obstacle(&self, destination: IpNet) -> Option<(&Route, &Keep<'a>)> {
        let least = Route { destination, next_hop: Ipv4Addr::UNSPECIFIED.into() };
        self.kept.range(least..).next().filter(|(other, _)| destination.contains(&other.destination))
    }

    /// Explains why no route is changed while the credentials see no Node's instance. It is reported once for the whole
    /// table, and on each Node that still needs its route.
    fn doubt_credentials(&mut self, node: &Node) -> Option<Finding> {
        let Routing { account, table, .. } = self.routing;
        let since = self.world.cluster.known_since(node);
        let has_looked = account.inventory.as_ref().is_some_and(|inventory| inventory.taken_at >= since);
        let finding = match account.failure_finding() {
            // Such a Node has its own Finding, and the failure is reported for the account.
            _ if node.is_uninitialized() => return None,
            Some(failure) => failure.with("effect", "routes are left as they are"),
            None if has_looked => {
                self.plan.findings = vec![explain::another_project(account, table)];
                explain::another_project(account, table)
            }
            None => {
                self.plan.needs_inventory = true;
                return None;
            }
        };
        (node.is_routed != Some(true)).then_some(finding)
    }

    fn record(&mut self) {
        let Routing { account, table, .. } = self.routing;
        for (node, record) in self.ownership.records(account, &table.routes, &self.wanted, &self.added) {
            self.plan.nodes.entry(node.name.clone()).or_default().record = Some(record);
        }
    }

    fn finish(mut self, now: Timestamp) -> RoutePlan {
        let table = self.routing.table;
        let is_left_alone = |route: &Route| {
            matches!(self.kept.get(route), Some(Keep::Foreign(_)))
                && self.is_in_cluster(route.destination)
                && !self.ownership.is_recorded(*route)
                && !self.unplaced.contains(&route.destination)
        };
        let left: Vec<_> = self.ownership.once_recorded.iter().copied().filter(is_left_alone).collect();
        if self.may_write() && !left.is_empty() {
            self.plan.findings.push(explain::not_removed(table, &left));
        }

        let mut plan = self.plan;
        plan.triage = self.routing.attempts.triage(&plan.described, now);
        for (at, why) in &plan.triage.obstacles {
            let Some(change) = plan.described.get(*at) else { continue };
            let finding = |code| {
                Finding::new(code, format!("cannot {} in {}", change.summary, table.title), &why.fix)
                    .with("answer", &why.cause)
            };
            match change.node.as_ref().and_then(|node| plan.nodes.get_mut(node)) {
                Some(routes) => {
                    routes.is_routed = Some(false);
                    let refused = finding(Code::FailedToCreateRoute);
                    routes.findings.push(match plan.changes.get(*at) {
                        Some(RouteChange::Add(route)) => explain::with_ranges(refused, table, *route),
                        _ => refused,
                    });
                }
                None => plan.findings.push(finding(Code::FailedToDeleteRoute)),
            }
        }
        plan
    }
}
