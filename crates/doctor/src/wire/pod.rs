use std::collections::BTreeMap;

use crate::snapshot::{Owner, Pod, Workload};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::WireName;
use super::pod_spec::PodSpec;
use super::{Wire, alike};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WirePod {
    metadata: WirePodMeta,
    spec: PodSpec,
    status: WirePodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePodMeta {
    namespace: String,
    name: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: WirePodLabels,
    owner_references: Vec<WireOwner>,
}

#[derive(Default, Deserialize)]
struct WirePodLabels {
    #[serde(rename = "pod-template-hash")]
    template_hash: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireOwner {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WirePodStatus {
    phase: String,
    conditions: Vec<Reasoned>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    /// Under `waiting`, `running` or `terminated`.
    state: BTreeMap<String, Reasoned>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reasoned {
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireDeployment {
    metadata: WireName,
    spec: WorkloadSpec,
    status: WorkloadStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadSpec {
    replicas: Option<u32>,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    #[serde(alias = "numberReady")]
    ready_replicas: u32,
}

/// A ReplicaSet is named after its Deployment and the template's hash.
fn owner(WireOwner { kind, name }: WireOwner, template_hash: Option<&str>) -> Owner {
    match template_hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(deployment) if kind == "ReplicaSet" => {
            Owner { kind: "Deployment".into(), name: deployment.into() }
        }
        _ => Owner { kind, name },
    }
}

impl Wire for WirePod {
    const KIND: &str = "Pod";
    const PLURAL: &str = "pods";
    type Model = Pod;

    fn identity(&self) -> (String, &str) {
        (format!("{}/{}", self.metadata.namespace, self.metadata.name), "")
    }

    fn reduce(self) -> Pod {
        let Self { metadata, mut spec, status } = self;
        let node = spec.node_name.take().filter(|node| !node.is_empty());
        let deleting = metadata.deletion_timestamp.is_some();
        let phase = if status.phase.is_empty() { "Pending".to_owned() } else { status.phase };
        let states =
            status.container_statuses.into_iter().flat_map(|container| container.state.into_values());
        let unschedulable = status.conditions.into_iter().find(|one| one.reason == "Unschedulable");
        let is_waiting = node.is_none() && phase == "Pending" && !deleting;
        Pod {
            created: metadata.creation_timestamp.unwrap_or_default(),
            owner: (metadata.owner_references.into_iter().next())
                .map(|wire| owner(wire, metadata.labels.template_hash.as_deref())),
            trouble: states.map(|state| state.reason).find(|reason| !reason.is_empty()),
            unschedulable: unschedulable.map(|condition| condition.message).filter(|_| is_waiting),
            claims: spec.claims(&metadata.name),
            program: spec.program().map(Box::new),
            placement: is_waiting.then(|| Box::new(spec.placement())),
            namespace: metadata.namespace,
            name: metadata.name,
            node,
            phase,
            deleting,
        }
    }
}

impl Wire for WireDeployment {
    const GROUP: &str = "apps";
    const KIND: &str = "Deployment";
    const PLURAL: &str = "deployments";
    type Model = Workload;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> Workload {
        let Self { metadata: WireName { namespace, name }, spec, status } = self;
        Workload {
            kind: Self::KIND,
            namespace,
            name,
            replicas: Some(spec.replicas.unwrap_or(1)),
            ready: status.ready_replicas,
            program: spec.template.spec.program().map(Box::new),
            placement: spec.template.spec.placement(),
        }
    }
}

alike!(WireDaemonSet, WireDeployment, "DaemonSet", "daemonsets", |one| Workload {
    kind: "DaemonSet",
    replicas: None,
    ..one
});
