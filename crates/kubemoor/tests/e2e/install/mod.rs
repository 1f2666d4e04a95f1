//! The chart, the plain manifests, the images and the release files.

mod distributions;
mod images;
mod monitoring;
mod release;
mod values;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use kubemoor_testbed::tools::{self, Tool};
use kubemoor_testbed::{ScratchDir, eventually};
use serde_json::{Value, json};

use crate::harness::{PATIENCE, Ran, TestCluster, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REPOSITORY: &str = "localhost/kubemoor";
const NAMESPACE: &str = "kube-system";

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A file that `cargo xtask test --all` has made from the binary under test. `{arch}` is this machine's.
pub fn packed(name: &str) -> PathBuf {
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let path = Path::new(env!("CARGO_BIN_EXE_kubemoor"))
        .with_file_name("dist")
        .join(name.replace("{arch}", architecture));
    assert!(path.exists(), "{} is missing: `cargo xtask test --all` makes it", path.display());
    path
}

/// The least that an installation on Proxmox must set, and then the top-level keys of `more`.
fn values(more: Value) -> Value {
    let mut values =
        json!({"cloud": "proxmox", "existingConfigSecret": "kubemoor", "image": {"repository": REPOSITORY}});
    if more.get("config").is_some() {
        values["existingConfigSecret"] = json!("");
    }
    values.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    values
}

/// Runs `helm ARGS… charts/kubemoor`. Only `kubeconfig` can lead it to a cluster.
async fn helm(args: &[&str], values: &Value, kubeconfig: Option<&Path>) -> Ran {
    let home = ScratchDir::new().unwrap();
    let mut command = Command::new(tools::locate(Tool::Helm).unwrap());
    command.env_clear().env("HOME", home.path()).envs(kubeconfig.map(|path| ("KUBECONFIG", path)));
    command.args(args).arg(in_checkout("charts/kubemoor")).args(["--namespace", NAMESPACE, "--values=-"]);
    run(command, values.to_string()).await
}

/// What the chart makes of `values` when it sees no cluster.
async fn render(values: &Value) -> Vec<Value> {
    let text = helm(&["template", "kubemoor"], values, None).await.ok();
    serde_saphyr::from_multiple::<Value>(&text).unwrap().into_iter().filter(Value::is_object).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

impl TestCluster {
    /// Returns the notes.
    async fn helm(&self, verb: &str, values: &Value) -> String {
        helm(&[verb, "kubemoor"], values, Some(self.control_plane.kubeconfig())).await.ok()
    }

    async fn pods_of(&self, component: &str) -> Vec<Pod> {
        let selected = ListParams::default().labels(&format!("app.kubernetes.io/component={component}"));
        Api::<Pod>::namespaced(self.control_plane.client(), NAMESPACE).list(&selected).await.unwrap().items
    }

    /// Waits until the component's pods are on just these Nodes.
    async fn placed(&self, component: &str, nodes: &[&str]) {
        let check = async || {
            let pods = self.pods_of(component).await;
            let mut seen: Vec<_> = pods.iter().map(|pod| node_of(pod).unwrap_or("Pending")).collect();
            seen.sort();
            ensure!(
                seen == nodes,
                "they are on {seen:?}: {:?}",
                pods.iter().map(|pod| &pod.status).collect::<Vec<_>>()
            );
            Ok(())
        };
        eventually(&format!("the pods of {component} to be on {nodes:?}"), PATIENCE, check).await;
    }

    /// Succeeds if every pod of the controller is of its latest spec, and `available` of them are ready.
    async fn is_rolled_out(&self, available: i32) -> anyhow::Result<()> {
        let deployment =
            Api::<Deployment>::namespaced(self.control_plane.client(), NAMESPACE).get("kubemoor").await?;
        let (wanted, status) =
            (deployment.spec.and_then(|spec| spec.replicas), deployment.status.unwrap_or_default());
        let is_latest = status.observed_generation == deployment.metadata.generation
            && (status.replicas, status.updated_replicas) == (wanted, wanted);
        ensure!(is_latest && status.available_replicas == Some(available), "{status:?}");
        Ok(())
    }
}
