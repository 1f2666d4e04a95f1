//! The record, kept on each Node, of what Kubemoor set there.
//!
//! This is a stored format: every later release must read it. Add fields; never change one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Field;

/// The key in [`NodeMarks::reverts`] for the address list. No label key has a colon.
pub const ADDRESSES_FIELD: &str = "status:addresses";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeMarks {
    /// The labels that describe the instance, with the values that Kubemoor gave them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// The address list that Kubemoor last wrote.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addresses: Option<String>,
    /// The fields that someone has lately changed back, by [`Field::id`] or [`ADDRESSES_FIELD`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub reverts: BTreeMap<String, Reverts>,
    /// What Kubemoor wrote for a NodeGroup, or copied from the server.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub assigned: BTreeMap<Field, Assignment>,
    /// Whether a NodeGroup replaces the labels that kOps wrote on the server.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kops_replaced: bool,
    /// Addresses that were the first of their type and were recently removed, each with the time of its removal.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lost_addresses: BTreeMap<String, Timestamp>,
    /// Set while the instance seems gone, if many others did at the same time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mass_loss: Option<MassLoss>,
    /// The `timeAdded` of the out-of-service taint that Kubemoor set. A taint with another time, or none, is not its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub out_of_service: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_cycle: Option<PowerCycle>,
    /// When Kubemoor switched the instance on again. It is kept until that has proved to help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarted_at: Option<Timestamp>,
}

/// What Kubemoor is doing to the instance's power. It is stored before the cloud is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PowerCycle {
    pub stage: PowerStage,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PowerStage {
    Stopping,
    Starting,
    LeftOff,
}

/// How many Nodes' instances seemed gone at once, and how many Nodes there were.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MassLoss {
    pub gone: usize,
    pub of: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub value: String,
    /// `None` for what was copied from the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The value that someone else had set before. It is restored when the assignment ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reverts {
    pub count: u32,
    pub last: Timestamp,
}

impl NodeMarks {
    /// Parses the annotation. A damaged one is treated as empty, so it never causes anything to be removed.
    pub fn parse(annotation: Option<&str>) -> Self {
        annotation.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// The annotation's value; `None` when there is nothing to record.
    pub fn to_annotation(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|text| text != "{}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_reads_and_writes_unchanged() {
        let stored = concat!(
            r#"{"labels":{"topology.kubernetes.io/zone":"pve-1"},"#,
            r#""addresses":"InternalIP 192.0.2.1","#,
            r#""reverts":{"status:addresses":{"count":2,"last":"2026-01-01T00:00:00Z"}},"#,
            r#""assigned":{"team":{"value":"a"},"annotation:a/b":{"value":"c:d","group":"g"},"#,
            r#""taint:app:NoSchedule":{"value":"","group":"g","previous":"x"}},"kopsReplaced":true}"#
        );
        let marks = NodeMarks::parse(Some(stored));
        assert_eq!(marks.reverts[ADDRESSES_FIELD].count, 2);
        assert!(
            marks.assigned.contains_key(&Field::Taint { key: "app".into(), effect: "NoSchedule".into() })
        );
        assert_eq!(marks.to_annotation().as_deref(), Some(stored));
    }

    #[test]
    fn lost_addresses_a_mass_loss_and_a_failover_read_and_write_unchanged() {
        let stored = concat!(
            r#"{"lostAddresses":{"InternalIP 192.0.2.1":"2026-01-01T00:00:00Z"},"#,
            r#""massLoss":{"gone":30,"of":40},"outOfService":"2026-01-01T00:00:00Z","#,
            r#""powerCycle":{"stage":"leftOff","at":"2026-01-01T00:00:00Z"},"restartedAt":"2026-01-01T00:00:00Z"}"#
        );
        assert_eq!(NodeMarks::parse(Some(stored)).to_annotation().as_deref(), Some(stored));
    }

    #[test]
    fn a_damaged_record_claims_nothing() {
        assert_eq!(NodeMarks::parse(Some("{\"labels\":")), NodeMarks::default());
    }
}
