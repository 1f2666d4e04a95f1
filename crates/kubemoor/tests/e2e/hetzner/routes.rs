use kubemoor_sim::Fault;
use kubemoor_sim::hetzner::{NETWORK_ID, NETWORK_NAME, Network, RobotServer, Route, Subnet, TOKEN};
use kubemoor_testbed::fixtures::Ready;

use super::drill::Drill;
use super::*;

fn routing(k8s: &TestCluster, sim: &HetznerSim) -> Launch {
    launch(k8s, sim).env("HCLOUD_NETWORK", NETWORK_NAME).arg("--cluster-cidr=10.244.0.0/16")
}

fn edit<T>(sim: &HetznerSim, change: impl FnOnce(&mut Network) -> T) -> T {
    sim.edit(|hetzner| change(hetzner.project().networks.get_mut(&NETWORK_ID).unwrap()))
}

/// Server `n` has the address 198.19.0.`n + 1`.
fn route(third_octet: u8, server: u8) -> Route {
    Route::new(&format!("10.244.{third_octet}.0/24"), &format!("198.19.0.{}", server + 1))
}

async fn has_routes(sim: &HetznerSim, expected: &[Route]) {
    let routes = |project: &mut Project| project.networks[&NETWORK_ID].routes.iter().cloned().collect();
    until(sim, expected.iter().cloned().collect::<std::collections::BTreeSet<_>>(), routes).await;
}

fn with_pods(n: u8) -> NodeBuilder {
    joining(&format!("node-{n}")).pod_cidr(format!("10.244.{n}.0/24"))
}

async fn routed(k8s: &TestCluster, name: &str) {
    k8s.until(name, "routed", |node| node.network_unavailable == "False RouteCreated" && node.is_synced)
        .await;
}

#[tokio::test]
async fn routes_follow_the_nodes_are_restored_and_leave_those_of_others_alone() {
    let (k8s, sim) = start(4).await;
    let (outside, of_other_cluster) = (Route::new("10.9.0.0/24", "198.19.0.99"), route(40, 4));
    // One leads to the wrong Node, and one to no server at all.
    edit(&sim, |network| {
        network.routes = vec![outside.clone(), of_other_cluster.clone(), route(1, 2), route(50, 50)]
    });
    k8s.add(with_pods(1)).await;
    k8s.add(with_pods(2)).await;
    let kubemoor = routing(&k8s, &sim).start();
    let all = [outside, of_other_cluster, route(1, 1), route(2, 2)];
    has_routes(&sim, &all).await;
    routed(&k8s, "node-1").await;
    routed(&k8s, "node-2").await;
    for name in ["node-1", "node-2"] {
        k8s.until(name, "the record", |node| node.annotations.contains_key("kubemoor.dev/routes")).await;
    }

    kubemoor.periods(2).await;
    let (node_writes, cloud_writes) = (k8s.writes(), sim.calls().writes);
    edit(&sim, |network| network.routes.retain(|one| *one != route(1, 1)));
    has_routes(&sim, &all).await;
    kubemoor.periods(2).await;
    assert_eq!(k8s.writes(), node_writes, "a route that is restored at once concerns no Node");
    sim.inject(Fault::empty_list().path("/servers"));
    kubemoor.periods(4).await;
    sim.clear_faults();
    assert_eq!(sim.calls().writes, cloud_writes + 1);

    sim.inject(Fault::status(500).path("/networks"));
    k8s.add(with_pods(3)).await;
    k8s.finding("node-3", "CloudBadAnswer", &["routes are left as they are"]).await;
    sim.clear_faults();
    routed(&k8s, "node-3").await;
    k8s.nodes.delete("node-3", &Default::default()).await.unwrap();

    // Its server lives on, but the other Node has a record of the route.
    k8s.nodes.delete("node-2", &Default::default()).await.unwrap();
    has_routes(&sim, &all[..3]).await;
}

#[tokio::test]
async fn a_node_that_gets_no_route_says_why_and_holds_up_no_other() {
    let (k8s, sim) = start(5).await;
    sim.edit(|hetzner| hetzner.robot.servers.insert(7, RobotServer::new("metal").ipv4("203.0.113.7")));
    edit(&sim, |network| {
        network.subnets = vec![Subnet::cloud("198.19.0.0/24"), Subnet::vswitch("198.19.1.0/24")];
        (network.routes, network.max_routes) = (vec![route(1, 5)], 3);
    });
    k8s.add(with_pods(1)).await;
    k8s.add(with_pods(2)).await;
    k8s.add(joining("node-3").pod_cidr("10.3.0.0/24")).await;
    k8s.add(joining("metal").address("InternalIP", "198.19.1.7").pod_cidr("10.244.7.0/24")).await;
    let kubemoor = sim
        .robot_env()
        .into_iter()
        .fold(routing(&k8s, &sim), |launch, (name, value)| launch.env(name, value))
        .start();

    routed(&k8s, "node-2").await;
    let blocked = k8s.finding("node-1", "RouteBlocked", &["server \"node-5\", which is no Ready Node"]).await;
    assert_eq!(blocked.network_unavailable, "True NoRouteCreated");
    assert_eq!(k8s.finding("metal", "RouteSkipped", &["Robot"]).await.network_unavailable, "");
    k8s.finding("node-3", "ClusterCIDRMisconfigured", &["10.3.0.0/24"]).await;
    k8s.until("node-3", "routed", |node| node.network_unavailable == "False RouteCreated").await;
    k8s.add(with_pods(4)).await;
    let refused = k8s.finding("node-4", "FailedToCreateRoute", &["route limit reached"]).await;
    assert_eq!(refused.network_unavailable, "True NoRouteCreated");

    edit(&sim, |network| network.max_routes = 100);
    sim.inject(Fault::status(403).path("delete_route"));
    sim.edit(|hetzner| hetzner.project().servers.remove(&1005));
    kubemoor.logs("FailedToDeleteRoute").await;
    sim.clear_faults();
    routed(&k8s, "node-1").await;
    routed(&k8s, "node-4").await;

    // A route that Kubemoor made goes with its Node, even outside --cluster-cidr.
    let has_record = |node: &crate::harness::Seen| {
        node.annotations.get("kubemoor.dev/routes").is_some_and(|all| all.contains("10.3.0.0"))
    };
    k8s.until("node-2", "the record", has_record).await;
    k8s.nodes.delete("node-3", &Default::default()).await.unwrap();
    has_routes(&sim, &[route(1, 1), route(2, 2), route(4, 4)]).await;
}

