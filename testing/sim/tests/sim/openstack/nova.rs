//! Servers, flavors, microversions and cells.

use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{Flavor, PROJECT_ID, Server, USER_ID};
use serde_json::{Value, json};

use super::{Cloud, pages};

#[tokio::test]
async fn a_servers_shape_follows_the_microversion() {
    let cloud = Cloud::start(0).await;
    let path = format!("/servers/{}", cloud.add(Server::new("a").tag("k8s").from_volume()));
    for (microversion, expected) in [
        ("2.1", json!([null, "1", null])),
        ("2.26", json!([["k8s"], "1", null])),
        ("2.47", json!([["k8s"], null, "m1.small"])),
    ] {
        let server = &cloud.nova_at(microversion).get(&path).await.json["server"];
        assert_eq!(
            json!([server["tags"], server["flavor"]["id"], server["flavor"]["original_name"]]),
            expected
        );
        assert_eq!(server["image"], "");
    }
}

#[tokio::test]
async fn an_old_nova_refuses_new_microversions_and_knows_one_header() {
    let cloud = Cloud::start(0).await;
    cloud.sim.edit(|cloud| cloud.region().max_microversion = 25);
    assert_eq!(cloud.nova.get("").await.json["version"]["version"], "2.25");

    let ignored = cloud.nova_at("2.69").get("/servers").await;
    assert_eq!((ignored.status, ignored.header("x-openstack-nova-api-version")), (200, Some("2.1")));
    for (asked, status) in [("2.25", 200), ("latest", 200), ("2.26", 406), ("two", 400)] {
        assert_eq!(
            cloud.nova.with("x-openstack-nova-api-version", asked).get("/servers").await.status,
            status
        );
    }
}

#[tokio::test]
async fn every_full_page_links_to_the_next() {
    let cloud = Cloud::start(0).await;
    for (second, name) in (0..).zip(["a", "b", "c", "d"]) {
        cloud.add(Server { created: jiff::Timestamp::from_second(second).unwrap(), ..Server::new(name) });
    }
    cloud.sim.edit(|cloud| cloud.region().nova_page_size = 2);
    let pages = pages(&cloud.nova, "/servers/detail?limit=3", "servers").await;
    let names: Value = pages.iter().map(|page| page.column("servers", "name")).collect();
    assert_eq!(names, json!([["d", "c"], ["b", "a"], []]));
    assert_eq!(cloud.nova.get("/servers/detail?marker=gone").await.json["badRequest"]["code"], 400);

    cloud.sim.inject(Fault::empty_list());
    assert_eq!(cloud.nova.get("/servers/detail").await.json, json!({"servers": []}));
}

#[tokio::test]
async fn the_name_filter_is_an_unanchored_regular_expression() {
    let cloud = Cloud::start(10).await;
    for (pattern, hits) in [("node-1", 2), ("^node-1$", 1), ("^NODE.1$", 1)] {
        let answer = cloud.nova.get(&format!("/servers/detail?name={pattern}")).await;
        assert_eq!(answer.json["servers"].as_array().unwrap().len(), hits, "{pattern}");
    }
    assert_eq!(cloud.nova.get("/servers/detail?name=(").await.status, 400);
}

#[tokio::test]
async fn another_projects_server_is_not_found_except_by_an_administrator() {
    let cloud = Cloud::start(0).await;
    let other = cloud.sim.edit(|cloud| cloud.identity.add_project("other"));
    let path = format!("/servers/{}", cloud.add(Server::new("a").project(&other)));
    assert_eq!(cloud.nova.get(&path).await.json["itemNotFound"]["code"], 404);
    assert_eq!(cloud.nova.get(&format!("/{other}{path}")).await.status, 400);
    assert_eq!(cloud.nova.get("/servers?all_tenants=1").await.status, 403);

    cloud.sim.edit(|cloud| cloud.identity.users.get_mut(USER_ID).unwrap().admin = true);
    assert_eq!(cloud.nova.get(&path).await.status, 200);
    assert_eq!(cloud.nova.get("/servers").await.json["servers"], json!([]));
    assert_eq!(cloud.nova.get("/servers?all_tenants=1").await.column("servers", "name"), json!(["a"]));
}

#[tokio::test]
async fn a_server_outlives_its_deleted_or_private_flavor() {
    let cloud = Cloud::start(0).await;
    let id = cloud.add(Server::new("a").flavor(Flavor::new("old", "m0.large")));
    cloud.add(Server::new("b").flavor(Flavor::new("theirs", "gpu").private_to(&[])));
    cloud.add(Server::new("c").flavor(Flavor::new("our own", "big").private_to(&[PROJECT_ID])));
    cloud.sim.edit(|cloud| cloud.region().flavors.remove("old"));

    for (flavor, status) in [("old", 404), ("theirs", 404), ("our%20own", 200)] {
        assert_eq!(cloud.nova.get(&format!("/flavors/{flavor}")).await.status, status);
    }
    assert_eq!(cloud.nova.get("/flavors/detail").await.column("flavors", "name"), json!(["big"]));
    let server = cloud.nova_at("2.47").get(&format!("/servers/{id}")).await.json;
    assert_eq!(server["server"]["flavor"]["original_name"], "m0.large");
}

async fn with_a_down_cell() -> (Cloud, String) {
    let cloud = Cloud::start(1).await;
    let id = cloud.add(Server::new("cut-off").cell("cell2").ip("192.0.2.7"));
    cloud.sim.edit(|cloud| cloud.region().down_cells.insert("cell2".into()));
    (cloud, id)
}

#[tokio::test]
async fn a_down_cell_shows_in_a_list_only_from_2_69_and_with_no_query() {
    let (cloud, id) = with_a_down_cell().await;
    for (microversion, query, statuses) in [
        ("2.68", "", json!(["ACTIVE"])),
        ("2.69", "", json!(["UNKNOWN", "ACTIVE"])),
        ("2.69", "?limit=100", json!(["ACTIVE"])),
        ("2.69", "?name=.", json!(["ACTIVE"])),
    ] {
        let list = cloud.nova_at(microversion).get(&format!("/servers/detail{query}")).await;
        assert_eq!(list.column("servers", "status"), statuses, "{microversion} {query}");
    }
    assert_eq!(cloud.nova_at("2.69").get(&format!("/servers/detail?marker={id}")).await.status, 500);
}

#[tokio::test]
async fn a_server_in_a_down_cell_is_an_error_or_a_stub_but_never_a_404() {
    let (cloud, id) = with_a_down_cell().await;
    let path = format!("/servers/{id}");
    assert_eq!(cloud.nova_at("2.68").get(&path).await.json["computeFault"]["code"], 500);
    let stub = &cloud.nova_at("2.69").get(&path).await.json["server"];
    assert_eq!((&stub["status"], stub.get("name"), stub.get("addresses")), (&json!("UNKNOWN"), None, None));

    cloud.sim.edit(|cloud| cloud.region().servers.get_mut(&id).unwrap().project_id = "other".into());
    assert_eq!(cloud.nova_at("2.69").get(&path).await.status, 403);
}
