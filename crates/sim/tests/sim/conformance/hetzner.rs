//! Hetzner Cloud's answers against its OpenAPI description.

use kubemoor_sim::Fault;
use kubemoor_sim::hetzner::{NETWORK_ID, Server};
use serde_json::{Value, json};

use super::{folder, read_json, spoiled, violations};
use crate::hetzner::start;

struct Description(Value);

impl Description {
    fn load() -> Option<Self> {
        let mut document = read_json(folder()?.join("hetzner-cloud-api.json"));
        // The file predates the removal of `datacenter` in July 2026.
        let server = &mut document["components"]["schemas"]["server"];
        server["properties"].as_object_mut().unwrap().remove("datacenter");
        server["required"].as_array_mut().unwrap().retain(|name| name != "datacenter");
        to_json_schema(&mut document);
        Some(Self(document))
    }

    fn check(&self, template: &str, status: u16, body: &Value) -> Vec<String> {
        let responses = &self.0["paths"][template]["get"]["responses"];
        let response = responses.get(status.to_string()).or(responses.get(format!("{}xx", status / 100)));
        let Some(response) = response else { return vec![format!("{template} never answers {status}")] };
        let schema = &response["content"]["application/json"]["schema"];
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
async fn answers_and_errors_are_as_described() {
    let Some(description) = Description::load() else { return };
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
async fn the_check_rejects_wrong_answers() {
    let Some(description) = Description::load() else { return };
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
