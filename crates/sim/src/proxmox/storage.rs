//! Storages: one definition for the cluster, and the same state on every host.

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
    /// How much of it is taken.
    pub used_bytes: u64,
}

impl Storage {
    /// An empty local storage of 500 GiB on every host.
    pub fn new(kind: &str, content: &[&str]) -> Self {
        Self {
            kind: kind.into(),
            content: content.iter().map(|&kind| kind.into()).collect(),
            hosts: Vec::new(),
            shared: false,
            disabled: false,
            activates: true,
            total_bytes: 500 << 30,
            used_bytes: 0,
        }
    }

    pub(super) fn is_enabled_on(&self, host: &str) -> bool {
        !self.disabled && (self.hosts.is_empty() || self.hosts.iter().any(|own| own == host))
    }
}
