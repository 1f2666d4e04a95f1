//! What the node plugin must know of Hetzner: how a volume's disk is marked, and which server and location this is.

use std::sync::Arc;

use kubemoor_core::keys::Topology;
use kubemoor_provider::volumes::{
    DeviceLocator, DiskLocation, DiskMarks, DriverOptions, FormatOptions, GuestIdentity, LuksLayout,
    NodeFacts, NodeRules, NodeTopology, Result, VolumeContext,
};
use kubemoor_support::config::Sources;

use super::config::{DriverConfig, LOCATION_VARIABLE};
use super::parameters::{FORMAT_OPTIONS, format_arguments};
use super::{DEVICE_PREFIX, DRIVER, LOCATION_KEY, VOLUMES_PER_SERVER, topology, volume_id};
use crate::provider_id::ProviderId;

pub(super) struct GuestDisks {
    node_name: Option<String>,
    /// Hetzner puts the server's ID in the SMBIOS serial.
    server: Option<u64>,
    config: DriverConfig,
}

impl GuestDisks {
    pub fn read(
        _: &DriverOptions,
        guest: &GuestIdentity,
        sources: &mut Sources,
    ) -> Option<Arc<dyn DeviceLocator>> {
        let config = DriverConfig::read(sources);
        Some(Arc::new(Self {
            node_name: guest.node_id.clone().or_else(|| config.own_server.1.clone()),
            server: guest.serial.parse().ok().filter(|_| guest.vendor == "Hetzner"),
            config,
        }))
    }
}

impl DeviceLocator for GuestDisks {
    fn driver(&self) -> &'static str {
        DRIVER
    }

    /// The Go driver does not stage, and gets the passphrase only when it publishes.
    fn rules(&self) -> NodeRules {
        NodeRules {
            stages: false,
            luks: LuksLayout::Luks1 { prefix: DEVICE_PREFIX },
            clears_new_disks: false,
            multi_attach: false,
            config_drive: None,
        }
    }

    fn node_name(&self) -> Option<&str> {
        self.node_name.as_deref()
    }

    fn node_id(&self, facts: NodeFacts<'_>) -> std::result::Result<String, String> {
        match (self.server, facts.node.and_then(ProviderId::of)) {
            (Some(id), _) | (None, Some(ProviderId::Cloud(id))) => Ok(id.to_string()),
            (None, Some(ProviderId::Robot(_))) => {
                Err("a Robot server cannot have volumes; keep the node plugin off it".to_owned())
            }
            _ => Err("the CSI plugin cannot tell which server this is, as SMBIOS does not name Hetzner; it waits for \
                      the Node's provider ID, hcloud://<server ID>"
                .to_owned()),
        }
    }

    fn topology(&self, facts: NodeFacts<'_>) -> NodeTopology {
        let label = |key| facts.node?.label(key).filter(|value| !value.is_empty());
        let location = self
            .config
            .location
            .as_deref()
            .or_else(|| label(LOCATION_KEY))
            .or_else(|| label(Topology::Region.keys()[0]));
        match location {
            Some(location) => NodeTopology::Known(topology(location, self.config.says_provided_by)),
            None => NodeTopology::Unknown(format!(
                "the CSI plugin needs this server's location: set {LOCATION_VARIABLE} on the node plugin, or have a \
                 cloud controller label the Node"
            )),
        }
    }

    fn volume_limit(&self, _: NodeFacts<'_>) -> i64 {
        VOLUMES_PER_SERVER.into()
    }

    fn locate(&self, volume_id: &str, _: &VolumeContext) -> Result<DiskLocation> {
        self.serial(volume_id).map(DiskLocation::Serial)
    }

    fn location_of(&self, disk: DiskMarks<'_>) -> Option<DiskLocation> {
        self.serial_of(disk).map(DiskLocation::Serial)
    }

    /// Only a volume's disk has one here, as another disk's could be any number.
    fn serial_of(&self, disk: DiskMarks<'_>) -> Option<String> {
        let id = disk.device_id.or(disk.serial).filter(|_| (disk.vendor, disk.model) == ("HC", "Volume"))?;
        self.serial(id).ok()
    }

    fn serial(&self, handle: &str) -> Result<String> {
        volume_id(handle).map(|id| id.to_string())
    }

    fn is_volume_serial(&self, _: &str) -> bool {
        true
    }

    fn missing_disk_advice(&self) -> &'static str {
        "check with `hcloud volume describe` that it is attached to this server"
    }

    fn format_options(&self, volume_context: &VolumeContext) -> Result<FormatOptions> {
        let arguments = format_arguments(volume_context.get(FORMAT_OPTIONS).map_or("", String::as_str))?;
        Ok(FormatOptions { suits_old_kernels: arguments.is_empty(), arguments, ..FormatOptions::default() })
    }
}
