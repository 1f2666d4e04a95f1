mod protobuf;

use std::collections::BTreeMap;

use ipnet::IpNet;
use jiff::Timestamp;
use kubemoor_core::cluster::{ADDRESSES_FIELD, Field, Node, NodeMarks, Readiness, Taint};
use kubemoor_core::{Address, Uuid, keys};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Wire;
use super::condition::{WireCondition, cloud_synced, heartbeat_of, message_of, status_of};
use super::managed::ManagedFields;
use crate::writer::FIELD_MANAGER;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireNode {
    metadata: WireNodeMeta,
    spec: WireNodeSpec,
    status: WireNodeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireNodeMeta {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    managed_fields: ManagedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireNodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    #[serde(rename = "podCIDRs")]
    pod_cidrs: Vec<String>,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireNodeStatus {
    addresses: Vec<WireAddress>,
    conditions: Vec<WireCondition>,
    node_info: NodeInfo,
    volumes_in_use: Vec<String>,
    volumes_attached: Vec<AttachedVolume>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireAddress {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AttachedVolume {
    name: String,
}

impl Wire for WireNode {
    const KIND: &str = "Node";
    const PLURAL: &str = "nodes";
    type Model = Node;

    fn identity(&self) -> (String, &str) {
        (self.metadata.name.clone(), &self.metadata.resource_version)
    }

    fn reduce(self) -> Node {
        let Self { metadata, spec, status } = self;
        let readiness = match status_of(&status.conditions, "Ready") {
            Some("True") => Readiness::Ready,
            Some("Unknown") => Readiness::Silent,
            _ => Readiness::NotReady,
        };
        let mut volumes = status.volumes_in_use;
        volumes.extend(status.volumes_attached.into_iter().map(|volume| volume.name));
        volumes.sort_unstable();
        volumes.dedup();
        Node {
            unready_message: message_of(&status.conditions, "Ready")
                .filter(|message| readiness == Readiness::NotReady && !message.is_empty())
                .map(Into::into),
            writers: writers(&metadata),
            rival: metadata.managed_fields.latest_rival(&["f:providerID", "f:addresses"]),
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            provider_id: Some(spec.provider_id).filter(|id| !id.is_empty()),
            system_uuid: Uuid::parse(&status.node_info.system_uuid),
            labels: metadata.labels.into(),
            annotations: metadata.annotations.into(),
            taints: spec.taints,
            addresses: status
                .addresses
                .into_iter()
                .map(|wire| Address { kind: wire.kind.into(), value: wire.address })
                .collect(),
            readiness,
            heartbeat: heartbeat_of(&status.conditions, "Ready"),
            pod_cidrs: spec
                .pod_cidrs
                .iter()
                .filter_map(|cidr| Some(cidr.parse::<IpNet>().ok()?.trunc()))
                .collect(),
            is_routed: status_of(&status.conditions, keys::NETWORK_UNAVAILABLE)
                .map(|status| status == "False"),
            condition: cloud_synced(status.conditions),
            volumes,
        }
    }
}

/// The field manager, other than Kubemoor, of each field that is being reverted.
fn writers(metadata: &WireNodeMeta) -> BTreeMap<String, String> {
    let marks = metadata.annotations.get(keys::MANAGED).filter(|marks| marks.contains("\"reverts\""));
    let Some(marks) = marks else { return BTreeMap::new() };
    let managers: Vec<_> = metadata.managed_fields.by_manager().collect();
    let writer = |field: &str| {
        let owns = |owned: &Value| match Field::from(field.to_owned()) {
            _ if field == ADDRESSES_FIELD => owned["f:status"]["f:addresses"].is_object(),
            Field::Label(key) => owned["f:metadata"]["f:labels"][format!("f:{key}")].is_object(),
            Field::Annotation(key) => owned["f:metadata"]["f:annotations"][format!("f:{key}")].is_object(),
            Field::Taint { .. } => owned["f:spec"]["f:taints"].is_object(),
        };
        let owner = managers.iter().find(|(manager, owned)| *manager != FIELD_MANAGER && owns(owned));
        owner.map(|&(manager, _)| manager.to_owned())
    };
    NodeMarks::parse(Some(marks))
        .reverts
        .into_keys()
        .filter_map(|field| writer(&field).map(|name| (field, name)))
        .collect()
}
