//! A usual project, and short ways to write to it.

use kubemoor_sim::openstack::{Listener, LoadBalancer, Member, Pool, Region, Server, Topology, USER_ID};
use reqwest::Method;
use serde_json::{Value, json};

use super::Cloud;
use crate::client::{Answer, Api, send};

pub const UNKNOWN_ID: &str = "00000000-0000-4000-8000-000000000000";

/// A cloud whose default project has 192.0.2.0/24 behind a router.
pub struct Project {
    pub cloud: Cloud,
    pub ids: Topology,
}

impl Project {
    pub async fn start() -> Self {
        let cloud = Cloud::start(0).await;
        Self { ids: cloud.sim.edit(|cloud| cloud.region().set_up_project("192.0.2.0/24")), cloud }
    }

    pub fn edit<T>(&self, change: impl FnOnce(&mut Region) -> T) -> T {
        self.cloud.sim.edit(|cloud| change(cloud.region()))
    }

    pub fn become_admin(&self) {
        self.cloud.sim.edit(|cloud| cloud.identity.users.get_mut(USER_ID).unwrap().admin = true);
    }

    /// Adds a server and returns the ID of its port.
    pub fn add_port(&self, ip: &str) -> String {
        let id = self.cloud.add(Server::new("node").ip(ip));
        self.edit(|region| region.ports.of_device(&id).remove(0))
    }

    pub fn balancer(&self) -> LoadBalancer {
        LoadBalancer::new("web", &self.ids.subnet_id)
    }

    pub fn add(&self, balancer: LoadBalancer) -> String {
        self.edit(|region| region.add_balancer(balancer))
    }

    /// Adds a balancer from TCP port 80 to 192.0.2.10:30080, and returns its ID and its pool's.
    pub fn add_web(&self, provider: &str) -> (String, String) {
        let pool = Pool::new("pool", "TCP").member(Member::new("a", "192.0.2.10", 30080));
        let pool_id = pool.meta.id.clone();
        (
            self.add(self.balancer().provider(provider).listener(Listener::new("http", "TCP", 80), pool)),
            pool_id,
        )
    }

    /// The balancer once all changes have ended.
    pub fn stored(&self, id: &str) -> LoadBalancer {
        self.edit(Region::finish_changes);
        self.edit(|region| region.balancers[id].clone())
    }

    /// Creates an Octavia object, such as a `listener`, and ends the change.
    pub async fn create(&self, kind: &str, body: Value) -> Answer {
        let answer = self.cloud.octavia.post(&format!("/{kind}s"), &json!({kind: body})).await;
        self.edit(Region::finish_changes);
        answer
    }
}

pub async fn put(api: &Api, path: &str, body: Value) -> Answer {
    send(api.request(Method::PUT, path).json(&body)).await.unwrap()
}

pub async fn delete(api: &Api, path: &str) -> Answer {
    send(api.request(Method::DELETE, path)).await.unwrap()
}

/// `base` with the members of `more`.
pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

#[track_caller]
pub fn assert_refused(answer: &Answer, status: u16, words: &str) {
    assert!(
        answer.status == status && answer.text.contains(words),
        "no {status} {words:?} in {} {}",
        answer.status,
        answer.text
    );
}

/// The ID of what a call created.
#[track_caller]
pub fn created(answer: &Answer) -> String {
    assert_eq!(answer.status, 201, "{}", answer.text);
    answer.json.as_object().unwrap().values().next().unwrap()["id"].as_str().unwrap().into()
}
