//! Tracks the controller's statement that a disk was never used, which allows formatting it even if it holds leftover
//! bytes.
//!
//! Kubernetes repeats the same publish context for as long as the volume stays attached, so the statement is still
//! there after the disk has data. The node plugin creates an empty marker file to record that it no longer holds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kubemoor_provider::volumes::publish_context::NEVER_USED;
use tonic::Result;

use super::host::PathEntry;
use super::machine::{Machine, cannot};

pub struct FirstUse {
    note: PathBuf,
}

impl FirstUse {
    /// `Some` if the publish context says that the disk was never used, and it has not been mounted since. It is always
    /// `None` without a state directory for the marker file.
    pub fn of(machine: &Machine, serial: &str, context: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let is_vouched_for = context.get(NEVER_USED).is_some_and(|flag| flag == "true");
        let Some(directory) = machine.settings.state_dir.as_ref().filter(|_| is_vouched_for) else {
            return Ok(None);
        };
        let note = directory.join(format!("used-{serial}"));
        Ok((machine.entry(&note)? == PathEntry::Absent).then_some(Self { note }))
    }

    /// Creates the marker file. Call it before the first mount, after which the disk may hold data.
    pub fn end(&self, machine: &Machine) -> Result<()> {
        machine
            .host
            .create_durably(&self.note)
            .map_err(cannot(format_args!("create {:?} (--state-dir)", self.note)))
    }
}
