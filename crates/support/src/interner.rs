//! Shares one copy of each object that is identical in several lists.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use kubemoor_core::Finding;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::lenient::{self, ListDecoder};

/// Saves memory when concurrent reads list much the same objects. It is not a cache: an object is shared only if the
/// cloud has just sent exactly the same text, and only while someone still holds it.
pub struct Interner<T>(Mutex<Known<T>>);

struct Known<T> {
    /// Keyed by a hash of the object's JSON text. The hash function has a random key.
    objects: HashMap<u64, Weak<T>>,
    looks_since_sweep: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(Mutex::new(Known { objects: HashMap::new(), looks_since_sweep: 0 }))
    }
}

impl<T: DeserializeOwned + Send + Sync> Interner<T> {
    /// In place of [`lenient::each`].
    pub fn decoder(&self) -> impl ListDecoder<Arc<T>> {
        |entries: &[&RawValue], what: &str, gaps: &mut Vec<Finding>| self.each(entries, what, gaps)
    }

    fn each(&self, entries: &[&RawValue], what: &str, gaps: &mut Vec<Finding>) -> Vec<Arc<T>> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Known { objects, looks_since_sweep } = &mut *known;
        *looks_since_sweep += entries.len();
        if *looks_since_sweep > objects.len() / 2 {
            objects.retain(|_, object| object.strong_count() > 0);
            *looks_since_sweep = 0;
        }
        let share = |entry: &&RawValue| {
            let digest = objects.hasher().hash_one(entry.get());
            objects.get(&digest).and_then(Weak::upgrade).or_else(|| {
                let object = Arc::new(lenient::one(entry, what, gaps)?);
                objects.insert(digest, Arc::downgrade(&object));
                Some(object)
            })
        };
        entries.iter().filter_map(share).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(interner: &Interner<u32>, list: &str) -> (Vec<Arc<u32>>, usize) {
        let mut gaps = Vec::new();
        (interner.each(&serde_json::from_str::<Vec<_>>(list).unwrap(), "number", &mut gaps), gaps.len())
    }

    #[test]
    fn only_what_is_unchanged_is_shared_and_an_odd_entry_is_a_gap_each_time() {
        let interner = Interner::default();
        let [(earlier, gaps), (now, gaps_again)] =
            ["[1, 2, -1]", "[1, 3, -1]"].map(|list| read(&interner, list));
        assert!(Arc::ptr_eq(&earlier[0], &now[0]));
        assert_eq!((*now[1], gaps, gaps_again), (3, 1, 1));
    }

    #[test]
    fn what_nobody_holds_is_forgotten() {
        let interner = Interner::default();
        let _held = read(&interner, "[1, 2, 3]");
        for number in 4..1000 {
            read(&interner, &format!("[{number}]"));
        }
        assert!(interner.0.lock().unwrap().objects.len() < 10);
    }
}
