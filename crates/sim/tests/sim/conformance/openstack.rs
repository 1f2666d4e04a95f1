//! OpenStack's answers against those of a real one: status, headers, key sets and JSON types.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::path::Path;

use kubemoor_sim::openstack::{CREDENTIAL_ID, CREDENTIAL_SECRET, PASSWORD, Server};
use serde_json::{Value, json};

use super::{folder, read_json, spoiled};
use crate::client::Answer;
use crate::openstack::Cloud;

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
async fn logins_are_answered_as_recorded() {
    let Some(folder) = folder() else { return };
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
async fn reads_are_answered_as_recorded() {
    let Some(folder) = folder() else { return };
    let cloud = Cloud::start(0).await;
    let shut_off = cloud.add(like_recorded(1).status("SHUTOFF"));
    let active = cloud.add(like_recorded(2).floating_ip("203.0.113.2"));
    cloud.add(like_recorded(3));
    cloud.add(like_recorded(4));
    let port = cloud.sim.edit(|cloud| cloud.region().ports.all().keys().next().unwrap().clone());

    let Cloud { keystone, nova, neutron, sim } = &cloud;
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

#[tokio::test]
async fn the_comparison_rejects_wrong_answers() {
    let Some(folder) = folder() else { return };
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
