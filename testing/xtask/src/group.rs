//! NodeGroups, for the demo, the benchmark and `live`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Request;
use kube::{Client, ResourceExt};
use kubemoor_core::groups::GroupStatus;
use kubemoor_core::servers::Ledger;
use kubemoor_testbed::wait_for;
use serde::de::IgnoredAny;
use tokio::process::Command;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const GROUPS: &str = "/apis/kubemoor.dev/v1alpha1/nodegroups";
const PATIENCE: Duration = Duration::from_secs(60);

/// Applies what `kubemoor crds` prints, and waits until the API server serves it.
pub async fn install_crd(client: &Client, kubemoor: &Path) -> Result<()> {
    let printed = Command::new(kubemoor).arg("crds").kill_on_drop(true).output().await?;
    ensure!(printed.status.success(), "kubemoor crds: {}", String::from_utf8_lossy(&printed.stderr));
    apply_yaml(client, CRDS, "nodegroups.kubemoor.dev", printed.stdout).await?;
    wait_for("NodeGroups to be served", PATIENCE, async || {
        client.request::<IgnoredAny>(Request::new(GROUPS).list(&ListParams::default())?).await?;
        Ok(())
    })
    .await
}

/// The YAML of a NodeGroup. `spec` is the lines of that key, not yet indented.
pub fn manifest(name: &str, spec: &[&str]) -> String {
    let spec = spec.join("\n  ");
    format!("apiVersion: kubemoor.dev/v1alpha1\nkind: NodeGroup\nmetadata: {{name: {name}}}\nspec:\n  {spec}")
}

pub async fn apply(client: &Client, name: &str, spec: &[&str]) -> Result<()> {
    apply_yaml(client, GROUPS, name, manifest(name, spec).into()).await
}

async fn get(client: &Client, name: &str) -> Result<kube::api::DynamicObject> {
    Ok(client.request(Request::new(GROUPS).get(name, &Default::default())?).await?)
}

/// The record of the group's servers.
pub async fn ledger(client: &Client, name: &str) -> Result<Ledger> {
    serde_json::from_value(get(client, name).await?.data["status"]["servers"].take())
        .context("it has no record yet")
}

/// Fails unless the group's status is about its present spec.
pub async fn status(client: &Client, name: &str) -> Result<GroupStatus> {
    let group = get(client, name).await?;
    let status = group.data.get("status").with_context(|| format!("{} has no status", group.name_any()))?;
    let status: GroupStatus = serde_json::from_value(status.clone())?;
    ensure!(Some(status.observed_generation) == group.metadata.generation, "its status is of an older spec");
    Ok(status)
}

/// A server-side apply takes YAML as it is, so none is parsed here.
async fn apply_yaml(client: &Client, collection: &str, name: &str, yaml: Vec<u8>) -> Result<()> {
    let request = Request::new(collection).patch(name, &PatchParams::apply("xtask"), &Patch::Apply(()))?;
    let applied = client.request::<IgnoredAny>(request.map(|_| yaml)).await;
    applied.map(drop).with_context(|| format!("applying {name}"))
}
