use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use super::Node;

/// Past this many, the index begins anew, so that keys which nobody asks for any more do not pile up.
const MOST_KEYS: usize = 32;

/// The names of the Nodes that have each value.
type Bearers = BTreeMap<String, BTreeSet<String>>;

/// Nodes by label. An index of every key would be larger than the labels, so a key gets one when first asked for.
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

    /// Shows `look` the names that have `key` with each of `values`. `nodes` are all there are.
    pub fn look<'n, T>(
        &self,
        key: &str,
        values: &[String],
        nodes: impl Iterator<Item = &'n Node>,
        look: impl FnOnce(Vec<&BTreeSet<String>>) -> T,
    ) -> T {
        self.with(key, nodes, |bearers| look(values.iter().filter_map(|value| bearers.get(value)).collect()))
    }

    /// Whether any of `nodes`, which are all there are, has `key`.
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
