use kubemoor_core::cluster::Condition;
use kubemoor_core::keys;
use serde::Deserialize;

use crate::protobuf::{Field, Malformed, Message};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireCondition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
    message: String,
}

/// A Node's. Other kinds number their conditions' fields differently.
impl Message for WireCondition {
    fn take(&mut self, field: Field<'_>) -> Result<(), Malformed> {
        match field.number {
            1 => self.kind = field.text(),
            2 => self.status = field.text(),
            5 => self.reason = field.text(),
            6 => self.message = field.text(),
            _ => {}
        }
        Ok(())
    }
}

/// `True`, `False` or `Unknown`.
pub(super) fn status_of<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a str> {
    conditions.iter().find(|condition| condition.kind == kind).map(|condition| condition.status.as_str())
}

pub(super) fn cloud_synced(conditions: Vec<WireCondition>) -> Option<Condition> {
    let WireCondition { status, reason, message, .. } =
        conditions.into_iter().find(|condition| condition.kind == keys::CONDITION)?;
    Some(Condition { synced: status == "True", reason, message })
}

pub(super) fn message_of<'a>(conditions: &'a [WireCondition], kind: &str) -> Option<&'a str> {
    conditions.iter().find(|condition| condition.kind == kind).map(|condition| condition.message.as_str())
}
