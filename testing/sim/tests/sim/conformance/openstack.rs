//! OpenStack's answers against those of a real one: status, headers, key sets and JSON types.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::path::Path;

use kubemoor_sim::openstack::{
    CREDENTIAL_ID, CREDENTIAL_SECRET, Listener, Member, Monitor, PASSWORD, Pool, Rule, Server,
};
use serde_json::{Value, json};

use super::{folder, read_json, spoiled};
use crate::client::{Answer, Api, send};
use crate::openstack::Cloud;
use crate::openstack::project::{Project, UNKNOWN_ID};

fn sample(folder: &Path, name: &str) -> Value {
    read_json(folder.join("openstack-samples").join(format!("{name}.json")))
}

fn differences(sample: &Value, answer: &Answer) -> Vec<String> {
    let mut found = Vec::new();
    if sample["status"] != answer.status {
        found.push(format!("status {} instead of {}", answer.status, sample["status"]));
    }
    for (name, recorded) in sample["headers"].as_object().unwrap() {
        let is_particular = ["location", "www-authenticate", "x-subject-token"].contains(&name.as_str());
        if !answer.header(name).is_some_and(|value| is_particular || recorded == value) {
            found.push(format!("header {name} is {:?} instead of {recorded}", answer.header(name)));
        }
    }
    found.extend(shape_differences("", &sample["body"], &answer.json));
    found
}

fn shape_differences(path: &str, real: &Value, simulated: &Value) -> Vec<String> {
    match (real, simulated) {
        (Value::Object(real), Value::Object(simulated)) => {
            let keys: BTreeSet<_> = real.keys().chain(simulated.keys()).collect();
            let compare = |key: &String| match (real.get(key), simulated.get(key)) {
                (Some(real), Some(simulated)) => shape_differences(&format!("{path}/{key}"), real, simulated),
                (Some(_), None) => vec![format!("{path}/{key} is missing")],
                _ => vec![format!("{path}/{key} is invented")],
            };
            keys.into_iter().flat_map(compare).collect()
        }
        (Value::Array(real), Value::Array(simulated)) if real.is_empty() != simulated.is_empty() => {
            vec![format!("{path} is empty on one side, so its entries cannot be compared")]
        }
        // Each simulated entry must have the shape of some real one.
        (Value::Array(real), Value::Array(simulated)) => {
            let path = format!("{path}/*");
            let nearest =
                |entry| real.iter().map(|real| shape_differences(&path, real, entry)).min_by_key(Vec::len);
            simulated.iter().filter_map(nearest).flatten().collect()
        }
        _ if discriminant(real) == discriminant(simulated) => Vec::new(),
        _ => vec![format!("{path} is {simulated} where the real one is {real}")],
    }
}

