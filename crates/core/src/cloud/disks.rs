//! The disks behind PersistentVolumes, and the instances that hold them, as their cloud describes them.

use std::collections::BTreeMap;

use super::Reason;
use crate::Finding;

/// What one account knows of the volumes and instances that it was asked about.
#[derive(Clone, Debug, Default)]
pub struct DiskSurvey {
    /// By volume handle. Handles of other accounts are left out.
    pub disks: BTreeMap<String, DiskReport>,
    /// For each instance that could be read, by ID: the settings that keep disks from being attached to it.
    pub obstacles: BTreeMap<String, Vec<Reason>>,
    /// Each instance that could not be read, with the reason.
    pub unread: Vec<(String, String)>,
    /// The driver's disks that none of the handles names.
    pub strays: Vec<StrayDisk>,
    /// Why `strays` may be incomplete.
    pub strays_unlisted: Option<String>,
    /// About the account as a whole.
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct StrayDisk {
    /// What the cloud calls the disk.
    pub name: String,
    /// The name of the PersistentVolume that it was made for.
    pub volume: String,
    pub handle: String,
    pub bytes: u64,
    /// A phrase for messages, such as "on host pve-1".
    pub place: String,
    pub holders: Vec<Holder>,
    /// The command that deletes it.
    pub removal: String,
}

/// What can be parsed from a volume handle without asking the cloud.
#[derive(Clone, Debug)]
pub struct DiskAddress {
    /// What the cloud calls the disk.
    pub name: String,
    /// The host that has the disk, if it is local to one host.
    pub host: Option<String>,
}

#[derive(Clone, Debug)]
pub struct DiskReport {
    pub presence: DiskPresence,
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug)]
pub enum DiskPresence {
    /// `place` is a phrase for messages, such as "on host pve-1".
    Present { bytes: u64, place: String },
    /// The disk does not exist. The text is the evidence for that.
    Gone(String),
    /// These credentials may not list the disk. If they may allocate disks, they are assumed to be a CSI driver's.
    Hidden { why: Box<Reason>, may_allocate: bool },
    /// Its host or its storage does not answer, or is not there.
    Unreachable(Box<Reason>),
}

/// An instance whose configuration names the disk.
#[derive(Clone, Debug)]
pub struct Holder {
    pub instance: String,
    /// For messages: `VM 100 (web)`.
    pub title: String,
    pub slot: String,
    pub state: Plug,
    pub is_running: bool,
    /// Whether the disk keeps the instance from moving to another host.
    pub is_pinned: bool,
    /// The command that takes the disk out of the slot.
    pub removal: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plug {
    In,
    /// The guest has it, with options that change at its next start.
    Changing,
    /// The guest does not have it yet.
    Arriving,
    /// The disk is being detached, and the guest has not released it yet.
    Leaving,
}
