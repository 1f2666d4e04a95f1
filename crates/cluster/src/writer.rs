//! Every write to the cluster but the Lease's, behind one check of leadership.

use std::collections::BTreeMap;

use hyper::body::Bytes;
use jiff::Timestamp;
use kube::api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kubemoor_core::certificates::SigningRequest;
use kubemoor_core::cluster::{Node, Service};
use kubemoor_core::groups::{GroupStatus, NodeGroup};
use kubemoor_core::nodes::{SpecChange, StatusChange};
use kubemoor_core::services::ServicePatch;
use serde::Serialize;
use serde_json::{Value, json};

use crate::call::{Built, accepting_protobuf};
use crate::patches::{self, in_seconds};
use crate::wire::{Wire, WireGroup, WireNode, WireService, WireSigningRequest};
use crate::{ApiError, Cluster, Leadership, decode, protobuf};

pub(crate) const FIELD_MANAGER: &str = "kubemoor";

/// The version of a Node that a plan was made for. A write fails if the Node has changed since.
#[derive(Clone, Debug)]
pub struct NodeRef {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The status of the `CloudSynced` condition, which decides whether a write updates its `lastTransitionTime`.
    pub(crate) synced: Option<bool>,
}

impl From<&Node> for NodeRef {
    fn from(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            uid: node.uid.clone(),
            resource_version: node.resource_version.clone(),
            synced: node.condition.as_ref().map(|condition| condition.synced),
        }
    }
}

/// What an Event is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EventSubject {
    api_version: &'static str,
    pub kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    pub name: String,
    uid: String,
}

impl EventSubject {
    pub fn new(
        api_version: &'static str,
        kind: &'static str,
        namespace: Option<&str>,
        name: &str,
        uid: &str,
    ) -> Self {
        Self {
            api_version,
            kind,
            namespace: namespace.map(str::to_owned),
            name: name.to_owned(),
            uid: uid.to_owned(),
        }
    }
}

impl From<&NodeRef> for EventSubject {
    fn from(node: &NodeRef) -> Self {
        Self {
            api_version: "v1",
            kind: "Node",
            namespace: None,
            name: node.name.clone(),
            uid: node.uid.clone(),
        }
    }
}

impl From<&NodeGroup> for EventSubject {
    fn from(group: &NodeGroup) -> Self {
        let (name, uid) = (group.name.clone(), group.uid.clone());
        Self { api_version: "kubemoor.dev/v1alpha1", kind: "NodeGroup", namespace: None, name, uid }
    }
}

impl From<&Service> for EventSubject {
    fn from(service: &Service) -> Self {
        let (namespace, name, uid) =
            (Some(service.namespace.clone()), service.name.clone(), service.uid.clone());
        Self { api_version: "v1", kind: "Service", namespace, name, uid }
    }
}

impl From<&SigningRequest> for EventSubject {
    fn from(request: &SigningRequest) -> Self {
        Self::new("certificates.k8s.io/v1", WireSigningRequest::KIND, None, &request.name, &request.uid)
    }
}

pub struct Event<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

#[derive(Clone)]
pub struct Writer {
    cluster: Cluster,
    leadership: Leadership,
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

impl Writer {
    pub fn new(cluster: &Cluster, leadership: Leadership) -> Self {
        Self { cluster: cluster.clone(), leadership }
    }

    /// Whether this process may write just now, to a cloud as well.
    pub fn is_leader(&self) -> bool {
        self.leadership.is_held()
    }

    pub(crate) async fn write(&self, request: Built) -> Result<Bytes, ApiError> {
        self.cluster.pace().await;
        Ok(self.cluster.call(request).only_while(&self.leadership).bytes().await?)
    }

    pub async fn read_node(&self, name: &str) -> Result<Node, ApiError> {
        self.cluster.pace().await;
        let request = WireNode::requests().get(name, &GetParams::default());
        self.cluster.call(request).object().await.map(WireNode::reduce)
    }

    pub async fn patch_status(&self, node: &NodeRef, change: &StatusChange) -> Result<Node, ApiError> {
        self.patch_node(node, Some("status"), patches::node_status(node, change, Timestamp::now())).await
    }

