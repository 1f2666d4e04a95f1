//! A control plane, with the means to run Kubemoor on it and to look at its Nodes.

mod controller;
pub mod odd;
mod programs;
mod proxy;
mod seen;
mod services;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use kubemoor_testbed::fixtures::{self, NodeBuilder, Ready};
use kubemoor_testbed::rbac::{self, PolicyRule};
use kubemoor_testbed::{ControlPlane, User, eventually};
use serde_json::Value;

pub use self::controller::{Controller, Launch};
pub use self::programs::{Ran, kubemoor, run, say};
pub use self::proxy::{Proxy, Spoil};
pub use self::seen::Seen;
pub use self::services::SeenService;

/// Generous, as it is only ever reached by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const REGION: &str = "topology.kubernetes.io/region";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const TYPE: &str = "node.kubernetes.io/instance-type";
pub const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub struct TestCluster {
    pub control_plane: ControlPlane,
    /// Whom Kubemoor runs as.
    pub user: User,
    pub nodes: Api<Node>,
}

/// A role with what following labels needs beyond it.
pub fn with_volumes(mut rules: Vec<PolicyRule>) -> Vec<PolicyRule> {
    rules.push(rbac::rule("", "persistentvolumes", &["list", "watch"]));
    rules
}

/// A role with what a failover needs beyond it.
pub fn with_failover(mut rules: Vec<PolicyRule>) -> Vec<PolicyRule> {
    rules.push(rbac::rule("", "pods", &["list"]));
    rules.push(rbac::rule("storage.k8s.io", "volumeattachments", &["list"]));
    rules
}

impl TestCluster {
    pub async fn start(rules: Vec<PolicyRule>) -> Self {
        Self::on(ControlPlane::builder().reuse().audit().start().await.unwrap(), rules).await
    }

    pub async fn with_scheduler(rules: Vec<PolicyRule>) -> Self {
        Self::on(ControlPlane::builder().reuse().audit().scheduler().start().await.unwrap(), rules).await
    }

    /// Where Deployments become pods. Its user has no rules, and leaves the name `kubemoor` to the chart.
    pub async fn with_workloads() -> Self {
        let cluster = ControlPlane::builder().reuse().audit().workloads().start().await.unwrap();
        Self {
            nodes: Api::all(cluster.client()),
            user: cluster.user("existing", []).await.unwrap(),
            control_plane: cluster,
        }
    }

    pub async fn dual_stack(rules: Vec<PolicyRule>) -> Self {
        let ranges = "--service-cluster-ip-range=198.19.240.0/20,2001:db8:f::/112";
        Self::on(
            ControlPlane::builder().reuse().audit().api_server_flag(ranges).start().await.unwrap(),
            rules,
        )
        .await
    }

    pub async fn on(cluster: ControlPlane, rules: Vec<PolicyRule>) -> Self {
        let user = cluster.user("kubemoor", rules).await.unwrap();
        Self { nodes: Api::all(cluster.client()), control_plane: cluster, user }
    }

