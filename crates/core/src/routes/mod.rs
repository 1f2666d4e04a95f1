//! The route planner: one route for each pod CIDR, and none removed that is not provably ours.

mod table;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;

pub use self::table::{Port, Route, RouteChange, RouteTable};
use crate::cloud::{AccountView, Attempts, CloudChange, Triage};
use crate::cluster::{Family, Node};
use crate::index::Clue;
use crate::{Address, AddressKind, Code, Finding, Settings, Whereabouts, World, abridged};

/// What the Node planner writes on a Node for its routes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRoutes {
    /// `None` leaves `NetworkUnavailable` as it is.
    pub is_routed: Option<bool>,
    pub findings: Vec<Finding>,
}

/// What this process has seen of the table. Without it, fewer routes are removed, and later.
#[derive(Debug, Default)]
pub struct Memory {
    first_seen: BTreeMap<Route, Timestamp>,
    /// Routes that one of our Nodes had or was given, which stay ours if it leaves and its server lives on.
    served: BTreeSet<Route>,
}

#[derive(Debug, Default)]
pub struct RoutePlan {
    pub changes: Vec<RouteChange>,
    /// One for each of `changes`.
    pub described: Vec<CloudChange>,
    pub triage: Triage,
    pub nodes: BTreeMap<String, NodeRoutes>,
    /// About no one Node.
    pub findings: Vec<Finding>,
    /// A route is kept until a newer inventory says whether its next hop exists.
    pub needs_inventory: bool,
    served: BTreeSet<Route>,
}

impl Memory {
    /// `now` is when the table had been read.
    pub fn observe(&mut self, table: &RouteTable, now: Timestamp) {
        let since = |route| self.first_seen.get(route).copied().unwrap_or(now);
        self.first_seen = table.routes.iter().map(|route| (*route, since(route))).collect();
        self.served.retain(|route| self.first_seen.contains_key(route));
    }

    pub fn remember(&mut self, plan: &RoutePlan) {
        self.served.extend(&plan.served);
    }
}

/// The table, with the account that it is in.
pub struct Routing<'a> {
    pub account: &'a AccountView,
    pub table: &'a RouteTable,
    pub memory: &'a Memory,
    pub attempts: &'a Attempts,
}

/// Why a route that no Node wants is still there.
enum Keep {
    Foreign(String),
    Undecided,
}

struct Planner<'a> {
    routing: &'a Routing<'a>,
    cluster_cidrs: &'a [IpNet],
    /// Each pod CIDR, with its Node's next hop if that is known.
    wanted: HashMap<IpNet, Option<IpAddr>>,
    /// The pod CIDRs of Nodes that are not known to be in this cloud.
    of_other_clouds: Vec<IpNet>,
    node_ips: BTreeSet<IpAddr>,
    kept: Vec<(Route, Keep)>,
    plan: RoutePlan,
}

pub fn plan(world: &World, settings: &Settings, routing: &Routing<'_>, now: Timestamp) -> RoutePlan {
    let cloud = &routing.account.profile.cloud;
    let all: Vec<_> = world.cluster.nodes().map(|node| (node, world.whereabouts(node, cloud))).collect();
    let having = |wanted| all.iter().filter(move |(_, actual)| *actual == wanted).map(|&(node, _)| node);
    let cidrs = |whereabouts| having(whereabouts).flat_map(|node| node.pod_cidrs.iter().copied());
    let nodes = || having(Whereabouts::Here);
    let hops = nodes()
        .flat_map(|node| node.pod_cidrs.iter().map(|&cidr| (cidr, next_hop(routing.table, node, cidr))));
    let mut planner = Planner {
        routing,
        cluster_cidrs: &settings.cluster_cidrs,
        wanted: cidrs(Whereabouts::Unknown).map(|cidr| (cidr, None)).chain(hops).collect(),
        of_other_clouds: cidrs(Whereabouts::Elsewhere).chain(cidrs(Whereabouts::Unknown)).collect(),
        node_ips: nodes().flat_map(|node| node.addresses.iter().filter_map(Address::ip)).collect(),
        kept: Vec::new(),
        plan: RoutePlan::default(),
    };
    // Removals come first, as they make room.
    routing.table.routes.iter().for_each(|&route| planner.judge(route));
    nodes().filter(|node| !node.pod_cidrs.is_empty()).for_each(|node| planner.serve(node));
    planner.finish(now)
}

