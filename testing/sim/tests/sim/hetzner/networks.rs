//! Routes, and a balancer's place in a network.

use kubemoor_sim::hetzner::{LoadBalancer, NETWORK_ID, Network, Subnet};
use serde_json::json;

use super::{ID, act, apply, error, invalid_field, shown, start, with_balancer};
use crate::client::{Answer, Api};

fn network() -> Network {
    Network::new("backend", "10.0.0.0/8").subnets([
        Subnet::cloud("10.0.0.0/30"),
        Subnet::vswitch("10.0.1.0/24"),
        Subnet::cloud("10.0.2.0/24"),
        Subnet::cloud("10.0.3.0/24").in_zone("us-east"),
    ])
}

async fn route(api: &Api, action: &str, destination: &str, gateway: &str) -> Answer {
    let body = json!({"destination": destination, "gateway": gateway});
    api.post(&format!("/networks/5/actions/{action}_route"), &body).await
}

#[tokio::test]
async fn a_route_must_keep_the_rules() {
    let (sim, api) = start(0).await;
    sim.edit(|hetzner| hetzner.project().networks.insert(5, network().route("10.244.0.0/24", "10.0.2.2")));
    assert_eq!(route(&api, "add", "0.0.0.0/0", "10.0.2.2").await.status, 201);
    assert_eq!(route(&api, "add", "192.168.0.0/24", "10.0.2.2").await.status, 201);
    for destination in [
        "10.244.0.0/24",
        "10.244.0.0/16",
        "10.0.2.128/25",
        "0.0.0.0/0",
        "100.64.0.0/24",
        "172.31.0.0/16",
        "10.9.0.1/24",
        "10.9.0.0/33",
        "fd00::/64",
    ] {
        assert_eq!(invalid_field(&route(&api, "add", destination, "10.0.2.2").await), "destination");
    }
    for gateway in ["10.0.0.1", "10.0.1.2", "172.31.1.1", "192.0.2.1", ""] {
        assert_eq!(invalid_field(&route(&api, "add", "10.9.0.0/24", gateway).await), "gateway");
    }
}

#[tokio::test]
async fn routes_are_limited_and_deleted_by_both_fields() {
    let (sim, api) = start(0).await;
    let full = (0..100).fold(network(), |it, n| it.route(&format!("10.244.{n}.0/24"), "10.0.2.2"));
    sim.edit(|hetzner| hetzner.project().networks.insert(5, full));
    assert_eq!(error(&route(&api, "add", "10.9.0.0/24", "10.0.2.3").await), (403, "forbidden"));
    assert_eq!(error(&route(&api, "delete", "10.244.0.0/24", "10.0.2.3").await), (404, "not_found"));
    assert_eq!(route(&api, "delete", "10.244.0.0/24", "10.0.2.2").await.status, 201);
    assert_eq!(route(&api, "add", "10.9.0.0/24", "10.0.2.3").await.status, 201);
    let last = api.get("/networks/5").await.json["network"]["routes"][99].take();
    assert_eq!(last, json!({"destination": "10.9.0.0/24", "gateway": "10.0.2.3"}));
}

#[tokio::test]
async fn a_balancer_gets_a_free_address_in_a_cloud_subnet_of_one_network() {
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| {
        hetzner.project().networks.insert(5, network());
        hetzner.project().load_balancers.insert(8, LoadBalancer::new("other").private_ip(5, "10.0.0.2"));
    });
    for (body, code) in [
        (json!({"network": 5, "ip": "10.0.0.1"}), "ip_not_available"),
        (json!({"network": 5, "ip": "10.0.0.2"}), "ip_not_available"),
        (json!({"network": 5, "ip": "10.0.1.2"}), "ip_not_available"),
        (json!({"network": NETWORK_ID, "ip": "198.19.0.2"}), "ip_not_available"),
        (json!({"network": 5, "ip_range": "10.0.0.0/30"}), "no_subnet_available"),
        (json!({"network": 5, "ip_range": "10.0.3.0/24"}), "no_subnet_available"),
        (json!({"network": 5, "ip_range": "10.0.0.0/30", "ip": "10.0.2.9"}), "invalid_input"),
    ] {
        assert_eq!(error(&act(&api, "attach_to_network", body.clone()).await), (422, code), "{body}");
    }
    apply(&api, "attach_to_network", json!({"network": 5, "ip": "10.0.2.9"})).await;
    assert_eq!(shown(&api).await["private_net"], json!([{"network": 5, "ip": "10.0.2.9"}]));
    assert_eq!(api.get("/networks/5").await.json["network"]["load_balancers"], json!([ID, 8]));

    let other = json!({"network": NETWORK_ID});
    assert_eq!(
        error(&act(&api, "attach_to_network", other.clone()).await).1,
        "load_balancer_already_attached"
    );
    assert_eq!(
        error(&act(&api, "detach_from_network", other).await).1,
        "load_balancer_not_attached_to_network"
    );
}