    /// Replaces a file at once, as the kubelet does a Secret's.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.control_plane.dir().path().join(name);
        std::fs::rename(self.control_plane.dir().write("next", text).unwrap(), &path).unwrap();
        path
    }

    /// For a provider that is configured by a file, which is then named `config`.
    pub fn launch(&self, provider: &str, config: &str) -> Launch {
        Launch::new(self, provider).arg(&format!("--cloud-config={}", self.write("config", config).display()))
    }

    pub async fn add(&self, node: NodeBuilder) {
        node.create(&self.control_plane.client()).await.unwrap();
    }

    pub async fn set_ready(&self, name: &str, ready: Ready) {
        fixtures::set_ready(&self.control_plane.client(), name, ready).await.unwrap();
    }

    /// As the field manager `kubectl-edit`.
    pub async fn edit(&self, name: &str, patch: Value) {
        let params = PatchParams { field_manager: Some("kubectl-edit".into()), ..PatchParams::default() };
        self.nodes.patch(name, &params, &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn node(&self, name: &str) -> Seen {
        Seen::from(self.nodes.get(name).await.unwrap())
    }

    pub async fn until(&self, name: &str, what: &str, holds: impl Fn(&Seen) -> bool) -> Seen {
        let check = async || {
            let seen = Seen::from(self.nodes.get(name).await?);
            ensure!(holds(&seen), "{seen:#?}");
            Ok(seen)
        };
        eventually(&format!("{name}: {what}"), PATIENCE, check).await
    }

    /// Waits until the Node is initialised and has nothing to complain of.
    pub async fn synced(&self, name: &str) -> Seen {
        let is_done =
            |node: &Seen| !node.is_uninitialized() && node.annotations.contains_key("kubemoor.dev/account");
        self.until(name, "synced", |node| node.is_synced && node.reason == "Synced" && is_done(node)).await
    }

    pub async fn labelled(&self, name: &str, key: &str, value: &str) -> Seen {
        self.until(name, &format!("{key}={value}"), |node| node.label(key) == Some(value)).await
    }

    /// Waits for a Finding with all of `words`, as the condition and as an Event.
    pub async fn finding(&self, name: &str, code: &str, words: &[&str]) -> Seen {
        let holds = |node: &Seen| node.reason == code && words.iter().all(|word| node.message.contains(word));
        let node = self.until(name, &format!("{code} with {words:?}"), holds).await;
        assert!(node.message.contains("Fix: "), "{node:#?}");
        self.event(name, code).await;
        node
    }

    /// Waits for a Finding that names the missing proof, and sees that no taint follows.
    pub async fn withheld(&self, kubemoor: &Controller, name: &str, cause: &str) {
        self.until(name, cause, |node| {
            node.message.contains("nothing proves") && node.message.contains(cause)
        })
        .await;
        kubemoor.periods(4).await;
        assert!(!self.node(name).await.has_taint(OUT_OF_SERVICE), "{cause}");
    }

    pub async fn out_of_service(&self, name: &str) -> Seen {
        self.until(name, "the out-of-service taint", |node| node.has_taint(OUT_OF_SERVICE)).await
    }

    pub async fn gone(&self, name: &str) {
        let check = async || {
            let node = self.nodes.get_opt(name).await?.map(Seen::from);
            ensure!(node.is_none(), "{node:#?}");
            Ok(())
        };
        eventually(&format!("{name} to be deleted"), PATIENCE, check).await;
    }

    /// The messages of the Node's Events with this reason.
    pub async fn events(&self, name: &str, reason: &str) -> Vec<String> {
        let params = ListParams::default().fields(&format!("involvedObject.name={name},reason={reason}"));
        let events = Api::<Event>::all(self.control_plane.client()).list(&params).await.unwrap();
        events.into_iter().filter_map(|event| event.message).collect()
    }

    pub async fn event(&self, name: &str, reason: &str) -> String {
        let check = async || self.events(name, reason).await.pop().context("there is none");
        eventually(&format!("Event {reason} on {name}"), PATIENCE, check).await
    }

    pub async fn pod(&self, name: &str) -> Pod {
        Api::default_namespaced(self.control_plane.client()).get(name).await.unwrap()
    }

    /// Waits for the scheduler to place the pod, and returns its Node.
    pub async fn scheduled(&self, pod: &str) -> String {
        let check =
            async || self.pod(pod).await.spec.and_then(|spec| spec.node_name).context("it is Pending");
        eventually(&format!("{pod} to be scheduled"), PATIENCE, check).await
    }

    /// Waits until the scheduler has found no place for the pod.
    pub async fn unschedulable(&self, pod: &str, cause: &str) {
        let check = async || {
            let conditions =
                self.pod(pod).await.status.and_then(|status| status.conditions).unwrap_or_default();
            ensure!(
                conditions.iter().filter_map(|one| one.message.as_ref()).any(|text| text.contains(cause)),
                "{conditions:?}"
            );
            Ok(())
        };
        eventually(&format!("{pod} to be unschedulable"), PATIENCE, check).await;
    }

    /// Kubemoor's writes so far, the Lease apart, as `verb resource`.
    pub fn writes(&self) -> Vec<String> {
        let requests = self.control_plane.requests(&self.user).unwrap().writes().except("leases");
        requests.iter().map(|request| format!("{} {}", request.verb, request.resource)).collect()
    }
}
