//! Octavia's balancers: their addresses, their lock, and lists of them.

use std::time::Duration;

use kubemoor_sim::openstack::{FloatingIp, LockTime, PASSWORD, PROJECT_ID, Port, Region, Subnet, USER_ID};
use serde_json::{Value, json};

use super::pages;
use super::project::{Project, UNKNOWN_ID, assert_refused, created, delete, put, with};
use crate::client::Answer;

async fn create(project: &Project, more: Value) -> Answer {
    project.create("loadbalancer", with(json!({"vip_subnet_id": project.ids.subnet_id}), more)).await
}

async fn status(project: &Project, id: &str) -> Value {
    project.cloud.octavia.get(&format!("/loadbalancers/{id}")).await.json["loadbalancer"]["provisioning_status"].take()
}

fn nested_listener(port: u16, pool_name: &str) -> Value {
    let pool = json!({
        "name": pool_name,
        "protocol": "TCP",
        "lb_algorithm": "ROUND_ROBIN",
        "members": [{"address": "192.0.2.10", "protocol_port": 30080}],
        "healthmonitor": {"type": "HTTP", "delay": 5, "timeout": 3, "max_retries": 1},
    });
    json!({"protocol": "TCP", "protocol_port": port, "default_pool": pool})
}

#[tokio::test]
async fn a_nested_creation_is_pending_until_it_has_been_seen() {
    let project = Project::start().await;
    let body = json!({"vip_network_id": project.ids.network_id, "listeners": [nested_listener(80, "a")]});
    let answer = project.cloud.octavia.post("/loadbalancers", &json!({"loadbalancer": body})).await;
    let (id, pool) = (created(&answer), &answer.json["loadbalancer"]["pools"][0]);
    assert_eq!(pool["members"][0]["provisioning_status"], "PENDING_CREATE");
    assert_eq!(pool["healthmonitor"]["url_path"], "/");
    assert_eq!([status(&project, &id).await, status(&project, &id).await], ["PENDING_CREATE", "ACTIVE"]);
    assert_eq!(project.stored(&id).pool_on(80).unwrap().members[0].meta.operating_status, "ONLINE");
}

#[tokio::test]
async fn a_refused_nested_creation_leaves_only_its_port_behind() {
    let project = Project::start().await;
    let listeners = json!([nested_listener(80, "a"), nested_listener(81, "a")]);
    assert_refused(
        &create(&project, json!({"vip_address": "192.0.2.50", "listeners": listeners})).await,
        400,
        "must be unique",
    );
    assert!(project.edit(|region| region.balancers.is_empty()));
    assert_refused(&create(&project, json!({"vip_address": "192.0.2.50"})).await, 409, "already allocated");
    assert_refused(
        &create(&project, json!({"listeners": [nested_listener(80, "")]})).await,
        400,
        "must be named",
    );
}

#[tokio::test]
async fn the_lock_covers_the_whole_balancer_and_lasts_as_set() {
    let project = Project::start().await;
    let (octavia, (id, pool_id)) = (&project.cloud.octavia, project.add_web("amphora"));
    let (path, rename) = (format!("/loadbalancers/{id}"), json!({"loadbalancer": {"name": "new"}}));
    assert_eq!(put(octavia, &path, rename.clone()).await.status, 200);
    octavia.get("/pools").await;
    assert_refused(&delete(octavia, &format!("/pools/{pool_id}")).await, 409, "is immutable");

    project.edit(|region| region.octavia.lock_time = LockTime::Forever);
    assert_eq!(put(octavia, &path, rename.clone()).await.status, 200);
    assert_refused(&put(octavia, &path, rename).await, 409, "Invalid state PENDING_UPDATE");
    assert_refused(&delete(octavia, &format!("{path}?cascade=true")).await, 409, "Invalid state");
    project.edit(|region| region.octavia.lock_time = LockTime::For(Duration::from_secs(3600)));
    assert_eq!(status(&project, &id).await, "PENDING_UPDATE");
    project.edit(|region| region.octavia.lock_time = LockTime::For(Duration::ZERO));
    assert_eq!(status(&project, &id).await, "ACTIVE");

    project.edit(|region| region.balancers.get_mut(&id).unwrap().hold("PENDING_UPDATE"));
    assert_eq!([status(&project, &id).await, status(&project, &id).await], ["PENDING_UPDATE"; 2]);
    project.edit(Region::finish_changes);
    assert_eq!(status(&project, &id).await, "ACTIVE");
}

