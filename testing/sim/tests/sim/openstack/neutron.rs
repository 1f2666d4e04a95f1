//! Ports and networks.

use kubemoor_sim::openstack::{PROJECT_ID, Server, USER_ID};
use serde_json::{Value, json};

use super::{Cloud, pages};
use crate::client::Answer;

fn addresses(list: &Answer) -> Vec<&str> {
    let fixed_ips =
        list.json["ports"].as_array().unwrap().iter().flat_map(|port| port["fixed_ips"].as_array().unwrap());
    let mut addresses: Vec<_> = fixed_ips.map(|fixed| fixed["ip_address"].as_str().unwrap()).collect();
    addresses.sort_unstable();
    addresses
}

#[tokio::test]
async fn a_servers_ports_hold_its_fixed_addresses_and_go_with_it() {
    let cloud = Cloud::start(2).await;
    let server = Server::new("a").ip("192.0.2.7").ip("2001:db8::7").ip_on("storage", "198.51.100.7");
    let id = cloud.add(server.floating_ip("203.0.113.7"));
    let ports = cloud.neutron.get(&format!("/ports?device_id={id}")).await;
    assert_eq!(ports.column("ports", "status"), json!(["ACTIVE", "ACTIVE"]));
    assert_eq!(addresses(&ports), ["192.0.2.7", "198.51.100.7", "2001:db8::7"]);

    cloud.sim.edit(|cloud| cloud.region().remove_server(&id));
    assert_eq!(addresses(&cloud.neutron.get("/ports").await), ["198.19.0.2", "198.19.0.3"]);
}

#[tokio::test]
async fn filters_combine_and_unknown_ones_are_refused() {
    let cloud = Cloud::start(2).await;
    let (a, b) = (cloud.add(Server::new("a").ip("192.0.2.1")), cloud.add(Server::new("b").ip("192.0.2.2")));
    let port = cloud.sim.edit(|cloud| {
        let ports = &mut cloud.region().ports;
        let port = ports.of_device(&b).remove(0);
        ports.edit(&port, |port| port.status = "DOWN".into());
        port
    });
    for (query, expected) in [
        (format!("device_id={a}&device_id={b}"), &["192.0.2.1", "192.0.2.2"][..]),
        (format!("device_id={a}&device_id={b}&status=ACTIVE"), &["192.0.2.1"]),
        (format!("id={port}"), &["192.0.2.2"]),
        (format!("id={port}&device_id={a}"), &[]),
        ("fixed_ips=ip_address=192.0.2.1".into(), &["192.0.2.1"]),
    ] {
        assert_eq!(addresses(&cloud.neutron.get(&format!("/ports?{query}")).await), expected, "{query}");
    }
    assert_eq!(cloud.neutron.get("/ports?server_id=1").await.json["NeutronError"]["type"], "HTTPBadRequest");
    assert_eq!(
        cloud.neutron.get(&format!("/ports?{}", format!("device_id={a}&").repeat(200))).await.status,
        414
    );
}

#[tokio::test]
async fn pages_cover_every_port_even_when_fields_hides_the_id() {
    let cloud = Cloud::start(5).await;
    cloud.sim.edit(|cloud| cloud.region().neutron_page_size = Some(2));
    let pages = pages(&cloud.neutron, "/ports?fields=fixed_ips", "ports").await;
    assert_eq!(pages[0].json["ports"][0].as_object().unwrap().len(), 1);
    let mut all: Vec<_> = pages.iter().flat_map(addresses).collect();
    all.sort_unstable();
    assert_eq!(
        (pages.len(), all),
        (3, vec!["198.19.0.2", "198.19.0.3", "198.19.0.4", "198.19.0.5", "198.19.0.6"])
    );

    let previous = pages[2].json["ports_links"][0]["href"].as_str().unwrap();
    assert_eq!(cloud.neutron.get(previous).await.json["ports"], pages[1].json["ports"]);

    assert_eq!(cloud.neutron.get("/ports?marker=gone").await.status, 404);
    let groups = cloud.neutron.get("/security-groups?marker=gone").await;
    assert_eq!(groups.column("security_groups", "name"), json!(["default"]));
}

#[tokio::test]
async fn an_administrator_lists_all_projects_unless_one_is_named() {
    let cloud = Cloud::start(1).await;
    cloud.add(Server::new("theirs").project("other").ip("192.0.2.9"));
    assert_eq!(addresses(&cloud.neutron.get("/ports").await), ["198.19.0.2"]);
    assert_eq!(cloud.neutron.get("/networks").await.column("networks", "project_id"), json!([PROJECT_ID]));

    cloud.sim.edit(|cloud| cloud.identity.users.get_mut(USER_ID).unwrap().admin = true);
    assert_eq!(addresses(&cloud.neutron.get("/ports").await), ["192.0.2.9", "198.19.0.2"]);
    assert_eq!(
        addresses(&cloud.neutron.get(&format!("/ports?project_id={PROJECT_ID}")).await),
        ["198.19.0.2"]
    );
}

#[tokio::test]
async fn a_subport_is_reached_only_through_its_trunk() {
    let cloud = Cloud::start(0).await;
    let id = cloud.add(Server::new("a").ip("192.0.2.7"));
    let subport_id =
        cloud.sim.edit(|cloud| cloud.region().add_subport(&id, "vlan", "198.51.100.7", 42)).unwrap();
    assert!(!cloud.nova.get(&format!("/servers/{id}")).await.text.contains("198.51.100.7"));

    let parents = cloud.neutron.get(&format!("/ports?device_id={id}")).await;
    assert_eq!(addresses(&parents), ["192.0.2.7"]);
    let listed = &parents.json["ports"][0]["trunk_details"]["sub_ports"][0];
    assert_eq!((&listed["port_id"], &listed["segmentation_id"]), (&Value::from(&*subport_id), &json!(42)));

    let subport = &cloud.neutron.get(&format!("/ports/{subport_id}")).await.json["port"];
    let network = cloud.neutron.get(&format!("/networks/{}", subport["network_id"].as_str().unwrap())).await;
    assert_eq!(network.json["network"]["name"], "vlan");
}
