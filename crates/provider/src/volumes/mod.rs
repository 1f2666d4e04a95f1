//! What a cloud implements to get a CSI driver.
//!
//! The controller plugin calls a [`VolumeBackend`], and the node plugin a [`DeviceLocator`]. To both, a volume ID is an
//! opaque string. `kubemoor volume migrate` needs a [`VolumeMover`].

mod backend;
mod device;
mod driver;
mod error;
pub mod first_attachment;
mod kubernetes;
mod mover;
mod project;

use std::collections::BTreeMap;

pub use self::backend::{
    Backends, Capacity, ContentSource, CreateRequest, CreatedVolume, Features, PublishRequest, SizeRange,
    VolumeBackend, VolumeSnapshot, VolumeStatus,
};
pub use self::device::{
    ConfigDrive, DeviceLocator, DiskLocation, DiskMarks, FormatOptions, LuksLayout, NodeFacts, NodeRules,
    NodeTopology,
};
pub use self::driver::{DriverOptions, DriverParts, DriverProcess, GuestIdentity};
pub use self::error::{Refusal, Result, VolumeError};
pub use self::kubernetes::{ClaimRef, Kubernetes, Precondition, VolumeAttachment, VolumeObject};
pub use self::mover::{Move, VolumeMover};
pub use self::project::ProjectProof;

pub const GIB: u64 = 1 << 30;

/// Parameters, a volume context, a publish context or a topology's segments.
pub type VolumeContext = BTreeMap<String, String>;

/// The keys of a publish context that the node plugin reads itself, on any cloud.
pub mod publish_context {
    /// The serial that the controller saw on the disk when it attached it.
    pub const SERIAL: &str = "serial";
    /// The Node's `bootID` when the controller last saw the right disk in place. The disk is used only during that boot.
    pub const BOOT_ID: &str = "bootID";
    /// No instance had the disk before this attachment, so whatever it holds is left over from another disk.
    pub const NEVER_USED: &str = "neverUsed";
    /// The filesystem may be smaller than the disk.
    pub const RESIZE_REQUIRED: &str = "resizeRequired";
}

/// The parameters by which the provisioner names a new volume's objects, under `--extra-create-metadata`.
pub mod create_metadata {
    pub const CLAIM: &str = "csi.storage.k8s.io/pvc/name";
    pub const NAMESPACE: &str = "csi.storage.k8s.io/pvc/namespace";
    pub const VOLUME: &str = "csi.storage.k8s.io/pv/name";
}
