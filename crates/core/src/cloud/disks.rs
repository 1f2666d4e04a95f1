//! The disks behind PersistentVolumes, and the instances that hold them, as their cloud describes them.

use std::collections::BTreeMap;

use super::Reason;
use crate::Finding;

/// What one account knows of the volumes and instances that it was asked about.
#[derive(Clone, Debug, Default)]
pub struct DiskSurvey {
    /// By volume handle. Handles of other accounts are left out.
    pub disks: BTreeMap<String, DiskReport>,
    /// By the ID of each instance that could be read: its settings that stand in the way of disks.
    pub obstacles: BTreeMap<String, Vec<Reason>>,
    /// Each instance that could not be read, with the reason.
    pub unread: Vec<(String, String)>,
    /// About the account as a whole.
    pub findings: Vec<Finding>,
}

/// What a volume handle says by itself.
#[derive(Clone, Debug)]
pub struct DiskAddress {
    /// What the cloud calls the disk.
    pub name: String,
    /// The one host that has it.
    pub host: Option<String>,
}

#[derive(Clone, Debug)]
pub struct DiskReport {
    pub presence: DiskPresence,
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug)]
pub enum DiskPresence {
    /// `place` is as in "on host pve-1".
    Present { bytes: u64, place: String },
    /// With the proof.
    Gone(String),
    /// These credentials may not list it. If they may make disks, they are taken for a driver's.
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
    /// The guest has not let go.
    Leaving,
}