    pub async fn patch_spec(&self, node: &NodeRef, change: &SpecChange) -> Result<Node, ApiError> {
        self.patch_node(node, None, patches::node_spec(node, change)).await
    }

    /// Waits for the Node watch to catch up, then patches. The API server applies a patch to its cached copy, and does
    /// it all again if that copy was stale, as it is just after a write. The watch is fed from the same cache, so it
    /// shows when the copy is current.
    async fn patch_node(&self, node: &NodeRef, part: Option<&str>, patch: Value) -> Result<Node, ApiError> {
        let (nodes, params, patch) = (WireNode::requests(), patch_params(), Patch::Strategic(patch));
        let request = match part {
            Some(part) => nodes.patch_subresource(part, &node.name, &params, &patch),
            None => nodes.patch(&node.name, &params, &patch),
        };
        self.cluster.node_watch.catch_up_with(&node.resource_version).await;
        protobuf::object_in(&self.write(accepting_protobuf(request)).await?).map(WireNode::reduce)
    }

    /// The version too is a precondition, so a Node that has just turned Ready is not deleted.
    pub async fn delete_node(&self, node: &NodeRef) -> Result<(), ApiError> {
        let preconditions = Preconditions {
            uid: Some(node.uid.clone()),
            resource_version: Some(node.resource_version.clone()),
        };
        let params = DeleteParams { preconditions: Some(preconditions), ..DeleteParams::default() };
        self.send(WireNode::requests().delete(&node.name, &params)).await
    }

    /// Finalizer and annotations go through `services/status` too, as Hetzner's role allows nothing else.
    pub async fn patch_service(&self, service: &Service, change: &ServicePatch) -> Result<Service, ApiError> {
        let patch = Patch::Strategic(patches::service(service, change, Timestamp::now()));
        let request = Request::new(format!("/api/v1/namespaces/{}/services", service.namespace))
            .patch_subresource("status", &service.name, &patch_params(), &patch);
        decode::answer(&self.write(request).await?).map(WireService::reduce)
    }

    pub async fn patch_group_status(&self, name: &str, status: &GroupStatus) -> Result<(), ApiError> {
        let patch = Patch::Merge(json!({ "status": status }));
        self.send(WireGroup::requests().patch_subresource("status", name, &patch_params(), &patch)).await
    }

    /// The version is a precondition, so that no other request of the same name is approved.
    pub async fn approve(&self, request: &SigningRequest, message: &str) -> Result<(), ApiError> {
        let condition =
            json!({"type": "Approved", "status": "True", "reason": "ConfirmedByCloud", "message": message});
        let patch = Patch::Merge(json!({
            "metadata": {"uid": request.uid, "resourceVersion": request.resource_version},
            "status": {"conditions": [condition]},
        }));
        self.send(WireSigningRequest::requests().patch_subresource(
            "approval",
            &request.name,
            &patch_params(),
            &patch,
        ))
        .await
    }

    /// A core `v1` Event: the Go controllers' roles do not cover `events.k8s.io`.
    pub async fn announce(&self, subject: &EventSubject, event: Event<'_>) -> Result<(), ApiError> {
        self.announce_annotated(subject, event, &[]).await
    }

    pub(crate) async fn announce_annotated(
        &self,
        subject: &EventSubject,
        event: Event<'_>,
        annotations: &[(&str, &str)],
    ) -> Result<(), ApiError> {
        let annotations: BTreeMap<_, _> = annotations.iter().copied().collect();
        let now = Timestamp::now();
        let stem = subject.name.get(..200).unwrap_or(&subject.name).trim_end_matches(['.', '-']);
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": format!("{stem}.{:x}", now.as_nanosecond()), "annotations": annotations },
            "involvedObject": subject,
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": { "component": FIELD_MANAGER },
            "reportingComponent": FIELD_MANAGER,
            "firstTimestamp": in_seconds(now),
            "lastTimestamp": in_seconds(now),
            "count": 1,
        });
        let events =
            format!("/api/v1/namespaces/{}/events", subject.namespace.as_deref().unwrap_or("default"));
        self.send(Request::new(events).create(&PostParams::default(), body.to_string().into_bytes())).await
    }

    async fn send(&self, request: Built) -> Result<(), ApiError> {
        self.write(request).await.map(drop)
    }
}
