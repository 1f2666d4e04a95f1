use jiff::Timestamp;
use kubemoor_core::cluster::Condition;
use kubemoor_core::keys;
use serde::{Deserialize, Deserializer};

use super::time::time_in;
use crate::protobuf::{Malformed, Message, ProtoField};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
    #[serde(rename = "lastHeartbeatTime", deserialize_with = "time_if_in_range")]
    heartbeat: Option<Timestamp>,
}

fn time_if_in_range<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.and_then(|text| text.parse().ok()))
}

/// Decodes a Node's condition. Other kinds number their conditions' fields differently.
impl Message for WireCondition {
    fn take(&mut self, field: ProtoField<'_>) -> Result<(), Malformed> {
        match field.number {
            1 => self.kind = field.text(),
            2 => self.status = field.text(),
            3 => self.heartbeat = time_in(field)?,
            5 => self.reason = field.text(),
            6 => self.message = field.text(),
            _ => {}
        }
        Ok(())
    }
}

fn find<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a WireCondition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

/// `True`, `False` or `Unknown`.
pub(super) fn status_of<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a str> {
    Some(&find(conditions, kind)?.status)
}

pub(super) fn message_of<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a str> {
    Some(&find(conditions, kind)?.message)
}

pub(super) fn heartbeat_of(conditions: &[WireCondition], kind: &str) -> Option<Timestamp> {
    find(conditions, kind)?.heartbeat
}

pub(super) fn cloud_synced(conditions: Vec<WireCondition>) -> Option<Condition> {
    let WireCondition { status, reason, message, .. } =
        conditions.into_iter().find(|condition| condition.kind == keys::CONDITION)?;
    Some(Condition { synced: status == "True", reason, message })
}
