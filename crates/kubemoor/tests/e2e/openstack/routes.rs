//! Routes and allowed address pairs on the simulated Neutron.

use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{AddressPair, ExtraRoute, PROJECT_NAME, Region, USER_ID};
use kubemoor_testbed::fixtures::Ready;
use serde_json::json;

use super::fixture::*;
use super::*;
use crate::hetzner::drill::Drill;

fn routes(region: &mut Region) -> Vec<String> {
    let all = region.routers.values().flat_map(|router| &router.routes);
    let mut lines: Vec<_> = all.map(|route| format!("{} via {}", route.destination, route.nexthop)).collect();
    lines.sort();
    lines
}

fn pairs(region: &mut Region) -> Vec<String> {
    let all = region
        .ports
        .all()
        .values()
        .flat_map(|port| port.allowed_address_pairs.iter().map(move |pair| (port, pair)));
    let mut lines: Vec<_> =
        all.map(|(port, pair)| format!("{} via {}", pair.ip, port.fixed_ips[0])).collect();
    lines.sort();
    lines
}

impl Fixture {
    fn route(&self) -> Controller {
        let config = format!("[Route]\nrouter-id = {}", self.net.router_id);
        self.launch(&config).arg("--cluster-cidr=198.18.0.0/16,2001:db8:a::/48").start()
    }

    async fn give_cidrs(&self, node: &str, cidrs: &[&str]) {
        self.k8s.edit(node, json!({ "spec": { "podCIDR": cidrs[0], "podCIDRs": cidrs } })).await;
    }

    async fn is_routed(&self, node: &str) {
        self.k8s.until(node, "its route", |seen| seen.network_unavailable == "False RouteCreated").await;
    }

    fn add_route(&self, destination: &str, next_hop: &str) {
        self.region(|region| {
            let router = region.routers.get_mut(&self.net.router_id).unwrap();
            router.routes.push(ExtraRoute::new(destination, next_hop));
            router.revision += 1;
        });
    }
}

#[tokio::test]
async fn routes_and_pairs_are_made_restored_and_removed_and_others_are_left() {
    let fixture = Fixture::start().await;
    fixture.region(|region| region.add_server(Server::new("theirs").ip(C)));
    fixture.add_route("198.18.3.0/24", C);
    fixture.add_route("198.18.9.0/24", "192.0.2.99");
    fixture.add_route("198.51.100.0/24", "192.0.2.99");
    fixture.give_cidrs("a", &["198.18.1.0/24"]).await;
    fixture.give_cidrs("b", &["198.18.2.0/24"]).await;
    let kubemoor = fixture.route();
    let [a, b, theirs, outside] = [
        "198.18.1.0/24 via 192.0.2.10",
        "198.18.2.0/24 via 192.0.2.11",
        "198.18.3.0/24 via 192.0.2.12",
        "198.51.100.0/24 via 192.0.2.99",
    ];
    fixture.is_routed("a").await;
    fixture.is_routed("b").await;
    assert_eq!(fixture.region(routes), [a, b, theirs, outside]);
    assert_eq!(fixture.region(pairs), [a, b]);
    fixture.k8s.until("a", "the record", |node| node.annotations.contains_key("kubemoor.dev/routes")).await;
    fixture.sim.neutron().inject(Fault::empty_list().path("network_id="));
    fixture.assert_at_rest(&kubemoor).await;
    fixture.sim.clear_faults();

    fixture.region(|region| {
        for router in region.routers.values_mut() {
            router.routes.retain(|route| route.nexthop != A);
        }
        let (id, _) = region.ports.all().iter().find(|(_, port)| port.fixed_ips == [B]).unwrap();
        region
            .ports
            .edit(&id.clone(), |port| port.allowed_address_pairs = vec![AddressPair::new("192.0.2.200")]);
    });
    let by_hand = "192.0.2.200 via 192.0.2.11";
    fixture.sees("the routes", routes, [a, b, theirs, outside]).await;
    fixture.sees("the pairs", pairs, [by_hand, a, b]).await;

    fixture.k8s.nodes.delete("b", &Default::default()).await.unwrap();
    fixture.sees("the route to go", routes, [a, theirs, outside]).await;
    assert_eq!(fixture.region(pairs), [by_hand, a]);

    fixture.join("d", "192.0.2.13").await;
    fixture.give_cidrs("d", &["198.18.3.0/24"]).await;
    fixture.k8s.finding("d", "RouteBlocked", &[theirs]).await;
    fixture.region(|region| region.neutron.max_routes = 3);
    fixture.join("e", "192.0.2.14").await;
    fixture.give_cidrs("e", &["198.18.4.0/24"]).await;
    let seen = fixture.k8s.finding("e", "FailedToCreateRoute", &["exceeds the maximum", "more routes"]).await;
    assert_eq!(seen.network_unavailable, "True NoRouteCreated");
    fixture.region(|region| region.neutron.max_routes = 4);
    fixture.is_routed("e").await;
}

