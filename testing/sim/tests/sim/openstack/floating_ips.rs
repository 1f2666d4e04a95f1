//! Subnets, external networks and floating IPs.

use kubemoor_sim::openstack::{Server, Subnet};
use serde_json::{Value, json};

use super::project::{Project, assert_refused, created, delete, put, with};
use crate::client::Answer;

async fn create(project: &Project, more: Value) -> Answer {
    let body = with(json!({"floating_network_id": project.ids.external_network_id}), more);
    project.cloud.neutron.post("/floatingips", &json!({"floatingip": body})).await
}

#[tokio::test]
async fn a_servers_address_is_always_in_a_subnet() {
    let project = Project::start().await;
    project.cloud.add(Server::new("a").ip("192.0.2.7").ip("2001:db8::7"));
    let neutron = &project.cloud.neutron;
    let fixed_ips =
        neutron.get("/ports?device_owner=compute:nova").await.json["ports"][0]["fixed_ips"].take();
    assert_eq!(fixed_ips[0]["subnet_id"], project.ids.subnet_id);
    let subnet = neutron.get(&format!("/subnets/{}", fixed_ips[1]["subnet_id"].as_str().unwrap())).await;
    assert_eq!(subnet.json["subnet"]["cidr"], "2001:db8::/64");
}

#[tokio::test]
async fn external_subnets_are_found_by_tag_unless_they_are_hidden() {
    let project = Project::start().await;
    let (neutron, network_id) = (&project.cloud.neutron, &project.ids.external_network_id);
    project.edit(|region| region.add_subnet(Subnet::new("lb", network_id, "198.51.100.0/24").tag("a")));
    let names = async |query: &str| {
        neutron.get(&format!("/subnets?network_id={network_id}&{query}")).await.column("subnets", "name")
    };
    assert_eq!(names("tags-any=a,b").await, json!(["lb"]));
    assert_eq!(names("tags=a,b").await, json!([]));
    assert_eq!(names("not-tags-any=a,b").await, json!(["public-subnet"]));
    assert_eq!(names("not-tags=a,b&name=lb").await, json!(["lb"]));

    project.edit(|region| region.neutron.external_subnets_visible = false);
    assert_eq!(names("").await, json!([]));
    assert_eq!(
        neutron.get("/networks?router:external=true").await.column("networks", "id"),
        json!([network_id])
    );
    created(&create(&project, json!({"subnet_id": project.ids.external_subnet_id})).await);
}

#[tokio::test]
async fn allocation_follows_policy_and_runs_out() {
    let project = Project::start().await;
    let chosen = json!({"floating_ip_address": "203.0.113.9"});
    assert_refused(&create(&project, chosen.clone()).await, 403, "PolicyNotAuthorized");
    project.edit(|region| region.neutron.users_choose_floating_ips = true);
    created(&create(&project, chosen.clone()).await);
    assert_refused(&create(&project, chosen).await, 409, "IpAddressAlreadyAllocated");
    assert_refused(
        &create(&project, json!({"floating_network_id": project.ids.network_id})).await,
        400,
        "not a valid external",
    );

    project.edit(|region| {
        region.subnets.get_mut(&project.ids.external_subnet_id).unwrap().exhausted = true;
        region.add_subnet(Subnet::new("small", &project.ids.external_network_id, "198.51.100.0/30"));
    });
    assert_eq!(create(&project, json!({})).await.json["floatingip"]["floating_ip_address"], "198.51.100.2");
    assert_refused(&create(&project, json!({})).await, 409, "IpAddressGenerationFailure");
    project.edit(|region| region.neutron.floating_ip_quota = Some(2));
    assert_refused(&create(&project, json!({})).await, 409, "OverQuota");
}

#[tokio::test]
async fn a_routed_ipv4_address_has_one_floating_ip() {
    let project = Project::start().await;
    let (neutron, a, b) =
        (&project.cloud.neutron, project.add_port("192.0.2.7"), project.add_port("192.0.2.8"));
    let id = created(&create(&project, json!({"port_id": a})).await);
    for (port_id, status, words) in [
        (a, 409, "FloatingIPPortAlreadyAssociated"),
        (project.add_port("2001:db8::7"), 400, "no fixed IPv4"),
        (project.add_port("198.51.100.7"), 404, "ExternalGatewayForFloatingIPNotFound"),
    ] {
        assert_refused(&create(&project, json!({"port_id": port_id})).await, status, words);
    }
    let path = format!("/floatingips/{id}");
    for (update, port_id) in [
        (json!({"port_id": b}), json!(b)),
        (json!({"description": "kept"}), json!(b)),
        (json!({"port_id": null}), Value::Null),
    ] {
        assert_eq!(
            put(neutron, &path, json!({"floatingip": update})).await.json["floatingip"]["port_id"],
            port_id
        );
    }
    assert_eq!(neutron.get("/floatingips?description=kept").await.column("floatingips", "id"), json!([id]));
    assert_eq!([delete(neutron, &path).await.status, delete(neutron, &path).await.status], [204, 404]);
}
