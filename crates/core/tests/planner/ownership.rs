//! Whose a route is, in a real cluster and in a copy of one. Every plan is made with no memory of an earlier one,
//! and each story is told with ports, as on OpenStack, and without, as on Hetzner.

use kubemoor_core::cloud::Instance;
use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_core::reconcile::Attempts;
use kubemoor_core::routes::{self, Route, RouteChange, RouteMemory, RouteTable, RoutedPort, Routing};
use kubemoor_core::{Address, Code, keys};

use crate::model::{Model, in_service, instance, ip, joining};
use crate::routes::{OUTSIDE, apply, cidr, route};

const MACHINES: u8 = 8;

struct Site {
    model: Model,
    table: RouteTable,
    /// The changes so far.
    changes: Vec<RouteChange>,
    /// About no one Node, in the last plan.
    codes: Vec<Code>,
}

/// Nodes 0 up to `nodes` have the routes of their own numbers, and the record of them.
fn sites(nodes: u8) -> [Site; 2] {
    [false, true].map(|has_ports| {
        let port = |n: u8| RoutedPort { id: n.to_string(), ips: vec![ip(n)], allowed: Some(Vec::new()) };
        let table = RouteTable {
            subnets: vec!["192.0.2.0/24".parse().unwrap()],
            ports: has_ports.then(|| (0..MACHINES).map(port).collect()),
            attached: (0..MACHINES).map(|n| n.to_string()).collect(),
            ..RouteTable::default()
        };
        let mut site = Site {
            model: Model::new((0..MACHINES).map(instance)),
            table,
            changes: Vec::new(),
            codes: Vec::new(),
        };
        site.model.settings.cluster_cidrs = vec!["10.244.0.0/16".parse().unwrap()];
        site.restart();
        for n in 0..nodes {
            site.join(n, n);
        }
        site.run(4);
        assert_eq!(site.routes(), (0..nodes).map(|n| route(n, n)).collect::<Vec<_>>());
        site.changes.clear();
        site
    })
}

impl Site {
    fn restart(&mut self) {
        self.model.world.leading_since = Some(self.model.now);
        self.model.world.routes.clear();
    }

    fn join(&mut self, n: u8, destination: u8) {
        let (pod_cidrs, addresses) = (vec![cidr(destination)], vec![Address::internal(ip(n))]);
        self.model.put(Node { pod_cidrs, addresses, ..in_service(n, Readiness::Ready) });
    }

    fn silence(&mut self, nodes: impl IntoIterator<Item = u8>) {
        for n in nodes {
            self.model.edit(&format!("m{n}"), |node| node.readiness = Readiness::Silent);
        }
    }

    fn delete(&mut self, n: u8) {
        self.model.world.cluster.remove(&format!("m{n}"));
    }

    fn annotate(&mut self, name: &str, key: &str, value: &str) {
        self.model.edit(name, |node| _ = node.annotations.insert(key.into(), value.into()));
    }

    /// As the original of a copy does it.
    fn reroute(&mut self, old: Route, new: Route) {
        let port = |route: Route| (0..MACHINES).find(|&n| ip(n) == route.next_hop).unwrap().to_string();
        let mut changes = vec![RouteChange::Remove(old), RouteChange::Add(new)];
        if self.table.ports.is_some() {
            changes.push(RouteChange::Revoke { port: port(old), cidr: old.destination });
            changes.push(RouteChange::Allow { port: port(new), cidr: new.destination });
        }
        for change in changes.iter() {
            apply(&mut self.table, change);
        }
    }

    fn routes(&self) -> Vec<Route> {
        let mut routes = self.table.routes.clone();
        routes.sort();
        routes
    }

    fn keepers(&self) -> Vec<&str> {
        let keepers = self.model.world.cluster.nodes().filter(|node| node.annotation(keys::ROUTES).is_some());
        keepers.map(|node| &*node.name).collect()
    }