#[tokio::test]
async fn without_atomic_calls_another_writers_route_survives() {
    let fixture = Fixture::on(TestCluster::start(rbac::openstack_ccm()).await).await;
    join(&fixture.k8s, &fixture.sim, Server::new("a").ip(A).ip("2001:db8::a")).await;
    let open = fixture.join("b", B).await;
    fixture.region(|region| {
        region.neutron.extensions.remove("extraroute-atomic");
        let six = region.subnet_holding(&fixture.net.network_id, "2001:db8::a").unwrap().to_owned();
        region.connect(&fixture.net.router_id, &six);
        region.ports.edit(&region.ports.of_device(&open)[0], |port| port.port_security_enabled = false);
    });
    let _kubemoor = fixture.route();
    fixture.give_cidrs("a", &["198.18.1.0/24", "2001:db8:a:1::/64"]).await;
    fixture.is_routed("a").await;
    assert_eq!(fixture.region(pairs).len(), 2);

    // Each answer about the router is out of date when it arrives, for as long as the other writer goes on.
    fixture
        .sim
        .neutron()
        .inject(Fault::delay(std::time::Duration::from_millis(60)).method("GET").path("/routers/"));
    fixture.sim.reset_calls();
    fixture.give_cidrs("b", &["198.18.2.0/24"]).await;
    let added = std::cell::Cell::new(0);
    fixture.region(|region| region.neutron.max_routes = usize::MAX);
    let write_until_a_conflict = async || {
        fixture
            .add_route(&format!("2001:db8:b:{:x}::/64", added.replace(added.get() + 1) + 1), "2001:db8::a");
        anyhow::ensure!(
            fixture.sim.calls().to("PUT /routers/{id}") >= 2
                || fixture.region(routes).len() > added.get() + 2
        );
        Ok(())
    };
    kubemoor_testbed::eventually("a write to the router", crate::harness::PATIENCE, write_until_a_conflict)
        .await;
    fixture.is_routed("b").await;
    assert_eq!((fixture.region(routes).len(), fixture.region(pairs).len()), (added.get() + 3, 2));
}

#[tokio::test]
async fn a_stale_route_gives_way_after_a_restart_and_a_restored_copy_leaves_production_s_alone() {
    let fixture = Fixture::on(TestCluster::start(rbac::openstack_ccm()).await).await;
    let address = |server| format!("192.0.2.1{server}");
    for n in 1..=8 {
        fixture.region(|region| region.add_server(Server::new(&format!("node-{n}")).ip(&address(n))));
    }
    let config = format!("[Route]\nrouter-id = {}", fixture.net.router_id);
    // A route counts only together with its pair, and a pair with no route shows as an extra line.
    let both = |region: &mut Region| {
        let (routes, pairs) = (routes(region), pairs(region));
        if routes == pairs { routes } else { [routes, pairs].concat() }
    };
    Drill {
        k8s: &fixture.k8s,
        launch: &|| fixture.launch(&config),
        address,
        routes: &|| fixture.region(both),
    }
    .run()
    .await;
}

#[tokio::test]
async fn another_project_s_cloud_conf_changes_no_route_there_and_deletes_no_node_before_or_after_a_restart() {
    let fixture = Fixture::start().await;
    fixture.give_cidrs("a", &["198.18.1.0/24"]).await;
    let kubemoor = fixture.route();
    fixture.is_routed("a").await;
    fixture.k8s.synced("b").await;

    // The other project has a router of its own, and a server with Node a's name and address.
    let router = fixture.sim.edit(|cloud| {
        let other = cloud.identity.add_project("other");
        cloud.identity.users.get_mut(USER_ID).unwrap().roles_on.insert(other.clone());
        let region = cloud.region();
        region.add_server(Server::new("a").project(&other).ip(A));
        let network = region.network_id("private", &other);
        let subnet = region.subnet_holding(&network, A).unwrap().to_owned();
        let mut router = kubemoor_sim::openstack::Router::new("theirs");
        router.project_id = other;
        router.routes =
            vec![ExtraRoute::new("198.18.7.0/24", A), ExtraRoute::new("198.18.8.0/24", "192.0.2.99")];
        let router = region.add_router(router);
        region.connect(&router, &subnet);
        router
    });
    let config = fixture.config(&format!("[Route]\nrouter-id = {router}"));
    let config = config.replace(&format!("tenant-name = {PROJECT_NAME}"), "tenant-name = other");
    let before = (fixture.region(routes), fixture.region(pairs));
    fixture.k8s.write("config", &config);
    fixture.k8s.finding("a", "InstanceMissing", &[]).await;
    fixture.k8s.set_ready("a", Ready::Unknown).await;
    fixture.give_cidrs("b", &["198.18.2.0/24"]).await;
    let assert_nothing_is_done = async |kubemoor: Controller| {
        kubemoor.periods(12).await;
        fixture.k8s.finding("b", "CloudMisconfigured", &["see no Node's server", "router \"theirs\""]).await;
        fixture.k8s.finding("a", "DeletionUnproven", &[]).await;
        assert_eq!((fixture.region(routes), fixture.region(pairs)), before);
    };
    assert_nothing_is_done(kubemoor).await;
    let launch = fixture.k8s.launch("openstack", &config).arg("--leader-elect=false");
    assert_nothing_is_done(launch.arg("--cluster-cidr=198.18.0.0/16").start()).await;
}
