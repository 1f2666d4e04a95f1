use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::Instance;
use crate::Finding;
use crate::index::Clue;
use crate::keys::Topology;

/// Names the project or cluster that the credentials can see. The name stays the same when they are replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Named(String),
    /// The cloud does not reveal a name, so Kubemoor makes one from `prefix` and the ID of an instance listed there.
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
    /// When the listing began. The inventory reflects everything that happened before this time.
    pub taken_at: Timestamp,
    /// When it was asked for, which is later if the provider answered from its cache.
    pub asked_at: Timestamp,
    pub scope: Scope,
    pub gaps: Vec<Finding>,
    /// In order of ID.
    instances: Vec<Instance>,
    vocabulary: [BTreeSet<String>; 3],
    /// Sorted pairs of a clue's hash and its instance's position in `instances`. A map would take ten times the memory.
    index: Vec<(u64, usize)>,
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
        let mut index = Vec::new();
        for (at, instance) in instances.iter_mut().enumerate() {
            instance.addresses.shrink_to_fit();
            instance.ips.shrink_to_fit();
            instance.labels.shrink_to_fit();
            index.extend(clues(instance).map(|clue| (clue.digest(), at)));
            for (topology, values) in Topology::ALL.into_iter().zip(&mut vocabulary) {
                if let Some(value) = instance.topology(topology).filter(|value| !values.contains(*value)) {
                    values.insert(value.to_owned());
                }
            }
        }
        index.sort_unstable();
        index.dedup();
        index.shrink_to_fit();
        instances.shrink_to_fit();
        let taken_at = began.checked_sub(age).unwrap_or(Timestamp::UNIX_EPOCH);
        Self { taken_at, asked_at: began, scope, gaps, instances, vocabulary, index }
    }

    pub fn instances(&self) -> &[Instance] {
        &self.instances
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        let at = self.instances.binary_search_by(|instance| instance.id.as_str().cmp(id)).ok()?;
        self.instances.get(at)
    }

    pub(crate) fn find(&self, clue: &Clue) -> impl Iterator<Item = &Instance> + use<'_> {
        let (digest, clue) = (clue.digest(), clue.clone());
        let from_it = self.index.iter().skip(self.index.partition_point(|&(other, _)| other < digest));
        let alike = from_it.take_while(move |&&(other, _)| other == digest);
        alike
            .filter_map(|&(_, at)| self.instances.get(at))
            .filter(move |one| clues(one).any(|own| own == clue))
    }

    /// The values that the cloud is known to have for `topology`.
    pub fn values(&self, topology: Topology) -> &BTreeSet<String> {
        &self.vocabulary[topology as usize]
    }
}

fn clues(instance: &Instance) -> impl Iterator<Item = Clue> {
    let ips = instance.ips.iter().copied().map(Clue::Ip);
    instance.uuid.map(Clue::Uuid).into_iter().chain(Clue::filing_name(&instance.name)).chain(ips)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clue_finds_each_of_its_instances_once_and_a_like_digest_finds_no_other() {
        let ip = "192.0.2.1".parse().unwrap();
        let instance =
            |id: &str, ips| Instance { id: id.into(), name: id.into(), ips, ..Instance::default() };
        let instances = vec![instance("c", vec![ip]), instance("b", vec![]), instance("a", vec![ip, ip])];
        let mut inventory = Inventory::new(Listing::new(Scope::Named("".into()), instances), Timestamp::MIN);
        let found =
            |inventory: &Inventory| inventory.find(&Clue::Ip(ip)).map(|one| &*one.id).collect::<String>();
        assert_eq!(found(&inventory), "ac");
        inventory.index = (0..3).map(|at| (Clue::Ip(ip).digest(), at)).collect();
        assert_eq!(found(&inventory), "ac");
    }
}
