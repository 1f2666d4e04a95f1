use kubemoor_sim::hetzner::{NETWORK_ID, NETWORK_NAME, RobotServer, Server, Subnet};

use super::*;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[tokio::test]
async fn a_node_whose_provider_id_comes_late_joins_a_balancer_with_a_dead_service_s_uid() {
    let (k8s, sim) = cluster(2, 1).await;
    let old = LoadBalancer::new("web").label(GO_LABEL, "dead").target(Target::server(1001));
    sim.edit(|hetzner| hetzner.project().add_load_balancer(old));
    // Another controller initialises the Nodes, and only an event can wake this one.
    let _kubemoor = serving(&k8s, &sim).arg("--controllers=service").arg("--cloud-sync-period=1h").start();
    add_named(&k8s, "web").await;
    k8s.services().synced("web").await;

    k8s.add(NodeBuilder::new("node-2")).await;
    k8s.services().finding("web", "TargetLeftOut", &["node-2: it has no usable provider ID"]).await;
    k8s.edit("node-2", json!({ "spec": { "providerID": "hcloud://1002" } })).await;
    has_targets(&sim, "web", &[1001, 1002]).await;
    k8s.services().synced("web").await;
}

#[tokio::test]
async fn targets_follow_labels_and_the_autoscaler_with_one_write_for_each_change() {
    let (k8s, sim) = cluster(4, 0).await;
    k8s.add(in_service(1).label("tier", "edge")).await;
    let _kubemoor = serving(&k8s, &sim).arg("--cloud-sync-period=1h").start();
    let ports = json!({ "ports": [{ "name": "a", "port": 80 }, { "name": "b", "port": 443 }] });
    k8s.services()
        .add("web", annotations(json!({ "name": "web", "node-selector": "tier in (edge)" })), ports)
        .await;
    k8s.services().synced("web").await;
    sim.reset_calls();

    let late = ["node-2", "node-3", "node-4"];
    for name in late {
        k8s.add(joining(name)).await;
    }
    for name in late {
        k8s.synced(name).await;
        k8s.edit(name, json!({ "metadata": { "labels": { "tier": "edge" } } })).await;
    }
    has_targets(&sim, "web", &[1001, 1002, 1003, 1004]).await;

    let doomed = json!([{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }]);
    k8s.edit("node-2", json!({ "spec": { "taints": doomed } })).await;
    k8s.edit("node-3", json!({ "metadata": { "labels": { EXCLUDED: "" } } })).await;
    k8s.nodes.delete("node-4", &Default::default()).await.unwrap();
    has_targets(&sim, "web", &[1001]).await;
    k8s.edit("node-2", json!({ "spec": { "taints": null } })).await;
    k8s.edit("node-3", json!({ "metadata": { "labels": { EXCLUDED: "false" } } })).await;
    has_targets(&sim, "web", &[1001, 1002, 1003]).await;
    assert_eq!(sim.calls().writes, 3 + 3 + 2);
    assert_eq!(sim.calls().to("GET /certificates"), 0);
}