#[tokio::test]
async fn a_stale_route_gives_way_after_a_restart_and_a_restored_copy_leaves_production_s_alone() {
    let (k8s, sim) = start(8).await;
    let line = |route: &Route| format!("{} via {}", route.destination, route.gateway);
    Drill {
        k8s: &k8s,
        launch: &|| launch(&k8s, &sim).env("HCLOUD_NETWORK", NETWORK_NAME),
        address: |server| format!("198.19.0.{}", server + 1),
        routes: &|| edit(&sim, |network| network.routes.iter().map(line).collect()),
    }
    .run()
    .await;
}

#[tokio::test]
async fn the_token_of_a_twin_project_routes_binds_and_deletes_nothing_before_or_after_a_restart() {
    let (k8s, sim) = start(5).await;
    // The same names, network and addresses, as when staging is made from the same template.
    let theirs = vec![route(9, 1), route(50, 50)];
    sim.edit(|hetzner| {
        let servers =
            hetzner.project().servers.iter().map(|(id, server)| (id + 1000, server.clone())).collect();
        let network = Network { routes: theirs.clone(), ..hetzner.project().networks[&NETWORK_ID].clone() };
        let twin = Project { servers, networks: [(NETWORK_ID, network)].into(), ..Project::new("staging") };
        hetzner.projects.insert("staging".into(), twin);
    });
    let file = k8s.write("token", TOKEN);
    let start = || {
        let launch = routing(&k8s, &sim).arg("--leader-elect=false");
        launch.env("HCLOUD_TOKEN", "").env("HCLOUD_TOKEN_FILE", &file).start()
    };
    let kubemoor = start();
    for n in [1, 2] {
        k8s.add(with_pods(n)).await;
        routed(&k8s, &format!("node-{n}")).await;
    }

    k8s.write("token", "staging");
    k8s.finding("node-1", "InstanceMissing", &[]).await;
    sim.reset_calls();
    k8s.set_ready("node-2", Ready::Unknown).await;
    k8s.add(with_pods(3).address("InternalIP", "198.19.0.4")).await;
    let unmarked = |n: u8| {
        let node = NodeBuilder::new(format!("node-{n}")).provider_id(format!("hcloud://100{n}"));
        node.address("InternalIP", format!("198.19.0.{}", n + 1))
    };
    k8s.add(unmarked(4).pod_cidr("10.244.4.0/24")).await;
    k8s.add(unmarked(5).ready(Ready::Unknown)).await;
    let assert_nothing_is_done = async |kubemoor: crate::harness::Controller| {
        kubemoor.periods(12).await;
        let joining = k8s.finding("node-3", "ProviderIdWithheld", &["may be another project's"]).await;
        assert!(joining.provider_id.is_empty());
        k8s.finding("node-4", "CloudMisconfigured", &["see no Node's server", "no route is added"]).await;
        for name in ["node-2", "node-5"] {
            k8s.finding(name, "DeletionUnproven", &[]).await;
        }
        assert_eq!(k8s.node("node-1").await.network_unavailable, "False RouteCreated");
        assert_eq!(sim.calls().writes, 0);
    };
    assert_nothing_is_done(kubemoor).await;
    assert_nothing_is_done(start()).await;

    k8s.write("token", TOKEN);
    let _kubemoor = start();
    has_routes(&sim, &[1, 2, 3, 4].map(|n| route(n, n))).await;
    assert_eq!(k8s.synced("node-3").await.provider_id, "hcloud://1003");

    // Odd pod CIDRs and a damaged record cost only their own Nodes.
    k8s.nodes.delete("node-5", &Default::default()).await.unwrap();
    k8s.edit("node-1", serde_json::json!({"metadata": {"annotations": {"kubemoor.dev/routes": "["}}})).await;
    k8s.add(joining("node-5").pod_cidr("10.244.1.0/24")).await;
    k8s.finding("node-5", "RouteBlocked", &["it is the route of Node node-1"]).await;
    k8s.nodes.delete("node-5", &Default::default()).await.unwrap();
    k8s.add(joining("node-5").pod_cidr("0.0.0.0/0")).await;
    k8s.finding("node-5", "RouteBlocked", &["covers the subnet"]).await;
    routed(&k8s, "node-1").await;
    has_routes(&sim, &[1, 2, 3, 4].map(|n| route(n, n))).await;
}

#[tokio::test]
async fn a_refused_route_outside_the_network_is_explained_with_both_ranges() {
    let (k8s, sim) = start(1).await;
    k8s.add(joining("node-1").pod_cidr("100.64.1.0/24")).await;
    let _kubemoor = routing(&k8s, &sim).arg("--cluster-cidr=100.64.0.0/16").start();
    let range = edit(&sim, |network| network.ip_range.clone());
    let cause = format!("pod CIDR 100.64.1.0/24 lies outside the network's range, {range}");
    k8s.finding("node-1", "FailedToCreateRoute", &[&cause, "a --cluster-cidr inside"]).await;
}