/// The plan while the table cannot be read. Only a Node that still needs its route is told.
pub fn unreadable(world: &World, cloud: &str, cause: &Finding) -> RoutePlan {
    let routes = |node: &Node| match node.is_routed {
        Some(true) => world.routes.get(&node.name).cloned().unwrap_or_default(),
        _ => NodeRoutes { is_routed: None, findings: vec![cause.clone()] },
    };
    let is_here = |node: &&Node| world.whereabouts(node, cloud) == Whereabouts::Here;
    let nodes = world.cluster.nodes().filter(|node| !node.pod_cidrs.is_empty()).filter(is_here);
    let nodes = nodes.map(|node| (node.name.clone(), routes(node))).collect();
    RoutePlan { nodes, findings: vec![cause.clone()], ..RoutePlan::default() }
}

fn next_hop(table: &RouteTable, node: &Node, cidr: IpNet) -> Option<IpAddr> {
    let mut ips = node.ips(AddressKind::InternalIp, Family::of(cidr.addr()));
    ips.find(|ip| table.subnets.iter().any(|subnet| subnet.contains(ip)))
}

impl<'a> Planner<'a> {
    fn is_in_cluster(&self, cidr: IpNet) -> bool {
        self.cluster_cidrs.iter().any(|cluster| cluster.contains(&cidr))
    }

