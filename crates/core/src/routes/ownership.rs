//! The evidence that a route belongs to this cluster.
//!
//! A copy of the cluster, restored from an etcd snapshot, has every Node and every mark of the original, and its
//! credentials too. But the original's kubelets do not report to it. So only a Ready Node counts as evidence, both for
//! the routes that lead to it and for the routes that its annotation records.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;

use super::Route;
use super::record::RouteRecord;
use crate::cloud::{AccountView, Instance};
use crate::cluster::Node;
use crate::index::Clue;
use crate::nodes::bound_instance;
use crate::{Address, Settings, World, keys};

/// How many Nodes keep the record, so that it survives a rolling replacement.
const KEEPERS: usize = 3;
/// Keeps the annotation small. No cloud's table holds this many by default.
const MOST_RECORDED: usize = 512;
/// Nodes restored from a snapshot seem Ready until kube-controller-manager notices that their kubelets are silent,
/// which takes up to a minute. So after a start, `Ready` is trusted only once this many times `--node-deletion-grace`
/// has passed.
const GRACES_TO_SETTLE: u32 = 3;

pub(super) struct Ownership<'a> {
    /// Whether the credentials list the instance of any Node. If not, the table may be another project's.
    pub sees_cluster: bool,
    /// Whether `Ready` can be believed yet.
    pub is_settled: bool,
    /// The Ready Nodes whose instances are listed.
    witnesses: Vec<&'a Node>,
    /// Their addresses.
    next_hops: BTreeSet<IpAddr>,
    /// The routes in their records.
    recorded: BTreeSet<Route>,
    /// The routes in the records of the other Nodes.
    pub once_recorded: BTreeSet<Route>,
}

impl<'a> Ownership<'a> {
    pub fn of(
        world: &World,
        settings: &Settings,
        account: &AccountView,
        nodes: &[&'a Node],
        now: Timestamp,
    ) -> Self {
        let settling = settings.deletion_grace * GRACES_TO_SETTLE;
        let mut this = Self {
            sees_cluster: false,
            is_settled: world.leading_since.is_none_or(|since| since + settling <= now),
            witnesses: Vec::new(),
            next_hops: BTreeSet::new(),
            recorded: BTreeSet::new(),
            once_recorded: BTreeSet::new(),
        };
        for &node in nodes {
            let (instance, record) = (instance_of(world, account, node), RouteRecord::on(node));
            this.sees_cluster |= instance.is_some();
            let is_restored = record.as_ref().is_some_and(|record| record.is_of_another_machine(node));
            let routes = record.iter().flat_map(RouteRecord::routes);
            let Some(instance) = instance.filter(|_| node.is_ready() && !is_restored) else {
                this.once_recorded.extend(routes);
                continue;
            };
            let ips = node.addresses.iter().filter_map(Address::ip);
            this.next_hops.extend(ips.filter(|ip| instance.ips.contains(ip)));
            this.recorded.extend(routes);
            this.witnesses.push(node);
        }
        this
    }

    pub fn is_recorded(&self, route: Route) -> bool {
        self.recorded.contains(&route)
    }

    pub fn leads_to_witness(&self, route: Route) -> bool {
        self.next_hops.contains(&route.next_hop)
    }

    /// The routes annotation for each Node that keeps the record, and `None` for a Node that should stop keeping it.
    ///
    /// `wanted` are the routes of the Nodes, and `added` those about to be made. A route stays in the record for as
    /// long as it is in the table.
    pub fn records(
        &self,
        account: &AccountView,
        table: &[Route],
        wanted: &BTreeMap<Route, &Node>,
        added: &[Route],
    ) -> Vec<(&'a Node, Option<String>)> {
        // The record is limited in size. Routes of deleted Nodes come first, as nothing else shows that they are ours.
        let mut carried: Vec<_> = table.iter().copied().filter(|&route| self.is_recorded(route)).collect();
        carried.sort_by_key(|route| (wanted.contains_key(route), *route));
        let witnessed = wanted.keys().copied().filter(|&route| self.leads_to_witness(route));
        let witnessed = witnessed.filter(|route| wanted.get(route).is_some_and(|node| node.is_ready()));
        let mut routes = BTreeSet::new();
        for route in carried.into_iter().chain(witnessed).chain(added.iter().copied()) {
            if routes.len() < MOST_RECORDED {
                routes.insert(route);
            }
        }

        // A Node with another cloud's provider ID, or with none yet, is not Kubemoor's to write to.
        let has_record = |node: &Node| node.annotation(keys::ROUTES).is_some();
        let mut candidates = self.witnesses.clone();
        candidates.retain(|node| !node.deleting && account.reference(node).is_some());
        candidates.sort_by_cached_key(|node| (!has_record(node), node.created));
        let former = candidates.split_off(KEEPERS.min(candidates.len()));
        let keepers = candidates.into_iter().map(|node| (node, RouteRecord::annotation(node, &routes)));
        keepers.chain(former.into_iter().filter(|node| has_record(node)).map(|node| (node, None))).collect()
    }
}

/// The Node's instance in this account. Projects reuse private addresses, so without a provider ID of this
/// cloud, as under k3s' own controller, the name or the UUID must agree as well.
pub(super) fn instance_of<'a>(world: &World, account: &'a AccountView, node: &Node) -> Option<&'a Instance> {
    if account.reference(node).is_some() {
        return bound_instance(account, node);
    }
    let inventory = account.inventory.as_ref().filter(|_| !world.census.is_another_project(account))?;
    let names = Clue::seeking_name(&node.name);
    let is_same = |instance: &&Instance| {
        (instance.uuid.is_some() && instance.uuid == node.system_uuid)
            || Clue::filing_name(&instance.name).any(|name| names.contains(&name))
    };
    node.addresses.iter().filter_map(Address::ip).find_map(|ip| inventory.find(&Clue::Ip(ip)).find(is_same))
}
