//! What a volume backend may ask of Kubernetes. The CSI controller implements it.

use std::sync::Arc;

use async_trait::async_trait;
use kubemoor_core::Code;
use kubemoor_core::cluster::Node;

use super::{Result, VolumeContext, VolumeError};

/// No answer is cached: each comes from an API request that began after the method was called.
#[async_trait]
pub trait Kubernetes: Send + Sync {
    async fn nodes(&self) -> Result<Vec<Node>>;

    async fn node(&self, name: &str) -> Result<Option<Node>>;

    /// Each Node, with the ID that its node plugin has registered, or else its name.
    async fn registered_nodes(&self) -> Result<Vec<(String, Node)>>;

    /// The Node's `bootID`, as its kubelet last reported it.
    async fn boot_id(&self, node: &str) -> Result<Option<String>>;

    /// The Node that the scheduler has chosen for the claim of a volume that is being made.
    async fn selected_node(&self, volume_name: &str) -> Result<Option<String>>;

    /// A claim's annotations. One that does not exist has none.
    async fn claim_annotations(&self, namespace: &str, name: &str) -> Result<VolumeContext>;

    /// The PersistentVolumes of this driver. One that cannot be decoded is logged and left out.
    async fn volumes(&self) -> Result<Vec<Arc<VolumeObject>>>;

    /// Like [`Self::volumes`], but fails if any cannot be decoded. Use it to conclude that none has a disk.
    async fn volumes_whole(&self) -> Result<Vec<Arc<VolumeObject>>>;

    /// The PersistentVolume with this volume ID, preferring a bound one. If `likely_name` is right, no list is needed.
    async fn volume(&self, volume_id: &str, likely_name: Option<&str>) -> Result<Option<Arc<VolumeObject>>>;

    /// The VolumeAttachments that are not being deleted.
    async fn attachments(&self) -> Result<Vec<VolumeAttachment>>;

    async fn annotate(
        &self,
        volume: &VolumeObject,
        key: &str,
        value: &str,
        only_if: Precondition,
    ) -> Result<()>;

    /// Puts a warning Event on a claim, unless it has had the same one lately. A failure is only logged.
    async fn warn(&self, claim: &ClaimRef, reason: Code, warning: &VolumeError);
}

/// What must still hold of a PersistentVolume for a write to it to succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precondition {
    /// It has not been replaced by another of the same name.
    SameObject,
    /// It has not changed in any way since it was read.
    Unchanged,
}

#[derive(Clone, Debug, Default)]
pub struct VolumeObject {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub annotations: VolumeContext,
    pub volume_id: String,
    pub volume_context: VolumeContext,
    pub claim_ref: Option<ClaimRef>,
    pub is_bound: bool,
}

impl VolumeObject {
    /// Whether the provisioner made this object. A restored or copied one may say that a disk is unused when it has
    /// been used since. The original's name ends with its claim's UID, and a restored claim has a new UID.
    pub fn is_original(&self) -> bool {
        self.claim_ref.as_ref().is_some_and(|claim| !claim.uid.is_empty() && self.name.ends_with(&claim.uid))
    }

    pub fn bound_claim(&self) -> Option<&ClaimRef> {
        self.claim_ref.as_ref().filter(|_| self.is_bound)
    }
}

#[derive(Clone, Debug, Default)]
pub struct ClaimRef {
    pub namespace: Option<String>,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug)]
pub struct VolumeAttachment {
    /// The PersistentVolume's name.
    pub volume: String,
    pub node: String,
    /// What the last successful publish returned.
    pub publish_context: VolumeContext,
}

impl VolumeAttachment {
    pub fn is_for(&self, volume: &str, node: &str) -> bool {
        self.volume == volume && self.node == node
    }
}
