use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::Instance;
use crate::Finding;
use crate::index::{Clue, MultiMap};
use crate::keys::Topology;

/// What one set of credentials can see, as a name that outlives the credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Named(String),
    /// The cloud does not say. The name is `prefix` and the ID of an instance once seen there.
    Anonymous {
        prefix: String,
    },
}

/// What a provider saw of one account.
#[derive(Clone, Debug)]
pub struct Listing {
    pub scope: Scope,
    pub instances: Vec<Instance>,
    /// Regions, zones and types that the cloud has, whether or not an instance uses them.
    pub vocabulary: Vec<(Topology, String)>,
    /// What could not be seen.
    pub gaps: Vec<Finding>,
    /// How old the list already was, for a cloud whose rate limit forces a cache.
    pub age: Duration,
}

impl Listing {
    pub fn new(scope: Scope, instances: Vec<Instance>) -> Self {
        Self { scope, instances, vocabulary: Vec::new(), gaps: Vec::new(), age: Duration::ZERO }
    }
}

/// A [`Listing`], dated and indexed.
#[derive(Clone, Debug)]
pub struct Inventory {
    /// When the listing began: it shows all that happened before.
    pub taken_at: Timestamp,
    pub scope: Scope,
    pub gaps: Vec<Finding>,
    /// In order of ID.
    instances: Vec<Instance>,
    vocabulary: [BTreeSet<String>; 3],
    index: MultiMap<Clue, usize>,
}

impl Inventory {
    pub fn new(listing: Listing, began: Timestamp) -> Self {
        let Listing { scope, mut instances, vocabulary: offered, gaps, age } = listing;
        instances.sort_by(|a, b| a.id.cmp(&b.id));
        // A list that shifts while it is paged through shows an instance twice.
        instances.dedup_by(|a, b| a.id == b.id);

        let mut vocabulary: [BTreeSet<String>; 3] = Default::default();
        for (topology, value) in offered {
            vocabulary[topology as usize].insert(value);
        }
        let mut index = MultiMap::default();
        for (at, instance) in instances.iter().enumerate() {
            let uuid = instance.uuid.map(Clue::Uuid).into_iter();
            let ips = instance.ips.iter().copied().map(Clue::Ip);
            for clue in uuid.chain(Clue::filing_name(&instance.name)).chain(ips) {
                index.insert(clue, at);
            }
            for (topology, values) in Topology::ALL.into_iter().zip(&mut vocabulary) {
                if let Some(value) = instance.topology(topology).filter(|value| !values.contains(*value)) {
                    values.insert(value.to_owned());
                }
            }
        }
        let taken_at = began.checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH);
        Self { taken_at, scope, gaps, instances, vocabulary, index }
    }

    pub fn instances(&self) -> &[Instance] {
        &self.instances
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        let at = self.instances.binary_search_by(|instance| instance.id.as_str().cmp(id)).ok()?;
        self.instances.get(at)
    }

    pub(crate) fn find(&self, clue: &Clue) -> impl Iterator<Item = &Instance> + use<'_> {
        self.index.get(clue).iter().filter_map(|&at| self.instances.get(at))
    }

    /// The values that the cloud is known to have for `topology`.
    pub fn values(&self, topology: Topology) -> &BTreeSet<String> {
        &self.vocabulary[topology as usize]
    }
}
