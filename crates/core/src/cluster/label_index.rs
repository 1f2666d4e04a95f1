use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use super::Node;

/// At this many keys the index is cleared, so that keys which are no longer queried do not pile up.
const MOST_KEYS: usize = 32;

/// The names of the Nodes that have each value.
type Bearers = BTreeMap<String, BTreeSet<String>>;

/// An index of Nodes by label. Indexing every key would take more memory than the labels do, so a key is indexed only
/// when it is first queried.
#[derive(Debug, Default)]
pub(super) struct LabelIndex(Mutex<BTreeMap<String, Bearers>>);

impl LabelIndex {
    pub fn insert(&mut self, node: &Node) {
        for (key, bearers) in self.keys().iter_mut() {
            file(bearers, key, node);
        }
    }

    pub fn remove(&mut self, node: &Node) {
        for (key, bearers) in self.keys() {
            let Some(value) = node.label(key) else { continue };
            if bearers.get_mut(value).is_some_and(|names| names.remove(&node.name) && names.is_empty()) {
                bearers.remove(value);
            }
        }
    }

    fn keys(&mut self) -> &mut BTreeMap<String, Bearers> {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// Calls `look` with a set of Node names for each of `values` that `key` has. `nodes` must be all the Nodes.
    pub fn look<'n, T>(
        &self,
        key: &str,
        values: &[String],
        nodes: impl Iterator<Item = &'n Node>,
        look: impl FnOnce(Vec<&BTreeSet<String>>) -> T,
    ) -> T {
        self.with(key, nodes, |bearers| look(values.iter().filter_map(|value| bearers.get(value)).collect()))
    }

    /// Whether any Node has the label `key`. `nodes` must be all the Nodes.
    pub fn has<'n>(&self, key: &str, nodes: impl Iterator<Item = &'n Node>) -> bool {
        self.with(key, nodes, |bearers| !bearers.is_empty())
    }

    fn with<'n, T>(
        &self,
        key: &str,
        nodes: impl Iterator<Item = &'n Node>,
        look: impl FnOnce(&Bearers) -> T,
    ) -> T {
        let mut keys = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if keys.len() >= MOST_KEYS && !keys.contains_key(key) {
            keys.clear();
        }
        let bearers = keys.entry(key.to_owned()).or_insert_with(|| {
            let mut bearers = Bearers::new();
            for node in nodes {
                file(&mut bearers, key, node);
            }
            bearers
        });
        look(bearers)
    }
}

fn file(bearers: &mut Bearers, key: &str, node: &Node) {
    if let Some(value) = node.label(key) {
        bearers.entry(value.to_owned()).or_default().insert(node.name.clone());
    }
}
