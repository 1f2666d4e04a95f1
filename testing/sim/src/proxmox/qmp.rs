//! A VM's disks as devices of a real QEMU.

use std::path::Path;

use serde_json::json;

use super::Version;
use super::drive::{Drive, key_of};
use crate::json::Object;
use crate::qmp;

pub(super) struct Monitor(qmp::Monitor);

impl Monitor {
    pub fn connect(socket: &Path) -> Result<Self, String> {
        qmp::Monitor::connect(socket).map(Self)
    }

    pub fn plug(self, version: Version, slot: u8, drive: &Drive, file: &Path) -> Result<(), String> {
        let node = node_name(slot);
        let discard = if drive.option("discard") == Some("on") { "unmap" } else { "ignore" };
        let mut device = json!({"driver": "scsi-hd", "id": key_of(slot), "drive": node});
        device.merge(json!({"bus": "scsihw0.0", "channel": 0, "scsi-id": 0, "lun": slot}));
        device.set_some("device_id", (version >= Version::Pve9).then_some(&*node));
        device
            .set_some("wwn", drive.option("wwn").and_then(|wwn| u64::from_str_radix(wwn.get(2..)?, 16).ok()));
        device.set_some("serial", drive.serial());
        device.set_some("rotation_rate", drive.is("ssd", false).then_some(1));
        device.set_some("vendor", drive.option("vendor"));
        device.set_some("product", drive.option("product"));
        self.0.plug(
            file,
            json!({"node-name": node, "read-only": drive.is("ro", false), "discard": discard}),
            device,
        )
    }

    /// Succeeds if the slot is empty already.
    pub fn unplug(self, slot: u8) -> Result<(), String> {
        self.0.unplug(&key_of(slot), &node_name(slot))
    }

    pub fn resize(self, slot: u8, bytes: u64) -> Result<(), String> {
        self.0.resize(&node_name(slot), bytes)
    }
}

fn node_name(slot: u8) -> String {
    format!("drive-{}", key_of(slot))
}
