//! Remembers the balancers that this process has created, until their Services' annotations name them.
//!
//! A list can lag behind a creation, and Octavia would accept a second balancer with the same name.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// IDs by name.
#[derive(Default)]
pub(super) struct Made(Mutex<HashMap<String, String>>);

impl Made {
    pub fn remember(&self, name: &str, id: String) {
        self.ids().insert(name.to_owned(), id);
    }

    pub fn id_of(&self, name: &str) -> Option<String> {
        self.ids().get(name).cloned()
    }

    pub fn forget(&self, id: &str) {
        self.ids().retain(|_, own| own != id);
    }

    fn ids(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
