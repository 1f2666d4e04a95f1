//! The parts of Kubernetes' objects that the controller reads.

use std::sync::Arc;

use kubemoor_cluster::Mirrored;
use kubemoor_core::printable;
use kubemoor_provider::volumes::{ClaimRef, VolumeAttachment, VolumeContext, VolumeError, VolumeObject};
use serde::Deserialize;
use serde_json::Value;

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
#[serde(from = "Value")]
pub(super) struct AnyVolume {
    /// Empty if it is not a CSI volume.
    pub driver: String,
    pub volume: Arc<VolumeObject>,
    pub undecodable: Option<Undecodable>,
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
        Self { driver: csi.driver, volume: Arc::new(volume), undecodable: None }
    }
}

/// Never fails, so that one odd PersistentVolume does not spoil the list of all.
impl From<Value> for AnyVolume {
    fn from(object: Value) -> Self {
        let field = match serde_path_to_error::deserialize::<_, ApiObject<VolumeSpec>>(&object) {
            Ok(decoded) => return decoded.into(),
            Err(error) => error.path().to_string(),
        };
        let text = |key| object["metadata"][key].as_str().unwrap_or_default().to_owned();
        let volume = VolumeObject {
            name: text("name"),
            resource_version: text("resourceVersion"),
            ..VolumeObject::default()
        };
        let cause = printable(&format!("persistentvolumes {} cannot be decoded at {field}", volume.name));
        let undecodable = Some(Undecodable { cause, json: object.to_string() });
        Self { driver: String::new(), volume: Arc::new(volume), undecodable }
    }
}

pub(super) struct Undecodable {
    pub cause: String,
    json: String,
}

impl Undecodable {
    /// Whether it could be the PersistentVolume of this volume.
    pub fn mentions(&self, volume_id: &str) -> bool {
        self.json.contains(&Value::from(volume_id).to_string())
    }

    pub fn error(&self) -> VolumeError {
        VolumeError::unavailable(&self.cause, "correct that field, or delete the object")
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