    fn port(&self, ip: IpAddr) -> Option<&'a Port> {
        self.routing.table.ports.iter().flatten().find(|port| port.ips.contains(&ip))
    }

    fn push(&mut self, change: RouteChange, node: Option<&str>) {
        self.plan.described.push(CloudChange { node: node.map(str::to_owned), ..change.describe() });
        self.plan.changes.push(change);
    }

    fn judge(&mut self, route: Route) {
        match self.wanted.get(&route.destination) {
            Some(Some(hop)) if *hop == route.next_hop => {
                self.plan.served.insert(route);
                return;
            }
            // Its Node has lost its address, or has yet to get one.
            Some(None) => return,
            _ => {}
        }
        if let Some(reason) = self.reason_to_keep(route) {
            self.plan.needs_inventory |= matches!(reason, Keep::Undecided);
            return self.kept.push((route, reason));
        }
        // The pair goes first: once the route is gone, nothing says that the pair was ours.
        let has_pair = |port: &&Port| port.allowed.iter().flatten().any(|cidr| *cidr == route.destination);
        if let Some(port) = self.port(route.next_hop).filter(has_pair) {
            self.push(RouteChange::Revoke { port: port.id.clone(), cidr: route.destination }, None);
        }
        self.push(RouteChange::Remove(route), None);
    }

    fn reason_to_keep(&self, route: Route) -> Option<Keep> {
        let Routing { account, table, memory, .. } = self.routing;
        if !self.is_in_cluster(route.destination) {
            return Some(Keep::Foreign("it lies outside --cluster-cidr".to_owned()));
        }
        // Such as one that a person made, to the gateway of a tunnel.
        if self.of_other_clouds.iter().any(|cidr| route.destination.contains(cidr))
            && !memory.served.contains(&route)
        {
            return Some(Keep::Foreign("it leads to pods in another cloud".to_owned()));
        }
        if self.node_ips.contains(&route.next_hop) || memory.served.contains(&route) {
            return None;
        }
        let foreign =
            |holder| Keep::Foreign(format!("it leads to {holder}, which is no Node of this cluster"));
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
        let is_whole =
            inventory.gaps.is_empty() && table.attached.iter().all(|id| inventory.instance(id).is_some());
        (!is_whole)
            .then(|| Keep::Foreign("the inventory is incomplete, so its next hop may exist".to_owned()))
    }

    fn serve(&mut self, node: &Node) {
        let table = self.routing.table;
        let mut routes = NodeRoutes::default();
        let (mut served, mut is_blocked, mut is_under_way) = (0, false, false);
        for &destination in &node.pod_cidrs {
            let Some(next_hop) = next_hop(table, node, destination) else {
                routes.findings.extend((!node.is_uninitialized()).then(|| skipped(table, destination)));
                continue;
            };
            if !self.is_in_cluster(destination) {
                routes.findings.push(outside(destination, self.cluster_cidrs));
            }
            let route = Route { destination, next_hop };
            let changes_before = self.plan.changes.len();
            if !self.plan.served.contains(&route) {
                match self.kept.iter().find(|(other, _)| destination.contains(&other.destination)) {
                    None => {
                        // Its Node may be gone before the table is read again.
                        self.plan.served.insert(route);
                        self.push(RouteChange::Add(route), Some(&node.name));
                    }
                    Some((_, Keep::Undecided)) => is_under_way = true,
                    Some((other, Keep::Foreign(why))) => {
                        routes.findings.push(blocked(table, route, *other, why));
                        is_blocked = true;
                        continue;
                    }
                }
            }
            let lacks_pair = |port: &&Port| {
                port.allowed
                    .as_ref()
                    .is_some_and(|allowed| !allowed.iter().any(|cidr| cidr.contains(&destination)))
            };
            if let Some(port) = self.port(next_hop).filter(lacks_pair) {
                self.push(RouteChange::Allow { port: port.id.clone(), cidr: destination }, Some(&node.name));
            }
            is_under_way |= self.plan.changes.len() > changes_before;
            served += 1;
        }
        // A route that is about to be restored does not take the Node out of service.
        routes.is_routed =
            if is_blocked { Some(false) } else { (served > 0 && !is_under_way).then_some(true) };
        self.plan.nodes.insert(node.name.clone(), routes);
    }

    fn finish(self, now: Timestamp) -> RoutePlan {
        let (mut plan, title) = (self.plan, &self.routing.table.title);
        plan.triage = self.routing.attempts.triage(&plan.described, now);
        for (at, why) in &plan.triage.obstacles {
            let Some(change) = plan.described.get(*at) else { continue };
            let finding = |code| {
                Finding::new(code, format!("cannot {} in {title}", change.summary), &why.fix)
                    .with("answer", &why.cause)
            };
            match change.node.as_ref().and_then(|node| plan.nodes.get_mut(node)) {
                Some(routes) => {
                    routes.is_routed = Some(false);
                    routes.findings.push(finding(Code::FailedToCreateRoute));
                }
                None => plan.findings.push(finding(Code::FailedToDeleteRoute)),
            }
        }
        plan
    }
}

fn skipped(table: &RouteTable, cidr: IpNet) -> Finding {
    let family = Family::of(cidr.addr());
    Finding::new(
        Code::RouteSkipped,
        format!("pod CIDR {cidr} gets no route in {}", table.title),
        table.skip_advice,
    )
    .with("cause", format!("the Node has no {family} InternalIP in a subnet that routes can lead to"))
    .with("subnets", abridged(&table.subnets))
}

/// The Finding for a pod CIDR that none of `cluster_cidrs` holds.
pub fn outside(cidr: IpNet, cluster_cidrs: &[IpNet]) -> Finding {
    let message = format!("pod CIDR {cidr} lies outside --cluster-cidr, so its route is never removed");
    Finding::new(
        Code::ClusterCIDRMisconfigured,
        message,
        "give --cluster-cidr the value that kube-controller-manager has",
    )
    .with("--cluster-cidr", abridged(cluster_cidrs))
}

fn blocked(table: &RouteTable, wanted: Route, other: Route, why: &str) -> Finding {
    let fix = "delete that route if it is stale; clusters that share a network need different pod CIDRs";
    Finding::new(Code::RouteBlocked, format!("route {wanted} cannot be added to {}", table.title), fix)
        .with(format!("route {other}"), format!("is in the way, and is left alone, as {why}"))
}