    fn run(&mut self, periods: u32) {
        for _ in 0..periods {
            self.model.now += self.model.settings.period;
            self.model.list();
            for is_second in [false, true] {
                let Model { world, settings, now, .. } = &self.model;
                let mut memory = RouteMemory::default();
                memory.observe(&self.table, *now);
                let (account, table) = (&world.accounts[0], &self.table);
                let routing = Routing { account, table, memory: &memory, attempts: &Attempts::default() };
                let plan = routes::plan(world, settings, &routing, *now);
                assert!(!is_second || plan.changes.is_empty(), "{:?}", plan.changes);
                for change in plan.changes.iter() {
                    apply(&mut self.table, change);
                }
                self.changes.extend(plan.changes);
                self.codes = plan.findings.iter().map(|finding| finding.code).collect();
                self.model.world.routes = plan.nodes;
                self.model.reconcile();
            }
        }
    }
}

#[test]
fn the_route_of_a_node_that_was_deleted_while_kubemoor_was_down_gives_way_to_the_next_node() {
    for mut site in sites(5) {
        assert_eq!(site.keepers(), ["m0", "m1", "m2"]);
        for n in [0, 4] {
            site.delete(n);
        }
        site.join(5, 4);
        site.restart();
        site.run(2);
        assert_eq!((&site.changes, site.model.codes("m5")), (&vec![], vec![Code::RouteBlocked]));
        site.run(1);
        assert_eq!(site.routes(), [route(1, 1), route(2, 2), route(3, 3), route(4, 5)]);
        assert_eq!((site.keepers(), site.model.codes("m5")), (vec!["m1", "m2", "m3"], vec![]));
    }
}

#[test]
fn the_route_of_a_node_that_hung_before_it_was_deleted_is_removed() {
    for mut site in sites(2) {
        site.silence([1]);
        site.run(5);
        site.delete(1);
        site.run(1);
        assert_eq!(site.routes(), [route(0, 0)]);
    }
}

#[test]
fn a_new_node_gets_its_route_at_once_though_the_only_other_one_hangs() {
    for mut site in sites(1) {
        site.silence([0]);
        site.restart();
        site.join(1, 1);
        site.model.edit("m1", |node| node.readiness = Readiness::NotReady);
        site.run(1);
        assert_eq!(site.routes(), [route(0, 0), route(1, 1)]);
    }
}

#[test]
fn a_copy_changes_nothing_of_the_original_s_until_a_node_opts_in() {
    for mut site in sites(4) {
        // Since the snapshot, Node 1 has registered again with another CIDR, and Node 2's has gone to machine 5.
        site.reroute(route(1, 1), route(11, 1));
        site.reroute(route(2, 2), route(2, 5));
        site.restart();
        site.silence(0..4);
        site.delete(2);
        site.delete(3);
        site.join(6, 2);
        site.join(7, 3);
        site.run(10);
        assert_eq!(site.changes, []);
        let codes = ["m0", "m1", "m6", "m7"].map(|name| site.model.codes(name));
        assert_eq!(
            codes,
            [vec![], vec![Code::RouteLeftAlone], vec![Code::RouteBlocked], vec![Code::RouteBlocked]]
        );
        assert_eq!(site.codes, [Code::RouteLeftAlone]);

        for n in [0, 1] {
            site.delete(n);
        }
        site.annotate("m6", keys::REPLACE_ROUTE, "true");
        site.annotate("m7", keys::REPLACE_ROUTE, &ip(5).to_string());
        site.run(10);
        assert_eq!(site.changes, [], "an opt-in holds for its own Node and next hop only");
        site.annotate("m6", keys::REPLACE_ROUTE, &ip(5).to_string());
        site.run(1);
        assert_eq!(site.routes(), [route(0, 0), route(2, 6), route(3, 3), route(11, 1)]);
    }
}

#[test]
fn a_copy_learns_nothing_in_the_minute_in_which_the_snapshot_s_nodes_seem_ready() {
    for mut site in sites(2) {
        site.restart();
        site.delete(1);
        site.join(6, 1);
        site.run(2);
        site.silence([0]);
        site.run(10);
        site.delete(0);
        site.run(10);
        assert_eq!(site.changes, []);
    }
}

#[test]
fn a_record_counts_for_nothing_when_another_machine_reports_under_its_node_s_name() {
    for mut site in sites(2) {
        // As on Hetzner, which tells no UUID that could rule the machine out.
        for instance in site.model.account("main").instances.values_mut() {
            instance.uuid = None;
        }
        site.model.edit("m0", |node| node.system_uuid = joining(6).system_uuid);
        site.restart();
        site.delete(1);
        site.run(10);
        assert_eq!(site.changes, []);
    }
}

