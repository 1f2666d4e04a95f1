//! Targets and their health.

use kubemoor_sim::hetzner::{
    Listener, LoadBalancer, NETWORK_ID, RobotServer, Server, Subnet, Target, TargetKind,
};
use serde_json::{Value, json};

use super::{ID, act, apply, error, invalid_field, server, shown, with_balancer};

fn ip(address: &str) -> Value {
    json!({"type": "ip", "ip": {"ip": address}})
}

#[tokio::test]
async fn a_server_must_be_reachable_and_new() {
    let (sim, api) = with_balancer(LoadBalancer::new("web").target(Target::server(1001))).await;
    sim.edit(|hetzner| {
        hetzner.project().servers.extend([(1, Server::new("bare")), (2, Server::new("far").at("ash"))])
    });
    let add = async |id, is_private| act(&api, "add_target", server(id, is_private)).await;
    assert_eq!(error(&add(1002, true).await), (422, "load_balancer_not_attached_to_network"));
    apply(&api, "attach_to_network", json!({"network": NETWORK_ID})).await;
    assert_eq!(error(&add(1001, true).await), (422, "target_already_defined"));
    assert_eq!(error(&add(1, false).await), (422, "resolve_cloud_public_targets_error"));
    assert_eq!(error(&add(1, true).await), (422, "resolve_cloud_private_targets_error"));
    let private = act(&api, "add_target", ip("10.9.0.2")).await;
    assert_eq!(error(&private), (422, "network_has_no_vswitch_subnet"));
    assert_eq!([invalid_field(&add(2, false).await), invalid_field(&add(3, false).await)], ["server"; 2]);
    let absent = act(&api, "remove_target", server(1002, false)).await;
    assert_eq!(error(&absent), (404, "load_balancer_target_not_found"));
}

#[tokio::test]
async fn an_ip_is_a_robot_servers_or_behind_a_vswitch_and_detaching_drops_private_targets() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| {
        hetzner.robot.servers.insert(1, RobotServer::new("a").ipv4("198.18.9.1").ipv6_net("2001:db8:9::"));
        let subnets = [Subnet::cloud("198.19.0.0/24"), Subnet::vswitch("198.19.1.0/24")];
        hetzner.project().networks.get_mut(&NETWORK_ID).unwrap().subnets = subnets.into();
    });
    for (address, code) in [
        ("198.18.9.2", "ip_not_owned"),
        ("198.18.0.2", "cloud_resource_ip_not_allowed"),
        ("198.19.0.2", "cloud_resource_ip_not_allowed"),
        ("198.19.1.2", "load_balancer_not_attached_to_network"),
        ("nonsense", "invalid_input"),
    ] {
        assert_eq!(error(&act(&api, "add_target", ip(address)).await), (422, code), "{address}");
    }
    apply(&api, "attach_to_network", json!({"network": NETWORK_ID})).await;
    assert_eq!(error(&act(&api, "add_target", ip("10.9.0.2")).await), (422, "ip_not_in_vswitch_subnet"));
    for target in [ip("198.18.9.1"), ip("2001:db8:9::1"), ip("198.19.1.2"), server(1001, true)] {
        apply(&api, "add_target", target).await;
    }
    apply(&api, "detach_from_network", json!({"network": NETWORK_ID})).await;
    let left = sim.edit(|hetzner| hetzner.project().load_balancers[&ID].targets.clone());
    assert_eq!(left, [Target::ip("198.18.9.1"), Target::ip("2001:db8:9::1")]);

    sim.edit(|hetzner| hetzner.robot_unavailable = true);
    assert_eq!(error(&act(&api, "add_target", ip("2001:db8:9::2")).await), (503, "robot_unavailable"));
}

#[tokio::test]
async fn a_selector_counts_as_its_servers() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| {
        hetzner.load_balancer_types.get_mut("lb11").unwrap().max_targets = 2;
        hetzner.project().servers.get_mut(&1003).unwrap().labels.insert("control".into(), String::new());
    });
    apply(&api, "add_target", json!({"type": "label_selector", "label_selector": {"selector": "!control"}}))
        .await;
    assert_eq!(shown(&api).await["targets"][0]["targets"][1]["server"]["id"], 1002);
    assert_eq!(api.get("/servers").await.column("servers", "load_balancers"), json!([[ID], [ID], []]));
    assert_eq!(error(&act(&api, "add_target", server(1003, false)).await), (403, "resource_limit_exceeded"));
}

#[tokio::test]
async fn health_is_by_listener_and_a_deleted_server_is_no_target() {
    let balancer = LoadBalancer::new("web").listener(80, Listener::tcp(1)).listener(443, Listener::tcp(2));
    let (sim, api) =
        with_balancer((1001..=1003).fold(balancer, |it, id| it.target(Target::server(id)))).await;
    sim.edit(|hetzner| {
        let project = hetzner.project();
        let target = project.load_balancer_named("web").unwrap().target_mut(&TargetKind::Server(1001));
        target.unwrap().health_by_port.insert(443, "unknown".into());
        project.servers.get_mut(&1002).unwrap().status = "off".into();
        project.servers.remove(&1003);
    });
    let targets = shown(&api).await["targets"].take();
    let health = |target: &Value| [0, 1].map(|n| target["health_status"][n]["status"].clone());
    let all: Vec<_> = targets.as_array().unwrap().iter().map(health).collect();
    assert_eq!(all, [["healthy", "unknown"], ["unhealthy", "unhealthy"]]);
}
