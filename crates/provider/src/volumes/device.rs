//! A cloud's side of the CSI node plugin. It needs no credentials, and does no IO.

use std::fmt;
use std::time::Duration;

use kubemoor_core::cluster::Node;

use super::{Result, VolumeContext};

/// Finds a volume's disk in the guest. It does not depend on staging, as a publish call has the same IDs and contexts.
pub trait DeviceLocator: Send + Sync {
    /// The driver's name.
    fn driver(&self) -> &'static str;

    fn rules(&self) -> NodeRules;

    /// The name of the Node to read. Without one, the plugin does not call the API server.
    fn node_name(&self) -> Option<&str>;

    /// The CSI node ID, which the controller is given when it attaches a volume to this Node. An error gives the reason
    /// and the remedy.
    fn node_id(&self, facts: NodeFacts<'_>) -> std::result::Result<String, String>;

    fn topology(&self, facts: NodeFacts<'_>) -> NodeTopology;

    /// How many volumes the Node can have. 0 is no limit.
    fn volume_limit(&self, facts: NodeFacts<'_>) -> i64;

    /// Where the guest finds the volume's disk. The location is only compared with those of the disks, never opened.
    fn locate(&self, volume_id: &str, publish_context: &VolumeContext) -> Result<DiskLocation>;

    /// The location of a disk that the guest has. `None` for one that no CSI driver attached.
    fn location_of(&self, disk: DiskMarks<'_>) -> Option<DiskLocation>;

    /// The serial of a disk that the guest has, in the form of [`Self::serial`] if it is a volume's.
    fn serial_of(&self, disk: DiskMarks<'_>) -> Option<String> {
        disk.serial.map(str::to_owned)
    }

    /// The serial that this volume's disk must have, if the disk has a volume's serial at all. Fails for an invalid ID.
    fn serial(&self, volume_id: &str) -> Result<String>;

    /// Whether a serial has the form that [`Self::serial`] returns, and so belongs to some volume.
    fn is_volume_serial(&self, serial: &str) -> bool;

    /// What to check when a disk is attached and the guest does not see it.
    fn missing_disk_advice(&self) -> &'static str;

    fn format_options(&self, volume_context: &VolumeContext) -> Result<FormatOptions>;
}

/// How a driver lays volumes out on a Node. It follows the Go driver, so that either can take over from the other.
#[derive(Clone, Copy, Debug)]
pub struct NodeRules {
    /// Whether a filesystem is mounted once and bound into each pod. If not, the device is mounted for each pod.
    pub stages: bool,
    pub luks: LuksLayout,
    /// Whether the storage clears at least the first 4 KiB of a new disk.
    pub clears_new_disks: bool,
    pub multi_attach: bool,
    /// A local source of facts, for when the Node cannot be read.
    pub config_drive: Option<ConfigDrive>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LuksLayout {
    /// LUKS2 for filesystems only, mapped as `<disk>-encrypted`. Every byte of the passphrase counts.
    Luks2,
    /// LUKS1 with discards, for raw block volumes too, mapped as `<prefix><serial>`. A passphrase ends at its first
    /// newline, and an empty one means no encryption.
    Luks1 { prefix: &'static str },
}

/// A file on the filesystem with this label.
#[derive(Clone, Copy, Debug)]
pub struct ConfigDrive {
    pub label: &'static str,
    pub file: &'static str,
}

/// What could be read about the Node.
#[derive(Clone, Copy, Default)]
pub struct NodeFacts<'a> {
    pub node: Option<&'a Node>,
    /// The text of the [`ConfigDrive`]'s file. It is read only if the Node cannot be.
    pub config_drive: Option<&'a str>,
}

/// The identifiers that a disk reports to the guest.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskMarks<'a> {
    /// In lower-case hexadecimal, without `0x`.
    pub wwn: Option<&'a str>,
    pub serial: Option<&'a str>,
    /// The vendor-specific identifier in SCSI's VPD page 0x83, after which udev names its links.
    pub device_id: Option<&'a str>,
    pub vendor: &'a str,
    pub model: &'a str,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskLocation {
    /// A WWN may identify only a slot, which another volume may have taken since.
    Wwn(String),
    Serial(String),
}

impl DiskLocation {
    pub fn matches(&self, disk: DiskMarks<'_>) -> bool {
        match self {
            Self::Wwn(wwn) => disk.wwn == Some(wwn),
            Self::Serial(serial) => disk.serial == Some(serial),
        }
    }
}

impl fmt::Display for DiskLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Wwn(wwn) => write!(f, "the WWN 0x{wwn}"),
            Self::Serial(serial) => write!(f, "the serial {serial:?}"),
        }
    }
}

/// The topology to report for a Node. The kubelet asks only once, so a wrong guess would never be corrected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeTopology {
    Known(VolumeContext),
    /// A label is missing that someone may be about to set. After `grace`, the segments are used as they are.
    Partial {
        segments: VolumeContext,
        grace: Duration,
        reason: String,
    },
    /// The topology cannot be determined. The text gives the reason and the remedy.
    Unknown(String),
}

#[derive(Clone, Debug, Default)]
pub struct FormatOptions {
    /// For `mkfs`, before the plugin's own.
    pub arguments: Vec<String>,
    /// Make XFS without the features that Linux 4.19 lacks.
    pub suits_old_kernels: bool,
    /// It is a clone or a restore: never to be formatted, and its filesystem may be smaller than the disk.
    pub is_copy: bool,
    pub block_size: Option<u32>,
    pub inode_size: Option<u32>,
    /// Mount with `noatime`.
    pub skips_access_times: bool,
}
