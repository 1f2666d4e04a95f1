//! The list of the kinds of cloud.

use std::ops::Deref;
use std::sync::LazyLock;

use clap::ValueEnum;
use clap::builder::PossibleValue;
use kubemoor_provider::{Descriptor, KnownCloud};
use kubemoor_support::config::Sources;

/// A new cloud is added here, and nowhere else in this crate.
pub(super) static KINDS: [CloudKind; 3] = [
    CloudKind(&kubemoor_proxmox::DESCRIPTOR),
    CloudKind(&kubemoor_hetzner::DESCRIPTOR),
    CloudKind(&kubemoor_openstack::DESCRIPTOR),
];

pub static KNOWN_CLOUDS: LazyLock<Vec<KnownCloud>> =
    LazyLock::new(|| KINDS.iter().map(|kind| kind.facts).collect());

/// A value of `--cloud-provider`.
#[derive(Clone, Copy)]
pub struct CloudKind(&'static Descriptor<Sources>);

impl CloudKind {
    pub fn of_driver(driver: &str) -> Option<Self> {
        KINDS.into_iter().find(|kind| kind.facts.csi_driver == driver)
    }

    /// This cloud alone.
    pub fn as_known(self) -> &'static [KnownCloud] {
        std::slice::from_ref(&self.0.facts)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::from_str(name, true).ok()
    }
}

impl Deref for CloudKind {
    type Target = Descriptor<Sources>;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl PartialEq for CloudKind {
    fn eq(&self, other: &Self) -> bool {
        self.facts.names == other.facts.names
    }
}

impl std::fmt::Debug for CloudKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.facts.name())
    }
}

impl ValueEnum for CloudKind {
    fn value_variants<'a>() -> &'a [Self] {
        &KINDS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (usual, aliases) = self.0.facts.names.split_first()?;
        Some(PossibleValue::new(usual).aliases(aliases))
    }
}
