//! A Cloud project and what it holds besides servers.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{RateLimit, Server};
use crate::ids;

/// A project. A token sees its own project and no other.
#[derive(Clone, Debug)]
pub struct Project {
    /// Its API tokens.
    pub tokens: BTreeSet<String>,
    /// Its servers by ID.
    pub servers: BTreeMap<u64, Server>,
    /// Its private networks by ID.
    pub networks: BTreeMap<u64, Network>,
    /// Its placement groups by name.
    pub placement_groups: BTreeMap<String, PlacementGroup>,
    /// The budget that all its tokens share.
    pub rate_limit: RateLimit,
}

impl Project {
    /// An empty project with one token and a full budget.
    pub fn new(token: &str) -> Self {
        Self {
            tokens: [token.into()].into(),
            servers: BTreeMap::new(),
            networks: BTreeMap::new(),
            placement_groups: BTreeMap::new(),
            rate_limit: RateLimit::default(),
        }
    }

    /// Moves a server into the placement group `name`, which is made if need be.
    pub fn place(&mut self, server_id: u64, name: &str) {
        for group in self.placement_groups.values_mut() {
            group.servers.remove(&server_id);
        }
        let new_group = || PlacementGroup { id: ids::serial(), servers: BTreeSet::new() };
        self.placement_groups.entry(name.into()).or_insert_with(new_group).servers.insert(server_id);
    }
}

/// A private network with one subnet that fills it.
#[derive(Clone, Debug)]
pub struct Network {
    /// Its name.
    pub name: String,
    /// Its range, in CIDR notation.
    pub ip_range: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was made.
    pub created: Timestamp,
}

impl Network {
    /// A network with no labels.
    pub fn new(name: &str, ip_range: &str) -> Self {
        Self {
            name: name.into(),
            ip_range: ip_range.into(),
            labels: BTreeMap::new(),
            created: Timestamp::now(),
        }
    }
}

/// A placement group of type `spread`.
#[derive(Clone, Debug)]
pub struct PlacementGroup {
    /// Its ID.
    pub id: u64,
    /// The IDs of its servers.
    pub servers: BTreeSet<u64>,
}
