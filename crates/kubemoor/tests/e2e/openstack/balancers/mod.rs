//! Services on the simulated Octavia.

mod accidents;
mod addresses;
mod faults;
mod lifecycle;
mod members;
mod ownership;
mod providers;

use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{FloatingIp, Listener, LoadBalancer, Member, Pool, Region};
use serde_json::{Value, json};

use super::fixture::*;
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

impl Fixture {
    /// A balancer for port 80 as the Go controller leaves it, with a floating IP. Returns its ID.
    fn add_go_balancer(&self, service: &str, members: &[&str], floating_ip: &str) -> String {
        let name = name_of(service);
        let member = |address| Member::new("node", address, 30080).subnet(&self.net.subnet_id);
        let pool = members
            .iter()
            .fold(Pool::new(&format!("pool_0_{name}"), "TCP"), |pool, one| pool.member(member(one)));
        let listener = Listener::new(&format!("listener_0_{name}"), "TCP", 80).tag(&name).allow("0.0.0.0/0");
        let description =
            format!("Floating IP for Kubernetes external service default/{service} from cluster kubernetes");
        self.region(|region| {
            let id = region.add_balancer(
                LoadBalancer::new(&name, &self.net.subnet_id).tag(&name).listener(listener, pool),
            );
            let floating =
                FloatingIp::new(&self.net.external_network_id, floating_ip).description(&description);
            region.add_floating_ip(floating.port(&region.balancers[&id].vip.port_id));
            id
        })
    }

    /// Adds a Service and waits until it is served. Returns its address.
    async fn serve(&self, name: &str, annotations: Value, spec: Value) -> String {
        self.k8s.services().add(name, prefixed(annotations), spec).await;
        self.k8s.services().synced(name).await.annotations[ADDRESS].clone()
    }

    async fn annotate(&self, name: &str, annotations: Value) {
        self.k8s.services().annotate(name, prefixed(annotations)).await;
    }

    async fn is_published_at(&self, name: &str, ingress: &str) {
        self.k8s.services().until(name, ingress, |seen| seen.ingress == [ingress]).await;
    }
}
