//! What the node plugin must know of OpenStack: how a volume's disk is marked, and which server and zone this is.

use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_core::keys::Topology;
use kubemoor_core::{Uuid, label};
use kubemoor_provider::volumes::{
    ConfigDrive, DeviceLocator, DiskLocation, DiskMarks, DriverOptions, FormatOptions, GuestIdentity,
    LuksLayout, NodeFacts, NodeRules, NodeTopology, Result, VolumeContext,
};
use kubemoor_support::config::Sources;
use serde::Deserialize;

use super::{DRIVER, RESIZE_REQUIRED, ZONE_KEY, uuid};
use crate::config::BlockStorage;

/// A virtio disk's serial holds only so much of the volume's ID.
const SERIAL_LENGTH: usize = 20;

pub(super) struct GuestDisks {
    node_name: Option<String>,
    /// libvirt puts the server's ID in the SMBIOS UUID.
    machine: Option<Uuid>,
    options: DriverOptions,
    limit: i64,
}

#[derive(Deserialize)]
struct DriveMetadata {
    uuid: String,
    availability_zone: Option<String>,
}

fn metadata(facts: NodeFacts<'_>) -> Option<DriveMetadata> {
    serde_json::from_str(facts.config_drive?).ok()
}

/// The first 20 characters, if they are those of a UUID.
fn short_id(text: &str) -> Option<String> {
    let start = text.get(..SERIAL_LENGTH)?;
    let fits =
        |(at, c): (usize, char)| if [8, 13, 18].contains(&at) { c == '-' } else { c.is_ascii_hexdigit() };
    start.char_indices().all(fits).then(|| start.to_ascii_lowercase())
}

/// VMware gives a disk the volume's ID, without its hyphens, as its WWN.
fn short_id_in_wwn(wwn: &str) -> Option<String> {
    let parts = [0..8, 8..12, 12..16, 16..32].map(|part| wwn.get(part));
    short_id(&parts.into_iter().collect::<Option<Vec<_>>>()?.join("-"))
}

impl GuestDisks {
    pub fn read(
        options: &DriverOptions,
        guest: &GuestIdentity,
        sources: &mut Sources,
    ) -> Option<Arc<dyn DeviceLocator>> {
        let paths: Vec<_> = options.cloud_configs.iter().map(PathBuf::as_path).collect();
        Some(Arc::new(Self {
            node_name: guest.node_id.clone(),
            machine: Uuid::parse(&guest.uuid),
            options: options.clone(),
            limit: BlockStorage::read(sources, &paths)?.attach_limit,
        }))
    }
}

impl DeviceLocator for GuestDisks {
    fn driver(&self) -> &'static str {
        DRIVER
    }

    fn rules(&self) -> NodeRules {
        NodeRules {
            stages: true,
            luks: LuksLayout::Luks2,
            clears_new_disks: false,
            multi_attach: true,
            config_drive: Some(ConfigDrive { label: "config-2", file: "openstack/latest/meta_data.json" }),
        }
    }

    fn node_name(&self) -> Option<&str> {
        self.node_name.as_deref()
    }

    fn node_id(&self, facts: NodeFacts<'_>) -> std::result::Result<String, String> {
        let provider_id =
            facts.node.and_then(|node| node.provider_id.as_deref()?.strip_prefix("openstack://"));
        let provided = provider_id.and_then(|id| Uuid::parse(id.rsplit('/').next()?));
        let id = provided.or_else(|| Uuid::parse(&metadata(facts)?.uuid)).or(self.machine);
        id.map(|id| id.to_string()).ok_or_else(|| {
            "the CSI plugin cannot tell which server this is, as SMBIOS has no UUID; it waits for the Node's provider ID"
                .to_owned()
        })
    }

    fn topology(&self, facts: NodeFacts<'_>) -> NodeTopology {
        if !self.options.with_topology {
            return NodeTopology::Known(VolumeContext::new());
        }
        // A kubelet refuses a zone other than the one that it has already put on the Node.
        let labelled = |key| facts.node?.label(key).filter(|value| !value.is_empty()).map(str::to_owned);
        let zone = labelled(ZONE_KEY).or_else(|| labelled(Topology::Zone.keys()[0]));
        match zone.or_else(|| label::to_value(&metadata(facts)?.availability_zone?)) {
            Some(zone) => {
                let additional = self.options.additional_topology.clone();
                NodeTopology::Known([(ZONE_KEY.to_owned(), zone)].into_iter().chain(additional).collect())
            }
            None if facts.node.is_some() => NodeTopology::Unknown(format!(
                "the CSI plugin waits for a cloud controller to give the Node the label {}",
                Topology::Zone.keys()[0]
            )),
            None => NodeTopology::Unknown(
                "the CSI plugin needs this server's zone, and finds no config drive".to_owned(),
            ),
        }
    }

    fn volume_limit(&self, _: NodeFacts<'_>) -> i64 {
        self.limit
    }

    /// `DevicePath` in the publish context is only Nova's guess.
    fn locate(&self, volume_id: &str, _: &VolumeContext) -> Result<DiskLocation> {
        self.serial(volume_id).map(DiskLocation::Serial)
    }

    fn location_of(&self, disk: DiskMarks<'_>) -> Option<DiskLocation> {
        self.serial_of(disk).map(DiskLocation::Serial)
    }

    fn serial_of(&self, disk: DiskMarks<'_>) -> Option<String> {
        [disk.serial, disk.device_id]
            .into_iter()
            .flatten()
            .find_map(short_id)
            .or_else(|| short_id_in_wwn(disk.wwn?))
    }

    fn serial(&self, volume_id: &str) -> Result<String> {
        Ok(uuid(volume_id, "volume")?.chars().take(SERIAL_LENGTH).collect())
    }

    fn is_volume_serial(&self, _: &str) -> bool {
        true
    }

    fn missing_disk_advice(&self) -> &'static str {
        "check with `openstack volume show` that it is attached to this server, and that the hypervisor is not Hyper-V"
    }

    fn format_options(&self, volume_context: &VolumeContext) -> Result<FormatOptions> {
        let is_copy = volume_context.get(RESIZE_REQUIRED).is_some_and(|value| value == "true");
        Ok(FormatOptions { is_copy, ..FormatOptions::default() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_hypervisor_s_mark_gives_the_same_serial() {
        let short = Some("72b8911e-95b5-4ebe-9".to_owned());
        assert_eq!(short_id("72B8911E-95b5-4ebe-953e-336f8f5d1868"), short);
        assert_eq!(short_id("72b8911e-95b5-4ebe-9"), short);
        assert_eq!(short_id_in_wwn("72b8911e95b54ebe953e336f8f5d1868"), short);
        assert_eq!(
            [short_id("drive-scsi0-0-0-0-of-a-root"), short_id_in_wwn("5000c500a1b2c3d4")],
            [None, None]
        );
    }
}