#[test]
fn a_copy_leaves_the_route_of_a_new_server_that_has_an_old_node_s_address() {
    for mut site in sites(2) {
        let instances = &mut site.model.account("main").instances;
        instances.remove("1");
        instances.insert("9".into(), Instance { ips: vec![ip(1)], ..instance(9) });
        site.table.attached[1] = "9".into();
        site.reroute(route(1, 1), route(9, 1));
        site.model.settings.node_lifecycle = false;
        site.model.edit("m1", |node| node.is_routed = None);
        site.silence([1]);
        site.run(10);
        assert_eq!(site.changes, []);
    }
}

#[test]
fn credentials_that_see_no_node_s_instance_change_no_route() {
    for mut site in sites(2) {
        // The other project has the same names and addresses, and a route that leads nowhere.
        let twin = |n: u8| Instance { id: format!("twin-{n}"), uuid: None, ..instance(n) };
        site.model.account("main").instances = (0..MACHINES).map(|n| (twin(n).id, twin(n))).collect();
        site.table.attached = (0..MACHINES).map(|n| twin(n).id).collect();
        site.table.routes = vec![route(5, 0), route(6, 99)];
        site.join(2, 2);
        let addresses = vec![Address::internal(ip(3))];
        site.model.put(Node { pod_cidrs: vec![cidr(3)], addresses, system_uuid: None, ..joining(3) });
        site.run(10);
        assert_eq!((&site.changes, &site.codes), (&vec![], &vec![Code::CloudMisconfigured]));
        assert_eq!(site.model.codes("m2"), [Code::CloudMisconfigured, Code::InstanceMissing]);
        assert_eq!(site.model.node("m0").unwrap().is_routed, Some(true));
    }
}

#[test]
fn outside_the_cluster_cidr_a_stale_route_goes_only_when_it_is_recorded_or_in_the_way() {
    for mut site in sites(1) {
        site.join(1, OUTSIDE);
        site.run(1);
        site.delete(1);
        site.run(5);
        assert_eq!(site.table.routes, [route(0, 0)]);

        site.table.routes.push(route(OUTSIDE, 99));
        site.run(5);
        assert_eq!(site.table.routes, [route(0, 0), route(OUTSIDE, 99)]);
        site.join(2, OUTSIDE);
        site.run(1);
        assert_eq!(site.table.routes, [route(0, 0), route(OUTSIDE, 2)]);
    }
}

#[test]
fn a_shared_pod_cidr_a_far_too_wide_one_and_a_damaged_record_each_cost_only_their_node() {
    for mut site in sites(2) {
        site.annotate("m0", keys::ROUTES, "{\"routes\":");
        site.join(2, 1);
        site.join(3, 3);
        site.join(4, 3);
        site.join(5, 5);
        site.model.edit("m5", |node| node.pod_cidrs = vec!["0.0.0.0/0".parse().unwrap()]);
        site.run(3);
        assert_eq!(site.routes(), [route(0, 0), route(1, 1), route(3, 3)]);
        let is_blocked = |n: &u8| site.model.codes(&format!("m{n}")) == [Code::RouteBlocked];
        assert_eq!((0..6).filter(is_blocked).collect::<Vec<_>>(), [2, 4, 5]);
        let record = |name| site.model.node(name).unwrap().annotation(keys::ROUTES).unwrap();
        assert!(record("m0").contains(&route(3, 3).to_string()));
    }
}

#[test]
fn without_a_cluster_cidr_nothing_is_written_and_only_a_node_that_lacks_its_route_has_an_error() {
    for mut site in sites(2) {
        site.model.settings.cluster_cidrs.clear();
        site.delete(1);
        site.join(2, 2);
        site.run(3);
        assert_eq!(site.changes, []);
        assert_eq!(["m0", "m2"].map(|name| site.model.codes(name)), [vec![], vec![Code::RouteMissing]]);
        assert_eq!(site.model.node("m2").unwrap().is_routed, None, "the CNI may tunnel");
    }
}
