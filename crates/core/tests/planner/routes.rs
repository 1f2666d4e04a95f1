use std::time::Duration;

use ipnet::IpNet;
use jiff::Timestamp;
use kubemoor_core::cloud::{AccountView, Inventory, Listing, Scope};
use kubemoor_core::cluster::Node;
use kubemoor_core::reconcile::Attempts;
use kubemoor_core::routes::{
    self, Route, RouteChange, RouteMemory, RoutePlan, RouteTable, RoutedPort, Routing,
};
use kubemoor_core::{Address, Code, Settings, World};
use proptest::collection::{btree_set, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::model::{instance, ip, joining, profile};

/// Machines below this are our Nodes; from it up to `LIVE` another cluster's; the rest are gone.
const OURS: u8 = 3;
const LIVE: u8 = 5;
/// Of the destinations, this one alone lies outside the cluster's range.
pub const OUTSIDE: u8 = 7;
const NOW: Timestamp = Timestamp::constant(1000, 0);

pub fn cidr(n: u8) -> IpNet {
    format!("10.{}.{n}.0/24", if n == OUTSIDE { 9 } else { 244 }).parse().unwrap()
}

pub fn route(destination: u8, hop: u8) -> Route {
    Route { destination: cidr(destination), next_hop: ip(hop) }
}

struct Network {
    world: World,
    account: AccountView,
    table: RouteTable,
}

impl Network {
    fn new(routes: impl IntoIterator<Item = (u8, u8)>, has_ports: bool) -> Self {
        let mut world = World::default();
        for n in 0..OURS {
            let node =
                Node { pod_cidrs: vec![cidr(n)], addresses: vec![Address::internal(ip(n))], ..joining(n) };
            world.cluster.upsert(node, NOW);
        }
        let routes: Vec<_> = routes.into_iter().map(|(destination, hop)| route(destination, hop)).collect();
        let port = |n: u8| {
            let allowed =
                routes.iter().filter(|route| route.next_hop == ip(n)).map(|route| route.destination);
            RoutedPort { id: n.to_string(), ips: vec![ip(n)], allowed: Some(allowed.collect()) }
        };
        let table = RouteTable {
            subnets: vec!["192.0.2.0/24".parse().unwrap()],
            ports: has_ports.then(|| (0..LIVE).map(port).collect()),
            attached: (0..LIVE).map(|n| n.to_string()).collect(),
            routes,
            ..RouteTable::default()
        };
        let mut network = Self { world, account: AccountView::new(profile("toy")), table };
        network.list(0..LIVE, NOW);
        network
    }

    fn list(&mut self, machines: impl IntoIterator<Item = u8>, at: Timestamp) {
        let listing = Listing::new(Scope::Named("toy".into()), machines.into_iter().map(instance).collect());
        self.account.inventory = Some(Inventory::new(listing, at));
    }

    /// As a process that has just started.
    fn plan(&self) -> RoutePlan {
        let mut memory = RouteMemory::default();
        memory.observe(&self.table, NOW);
        let settings =
            Settings { cluster_cidrs: vec!["10.244.0.0/16".parse().unwrap()], ..Settings::default() };
        let (account, table) = (&self.account, &self.table);
        let routing = Routing { account, table, memory: &memory, attempts: &Attempts::default() };
        routes::plan(&self.world, &settings, &routing, NOW)
    }

    fn apply(&mut self, change: &RouteChange) {
        apply(&mut self.table, change);
    }
}

pub fn apply(table: &mut RouteTable, change: &RouteChange) {
    let mut ports = table.ports.iter_mut().flatten();
    let mut pairs_of = |id: &String| ports.find(|port| port.id == *id).unwrap().allowed.as_mut().unwrap();
    match change {
        RouteChange::Add(route) => table.routes.push(*route),
        RouteChange::Remove(route) => table.routes.retain(|other| other != route),
        RouteChange::Allow { port, cidr } => pairs_of(port).push(*cidr),
        RouteChange::Revoke { port, cidr } => pairs_of(port).retain(|other| other != cidr),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_table_converges_across_kills_and_keeps_exactly_what_is_foreign(
        initial in btree_set((0..=OUTSIDE, 0..LIVE + 2), 0..10),
        has_ports: bool,
        kills in vec(0..4usize, 0..3),
    ) {
        let mut network = Network::new(initial.iter().copied(), has_ports);
        for made in kills.into_iter().chain([usize::MAX]) {
            for change in network.plan().changes.iter().take(made) { network.apply(change); }
        }
        let plan = network.plan();
        prop_assert_eq!(&plan.changes, &[]);

        let is_foreign = |&(destination, hop): &(u8, u8)| destination == OUTSIDE || (OURS..LIVE).contains(&hop);
        let mut expected: Vec<_> = initial.iter().copied().filter(is_foreign).collect();
        for n in 0..OURS {
            let is_blocked = !initial.contains(&(n, n)) && expected.iter().any(|&(destination, _)| destination == n);
            expected.extend((!is_blocked).then_some((n, n)));
            let said = &plan.nodes[&joining(n).name];
            let codes: Vec<_> = said.findings.iter().map(|finding| finding.code).collect();
            prop_assert_eq!((said.is_routed, codes), (Some(!is_blocked), Vec::from_iter(is_blocked.then_some(Code::RouteBlocked))));
        }
        let mut expected = Network::new(expected, has_ports).table;
        for table in [&mut expected, &mut network.table] {
            table.routes.sort();
            for pairs in table.ports.iter_mut().flatten().filter_map(|port| port.allowed.as_mut()) { pairs.sort(); }
        }
        prop_assert_eq!((network.table.routes, network.table.ports), (expected.routes, expected.ports));
    }
}

#[test]
fn a_route_to_nowhere_stays_until_a_whole_and_newer_inventory_says_so() {
    let removes = |network: &Network| network.plan().changes.contains(&RouteChange::Remove(route(6, LIVE)));
    let mut network = Network::new([(6, LIVE)], false);
    assert!(removes(&network));
    network.list(0..LIVE, NOW - Duration::from_secs(1));
    assert!(!removes(&network) && network.plan().needs_inventory);
    network.list(1..LIVE, NOW);
    assert!(!removes(&network));
}
