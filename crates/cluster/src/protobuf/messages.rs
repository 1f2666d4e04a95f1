//! The parts of Kubernetes' Protobuf messages that are read. prost steps over the other fields.
//!
//! Strings are declared as bytes, as prost refuses a string that is not UTF-8. The API server stores such strings, and
//! one of them in one annotation would break the watch of all Nodes.

use jiff::Timestamp;
use prost::Message;
use prost::bytes::Bytes;

/// What is not UTF-8 is replaced, as in the API server's JSON.
pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// `runtime.Unknown`, which wraps every object.
#[derive(Message)]
pub(super) struct Envelope {
    #[prost(bytes = "bytes", tag = 2)]
    pub raw: Bytes,
}

/// Any message whose first field is all that is needed of it.
#[derive(Message)]
pub(crate) struct FirstField {
    #[prost(bytes = "bytes", tag = 1)]
    pub value: Bytes,
}

/// A map's key and value, or an address's type and value.
#[derive(Message)]
pub(crate) struct Pair {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

#[derive(Message)]
pub(super) struct Event {
    #[prost(string, tag = 1)]
    pub kind: String,
    #[prost(message, required, tag = 2)]
    pub object: FirstField,
}

#[derive(Message)]
pub(super) struct Status {
    #[prost(bytes = "bytes", tag = 3)]
    pub message: Bytes,
    #[prost(message, required, tag = 5)]
    pub details: StatusDetails,
    #[prost(uint32, tag = 6)]
    pub code: u32,
}

#[derive(Message)]
pub(super) struct StatusDetails {
    #[prost(uint64, tag = 5)]
    pub retry_after_seconds: u64,
}

/// A time that is not set has no fields. Only its seconds count, as in JSON.
#[derive(Message)]
pub(crate) struct Time {
    #[prost(int64, optional, tag = 1)]
    pub seconds: Option<i64>,
}

impl Time {
    pub fn timestamp(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.seconds?).ok()
    }
}

#[derive(Message)]
pub(crate) struct Node {
    #[prost(message, required, tag = 1)]
    pub metadata: ObjectMeta,
    #[prost(message, required, tag = 2)]
    pub spec: NodeSpec,
    #[prost(message, required, tag = 3)]
    pub status: NodeStatus,
}

#[derive(Message)]
pub(crate) struct ObjectMeta {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = 6)]
    pub resource_version: Bytes,
    #[prost(message, required, tag = 8)]
    pub creation_timestamp: Time,
    #[prost(message, required, tag = 9)]
    pub deletion_timestamp: Time,
    #[prost(message, repeated, tag = 11)]
    pub labels: Vec<Pair>,
    #[prost(message, repeated, tag = 12)]
    pub annotations: Vec<Pair>,
    #[prost(message, repeated, tag = 17)]
    pub managed_fields: Vec<ManagedFieldsEntry>,
}

#[derive(Message)]
pub(crate) struct ManagedFieldsEntry {
    #[prost(bytes = "bytes", tag = 1)]
    pub manager: Bytes,
    #[prost(message, required, tag = 4)]
    pub time: Time,
    #[prost(message, required, tag = 7)]
    pub fields_v1: FirstField,
}

#[derive(Message)]
pub(crate) struct NodeSpec {
    #[prost(bytes = "bytes", tag = 3)]
    pub provider_id: Bytes,
    #[prost(message, repeated, tag = 5)]
    pub taints: Vec<Taint>,
    #[prost(bytes = "bytes", repeated, tag = 7)]
    pub pod_cidrs: Vec<Bytes>,
}

#[derive(Message)]
pub(crate) struct Taint {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub effect: Bytes,
    #[prost(message, required, tag = 4)]
    pub time_added: Time,
}

#[derive(Message)]
pub(crate) struct NodeStatus {
    #[prost(message, repeated, tag = 4)]
    pub conditions: Vec<NodeCondition>,
    #[prost(message, repeated, tag = 5)]
    pub addresses: Vec<Pair>,
    #[prost(message, required, tag = 7)]
    pub node_info: NodeSystemInfo,
    #[prost(bytes = "bytes", repeated, tag = 9)]
    pub volumes_in_use: Vec<Bytes>,
    #[prost(message, repeated, tag = 10)]
    pub volumes_attached: Vec<FirstField>,
}

#[derive(Message)]
pub(crate) struct NodeSystemInfo {
    #[prost(bytes = "bytes", tag = 2)]
    pub system_uuid: Bytes,
}

#[derive(Message)]
pub(crate) struct NodeCondition {
    #[prost(bytes = "bytes", tag = 1)]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub status: Bytes,
    #[prost(message, required, tag = 3)]
    pub last_heartbeat_time: Time,
    #[prost(bytes = "bytes", tag = 5)]
    pub reason: Bytes,
    #[prost(bytes = "bytes", tag = 6)]
    pub message: Bytes,
}
