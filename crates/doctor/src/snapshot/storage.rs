//! StorageClasses, their claims and their published capacity; volumes and their attachments.

use std::collections::BTreeMap;

use jiff::Timestamp;

use kubemoor_core::cluster::{Term, Volume};

#[derive(Clone, Debug)]
pub struct StorageClass {
    pub name: String,
    pub uid: String,
    pub is_default: bool,
    pub provisioner: String,
    pub parameters: BTreeMap<String, String>,
    /// A Node must satisfy one of these, if there are any.
    pub topologies: Vec<Term>,
    pub waits_for_pod: bool,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    pub is_deleting: bool,
    pub class: Option<String>,
    /// The Node that the scheduler has chosen for its pod.
    pub selected_node: Option<String>,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<String>,
    pub size: String,
    /// The size that its volume has.
    pub capacity: String,
    pub access_modes: Vec<String>,
    pub is_block: bool,
}

#[derive(Clone, Debug)]
pub struct PersistentVolume {
    pub name: String,
    pub uid: String,
    /// The namespace and name of its claim, unless that has released it.
    pub claim: Option<(String, String)>,
    pub csi: Option<CsiSource>,
    pub reclaim_policy: String,
    /// It is being deleted, or is about to be.
    pub is_leaving: bool,
    /// `None` for one that any Node can use.
    pub confined: Option<Volume>,
}

#[derive(Clone, Debug)]
pub struct CsiSource {
    pub driver: String,
    pub handle: String,
    /// The name of the Secret that it is staged with.
    pub stage_secret: Option<String>,
}

/// A VolumeAttachment.
#[derive(Clone, Debug)]
pub struct VolumeAttachment {
    pub name: String,
    pub volume: String,
    pub node: String,
    pub created: Timestamp,
    /// When the detach was asked for.
    pub deleted: Option<Timestamp>,
    pub is_attached: bool,
    pub attach_error: Option<String>,
    pub detach_error: Option<String>,
}

/// A CSIDriver.
#[derive(Clone, Debug)]
pub struct CsiDriver {
    pub name: String,
    /// The scheduler then places a pod only where the driver has published room for its claims.
    pub tracks_capacity: bool,
}

/// The drivers that a Node's kubelet has accepted.
#[derive(Clone, Debug)]
pub struct CsiNode {
    pub name: String,
    pub drivers: Vec<CsiNodeDriver>,
}

#[derive(Clone, Debug)]
pub struct CsiNodeDriver {
    pub driver: String,
    pub node_id: String,
}

/// A CSIStorageCapacity.
#[derive(Clone, Debug)]
pub struct CsiStorageCapacity {
    pub class: String,
    /// The labels of the Nodes that it is for.
    pub topology: BTreeMap<String, String>,
    /// As Kubernetes writes it, such as `120Gi`.
    pub quantity: String,
}

impl CsiStorageCapacity {
    pub fn is_zero(&self) -> bool {
        self.quantity.chars().take_while(|c| !c.is_ascii_alphabetic()).all(|c| matches!(c, '0' | '.'))
    }
}

impl StorageClass {
    /// The namespace and name of the Secret with which it encrypts its volumes. Either may be a template.
    pub fn stage_secret(&self) -> Option<(&str, &str)> {
        let parameter =
            |keys: [&str; 2]| keys.iter().find_map(|key| self.parameters.get(*key)).map(String::as_str);
        let namespace =
            parameter(["csi.storage.k8s.io/node-stage-secret-namespace", "csiNodeStageSecretNamespace"]);
        let name = parameter(["csi.storage.k8s.io/node-stage-secret-name", "csiNodeStageSecretName"])?;
        Some((namespace.unwrap_or_default(), name))
    }
}

impl CsiNode {
    pub fn registration(&self, driver: &str) -> Option<&CsiNodeDriver> {
        self.drivers.iter().find(|registration| registration.driver == driver)
    }
}
