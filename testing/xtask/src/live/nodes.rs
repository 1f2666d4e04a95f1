//! The checks of Nodes, which are the same on every cloud.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kubemoor_core::keys::{self, Topology};

use super::lab::Lab;
use crate::controller;

const PATIENCE: Duration = Duration::from_secs(90);

fn api(lab: &Lab) -> Api<Node> {
    Api::all(lab.cluster.client())
}

/// Returns what it was given.
pub async fn initialised(lab: &Lab, name: &str) -> Result<String> {
    let check = async || {
        let node = api(lab).get(name).await?;
        let condition = controller::condition(&node).context("Kubemoor has said nothing of it")?;
        ensure!(controller::taints(&node).is_empty(), "{}", condition.message.as_deref().unwrap_or_default());
        let facts = Topology::ALL.map(|fact| controller::topology(&node, fact).unwrap_or("none"));
        Ok(format!(
            "{}, {}",
            controller::provider_id(&node).context("it has no provider ID")?,
            facts.join(", ")
        ))
    };
    lab.until(&format!("Node {name} to be initialised"), PATIENCE, check).await
}

pub async fn tainted_as_shut_down(lab: &Lab, name: &str) -> Result<&'static str> {
    let check = async || {
        let node = api(lab).get(name).await?;
        ensure!(
            controller::taints(&node).iter().any(|taint| taint.key == keys::SHUTDOWN_TAINT),
            "it has no such taint"
        );
        Ok("")
    };
    lab.until(&format!("Node {name} to be tainted"), PATIENCE, check).await
}

pub async fn deleted(lab: &Lab, name: &str) -> Result<&'static str> {
    let check = async || match api(lab).get_opt(name).await? {
        Some(node) => Err(anyhow!("{:?}", controller::condition(&node).and_then(|one| one.message.as_ref()))),
        None => Ok(""),
    };
    lab.until(&format!("Node {name} to be deleted"), PATIENCE, check).await
}