#[tokio::test]
async fn refused_surplus_excluded_and_unhealthy_nodes_are_named_while_the_others_are_served() {
    let (k8s, sim) = cluster(5, 4).await;
    sim.edit(|hetzner| {
        hetzner.load_balancer_types.get_mut("lb11").unwrap().max_targets = 3;
        // Kubemoor does not know this location's network zone, and leaves it to Hetzner to refuse the server.
        hetzner.project().servers.get_mut(&1002).unwrap().location = "us9".into();
        hetzner.project().servers.insert(1004, Server::new("node-4").ipv6("2001:db8:4::/64"));
    });
    let (services, _kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    add_named(&k8s, "web").await;
    services.finding("web", "UpdateLoadBalancerFailed", &["add Node node-2", "another network zone"]).await;
    let service = services.finding("web", "TargetLeftOut", &["node-4: its server has no public IPv4"]).await;
    assert_eq!((service.ingress.len(), balancer(&sim, "web").server_targets()), (2, [1001, 1003].into()));

    // The Node that is refused must not keep the last place from the next.
    k8s.add(in_service(5)).await;
    has_targets(&sim, "web", &[1001, 1003, 1005]).await;
    services.finding("web", "TargetLeftOut", &["node-2: the load balancer is full"]).await;

    edit(&sim, "web", |balancer| {
        balancer.target_mut(&TargetKind::Server(1003)).unwrap().health = "unhealthy".into()
    });
    services.finding("web", "TargetUnhealthy", &["unhealthy: node-3"]).await;

    for n in 1..=5 {
        k8s.edit(&format!("node-{n}"), json!({ "metadata": { "labels": { EXCLUDED: "true" } } })).await;
    }
    let all = "node-1, node-2, node-3, node-4, node-5: it has the label";
    assert_eq!(services.finding("web", "UnAvailableLoadBalancer", &[all]).await.ingress, service.ingress);
    has_targets(&sim, "web", &[]).await;
}

#[tokio::test]
async fn a_robot_server_is_a_target_by_its_address_and_follows_a_change_of_it() {
    let (k8s, sim) = cluster(1, 1).await;
    sim.edit(|hetzner| {
        hetzner.robot.servers.insert(7, RobotServer::new("metal").ipv4("203.0.113.7"));
        let subnets = [Subnet::cloud("198.19.0.0/24"), Subnet::vswitch("198.19.1.0/24")];
        hetzner.project().networks.get_mut(&NETWORK_ID).unwrap().subnets = subnets.into();
    });
    k8s.add(NodeBuilder::new("metal").provider_id("hrobot://7").address("InternalIP", "198.19.1.7")).await;
    let with_robot = sim
        .robot_env()
        .into_iter()
        .fold(serving(&k8s, &sim), |launch, (name, value)| launch.env(name, value));
    let _kubemoor = with_robot.env("HCLOUD_NETWORK", NETWORK_NAME).start();
    let has = async |expected: [Target; 2]| {
        let sorted = |balancer: &LoadBalancer| {
            let mut targets = balancer.targets.clone();
            targets.sort_by_key(|target| target.kind.clone());
            targets
        };
        has(&sim, "web", expected.into(), sorted).await;
    };
    add_named(&k8s, "web").await;
    has([Target::server(1001), Target::ip("203.0.113.7")]).await;

    k8s.services().annotate("web", annotations(json!({ "use-private-ip": "true" }))).await;
    has([Target::server(1001).private(), Target::ip("198.19.1.7")]).await;

    let moved = json!({ "status": { "addresses": [{ "type": "InternalIP", "address": "198.19.1.8" }] } });
    k8s.nodes.patch_status("metal", &Default::default(), &kube::api::Patch::Merge(moved)).await.unwrap();
    has([Target::server(1001).private(), Target::ip("198.19.1.8")]).await;
}

#[tokio::test]
async fn a_new_balancer_gets_its_listeners_and_targets_in_one_write() {
    let (k8s, sim) = cluster(30, 30).await;
    let _kubemoor = serving(&k8s, &sim).arg("--cloud-sync-period=1h").start();
    k8s.services().add("web", annotations(json!({ "name": "web", "type": "lb21" })), json!({})).await;
    k8s.services().synced("web").await;
    let made = balancer(&sim, "web");
    assert_eq!((made.server_targets().len(), made.listeners.len(), sim.calls().writes), (30, 1, 1));
}

#[tokio::test]
async fn a_server_in_another_network_zone_is_left_out_and_never_offered() {
    let (k8s, sim) = cluster(2, 2).await;
    sim.edit(|hetzner| hetzner.project().servers.get_mut(&1002).unwrap().location = "ash".into());
    let kubemoor = serving(&k8s, &sim).start();
    add_named(&k8s, "web").await;
    let words = ["node-2", "in ash, of network zone us-east", "is in eu-central", "node-selector"];
    k8s.services().finding("web", "TargetLeftOut", &words).await;
    kubemoor.periods(2).await;
    assert_eq!(sim.calls().writes, 1);

    k8s.services()
        .annotate("web", annotations(json!({ "node-selector": "topology.kubernetes.io/region!=ash" })))
        .await;
    k8s.services().synced("web").await;
}
