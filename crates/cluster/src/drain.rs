//! Draining a Node. Nothing is forced.

use std::collections::BTreeMap;

use kube::api::{Patch, PostParams};
use kube::core::Request;
use kubemoor_core::keys;
use kubemoor_core::servers::{Obstacle, ServerTask};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::wire::{Wire, WireNode};
use crate::writer::patch_params;
use crate::{ApiError, Cluster, Writer};

const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: PodMeta,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodMeta {
    namespace: String,
    name: String,
    uid: String,
    annotations: BTreeMap<String, IgnoredAny>,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

impl Writer {
    /// With `excludes`, it also takes the Node out of load balancers.
    pub async fn cordon(&self, cluster: &Cluster, name: &str, excludes: bool) -> Result<(), ApiError> {
        let node: Option<Value> = cluster.objects(WireNode::requests().url_path).get(name).await?;
        let Some(node) = node.filter(|node| node["metadata"]["annotations"][keys::DRAINING].is_null()) else {
            return Ok(());
        };
        let mark = ServerTask::draining_mark(excludes, node["spec"]["unschedulable"] != true);
        let labels: Value = excludes.then_some((keys::EXCLUDE_FROM_BALANCERS, "")).into_iter().collect();
        let metadata =
            json!({"uid": node["metadata"]["uid"], "labels": labels, "annotations": {keys::DRAINING: mark}});
        self.merge_into_node(name, json!({"metadata": metadata, "spec": {"unschedulable": true}})).await
    }

    pub async fn uncordon(&self, name: &str, includes: bool, schedules: bool) -> Result<(), ApiError> {
        let removed = |key: &str, is_removed: bool| {
            is_removed.then_some((key, Value::Null)).into_iter().collect::<Value>()
        };
        let metadata = json!({"labels": removed(keys::EXCLUDE_FROM_BALANCERS, includes), "annotations": removed(keys::DRAINING, true)});
        self.merge_into_node(name, json!({"metadata": metadata, "spec": removed("unschedulable", schedules)}))
            .await
    }

    async fn merge_into_node(&self, name: &str, patch: Value) -> Result<(), ApiError> {
        self.write(WireNode::requests().patch(name, &patch_params(), &Patch::Merge(patch))).await.map(drop)
    }

    /// Asks each pod to leave, and returns what still keeps the Node.
    pub async fn evict_from(&self, cluster: &Cluster, node: &str) -> Result<Vec<Obstacle>, ApiError> {
        let pods: Vec<Pod> =
            cluster.objects("/api/v1/pods").having("spec.nodeName", node).list_whole().await?;
        let mut left = Vec::new();
        for Pod { metadata, status } in pods {
            let controller = metadata.owner_references.iter().find(|owner| owner.controller);
            if matches!(&*status.phase, "Succeeded" | "Failed")
                || metadata.annotations.contains_key(MIRROR)
                || controller.is_some_and(|owner| owner.kind == "DaemonSet")
            {
                continue;
            }
            let key = format!("{}/{}", metadata.namespace, metadata.name);
            left.push(match controller {
                _ if metadata.deletion_timestamp.is_some() => Obstacle::Terminating(key),
                None => Obstacle::Unmanaged(key),
                Some(_) => match self.evict(&metadata).await {
                    Ok(()) | Err(ApiError::NotFound(_) | ApiError::Conflict) => Obstacle::Terminating(key),
                    Err(ApiError::Unavailable(answer) | ApiError::Refused(answer)) => {
                        Obstacle::EvictionRefused(key, answer)
                    }
                    Err(error) => return Err(error),
                },
            });
        }
        if left.is_empty() {
            let attachments =
                cluster.leftovers(&[node.to_owned()]).await?.into_values().flat_map(|left| left.attachments);
            left.extend(
                attachments
                    .filter(|one| !one.is_used)
                    .map(|one| Obstacle::Attached(one.volume, one.detach_error)),
            );
        }
        Ok(left)
    }

    async fn evict(&self, PodMeta { namespace, name, uid, .. }: &PodMeta) -> Result<(), ApiError> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": namespace},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        let pods = Request::new(format!("/api/v1/namespaces/{namespace}/pods"));
        let request = pods.create_subresource(
            "eviction",
            name,
            &PostParams::default(),
            eviction.to_string().into_bytes(),
        );
        self.write(request).await.map(drop)
    }
}
