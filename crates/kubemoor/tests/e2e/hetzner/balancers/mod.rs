mod accidents;
mod budget;
mod client;
mod faults;
mod lifecycle;
mod listeners;
mod ownership;
mod settings;
mod targets;

use kubemoor_sim::hetzner::{Listener, LoadBalancer, Target, TargetKind};
use serde_json::{Value, json};

use super::*;

const GO_LABEL: &str = "hcloud-ccm/service-uid";
const LEAKS: &str = "kubemoor_findings{code=\"BalancerLeaked\"}";

/// With a Node in service for each of the first `nodes` servers.
pub async fn cluster(servers: u16, nodes: u16) -> (TestCluster, HetznerSim) {
    let (k8s, sim) = start(servers).await;
    for n in 1..=nodes {
        k8s.add(in_service(n)).await;
    }
    (k8s, sim)
}

fn in_service(n: u16) -> NodeBuilder {
    NodeBuilder::new(format!("node-{n}")).provider_id(format!("hcloud://{}", 1000 + n))
}

pub fn serving(k8s: &TestCluster, sim: &HetznerSim) -> Launch {
    launch(k8s, sim).env("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1")
}

/// Gives Hetzner's prefix to each key that has none.
pub fn annotations(short: Value) -> Value {
    let whole = |key: &String| {
        if key.contains('/') { key.clone() } else { format!("load-balancer.hetzner.cloud/{key}") }
    };
    short.as_object().unwrap().iter().map(|(key, value)| (whole(key), value.clone())).collect()
}

/// A Service on port 80 that asks for a balancer of its own name.
pub async fn add_named(k8s: &TestCluster, name: &str) {
    k8s.services().add(name, annotations(json!({ "name": name })), json!({})).await;
}

pub fn edit<T>(sim: &HetznerSim, name: &str, change: impl FnOnce(&mut LoadBalancer) -> T) -> T {
    sim.edit(|hetzner| change(hetzner.project().load_balancer_named(name).unwrap()))
}

fn balancer(sim: &HetznerSim, name: &str) -> LoadBalancer {
    edit(sim, name, |balancer| balancer.clone())
}

async fn has<T: PartialEq + Debug>(
    sim: &HetznerSim,
    name: &str,
    expected: T,
    look: impl Fn(&LoadBalancer) -> T,
) {
    until(sim, Some(expected), |project| project.load_balancer_named(name).map(|balancer| look(balancer)))
        .await;
}

async fn has_targets(sim: &HetznerSim, name: &str, servers: &[u64]) {
    has(sim, name, servers.iter().copied().collect(), LoadBalancer::server_targets).await;
}

fn names(project: &mut Project) -> Vec<String> {
    project.load_balancers.values().map(|balancer| balancer.name.clone()).collect()
}