#[tokio::test]
async fn a_balancer_in_error_can_only_be_deleted() {
    let project = Project::start().await;
    project.edit(|region| (region.octavia.failing_creations, region.octavia.failing_deletions) = (1, 1));
    let (octavia, id) = (&project.cloud.octavia, created(&create(&project, json!({})).await));
    let path = format!("/loadbalancers/{id}");
    assert_refused(&put(octavia, &path, json!({"loadbalancer": {}})).await, 409, "Invalid state ERROR");
    for outcome in [json!("ERROR"), Value::Null] {
        assert_eq!(delete(octavia, &path).await.status, 204);
        assert_eq!(
            [status(&project, &id).await, status(&project, &id).await],
            [json!("PENDING_DELETE"), outcome]
        );
    }
    assert_eq!(status(&project, &created(&create(&project, json!({})).await)).await, "ACTIVE");
}

#[tokio::test]
async fn deletion_needs_cascade_and_frees_the_floating_ip() {
    let project = Project::start().await;
    let (octavia, (id, _)) = (&project.cloud.octavia, project.add_web("amphora"));
    let port_id = project.stored(&id).vip.port_id;
    let floating = FloatingIp::new(&project.ids.external_network_id, "203.0.113.9").port(&port_id);
    let floating_id = project.edit(|region| region.add_floating_ip(floating));
    assert_refused(&delete(octavia, &format!("/loadbalancers/{id}")).await, 400, "it has children");
    assert_eq!(delete(octavia, &format!("/loadbalancers/{id}?cascade=True")).await.status, 204);
    project.edit(Region::finish_changes);
    assert_eq!(project.cloud.neutron.get(&format!("/ports/{port_id}")).await.status, 404);
    assert_eq!(project.edit(|region| region.floating_ips[&floating_id].port_id.clone()), None);
}

#[tokio::test]
async fn a_users_own_port_outlives_the_balancer() {
    let project = Project::start().await;
    let port_id = project
        .edit(|region| region.ports.add(Port::new(&project.ids.network_id, PROJECT_ID, &["192.0.2.60"])));
    let id = created(&project.create("loadbalancer", json!({"vip_port_id": port_id})).await);
    assert_eq!(project.stored(&id).vip.address, "192.0.2.60");
    delete(&project.cloud.octavia, &format!("/loadbalancers/{id}")).await;
    project.edit(Region::finish_changes);
    assert!(project.edit(|region| region.ports.all().contains_key(&port_id)));
    assert_refused(
        &create(&project, json!({"vip_port_id": project.add_port("192.0.2.61")})).await,
        400,
        "already used by device",
    );
}

#[tokio::test]
async fn additional_addresses_share_a_port_except_on_ovn() {
    let project = Project::start().await;
    let v6 =
        project.edit(|region| region.add_subnet(Subnet::new("v6", &project.ids.network_id, "2001:db8::/64")));
    for (provider, shares) in [("amphora", true), ("ovn", false)] {
        let answer =
            create(&project, json!({"provider": provider, "additional_vips": [{"subnet_id": v6}]})).await;
        let balancer = project.stored(&created(&answer));
        assert!(balancer.additional_vips[0].address.starts_with("2001:db8::"));
        assert_eq!(balancer.additional_vips[0].port_id == balancer.vip.port_id, shares);
    }
}

