//! Hetzner Cloud's answers against its OpenAPI description.

use kubemoor_sim::Fault;
use kubemoor_sim::hetzner::{Certificate, LoadBalancer, NETWORK_ID, Server, Subnet};
use serde_json::{Value, json};

use super::{folder, read_json, spoiled, violations};
use crate::client::send;
use crate::hetzner::{ID, start, with_balancer};

struct Description(Value);

impl Description {
    fn load() -> Self {
        let mut document = read_json(folder().join("hetzner-cloud-api.json"));
        // The file predates the removal of `datacenter` in July 2026.
        let server = &mut document["components"]["schemas"]["server"];
        server["properties"].as_object_mut().unwrap().remove("datacenter");
        server["required"].as_array_mut().unwrap().retain(|name| name != "datacenter");
        // It also predates the idle timeout, and the move from `deprecated` to `deprecation`.
        let schemas = &mut document["components"]["schemas"];
        schemas["http"]["properties"]["timeout_idle"] = json!({"type": "integer"});
        let balancer_type = &mut schemas["load_balancer_type"];
        balancer_type["properties"].as_object_mut().unwrap().remove("deprecated");
        balancer_type["properties"]["deprecation"] = json!({
            "nullable": true,
            "properties": {"announced": {"type": "string"}, "unavailable_after": {"type": "string"}},
        });
        balancer_type["required"].as_array_mut().unwrap().retain(|name| name != "deprecated");
        // Hetzner's Python client 2.27 cannot read a server without these.
        for flag in ["available", "recommended"] {
            schemas["server_type_location"]["properties"][flag] = json!({"type": "boolean"});
        }
        to_json_schema(&mut document);
        Self(document)
    }

    fn check(&self, template: &str, status: u16, body: &Value) -> Vec<String> {
        self.check_method("get", template, status, body)
    }

    fn check_method(&self, method: &str, template: &str, status: u16, body: &Value) -> Vec<String> {
        let responses = &self.0["paths"][template][method]["responses"];
        let response = responses.get(status.to_string()).or(responses.get(format!("{}xx", status / 100)));
        let Some(response) = response else { return vec![format!("{template} never answers {status}")] };
        let schema = &response["content"]["application/json"]["schema"];
        if schema.is_null() {
            return violations(&json!({"type": "null"}), body);
        }
        violations(&json!({"allOf": [schema], "components": self.0["components"]}), body)
    }
}

