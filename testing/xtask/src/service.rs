//! LoadBalancer Services in the namespace `default`, as the demo and the benchmark use them.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::api::PostParams;
use kube::{Api, Client};
use kubemoor_core::keys;
use serde_json::json;

/// It has the ports 80 and 443, and asks Hetzner for a balancer of its own name.
pub async fn create(client: &Client, name: &str) -> Result<()> {
    create_for(client, name, None).await
}

/// With a `selector`, only the Nodes that match it are targets.
pub async fn create_for(client: &Client, name: &str, selector: Option<&str>) -> Result<()> {
    let mut annotations =
        json!({"load-balancer.hetzner.cloud/name": name, "load-balancer.hetzner.cloud/location": "fsn1"});
    if let Some(selector) = selector {
        annotations["load-balancer.hetzner.cloud/node-selector"] = selector.into();
        annotations["loadbalancer.openstack.org/node-selector"] = selector.into();
    }
    let service = serde_json::from_value(json!({
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"type": "LoadBalancer", "ports": [{"name": "http", "port": 80}, {"name": "https", "port": 443}]},
    }))?;
    Api::<Service>::default_namespaced(client.clone()).create(&PostParams::default(), &service).await?;
    Ok(())
}

/// The Service's first address. Fails unless its condition is true.
pub async fn address(client: &Client, name: &str) -> Result<String> {
    let status =
        Api::<Service>::default_namespaced(client.clone()).get(name).await?.status.unwrap_or_default();
    let condition = status.conditions.into_iter().flatten().find(|one| one.type_ == keys::CONDITION);
    let condition = condition.with_context(|| format!("Service {name} has no {}", keys::CONDITION))?;
    ensure!(condition.status == "True", "Service {name}: {}", condition.message);
    let ingress = status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
    ingress.into_iter().find_map(|one| one.ip).with_context(|| format!("Service {name} has no address"))
}
