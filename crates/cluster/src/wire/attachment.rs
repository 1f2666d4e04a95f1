use jiff::Timestamp;
use kubemoor_core::snapshot::{Attachment, CsiNode, Registration};
use serde::Deserialize;

use super::Wire;
use super::meta::Named;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireAttachment {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    attached: bool,
    attach_error: Option<Failure>,
    detach_error: Option<Failure>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireCsiNode {
    metadata: Named,
    spec: Drivers,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Drivers {
    drivers: Option<Vec<Driver>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Driver {
    name: String,
    #[serde(rename = "nodeID")]
    node_id: String,
}

impl Wire for WireAttachment {
    const GROUP: &str = "storage.k8s.io";
    const KIND: &str = "VolumeAttachment";
    const PLURAL: &str = "volumeattachments";
    type Model = Attachment;

    fn identity(&self) -> (String, &str) {
        (self.metadata.name.clone(), "")
    }

    fn reduce(self) -> Attachment {
        let Self { metadata, spec, status } = self;
        Attachment {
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
        let drivers = drivers.map(|Driver { name, node_id }| Registration { driver: name, node_id });
        CsiNode { name: self.metadata.name, drivers: drivers.collect() }
    }
}
