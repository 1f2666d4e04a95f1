//! Routers' routes and ports' allowed address pairs.

use serde_json::{Value, json};

use super::project::{Project, assert_refused, put};

fn routes(routes: &[(&str, &str)]) -> Value {
    let entry =
        |(destination, nexthop): &(&str, &str)| json!({"destination": destination, "nexthop": nexthop});
    json!({"router": {"routes": Value::from_iter(routes.iter().map(entry))}})
}

const A: (&str, &str) = ("10.244.0.0/24", "192.0.2.10");
const B: (&str, &str) = ("10.244.1.0/24", "192.0.2.11");

#[tokio::test]
async fn atomic_changes_can_be_repeated_and_need_their_extension() {
    let project = Project::start().await;
    let (neutron, router) = (&project.cloud.neutron, format!("/routers/{}", project.ids.router_id));
    for (action, given, left) in [
        ("add", &[A][..], &[A][..]),
        ("add", &[A, B], &[A, B]),
        ("remove", &[A], &[B]),
        ("remove", &[A], &[B]),
    ] {
        let answer = put(neutron, &format!("{router}/{action}_extraroutes"), routes(given)).await;
        assert_eq!(answer.json["router"]["routes"], routes(left)["router"]["routes"]);
    }
    assert_eq!(neutron.get("/extensions/extraroute-atomic").await.status, 200);
    project.edit(|region| region.neutron.extensions.remove("extraroute-atomic"));
    assert!(!neutron.get("/extensions").await.text.contains("extraroute-atomic"));
    assert_eq!(neutron.get("/extensions/extraroute-atomic").await.json["code"], "404 Not Found");
    assert_eq!(put(neutron, &format!("{router}/add_extraroutes"), routes(&[A])).await.status, 404);
    project.edit(|region| region.neutron.extensions.remove("extraroute"));
    assert_refused(&put(neutron, &router, routes(&[A])).await, 400, "Unrecognized");
}

#[tokio::test]
async fn routes_are_checked_and_limited() {
    let project = Project::start().await;
    let (neutron, router) = (&project.cloud.neutron, format!("/routers/{}", project.ids.router_id));
    let interface = neutron.get(&format!("/ports?device_id={}", project.ids.router_id)).await;
    assert_eq!(interface.column("ports", "device_owner"), json!(["network:router_interface"]));
    project.edit(|region| region.neutron.max_routes = 1);
    for (given, words) in [
        (&[(A.0, "198.51.100.1")][..], "not connected"),
        (&[(A.0, "192.0.2.1")], "used by router"),
        (&[("10.244.0.1/24", A.1)], "not a recognized CIDR"),
        (&[A, A], "Duplicate"),
        (&[A, B], "RoutesExhausted"),
    ] {
        assert_refused(&put(neutron, &router, routes(given)).await, 400, words);
    }
    project.edit(|region| region.neutron.max_routes_is_quota = true);
    assert_refused(&put(neutron, &router, routes(&[A, B])).await, 409, "OverQuota");
}

#[tokio::test]
async fn a_stale_revision_loses() {
    let project = Project::start().await;
    let neutron = project.cloud.neutron.with("if-match", "revision_number=1");
    for (path, body) in [
        (format!("/routers/{}", project.ids.router_id), routes(&[A])),
        (format!("/ports/{}", project.add_port("192.0.2.10")), json!({"port": {"name": "a"}})),
    ] {
        assert_eq!(put(&neutron, &path, body.clone()).await.status, 200);
        assert_refused(&put(&neutron, &path, body).await, 412, "current revision is 2");
    }
}

#[tokio::test]
async fn address_pairs_are_limited_and_need_port_security() {
    let project = Project::start().await;
    let port_id = project.add_port("192.0.2.10");
    let set = async |ips: &[&str]| {
        let pairs: Value = ips.iter().map(|ip| json!({"ip_address": ip})).collect();
        put(
            &project.cloud.neutron,
            &format!("/ports/{port_id}"),
            json!({"port": {"allowed_address_pairs": pairs}}),
        )
        .await
    };
    let port = set(&[A.0]).await.json["port"].take();
    assert_eq!(
        port["allowed_address_pairs"],
        json!([{"ip_address": A.0, "mac_address": port["mac_address"]}])
    );
    assert_refused(&set(&[A.0, A.0]).await, 400, "DuplicateAddressPair");
    assert_refused(&set(&[A.0; 11]).await, 400, "AllowedAddressPairExhausted");
    project.edit(|region| region.ports.edit(&port_id, |port| port.port_security_enabled = false));
    assert_refused(&set(&[B.0]).await, 409, "AddressPairAndPortSecurityRequired");
    project
        .edit(|region| region.networks.get_mut(&project.ids.network_id).unwrap().project_id = "other".into());
    assert_refused(&set(&[B.0]).await, 403, "PolicyNotAuthorized");
}
