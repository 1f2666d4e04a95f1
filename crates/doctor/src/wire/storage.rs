use std::collections::BTreeMap;

use crate::snapshot::{Claim, CsiStorageCapacity, StorageClass};
use kubemoor_core::cluster::{Operator, Requirement, Term};
use serde::Deserialize;
use serde_json::Value;

use super::Wire;
use super::WireName;
use super::meta::WireMeta;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireClass {
    metadata: WireMeta,
    provisioner: String,
    parameters: BTreeMap<String, String>,
    allowed_topologies: Vec<WireTopology>,
    volume_binding_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireTopology {
    match_labels: BTreeMap<String, String>,
    match_label_expressions: Vec<Expression>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: String,
    values: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireClaim {
    metadata: WireMeta,
    spec: WireClaimSpec,
    status: WireClaimStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireClaimStatus {
    capacity: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireClaimSpec {
    storage_class_name: Option<String>,
    volume_name: Option<String>,
    resources: Value,
    access_modes: Vec<String>,
    volume_mode: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireCapacity {
    metadata: WireName,
    storage_class_name: String,
    node_topology: WireTopology,
    capacity: Value,
    maximum_volume_size: Value,
}

/// A quantity may be written as a number.
fn quantity(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_number().map(ToString::to_string))
}

impl Wire for WireClass {
    const GROUP: &str = "storage.k8s.io";
    const KIND: &str = "StorageClass";
    const PLURAL: &str = "storageclasses";
    type Model = StorageClass;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> StorageClass {
        let requirement = |Expression { key, values }| Requirement { key, operator: Operator::In, values };
        let term = |topology: WireTopology| Term {
            labels: topology.match_label_expressions.into_iter().map(requirement).collect(),
            name: Vec::new(),
        };
        StorageClass {
            name: self.metadata.name,
            uid: self.metadata.uid,
            is_default: self.metadata.annotations.is_default_class.as_deref() == Some("true"),
            provisioner: self.provisioner,
            parameters: self.parameters,
            topologies: self.allowed_topologies.into_iter().map(term).collect(),
            waits_for_pod: self.volume_binding_mode == "WaitForFirstConsumer",
        }
    }
}

impl Wire for WireClaim {
    const KIND: &str = "PersistentVolumeClaim";
    const PLURAL: &str = "persistentvolumeclaims";
    type Model = Claim;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> Claim {
        let Self { metadata, spec, status } = self;
        Claim {
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            created: metadata.creation_timestamp.unwrap_or_default(),
            is_deleting: metadata.deletion_timestamp.is_some(),
            selected_node: metadata.annotations.selected_node,
            capacity: quantity(&status.capacity["storage"]).unwrap_or_default(),
            class: spec.storage_class_name.filter(|class| !class.is_empty()),
            volume: spec.volume_name.filter(|volume| !volume.is_empty()),
            size: quantity(&spec.resources["requests"]["storage"]).unwrap_or_default(),
            access_modes: spec.access_modes,
            is_block: spec.volume_mode == "Block",
        }
    }
}

impl Wire for WireCapacity {
    const GROUP: &str = "storage.k8s.io";
    const KIND: &str = "CSIStorageCapacity";
    const PLURAL: &str = "csistoragecapacities";
    type Model = CsiStorageCapacity;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> CsiStorageCapacity {
        // Like the scheduler, use `maximumVolumeSize` if it is set, else `capacity`, and treat having neither as no
        // room.
        let quantity = quantity(&self.maximum_volume_size).or_else(|| quantity(&self.capacity));
        CsiStorageCapacity {
            class: self.storage_class_name,
            topology: self.node_topology.match_labels,
            quantity: quantity.unwrap_or_else(|| "0".to_owned()),
        }
    }
}
