use std::collections::BTreeMap;

use crate::snapshot::{Owner, Pod, PodLabels, Workload};
use jiff::Timestamp;
use serde::Deserialize;

use super::WireName;
use super::pod_spec::PodSpec;
use super::pod_status::{WirePodStatus, WireState};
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
    deletion_timestamp: Option<Timestamp>,
    labels: BTreeMap<String, String>,
    owner_references: Vec<WireOwner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireOwner {
    kind: String,
    name: String,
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
    conditions: Vec<WireState>,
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
        let (deadline, trouble) = (metadata.deletion_timestamp, status.trouble(spec.program_name()));
        let phase = if status.phase.is_empty() { "Pending".to_owned() } else { status.phase };
        let is_ready = phase == "Running"
            && !status.conditions.iter().any(|one| one.kind == "Ready" && one.status != "True");
        let unschedulable = status.conditions.into_iter().find(|one| one.reason == "Unschedulable");
        let is_waiting = node.is_none() && phase == "Pending" && deadline.is_none();
        let template_hash = metadata.labels.get("pod-template-hash").map(String::as_str);
        Pod {
            created: metadata.creation_timestamp.unwrap_or_default(),
            owner: (metadata.owner_references.into_iter().next()).map(|wire| owner(wire, template_hash)),
            labels: PodLabels::new(&metadata.labels),
            trouble: trouble.map(Box::new),
            ingress: spec.ingress().map(Box::new),
            unschedulable: unschedulable.map(|condition| condition.message).filter(|_| is_waiting),
            claims: spec.claims(&metadata.name),
            program: spec.program().map(Box::new),
            placement: is_waiting.then(|| Box::new(spec.placement())),
            namespace: metadata.namespace,
            name: metadata.name,
            node,
            phase,
            deadline,
            is_ready,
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
            failure: status
                .conditions
                .into_iter()
                .find(|one| one.kind == "ReplicaFailure")
                .map(|one| one.message),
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

alike!(WireStatefulSet, WireDeployment, "StatefulSet", "statefulsets", |one| Workload {
    kind: "StatefulSet",
    ..one
});
