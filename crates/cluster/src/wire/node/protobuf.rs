//! The same fields of a Node, from Kubernetes' Protobuf.

use kubemoor_core::cluster::Taint;
use serde::de::IgnoredAny;

use super::{AttachedVolume, NodeInfo, WireAddress, WireNode, WireNodeMeta, WireNodeSpec, WireNodeStatus};
use crate::patches::in_seconds;
use crate::protobuf::FromProtobuf;
use crate::protobuf::messages::{self, Pair, text};

impl FromProtobuf for WireNode {
    type Message = messages::Node;

    fn from_message(messages::Node { metadata, spec, status }: messages::Node) -> Self {
        let entry = |pair: &Pair| (text(&pair.key), text(&pair.value));
        let address = |pair: &Pair| WireAddress { kind: text(&pair.key), address: text(&pair.value) };
        let taint = |taint: &messages::Taint| Taint {
            key: text(&taint.key),
            value: text(&taint.value),
            effect: text(&taint.effect),
            time_added: taint.time_added.timestamp().map(in_seconds),
        };
        let attached = |volume: &messages::FirstField| AttachedVolume { name: text(&volume.value) };
        Self {
            metadata: WireNodeMeta {
                name: text(&metadata.name),
                uid: text(&metadata.uid),
                resource_version: text(&metadata.resource_version),
                creation_timestamp: metadata.creation_timestamp.timestamp(),
                deletion_timestamp: metadata.deletion_timestamp.seconds.map(|_| IgnoredAny),
                labels: metadata.labels.iter().map(entry).collect(),
                annotations: metadata.annotations.iter().map(entry).collect(),
                managed_fields: metadata.managed_fields.into(),
            },
            spec: WireNodeSpec {
                provider_id: text(&spec.provider_id),
                pod_cidrs: spec.pod_cidrs.iter().map(|cidr| text(cidr)).collect(),
                taints: spec.taints.iter().map(taint).collect(),
            },
            status: WireNodeStatus {
                addresses: status.addresses.iter().map(address).collect(),
                conditions: status.conditions.into_iter().map(Into::into).collect(),
                node_info: NodeInfo { system_uuid: text(&status.node_info.system_uuid) },
                volumes_in_use: status.volumes_in_use.iter().map(|name| text(name)).collect(),
                volumes_attached: status.volumes_attached.iter().map(attached).collect(),
            },
        }
    }
}
