//! StorageClasses, their claims and their published capacity; volumes and their attachments.

use std::collections::BTreeMap;

use jiff::Timestamp;

use kubemoor_core::cluster::{Term, Volume};

#[derive(Clone, Debug)]
pub struct StorageClass {
    pub name: String,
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
    pub class: Option<String>,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<String>,
    pub size: String,
    pub access_modes: Vec<String>,
    pub is_block: bool,
}

#[derive(Clone, Debug)]
pub struct PersistentVolume {
    pub name: String,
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

impl CsiNode {
    pub fn registration(&self, driver: &str) -> Option<&CsiNodeDriver> {
        self.drivers.iter().find(|registration| registration.driver == driver)
    }
}
