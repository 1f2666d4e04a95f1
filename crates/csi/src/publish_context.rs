//! The keys of the publish context that the Go driver lacks. Kubernetes stores them in the VolumeAttachment.

/// The Node's `bootID` when the controller last saw the volume in its slot.
pub const BOOT_ID: &str = "bootID";
/// No VM had the disk before this attachment, and whatever it holds is left over from another disk.
pub const NEVER_USED: &str = "neverUsed";
