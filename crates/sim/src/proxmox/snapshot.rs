//! Snapshots of a whole VM, as `qm snapshot` takes them. Only the configuration is kept, and no data.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::Vm;

/// A VM's snapshot. Its name is its key in [`Vm::snapshots`].
#[derive(Clone, Debug, Hash)]
pub struct Snapshot {
    /// The VM's [`config`](Vm::config) as it was.
    pub config: BTreeMap<String, String>,
    /// When it was taken.
    pub taken: SystemTime,
}

impl Vm {
    /// Takes a snapshot. It names every disk that the VM has, even one with `backup=0`.
    pub fn snapshot(&mut self, name: &str) {
        let snapshot = Snapshot { config: self.config.clone(), taken: SystemTime::now() };
        self.snapshots.insert(name.into(), snapshot);
    }
}
