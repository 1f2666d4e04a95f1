//! A cloud's side of the CSI node plugin. It needs no credentials, and does no IO.

use std::fmt;
use std::time::Duration;

use kubemoor_core::cluster::Node;

use super::{Result, VolumeContext};

/// Finds a volume's disk in the guest. It does not depend on staging, as a publish call has the same IDs and contexts.
pub trait DeviceLocator: Send + Sync {
    /// The driver's name.
    fn driver(&self) -> &'static str;

    fn node_name(&self) -> &str;

    /// The CSI node ID, which the controller is given when it attaches a volume to this Node.
    fn node_id(&self) -> String;

    fn topology(&self, node: &Node) -> NodeTopology;

    /// How many volumes the Node can have. 0 is no limit.
    fn volume_limit(&self, node: &Node) -> i64;

    /// Where the guest finds the volume's disk. The location is only compared with those of the disks, never opened.
    fn locate(&self, volume_id: &str, publish_context: &VolumeContext) -> Result<DiskLocation>;

    /// The location of a disk that the guest has. `None` for one that no CSI driver attached.
    fn location_of(&self, disk: DiskMarks<'_>) -> Option<DiskLocation>;

    /// The serial that this volume's disk must have, if the disk has a volume's serial at all. Fails for an invalid ID.
    fn serial(&self, volume_id: &str) -> Result<String>;

    /// Whether a serial has the form that [`Self::serial`] returns, and so belongs to some volume.
    fn is_volume_serial(&self, serial: &str) -> bool;

    /// What to check when a disk is attached and the guest does not see it.
    fn missing_disk_advice(&self) -> &'static str;

    fn format_options(&self, volume_context: &VolumeContext) -> FormatOptions;
}

/// The identifiers that a disk reports to the guest.
#[derive(Clone, Copy, Debug)]
pub struct DiskMarks<'a> {
    /// In lower-case hexadecimal, without `0x`.
    pub wwn: Option<&'a str>,
    pub serial: Option<&'a str>,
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

#[derive(Clone, Copy, Debug, Default)]
pub struct FormatOptions {
    pub block_size: Option<u32>,
    pub inode_size: Option<u32>,
    /// Mount with `noatime`.
    pub skips_access_times: bool,
}
