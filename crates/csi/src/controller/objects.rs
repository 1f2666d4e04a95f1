//! The parts of Kubernetes' objects that the controller reads.

use std::sync::Arc;

use kubemoor_cluster::Mirrored;
use kubemoor_provider::volumes::{ClaimRef, Context, PersistentVolume, VolumeAttachment};
use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub annotations: Context,
}

impl From<Metadata> for ClaimRef {
    fn from(Metadata { namespace, name, uid, .. }: Metadata) -> Self {
        Self { namespace, name, uid }
    }
}

#[derive(Deserialize)]
pub(super) struct Object<Spec> {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    attachment_metadata: Context,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    pub storage_class_name: Option<String>,
    pub volume_name: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

impl Object<AttachmentSpec> {
    /// `None` once it is being deleted, and for an inline volume.
    pub fn into_wanted(self) -> Option<VolumeAttachment> {
        let volume =
            self.spec.source.persistent_volume_name.filter(|_| self.metadata.deletion_timestamp.is_none())?;
        Some(VolumeAttachment {
            volume,
            node: self.spec.node_name,
            publish_context: self.status.attachment_metadata,
        })
    }
}

#[derive(Deserialize)]
pub(super) struct CsiNodeSpec {
    pub drivers: Option<Vec<RegisteredDriver>>,
}

#[derive(Deserialize)]
pub(super) struct RegisteredDriver {
    pub name: String,
    #[serde(rename = "nodeID")]
    pub node_id: String,
}

/// A PersistentVolume of any driver, or of none.
#[derive(Deserialize)]
#[serde(from = "Object<VolumeSpec>")]
pub(super) struct AnyVolume {
    /// Empty if it is no CSI volume.
    pub driver: String,
    pub volume: Arc<PersistentVolume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VolumeSpec {
    csi: Option<CsiSource>,
    claim_ref: Option<Metadata>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CsiSource {
    driver: String,
    volume_handle: String,
    #[serde(default)]
    volume_attributes: Context,
}

impl From<Object<VolumeSpec>> for AnyVolume {
    fn from(Object { metadata, spec, status }: Object<VolumeSpec>) -> Self {
        let csi = spec.csi.unwrap_or_default();
        let volume = PersistentVolume {
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            annotations: metadata.annotations,
            volume_id: csi.volume_handle,
            volume_context: csi.volume_attributes,
            claim_ref: spec.claim_ref.map(ClaimRef::from),
            is_bound: status.phase == "Bound",
        };
        Self { driver: csi.driver, volume: Arc::new(volume) }
    }
}

impl Mirrored for AnyVolume {
    fn name(&self) -> &str {
        &self.volume.name
    }

    fn resource_version(&self) -> &str {
        &self.volume.resource_version
    }
}
