//! Services on the simulated Octavia.

mod addresses;
mod faults;
mod lifecycle;
mod members;
mod ownership;
mod providers;

use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{FloatingIp, Listener, LoadBalancer, Member, Pool, Region};
use serde_json::{Value, json};

use super::rig::*;
use super::*;

const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
const ADDRESS: &str = "loadbalancer.openstack.org/load-balancer-address";
const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";

/// Gives OpenStack's prefix to the keys that have none.
fn prefixed(annotations: Value) -> Value {
    let key = |key: &String| {
        if key.contains('/') { key.clone() } else { format!("loadbalancer.openstack.org/{key}") }
    };
    annotations.as_object().unwrap().iter().map(|(name, value)| (key(name), value.clone())).collect()
}

fn on_port(port: u16) -> Value {
    json!({ "ports": [{ "name": "only", "port": port }] })
}

/// Each floating IP, as `203.0.113.9` or `203.0.113.9 detached`.
fn floating_ips(region: &mut Region) -> Vec<String> {
    let line =
        |one: &FloatingIp| format!("{}{}", one.address, if one.port_id.is_some() { "" } else { " detached" });
    let mut lines: Vec<_> = region.floating_ips.values().map(line).collect();
    lines.sort();
    lines
}

impl Rig {
    /// Adds a Service and waits until it is served. Returns its address.
    async fn serve(&self, name: &str, annotations: Value, spec: Value) -> String {
        self.bed.services().add(name, prefixed(annotations), spec).await;
        self.bed.services().synced(name).await.annotations[ADDRESS].clone()
    }

    async fn annotate(&self, name: &str, annotations: Value) {
        self.bed.services().annotate(name, prefixed(annotations)).await;
    }

    async fn is_published_at(&self, name: &str, ingress: &str) {
        self.bed.services().until(name, ingress, |seen| seen.ingress == [ingress]).await;
    }
}
