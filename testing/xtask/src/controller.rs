//! Kubemoor as the demo and the benchmark run it, and how to read its work from a Node.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, NodeCondition, Taint};
use kube::ResourceExt;
use kubemoor_core::Code;
use kubemoor_core::keys::{self, Topology};
use kubemoor_testbed::{ControlPlane, Program, User, rbac};

/// The reason of the Event that a Node gets when it is initialised.
pub const INITIALISED_EVENT: &str = "Synced";

pub async fn account(cluster: &ControlPlane) -> Result<User> {
    cluster.user("controller", rules()).await
}

/// The narrowest role of the Go controllers, and what Kubemoor's other features need.
pub fn rules() -> Vec<rbac::PolicyRule> {
    let more = [
        rbac::rule("", "services", &["get", "list", "watch"]),
        rbac::rule("", "services/status", &["patch"]),
        rbac::rule("", "persistentvolumes", &["list", "watch"]),
        rbac::rule("", "pods", &["list"]),
        rbac::rule("storage.k8s.io", "volumeattachments", &["list"]),
        rbac::rule("", "pods/eviction", &["create"]),
        rbac::rule("kubemoor.dev", "nodegroups", &["get", "list", "watch", "patch"]),
        rbac::rule("kubemoor.dev", "nodegroups/status", &["patch"]),
    ];
    rbac::proxmox_ccm().into_iter().chain(more).collect()
}

/// What the images set. Left to itself, glibc moves ever larger buffers into the heap, where they leave holes.
pub const ALLOCATOR_SETTING: (&str, &str) = ("GLIBC_TUNABLES", "glibc.malloc.mmap_threshold=131072");

/// `kubemoor run`, still without a cloud.
pub fn program(binary: &Path, account: &User) -> Program {
    running(Program::new(binary).envs([ALLOCATOR_SETTING]), account)
}

/// The same, for a command line that ends with the binary.
pub fn running(kubemoor: Program, account: &User) -> Program {
    kubemoor.args(["run", "--bind-address=127.0.0.1"]).flag("--kubeconfig", account.kubeconfig())
}

pub fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref()
}

pub fn taints(node: &Node) -> &[Taint] {
    node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default()
}

pub fn topology(node: &Node, fact: Topology) -> Option<&str> {
    let [stable_key, _] = fact.keys();
    node.labels().get(stable_key).map(String::as_str)
}

pub fn condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == keys::CONDITION)
}

/// Fails unless the Node has a provider ID, every topology label, a true condition and no taint.
pub fn ensure_initialised(node: &Node) -> Result<()> {
    let name = node.name_any();
    let condition = condition(node).with_context(|| format!("Node {name} has no {}", keys::CONDITION))?;
    // A Node whose kubelet is silent while its machine runs has that warning, and is initialised all the same.
    let is_synced =
        condition.status == "True" || condition.reason.as_deref() == Some(Code::FailoverWithheld.as_str());
    ensure!(is_synced, "Node {name}: {}", condition.message.as_deref().unwrap_or_default());
    ensure!(provider_id(node).is_some(), "Node {name} has no provider ID");
    for key in Topology::ALL.into_iter().flat_map(Topology::keys) {
        ensure!(node.labels().contains_key(key), "Node {name} has no label {key}");
    }
    ensure!(taints(node).is_empty(), "Node {name} is still tainted");
    Ok(())
}
