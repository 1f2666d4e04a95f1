//! The parts of Kubernetes' objects that the controller reads.

use std::sync::Arc;

use kubemoor_cluster::Mirrored;
use kubemoor_provider::volumes::{ClaimRef, VolumeAttachment, VolumeContext, VolumeObject};
use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ApiObjectMeta {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub annotations: VolumeContext,
}

impl From<ApiObjectMeta> for ClaimRef {
    fn from(ApiObjectMeta { namespace, name, uid, .. }: ApiObjectMeta) -> Self {
        Self { namespace, name, uid }
    }
}

#[derive(Deserialize)]
pub(super) struct ApiObject<Spec> {
    pub metadata: ApiObjectMeta,
    pub spec: Spec,
    #[serde(default)]
    status: ApiObjectStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ApiObjectStatus {
    phase: String,
    attachment_metadata: VolumeContext,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ApiClaimSpec {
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

impl ApiObject<AttachmentSpec> {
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
#[serde(from = "ApiObject<VolumeSpec>")]
pub(super) struct AnyVolume {
    /// Empty if it is not a CSI volume.
    pub driver: String,
    pub volume: Arc<VolumeObject>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct VolumeSpec {
    csi: Option<ApiCsiSource>,
    claim_ref: Option<ApiObjectMeta>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ApiCsiSource {
    driver: String,
    volume_handle: String,
    #[serde(default)]
    volume_attributes: VolumeContext,
}

impl From<ApiObject<VolumeSpec>> for AnyVolume {
    fn from(ApiObject { metadata, spec, status }: ApiObject<VolumeSpec>) -> Self {
        let csi = spec.csi.unwrap_or_default();
        let volume = VolumeObject {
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
