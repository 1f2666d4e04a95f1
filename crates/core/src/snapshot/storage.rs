//! StorageClasses, their claims and their published capacity.

use std::collections::BTreeMap;

use crate::cluster::Term;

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
}

/// A CSIStorageCapacity.
#[derive(Clone, Debug)]
pub struct Capacity {
    pub class: String,
    /// The labels of the Nodes that it is for.
    pub topology: BTreeMap<String, String>,
    /// As Kubernetes writes it, such as `120Gi`.
    pub quantity: String,
}

impl Capacity {
    pub fn is_zero(&self) -> bool {
        self.quantity.chars().take_while(|c| !c.is_ascii_alphabetic()).all(|c| matches!(c, '0' | '.'))
    }
}
