use jiff::Timestamp;
use kubemoor_core::cluster::Condition;
use kubemoor_core::keys;
use serde::{Deserialize, Deserializer};

use crate::protobuf::messages::{NodeCondition, text};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireCondition {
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

impl From<NodeCondition> for WireCondition {
    fn from(condition: NodeCondition) -> Self {
        Self {
            kind: text(&condition.kind),
            status: text(&condition.status),
            reason: text(&condition.reason),
            message: text(&condition.message),
            heartbeat: condition.last_heartbeat_time.timestamp(),
        }
    }
}

fn find<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a WireCondition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

/// `True`, `False` or `Unknown`.
pub fn status_of<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a str> {
    Some(&find(conditions, kind)?.status)
}

pub fn message_of<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a str> {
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