/// Turns OpenAPI 3.0's `nullable` into a choice, and closes objects so that invented members fail.
fn to_json_schema(node: &mut Value) {
    match node {
        Value::Array(entries) => entries.iter_mut().for_each(to_json_schema),
        Value::Object(members) => {
            members.values_mut().for_each(to_json_schema);
            if members.get("properties").is_some_and(Value::is_object) {
                members.entry("additionalProperties").or_insert(false.into());
            }
            if members.remove("nullable") == Some(true.into()) {
                *node = json!({"anyOf": [{"type": "null"}, node]});
            }
        }
        _ => {}
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn answers_and_errors_are_as_described() {
    let description = Description::load();
    let (sim, api) = start(3).await;
    sim.edit(|hetzner| {
        hetzner
            .project()
            .servers
            .insert(7, Server::new("bare").at("sin").of_type("cax11").status("off").label("a", "b"));
        hetzner.project().place(7, "spread");
    });
    for (template, path, status) in [
        ("/servers", "/servers", 200),
        ("/servers", "/servers?per_page=1&page=2", 200),
        ("/servers", "/servers?sort=size", 422),
        ("/servers/{id}", "/servers/7", 200),
        ("/servers/{id}", "/servers/8", 404),
        ("/networks", "/networks", 200),
        ("/networks/{id}", &format!("/networks/{NETWORK_ID}"), 200),
    ] {
        let answer = api.get(path).await;
        assert_eq!(
            (answer.status, description.check(template, status, &answer.json)),
            (status, vec![]),
            "{path}"
        );
    }
    for fault in [Fault::empty_list(), Fault::status(401), Fault::status(429), Fault::status(503)] {
        sim.inject(fault.times(1));
        let answer = api.get("/servers").await;
        assert_eq!(description.check("/servers", answer.status, &answer.json), [""; 0]);
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn balancers_certificates_routes_and_actions_are_as_described() {
    let description = Description::load();
    let (sim, api) = with_balancer(LoadBalancer::new("web")).await;
    sim.edit(|hetzner| {
        hetzner.delete_returns_action = false;
        hetzner.load_balancer_types.get_mut("lb31").unwrap().deprecate(jiff::Timestamp::now());
        let project = hetzner.project();
        project.certificates.insert(ID, Certificate::managed("failed", &["a.example"]).failed("x"));
        project.certificates.insert(8, Certificate::uploaded("uploaded", &["b.example"]));
        let subnets = [Subnet::cloud("198.19.0.0/24"), Subnet::vswitch("198.19.1.0/24")];
        project.networks.get_mut(&NETWORK_ID).unwrap().subnets = subnets.into();
        project.actions.fail_next("change_algorithm", "action_failed");
    });
    let check = async |method: &str, template: &str, id: u64, body: Value, status: u16| {
        let path = template.replace("{id}", &id.to_string());
        let request = api.request(method.to_uppercase().parse().unwrap(), &path);
        let answer = send(if body.is_null() { request } else { request.json(&body) }).await.unwrap();
        let template = template.split('?').next().unwrap();
        let violations = description.check_method(method, template, status, &answer.json);
        assert_eq!((answer.status, violations), (status, vec![]), "{method} {path}: {}", answer.text);
        answer.json
    };

    let whole = json!({
        "name": "whole", "load_balancer_type": "lb11", "location": "fsn1", "network": NETWORK_ID,
        "services": [{"protocol": "http"}, {"protocol": "https", "http": {"certificates": [8]}}],
        "targets": [
            {"type": "server", "server": {"id": 1001}},
            {"type": "ip", "ip": {"ip": "198.19.1.2"}},
            {"type": "label_selector", "label_selector": {"selector": "!absent"}},
        ],
    });
    check("post", "/load_balancers", 0, whole.clone(), 201).await;
    check("post", "/load_balancers", 0, whole, 409).await;
    let ip = sim.edit(|hetzner| hetzner.project().load_balancers[&ID].ipv4.clone());
    let target = json!({"type": "server", "server": {"id": 1001}});
    for (action, body) in [
        ("add_service", json!({"protocol": "tcp", "listen_port": 1, "destination_port": 2})),
        ("update_service", json!({"listen_port": 1, "proxyprotocol": true})),
        ("add_target", target.clone()),
        ("remove_target", target),
        ("attach_to_network", json!({"network": NETWORK_ID})),
        ("disable_public_interface", json!(null)),
        ("enable_public_interface", json!(null)),
        ("detach_from_network", json!({"network": NETWORK_ID})),
        ("change_algorithm", json!({"type": "round_robin"})),
        ("change_type", json!({"load_balancer_type": "lb21"})),
        ("change_dns_ptr", json!({"ip": ip, "dns_ptr": "a.example"})),
        ("change_protection", json!({"delete": false})),
    ] {
        let started = check("post", &format!("/load_balancers/{{id}}/actions/{action}"), ID, body, 201).await;
        let id = started["action"]["id"].as_u64().unwrap();
        check("get", "/actions/{id}", id, json!(null), 200).await;
        check("get", "/actions?id={id}", id, json!(null), 200).await;
    }
    let route = json!({"destination": "10.244.0.0/24", "gateway": "198.19.0.2"});
    let order = json!({"name": "ordered", "type": "managed", "domain_names": ["c.example"]});
    let signed = rcgen::generate_simple_self_signed(["d.example".into()]).unwrap();
    let upload = json!({"name": "d", "certificate": signed.cert.pem(), "private_key": signed.signing_key.serialize_pem()});
    check("post", "/networks/{id}/actions/add_route", NETWORK_ID, route.clone(), 201).await;
    check("post", "/certificates", 0, order, 201).await;
    check("post", "/certificates", 0, upload, 201).await;
    for list in
        ["/load_balancers", "/load_balancer_types", "/locations", "/certificates", "/networks", "/servers"]
    {
        check("get", list, 0, json!(null), 200).await;
    }
    for (method, template, id, body, status) in [
        ("get", "/load_balancer_types/{id}", 3, json!(null), 200),
        ("get", "/locations/{id}", 1, json!(null), 200),
        ("post", "/networks/{id}/actions/delete_route", NETWORK_ID, route, 201),
        ("get", "/certificates/{id}", ID, json!(null), 200),
        ("put", "/certificates/{id}", ID, json!({"labels": {"a": "b"}}), 200),
        ("post", "/certificates/{id}/actions/retry", ID, json!(null), 201),
        ("delete", "/certificates/{id}", ID, json!(null), 204),
        ("get", "/load_balancers/{id}", ID, json!(null), 200),
        ("put", "/load_balancers/{id}", ID, json!({"name": "new"}), 200),
        ("post", "/load_balancers/{id}/actions/delete_service", ID, json!({"listen_port": 1}), 201),
        ("delete", "/load_balancers/{id}", ID, json!(null), 204),
    ] {
        check(method, template, id, body, status).await;
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn the_check_rejects_wrong_answers() {
    let description = Description::load();
    let (_sim, api) = start(1).await;
    let body = api.get("/servers/1001").await.json;
    let defects = [
        ("/server/location", None),
        ("/server/name", Some(json!(null))),
        ("/server/status", Some(json!("stopped"))),
        ("/server/public_net/ipv4/ip", Some(json!(7))),
        ("/server/datacenter", Some(json!({"name": "fsn1-dc14"}))),
    ];
    for wrong in spoiled(&body, &defects) {
        assert_eq!(description.check("/servers/{id}", 200, &wrong).len(), 1, "{wrong}");
    }
    assert_eq!(description.check("/servers/{id}", 201, &body).len(), 1);
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn volumes_are_as_described() {
    let (description, (_sim, api)) = (Description::load(), start(1).await);
    let order = json!({"name": "data", "size": 10, "location": "fsn1", "labels": {"a": "b"}});
    let made = api.post("/volumes", &order).await;
    assert_eq!(
        (made.status, description.check_method("post", "/volumes", 201, &made.json)),
        (201, Vec::new())
    );
    let id = made.json["volume"]["id"].to_string();
    for (method, template, body, status) in [
        ("post", "/volumes", order, 409),
        ("post", "/volumes/{id}/actions/attach", json!({"server": 1001}), 201),
        ("post", "/volumes/{id}/actions/attach", json!({"server": 1001}), 409),
        ("post", "/volumes/{id}/actions/resize", json!({"size": 11}), 201),
        ("post", "/volumes/{id}/actions/resize", json!({"size": 11}), 422),
        ("get", "/volumes", Value::Null, 200),
        ("get", "/volumes/{id}", Value::Null, 200),
        ("get", "/volumes/{id}/actions", Value::Null, 200),
        ("delete", "/volumes/{id}", Value::Null, 422),
        ("post", "/volumes/{id}/actions/detach", json!({}), 201),
        ("delete", "/volumes/{id}", Value::Null, 204),
        ("get", "/volumes/{id}", Value::Null, 404),
    ] {
        let request = api.request(method.to_uppercase().parse().unwrap(), &template.replace("{id}", &id));
        let answer =
            crate::client::send(if body.is_null() { request } else { request.json(&body) }).await.unwrap();
        let faults = description.check_method(method, template, answer.status, &answer.json);
        assert_eq!((answer.status, faults), (status, Vec::new()), "{method} {template}");
    }
}

#[tokio::test]
#[ignore = "needs the folder in KUBEMOOR_SCHEMAS"]
async fn servers_are_made_and_deleted_as_described() {
    let (description, (_sim, api)) = (Description::load(), start(1).await);
    let order = json!({"name": "new", "server_type": "cx23", "image": "debian-12", "labels": {"a": "b"}});
    for (method, template, body, status) in [
        ("get", "/server_types", Value::Null, 200),
        ("post", "/servers", order.clone(), 201),
        ("post", "/servers", order, 409),
        ("delete", "/servers/{id}", Value::Null, 200),
        ("delete", "/servers/{id}", Value::Null, 404),
    ] {
        let request = api.request(method.to_uppercase().parse().unwrap(), &template.replace("{id}", "1001"));
        let answer =
            crate::client::send(if body.is_null() { request } else { request.json(&body) }).await.unwrap();
        let faults = description.check_method(method, template, answer.status, &answer.json);
        assert_eq!((answer.status, faults), (status, Vec::new()), "{method} {template}");
    }
}
