//! What Kubemoor remembers about a Service, as JSON in one of the Service's conditions. It is a stored format.
//!
//! It is in the status because it decides whose balancer is whose: a person who may edit the Service cannot
//! forge it, and neither `kubectl replace` nor a copied manifest carries or drops it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Node;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServiceRecord {
    /// The Service's UID. A Service restored from a backup gets a new UID, which invalidates a record restored with it.
    pub service: String,
    /// The cluster identity that the balancer is marked with.
    pub cluster: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
    /// The settings that were not applied at the takeover, each with the value that it had then. `None` until
    /// the balancer has been compared with the Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<BTreeMap<String, String>>,
    /// While the Service moves between clouds, the second cloud that may hold a balancer for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_cloud: Option<String>,
}

/// A Node that was Ready while the balancer was known to be this cluster's. Its kubelet does not report to a
/// copy of the cluster, so for as long as it is Ready, this cluster is the original.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Witness {
    pub name: String,
    pub uid: String,
    /// A copy is often restored on a machine of the same name, whose kubelet then takes over the Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub system_uuid: Option<String>,
}

impl ServiceRecord {
    /// `None` if the text cannot be parsed, or if the record belongs to another Service.
    pub fn parse(text: &str, service_uid: &str) -> Option<Self> {
        serde_json::from_str(text).ok().filter(|record: &Self| record.service == service_uid)
    }
}

impl Witness {
    pub fn of(node: &Node) -> Self {
        let system_uuid = node.system_uuid.map(|uuid| uuid.to_string());
        Self { name: node.name.clone(), uid: node.uid.clone(), system_uuid }
    }
}
