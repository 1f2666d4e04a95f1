//! Hetzner Cloud.

mod actions;
mod certificates;
mod listeners;
mod load_balancers;
mod networks;
mod servers;
mod targets;

use std::time::Duration;

use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{Hetzner, LoadBalancer, RateLimit, TOKEN};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Answer, Api, send};

/// The ID of the balancer that [`with_balancer`] seeds.
pub const ID: u64 = 7;
const BALANCER: &str = "/load_balancers/7";

pub async fn start(instances: u16) -> (HetznerSim, Api) {
    let sim = HetznerSim::start(Hetzner::seeded(instances)).await.unwrap();
    let api = Api::new(sim.cloud().url()).with("authorization", &format!("Bearer {TOKEN}"));
    (sim, api)
}

/// Three servers and one balancer.
pub async fn with_balancer(balancer: LoadBalancer) -> (HetznerSim, Api) {
    let (sim, api) = start(3).await;
    sim.edit(|hetzner| hetzner.project().load_balancers.insert(ID, balancer));
    (sim, api)
}

/// A budget that gains nothing while a test runs.
pub fn slow_budget(limit: u32) -> RateLimit {
    RateLimit::new(limit, Duration::from_secs(1000))
}

fn error(answer: &Answer) -> (u16, &str) {
    (answer.status, answer.json["error"]["code"].as_str().unwrap_or(&answer.text))
}

/// The field that an `invalid_input` names.
fn invalid_field(answer: &Answer) -> &str {
    assert_eq!(error(answer), (422, "invalid_input"));
    answer.json["error"]["details"]["fields"][0]["name"].as_str().unwrap()
}

async fn act(api: &Api, action: &str, body: Value) -> Answer {
    api.post(&format!("{BALANCER}/actions/{action}"), &body).await
}

/// Starts an action that must be accepted.
async fn apply(api: &Api, action: &str, body: Value) -> Answer {
    let answer = act(api, action, body).await;
    assert_eq!(answer.status, 201, "{}", answer.text);
    answer
}

/// The present state of the action that a write started.
async fn poll(api: &Api, write: &Answer) -> Value {
    api.get(&format!("/actions/{}", write.json["action"]["id"])).await.json["action"].take()
}

async fn shown(api: &Api) -> Value {
    api.get(BALANCER).await.json["load_balancer"].take()
}

/// Creates an `lb11` in `fsn1`, unless `members` say otherwise.
async fn create(api: &Api, name: &str, members: Value) -> Answer {
    let mut body = json!({"name": name, "load_balancer_type": "lb11", "location": "fsn1"});
    body.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    api.post("/load_balancers", &body).await
}

async fn put(api: &Api, path: &str, body: Value) -> Answer {
    send(api.request(Method::PUT, path).json(&body)).await.unwrap()
}

async fn delete(api: &Api, path: &str) -> Answer {
    send(api.request(Method::DELETE, path)).await.unwrap()
}

fn server(id: u64, use_private_ip: bool) -> Value {
    json!({"type": "server", "server": {"id": id}, "use_private_ip": use_private_ip})
}

fn tcp(port: u16) -> Value {
    json!({"protocol": "tcp", "listen_port": port, "destination_port": 30_000})
}
