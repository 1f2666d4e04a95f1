//! The list of clouds, and the choice among them.

mod multicloud;
mod named;
mod source;

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use clap::ValueEnum;
use clap::builder::PossibleValue;
use kubemoor_provider::{Descriptor, KnownCloud, Provider};
use kubemoor_support::config::{Environment, Sources};

use self::multicloud::Multicloud;
pub use self::source::ConfiguredAccounts;

/// A new cloud is added here, and nowhere else in this crate.
static KINDS: [CloudKind; 3] = [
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

/// Where the clouds' configuration is.
#[derive(Clone, Debug, PartialEq)]
pub enum Setup {
    /// As a Go controller has it, with its file.
    One(CloudKind, Option<PathBuf>),
    /// In Kubemoor's config file.
    Several(PathBuf),
}

impl Setup {
    /// From `--config`, or else `--cloud-provider` and `--cloud-config`.
    pub fn of(config: Option<PathBuf>, kind: Option<CloudKind>, file: Option<PathBuf>) -> Option<Self> {
        config.map(Self::Several).or(kind.map(|kind| Self::One(kind, file)))
    }

    pub fn provider(&self) -> Arc<dyn Provider<Sources>> {
        match self {
            Self::One(kind, file) => (kind.provider)(file.clone()).into(),
            Self::Several(file) => Arc::new(Multicloud::new(file.clone())),
        }
    }

    /// The kind of each cloud that is configured.
    pub fn kinds(&self, environment: &Environment) -> Vec<CloudKind> {
        match self {
            Self::One(kind, _) => vec![*kind],
            Self::Several(file) => {
                let config = multicloud::read(&mut Sources::new(environment.clone()), file);
                config.iter().flat_map(|config| &config.clouds).filter_map(multicloud::kind_of).collect()
            }
        }
    }
}
