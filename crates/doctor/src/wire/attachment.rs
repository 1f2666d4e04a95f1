use crate::snapshot::{CsiDriver, CsiNode, CsiNodeDriver, VolumeAttachment};
use jiff::Timestamp;
use serde::Deserialize;

use super::Wire;
use super::WireName;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireAttachment {
    metadata: WireAttachmentMeta,
    spec: WireAttachmentSpec,
    status: WireAttachmentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireAttachmentMeta {
    name: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireAttachmentSpec {
    node_name: String,
    source: WireAttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireAttachmentSource {
    persistent_volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireAttachmentStatus {
    attached: bool,
    attach_error: Option<WireAttachError>,
    detach_error: Option<WireAttachError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireAttachError {
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireCsiNode {
    metadata: WireName,
    spec: Drivers,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Drivers {
    drivers: Option<Vec<WireNodeDriver>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireNodeDriver {
    name: String,
    #[serde(rename = "nodeID")]
    node_id: String,
}

impl Wire for WireAttachment {
    const GROUP: &str = "storage.k8s.io";
    const KIND: &str = "VolumeAttachment";
    const PLURAL: &str = "volumeattachments";
    type Model = VolumeAttachment;

    fn identity(&self) -> (String, &str) {
        (self.metadata.name.clone(), "")
    }

    fn reduce(self) -> VolumeAttachment {
        let Self { metadata, spec, status } = self;
        VolumeAttachment {
            name: metadata.name,
            volume: spec.source.persistent_volume_name,
            node: spec.node_name,
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleted: metadata.deletion_timestamp,
            is_attached: status.attached,
            attach_error: status.attach_error.map(|error| error.message),
            detach_error: status.detach_error.map(|error| error.message),
        }
    }
}

impl Wire for WireCsiNode {
    const GROUP: &str = "storage.k8s.io";
    const KIND: &str = "CSINode";
    const PLURAL: &str = "csinodes";
    type Model = CsiNode;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> CsiNode {
        let drivers = self.spec.drivers.into_iter().flatten();
        let drivers = drivers.map(|WireNodeDriver { name, node_id }| CsiNodeDriver { driver: name, node_id });
        CsiNode { name: self.metadata.name, drivers: drivers.collect() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireCsiDriver {
    metadata: WireName,
    spec: WireDriverSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireDriverSpec {
    storage_capacity: bool,
}

impl Wire for WireCsiDriver {
    const GROUP: &str = "storage.k8s.io";
    const KIND: &str = "CSIDriver";
    const PLURAL: &str = "csidrivers";
    type Model = CsiDriver;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> CsiDriver {
        CsiDriver { name: self.metadata.name, tracks_capacity: self.spec.storage_capacity }
    }
}