/// A server like the recorded ones, since names of networks and metadata are keys too.
fn like_recorded(n: u8) -> Server {
    Server::new(&format!("node-{n}")).ip(&format!("192.0.2.{n}")).metadata("role", "worker").tag("k8s")
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn logins_are_answered_as_recorded() {
    let folder = folder();
    let cloud = Cloud::start(0).await;
    for name in [
        "keystone-token-password",
        "keystone-token-application-credential",
        "error-401-keystone",
        "error-401-keystone-application-credential-scoped",
    ] {
        let sample = sample(&folder, name);
        let mut login = sample["request"]["body"].clone();
        if let Some(credential) = login.pointer_mut("/auth/identity/application_credential") {
            *credential = json!({"id": CREDENTIAL_ID, "secret": CREDENTIAL_SECRET});
        }
        if let Some(password) = login.pointer_mut("/auth/identity/password/user/password")
            && password == "REDACTED"
        {
            *password = PASSWORD.into();
        }
        assert_eq!(
            differences(&sample, &cloud.keystone.post("/v3/auth/tokens", &login).await),
            [""; 0],
            "{name}"
        );
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn reads_are_answered_as_recorded() {
    let folder = folder();
    let cloud = Cloud::start(0).await;
    let shut_off = cloud.add(like_recorded(1).status("SHUTOFF"));
    let active = cloud.add(like_recorded(2).floating_ip("203.0.113.2"));
    cloud.add(like_recorded(3));
    cloud.add(like_recorded(4));
    let port = cloud.sim.edit(|cloud| cloud.region().ports.all().keys().next().unwrap().clone());

    let Cloud { keystone, nova, neutron, sim, .. } = &cloud;
    let nova_2_52 = &cloud.nova_at("2.52");
    for (name, api, path) in [
        ("keystone-versions", keystone, "/"),
        ("keystone-version-v3", keystone, "/v3"),
        ("nova-versions", nova, sim.nova().url()),
        ("nova-version-v2.1", nova, "/"),
        ("nova-flavor", nova, "/flavors/1"),
        ("nova-server", nova, &format!("/servers/{active}")),
        ("nova-server-2.52", nova_2_52, &format!("/servers/{active}")),
        ("nova-server-shutoff", nova, &format!("/servers/{shut_off}")),
        ("nova-servers-list", nova, "/servers?limit=3"),
        ("nova-servers-detail-page1", nova_2_52, "/servers/detail?limit=2"),
        ("nova-servers-detail-page2", nova_2_52, "/servers/detail?limit=2&name=node-2"),
        ("error-401-nova", &nova.with("x-auth-token", "wrong"), "/servers"),
        ("error-404-nova", nova, "/servers/gone"),
        ("neutron-versions", neutron, sim.neutron().url()),
        ("neutron-port-vip", neutron, &format!("/ports/{port}")),
        ("neutron-ports-by-device", neutron, &format!("/ports?device_id={active}")),
        ("neutron-ports-page1", neutron, "/ports?limit=2&fields=id&fields=name"),
        ("neutron-ports-page2", neutron, &format!("/ports?limit=2&fields=id&fields=name&marker={port}")),
        ("error-400-neutron-unknown-filter", neutron, "/ports?bogus=1"),
        ("error-401-neutron", &neutron.with("x-auth-token", "wrong"), "/ports"),
        ("error-404-neutron", neutron, "/ports/gone"),
    ] {
        assert_eq!(differences(&sample(&folder, name), &api.get(path).await), [""; 0], "{name}");
    }
}

/// Repeats the recorded call on `path`, with `ids` in place of the recorded ones, and compares the answers.
async fn replay(folder: &Path, name: &str, api: &Api, path: &str, ids: &[(&str, &str)]) -> Answer {
    let sample = sample(folder, name);
    let mut request = api.request(sample["request"]["method"].as_str().unwrap().parse().unwrap(), path);
    if let Some(mut body) = sample["request"].get("body").cloned() {
        for &(pointer, id) in ids {
            *body.pointer_mut(pointer).unwrap() = id.into();
        }
        request = request.json(&body);
    }
    let answer = send(request).await.unwrap();
    assert_eq!(differences(&sample, &answer), [""; 0], "{name}");
    answer
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn neutrons_writes_are_answered_as_recorded() {
    let folder = &folder();
    let project = Project::start().await;
    let (neutron, port_id) = (&project.cloud.neutron, project.add_port("192.0.2.131"));
    let (port, router) = (format!("/ports/{port_id}"), format!("/routers/{}", project.ids.router_id));
    let add_routes = format!("{router}/add_extraroutes");
    for (name, api, path) in [
        ("neutron-port-allowed-address-pairs", neutron, &port),
        ("error-412-neutron", &neutron.with("if-match", "revision_number=1"), &port),
        ("neutron-router-add-extraroutes", neutron, &add_routes),
        ("error-400-neutron-nexthop", neutron, &add_routes),
        ("neutron-router", neutron, &router),
    ] {
        replay(folder, name, api, path, &[]).await;
    }
    let ids = [
        ("/floatingip/floating_network_id", &*project.ids.external_network_id),
        ("/floatingip/port_id", &port_id),
    ];
    replay(folder, "neutron-floatingip", neutron, "/floatingips", &ids).await;

    let group = replay(folder, "neutron-security-group", neutron, "/security-groups", &[]).await;
    let group_id = group.json["security_group"]["id"].as_str().unwrap();
    project.edit(|region| region.add_rule(Rule::ingress(group_id, "tcp", 30080, "0.0.0.0/0")));
    let ids = [("/security_group_rule/security_group_id", group_id)];
    replay(folder, "error-409-neutron", neutron, "/security-group-rules", &ids).await;
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn octavia_answers_as_recorded() {
    let folder = &folder();
    let project = Project::start().await;
    let (octavia, subnet_id) = (&project.cloud.octavia, &*project.ids.subnet_id);
    let member = Member::new("node-0", "192.0.2.131", 30080).subnet(subnet_id);
    let (listener, monitor) =
        (Listener::new("http", "TCP", 80).allow("203.0.113.0/24"), Monitor::new("", "TCP"));
    let (listener_id, monitor_id) = (listener.meta.id.clone(), monitor.meta.id.clone());
    let pool = Pool::new("", "TCP").member(member).monitor(monitor);
    let pool_path = format!("/pools/{}", pool.meta.id);
    let id = project.add(project.balancer().tag("k8s").listener(listener, pool));
    let (path, members) = (format!("/loadbalancers/{id}"), format!("{pool_path}/members"));
    let vip_port = format!("/ports/{}", project.stored(&id).vip.port_id);
    for (name, api, path) in [
        ("octavia-versions", octavia, project.cloud.sim.octavia().url()),
        ("octavia-providers", octavia, "/providers"),
        ("octavia-loadbalancer", octavia, &path),
        ("octavia-loadbalancers-page1", octavia, "/loadbalancers?limit=1"),
        ("octavia-status-tree", octavia, &format!("{path}/status")),
        ("octavia-listener", octavia, &format!("/listeners/{listener_id}")),
        ("octavia-pool", octavia, &pool_path),
        ("octavia-members", octavia, &members),
        ("octavia-healthmonitor", octavia, &format!("/healthmonitors/{monitor_id}")),
        ("neutron-port-vip", &project.cloud.neutron, &vip_port),
        ("error-400-octavia-delete-without-cascade", octavia, &path),
        ("error-401-octavia", &octavia.with("x-auth-token", "wrong"), &path),
        ("error-404-octavia", octavia, &format!("/loadbalancers/{UNKNOWN_ID}")),
    ] {
        replay(folder, name, api, path, &[]).await;
    }

    let of_listener = [("/listener/loadbalancer_id", &*id)];
    replay(folder, "error-409-octavia-duplicate", octavia, "/listeners", &of_listener).await;
    let ids = [("/members/0/subnet_id", subnet_id), ("/members/1/subnet_id", subnet_id)];
    replay(folder, "octavia-members-batch-update", octavia, &members, &ids).await;
    replay(folder, "error-409-octavia-immutable", octavia, "/listeners", &of_listener).await;
    let ids = [("/loadbalancer/vip_subnet_id", subnet_id)];
    replay(folder, "octavia-loadbalancer-create", octavia, "/loadbalancers", &ids).await;
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn the_comparison_rejects_wrong_answers() {
    let folder = folder();
    let sample = sample(&folder, "nova-server");
    let cloud = Cloud::start(0).await;
    let answer = cloud.nova.get(&format!("/servers/{}", cloud.add(like_recorded(1)))).await;
    let defects = [
        ("/server/hostId", None),
        ("/server/zone", Some(json!("nova"))),
        ("/server/links", Some(json!([]))),
        ("/server/addresses/private/0/version", Some(json!("4"))),
    ];
    let wrong_bodies =
        spoiled(&answer.json, &defects).into_iter().map(|json| Answer { json, ..answer.clone() });
    let mut wrong_type = answer.clone();
    wrong_type.headers.insert("content-type", "text/html".parse().unwrap());
    for wrong in wrong_bodies.chain([wrong_type, Answer { status: 203, ..answer.clone() }]) {
        assert_eq!(differences(&sample, &wrong).len(), 1, "{wrong:?}");
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn volumes_are_answered_as_recorded() {
    let (folder, cloud) = (&folder(), Cloud::start(0).await);
    let (server, nova) = (cloud.add(like_recorded(1)), &cloud.nova);
    let cinder = &nova.at(&format!("{}/v3", cloud.sim.cinder().url()));
    let at = |version: &str| cinder.with("openstack-api-version", &format!("volume {version}"));
    let id_in = |answer: Answer, key: &str| answer.json[key]["id"].as_str().unwrap().to_owned();

    replay(folder, "cinder-versions", cinder, cloud.sim.cinder().url(), &[]).await;
    replay(folder, "error-413-cinder", cinder, "/volumes", &[]).await;
    replay(folder, "error-404-cinder", cinder, "/volumes/gone", &[]).await;
    let id = id_in(replay(folder, "cinder-volume-create", cinder, "/volumes", &[]).await, "volume");
    // The recorded page begins with a restored volume.
    cinder
        .post(
            "/volumes",
            &json!({"volume": {"name": "restored", "size": 1, "metadata": {"src_backup_id": "one"}}}),
        )
        .await;
    replay(folder, "cinder-volumes-page1", cinder, "/volumes/detail?limit=1", &[]).await;
    let metadata = json!({"cinder.csi.openstack.org/cluster": "kubernetes"});
    let snapshot = json!({"snapshot": {"name": "one", "volume_id": id, "metadata": metadata}});
    let snapshot = id_in(cinder.post("/snapshots", &snapshot).await, "snapshot");
    replay(folder, "cinder-snapshot", cinder, &format!("/snapshots/{snapshot}"), &[]).await;
    let backup = json!({"backup": {"name": "one", "volume_id": id, "snapshot_id": snapshot}});
    let backup = id_in(cinder.post("/backups", &backup).await, "backup");
    replay(folder, "cinder-backup", cinder, &format!("/backups/{backup}"), &[]).await;

    let (attachments, volume) =
        (format!("/servers/{server}/os-volume_attachments"), format!("/volumes/{id}"));
    for name in ["nova-volume-attach", "nova-volume-attach-repeated"] {
        replay(folder, name, nova, &attachments, &[("/volumeAttachment/volumeId", &id)]).await;
    }
    replay(folder, "nova-volume-attachments", nova, &attachments, &[]).await;
    replay(folder, "cinder-volume-in-use", cinder, &volume, &[]).await;
    replay(folder, "error-400-cinder", cinder, &volume, &[]).await;
    let listed =
        replay(folder, "cinder-attachments", &at("3.27"), &format!("/attachments?volume_id={id}"), &[]).await;
    let attachment = listed.json["attachments"][0]["id"].as_str().unwrap();
    replay(folder, "error-409-cinder", &at("3.27"), &format!("/attachments/{attachment}"), &[]).await;
    cloud.sim.edit(|cloud| {
        cloud.region().servers.get_mut(&server).unwrap().is_host_down = true;
        cloud.region().block_storage.failures.push("create");
    });
    replay(folder, "nova-volume-detach-host-down", nova, &format!("{attachments}/{id}"), &[]).await;
    cinder.post("/volumes", &json!({"volume": {"size": 1}})).await;
    replay(folder, "cinder-messages", &at("3.5"), "/messages", &[]).await;
}
