//! Look-ups by the facts that tie a Node to an instance.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

use crate::Uuid;

/// A fact under which a Node or an instance can be found.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Clue {
    ProviderId(String),
    Uuid(Uuid),
    Name(String),
    /// The first part of a fully qualified name.
    ShortName(String),
    Ip(IpAddr),
}

impl Clue {
    pub(crate) fn provider_id(id: &str) -> Self {
        Self::ProviderId(id.to_ascii_lowercase())
    }

    /// A hash of the clue. Indexes store only the hash, so they must check each hit for a collision.
    pub(crate) fn digest(&self) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one(self)
    }

    /// The clues under which a Node or an instance called `name` is indexed.
    pub(crate) fn filing_name(name: &str) -> impl Iterator<Item = Self> {
        let name = name.to_lowercase();
        short_name(&name).map(Self::ShortName).into_iter().chain([Self::Name(name)])
    }

    /// The clues to look up to find names that match `name`. A short name matches a fully qualified one, but two fully
    /// qualified names must be equal.
    pub(crate) fn seeking_name(name: &str) -> [Self; 2] {
        let name = name.to_lowercase();
        [short_name(&name).map_or_else(|| Self::ShortName(name.clone()), Self::Name), Self::Name(name)]
    }
}

fn short_name(name: &str) -> Option<String> {
    let (short, _) = name.split_once('.')?;
    name.parse::<IpAddr>().is_err().then(|| short.to_owned())
}