#[tokio::test]
async fn bad_creations_are_refused() {
    let project = Project::start().await;
    project.add(project.balancer().address("192.0.2.50"));
    project.edit(|region| region.octavia.zones.insert("az".into()));
    let elsewhere = json!([{"subnet_id": project.ids.external_subnet_id}]);
    for (more, status, words) in [
        (json!({"vip_subnet_id": null}), 400, "VIP must contain"),
        (json!({"vip_subnet_id": "private"}), 400, "UUID format"),
        (json!({"vip_subnet_id": UNKNOWN_ID}), 400, "not found"),
        (json!({"vip_address": "198.51.100.1"}), 400, "not a valid IP"),
        (json!({"vip_address": "192.0.2.50", "provider": "ovn"}), 500, "already allocated"),
        (json!({"additional_vips": elsewhere}), 400, "same network"),
        (json!({"provider": "f5"}), 400, "not enabled"),
        (json!({"flavor_id": UNKNOWN_ID}), 400, "Invalid flavor_id"),
        (json!({"availability_zone": "nova"}), 400, "Invalid availability zone"),
        (json!({"availability_zone": "az", "provider": "ovn"}), 501, "does not support"),
        (json!({"provider": "ovn", "listeners": [nested_listener(80, "a")]}), 501, "ROUND_ROBIN"),
        (json!({"name": "n".repeat(256)}), 400, "255"),
        (json!({"listeners": [7]}), 400, "Invalid input"),
        (json!({"project_id": "other"}), 403, "Policy"),
    ] {
        assert_refused(&create(&project, more).await, status, words);
    }
    project.edit(|region| region.octavia.quotas.balancers = Some(1));
    assert_refused(&create(&project, json!({})).await, 403, "Quota has been met");
}

#[tokio::test]
async fn an_old_version_neither_takes_nor_shows_newer_attributes() {
    let project = Project::start().await;
    project.edit(|region| region.octavia.max_version = 4);
    let (octavia, root) = (&project.cloud.octavia, project.cloud.sim.octavia().url());
    assert_eq!(octavia.get(root).await.column("versions", "id")[4], "v2.4");
    assert_refused(&create(&project, json!({"tags": ["a"]})).await, 400, "Unknown attribute");
    assert_eq!(octavia.get("/loadbalancers?tags=a").await.status, 400);
    let id = created(&create(&project, json!({})).await);
    let shown = octavia.get(&format!("{root}/v2.0/lbaas/loadbalancers/{id}")).await;
    assert_eq!((shown.status, shown.json["loadbalancer"].get("tags")), (200, None));
}

#[tokio::test]
async fn lists_filter_but_their_links_forget_the_filters() {
    let project = Project::start().await;
    let a = project.add(project.balancer().tag("x").tag("y"));
    let b = project.add(project.balancer().tag("y"));
    let theirs = project.add(project.balancer().project("other"));
    let octavia = &project.cloud.octavia;
    let listed = async |query: &str| {
        octavia.get(&format!("/loadbalancers?{query}")).await.column("loadbalancers", "id")
    };
    for (query, expected) in
        [("name=web", json!([a, b])), ("tags=x,y", json!([a])), ("not-tags=x", json!([b]))]
    {
        assert_eq!(listed(query).await, expected, "{query}");
    }
    assert_eq!(
        pages(octavia, "/loadbalancers?tags=x&limit=1", "loadbalancers").await[1]
            .column("loadbalancers", "id"),
        json!([b])
    );
    assert_eq!(octavia.get("/loadbalancers?bogus=1").await.status, 400);
    assert_eq!(octavia.get(&format!("/loadbalancers/{theirs}")).await.status, 403);

    project.become_admin();
    assert_eq!(listed("").await, json!([a, b, theirs]));
    assert_eq!(listed(&format!("project_id={PROJECT_ID}")).await, json!([a, b]));
}

#[tokio::test]
async fn octavia_and_barbican_can_be_left_out_of_the_catalog() {
    let project = Project::start().await;
    let identity =
        json!({"methods": ["password"], "password": {"user": {"id": USER_ID, "password": PASSWORD}}});
    let login = json!({"auth": {"identity": identity, "scope": {"project": {"id": PROJECT_ID}}}});
    for is_listed in [true, false] {
        project.edit(|region| (region.has_octavia, region.has_barbican) = (is_listed, is_listed));
        let text = project.cloud.keystone.post("/v3/auth/tokens", &login).await.text;
        assert_eq!([text.contains("load-balancer"), text.contains("key-manager")], [is_listed; 2]);
    }
}
