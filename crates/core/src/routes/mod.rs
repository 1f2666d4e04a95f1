//! The route planner: one route for each pod CIDR, and none removed that is not provably ours.

mod explain;
mod ownership;
mod planner;
mod record;
mod table;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::explain::outside;
pub use self::planner::plan;
pub use self::table::{Route, RouteChange, RouteTable, RoutedPort};
use crate::cloud::{AccountView, CloudChange, CloudId};
use crate::cluster::Node;
use crate::reconcile::{Attempts, Triage};
use crate::{Finding, Whereabouts, World};

/// What the Node planner writes on a Node for its routes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRoutes {
    /// `None` leaves `NetworkUnavailable` as it is.
    pub is_routed: Option<bool>,
    pub findings: Vec<Finding>,
    /// The annotation that records the cluster's routes. `None` leaves it as it is; `Some(None)` removes it.
    pub record: Option<Option<String>>,
}

/// When this process first saw each route. An older inventory may lack the server that the route leads to, so
/// forgetting this only makes a removal wait for the next listing.
#[derive(Debug, Default)]
pub struct RouteMemory {
    first_seen: BTreeMap<Route, Timestamp>,
}

#[derive(Debug, Default)]
pub struct RoutePlan {
    pub changes: Vec<RouteChange>,
    /// One for each of `changes`.
    pub described: Vec<CloudChange>,
    pub triage: Triage,
    pub nodes: BTreeMap<String, NodeRoutes>,
    /// The Findings that do not concern a particular Node.
    pub findings: Vec<Finding>,
    /// A route is kept until a newer inventory says whether its next hop exists.
    pub needs_inventory: bool,
}

impl RouteMemory {
    /// `now` is when the table had been read.
    pub fn observe(&mut self, table: &RouteTable, now: Timestamp) {
        let since = |route| self.first_seen.get(route).copied().unwrap_or(now);
        self.first_seen = table.routes.iter().map(|route| (*route, since(route))).collect();
    }
}

/// The table, with the account that it is in.
pub struct Routing<'a> {
    pub account: &'a AccountView,
    pub table: &'a RouteTable,
    pub memory: &'a RouteMemory,
    pub attempts: &'a Attempts,
}

/// The plan while the table cannot be read. Only Nodes that still need their route get the Finding.
pub fn unreadable(world: &World, cloud: &CloudId, cause: &Finding) -> RoutePlan {
    let routes = |node: &Node| match node.is_routed {
        Some(true) => world.routes.get(&node.name).cloned().unwrap_or_default(),
        _ => NodeRoutes { findings: vec![cause.clone()], ..NodeRoutes::default() },
    };
    let is_here = |node: &&Node| world.whereabouts(node, cloud) == Whereabouts::Here;
    let nodes = world.cluster.nodes().filter(|node| !node.pod_cidrs.is_empty()).filter(is_here);
    let nodes = nodes.map(|node| (node.name.clone(), routes(node))).collect();
    RoutePlan { nodes, findings: vec![cause.clone()], ..RoutePlan::default() }
}
