//! Storages: one definition for the cluster. Only their volumes differ from host to host.

use super::backend::Backend;

/// Plugins whose storages are always shared.
const SHARED_KINDS: [&str; 7] = ["cephfs", "cifs", "iscsi", "nfs", "pbs", "rbd", "zfs"];

/// A storage of the cluster.
#[derive(Clone, Debug)]
pub struct Storage {
    /// Its plugin, such as `lvmthin` or `dir`.
    pub kind: String,
    /// What it may hold, such as `images` and `iso`.
    pub content: Vec<String>,
    /// The hosts that it is assigned to; empty for all.
    pub hosts: Vec<String>,
    /// Whether all hosts see the same volumes.
    pub shared: bool,
    /// A disabled storage is still listed, with no sizes.
    pub disabled: bool,
    /// When false, it cannot be activated, as when its pool is missing.
    pub activates: bool,
    /// Its size.
    pub total_bytes: u64,
    /// How much of it is taken, besides what its volumes take.
    pub used_bytes: u64,
}

impl Storage {
    /// An empty storage of 500 GiB on every host; shared if its plugin is, as `nfs` and `rbd` are.
    pub fn new(kind: &str, content: &[&str]) -> Self {
        Self {
            kind: kind.into(),
            content: content.iter().map(|&kind| kind.into()).collect(),
            hosts: Vec::new(),
            shared: SHARED_KINDS.contains(&kind),
            disabled: false,
            activates: true,
            total_bytes: 500 << 30,
            used_bytes: 0,
        }
    }

    /// [`new`](Self::new), for VM disks.
    pub fn images(kind: &str) -> Self {
        Self::new(kind, &["images"])
    }

    /// Assigns it to these hosts alone.
    pub fn on(self, hosts: &[&str]) -> Self {
        Self { hosts: hosts.iter().map(|&host| host.into()).collect(), ..self }
    }

    /// Marks it as shared, as LVM on a SAN is.
    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    pub(super) fn backend(&self) -> Backend {
        Backend::of(&self.kind)
    }

    pub(super) fn is_enabled_on(&self, host: &str) -> bool {
        !self.disabled && (self.hosts.is_empty() || self.hosts.iter().any(|own| own == host))
    }
}
