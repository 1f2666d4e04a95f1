//! Routes and allowed address pairs on the simulated Neutron.

use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{AddressPair, ExtraRoute, PROJECT_NAME, Region, USER_ID};
use kubemoor_testbed::fixtures::Ready;
use serde_json::json;

use super::rig::*;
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

impl Rig {
    fn route(&self) -> Controller {
        let config = format!("[Route]\nrouter-id = {}", self.net.router_id);
        self.launch(&config).arg("--cluster-cidr=198.18.0.0/16,2001:db8:a::/48").start()
    }

    async fn give_cidrs(&self, node: &str, cidrs: &[&str]) {
        self.bed.edit(node, json!({ "spec": { "podCIDR": cidrs[0], "podCIDRs": cidrs } })).await;
    }

    async fn is_routed(&self, node: &str) {
        self.bed.until(node, "its route", |seen| seen.network_unavailable == "False RouteCreated").await;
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
    let rig = Rig::start().await;
    rig.region(|region| region.add_server(Server::new("theirs").ip(C)));
    rig.add_route("198.18.3.0/24", C);
    rig.add_route("198.18.9.0/24", "192.0.2.99");
    rig.add_route("198.51.100.0/24", "192.0.2.99");
    rig.give_cidrs("a", &["198.18.1.0/24"]).await;
    rig.give_cidrs("b", &["198.18.2.0/24"]).await;
    let kubemoor = rig.route();
    let [a, b, theirs, outside] = [
        "198.18.1.0/24 via 192.0.2.10",
        "198.18.2.0/24 via 192.0.2.11",
        "198.18.3.0/24 via 192.0.2.12",
        "198.51.100.0/24 via 192.0.2.99",
    ];
    rig.is_routed("a").await;
    rig.is_routed("b").await;
    assert_eq!(rig.region(routes), [a, b, theirs, outside]);
    assert_eq!(rig.region(pairs), [a, b]);
    rig.bed.until("a", "the record", |node| node.annotations.contains_key("kubemoor.dev/routes")).await;
    rig.sim.neutron().inject(Fault::empty_list().path("network_id="));
    rig.assert_at_rest(&kubemoor).await;
    rig.sim.clear_faults();

    rig.region(|region| {
        for router in region.routers.values_mut() {
            router.routes.retain(|route| route.nexthop != A);
        }
        let (id, _) = region.ports.all().iter().find(|(_, port)| port.fixed_ips == [B]).unwrap();
        region
            .ports
            .edit(&id.clone(), |port| port.allowed_address_pairs = vec![AddressPair::new("192.0.2.200")]);
    });
    let by_hand = "192.0.2.200 via 192.0.2.11";
    rig.sees("the routes", routes, [a, b, theirs, outside]).await;
    rig.sees("the pairs", pairs, [by_hand, a, b]).await;

    rig.bed.nodes.delete("b", &Default::default()).await.unwrap();
    rig.sees("the route to go", routes, [a, theirs, outside]).await;
    assert_eq!(rig.region(pairs), [by_hand, a]);

    rig.join("d", "192.0.2.13").await;
    rig.give_cidrs("d", &["198.18.3.0/24"]).await;
    rig.bed.finding("d", "RouteBlocked", &[theirs]).await;
    rig.region(|region| region.neutron.max_routes = 3);
    rig.join("e", "192.0.2.14").await;
    rig.give_cidrs("e", &["198.18.4.0/24"]).await;
    let seen = rig.bed.finding("e", "FailedToCreateRoute", &["exceeds the maximum", "more routes"]).await;
    assert_eq!(seen.network_unavailable, "True NoRouteCreated");
    rig.region(|region| region.neutron.max_routes = 4);
    rig.is_routed("e").await;
}

#[tokio::test]
async fn without_atomic_calls_another_writers_route_survives() {
    let rig = Rig::on(Bed::start(rbac::openstack_ccm()).await).await;
    join(&rig.bed, &rig.sim, Server::new("a").ip(A).ip("2001:db8::a")).await;
    let open = rig.join("b", B).await;
    rig.region(|region| {
        region.neutron.extensions.remove("extraroute-atomic");
        let six = region.subnet_holding(&rig.net.network_id, "2001:db8::a").unwrap().to_owned();
        region.connect(&rig.net.router_id, &six);
        region.ports.edit(&region.ports.of_device(&open)[0], |port| port.port_security_enabled = false);
    });
    let _kubemoor = rig.route();
    rig.give_cidrs("a", &["198.18.1.0/24", "2001:db8:a:1::/64"]).await;
    rig.is_routed("a").await;
    assert_eq!(rig.region(pairs).len(), 2);

    // Each answer about the router is out of date when it arrives, for as long as the other writer goes on.
    rig.sim
        .neutron()
        .inject(Fault::delay(std::time::Duration::from_millis(60)).method("GET").path("/routers/"));
    rig.sim.reset_calls();
    rig.give_cidrs("b", &["198.18.2.0/24"]).await;
    let added = std::cell::Cell::new(0);
    rig.region(|region| region.neutron.max_routes = usize::MAX);
    let write_until_a_conflict = async || {
        rig.add_route(&format!("2001:db8:b:{:x}::/64", added.replace(added.get() + 1) + 1), "2001:db8::a");
        anyhow::ensure!(
            rig.sim.calls().to("PUT /routers/{id}") >= 2 || rig.region(routes).len() > added.get() + 2
        );
        Ok(())
    };
    kubemoor_testbed::eventually("a write to the router", crate::bed::PATIENCE, write_until_a_conflict).await;
    rig.is_routed("b").await;
    assert_eq!((rig.region(routes).len(), rig.region(pairs).len()), (added.get() + 3, 2));
}

#[tokio::test]
async fn a_stale_route_gives_way_after_a_restart_and_a_restored_copy_leaves_production_s_alone() {
    let rig = Rig::on(Bed::start(rbac::openstack_ccm()).await).await;
    let address = |server| format!("192.0.2.1{server}");
    for n in 1..=8 {
        rig.region(|region| region.add_server(Server::new(&format!("node-{n}")).ip(&address(n))));
    }
    let config = format!("[Route]\nrouter-id = {}", rig.net.router_id);
    // A route counts only together with its pair, and a pair with no route shows as an extra line.
    let both = |region: &mut Region| {
        let (routes, pairs) = (routes(region), pairs(region));
        if routes == pairs { routes } else { [routes, pairs].concat() }
    };
    Drill { bed: &rig.bed, launch: &|| rig.launch(&config), address, routes: &|| rig.region(both) }
        .run()
        .await;
}

#[tokio::test]
async fn another_project_s_cloud_conf_changes_no_route_there_and_deletes_no_node_before_or_after_a_restart() {
    let rig = Rig::start().await;
    rig.give_cidrs("a", &["198.18.1.0/24"]).await;
    let kubemoor = rig.route();
    rig.is_routed("a").await;
    rig.bed.synced("b").await;

    // The other project has a router of its own, and a server with Node a's name and address.
    let router = rig.sim.edit(|cloud| {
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
    let config = rig.config(&format!("[Route]\nrouter-id = {router}"));
    let config = config.replace(&format!("tenant-name = {PROJECT_NAME}"), "tenant-name = other");
    let before = (rig.region(routes), rig.region(pairs));
    rig.bed.write("config", &config);
    rig.bed.finding("a", "InstanceMissing", &[]).await;
    rig.bed.set_ready("a", Ready::Unknown).await;
    rig.give_cidrs("b", &["198.18.2.0/24"]).await;
    let assert_nothing_is_done = async |kubemoor: Controller| {
        kubemoor.periods(12).await;
        rig.bed.finding("b", "CloudMisconfigured", &["see no Node's server", "router \"theirs\""]).await;
        rig.bed.finding("a", "DeletionUnproven", &[]).await;
        assert_eq!((rig.region(routes), rig.region(pairs)), before);
    };
    assert_nothing_is_done(kubemoor).await;
    let launch = rig.bed.launch("openstack", &config).arg("--leader-elect=false");
    assert_nothing_is_done(launch.arg("--cluster-cidr=198.18.0.0/16").start()).await;
}
