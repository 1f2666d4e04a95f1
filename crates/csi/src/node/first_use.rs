//! The controller's word that a disk was never used, which lets one that holds old bytes be formatted.
//!
//! Kubernetes repeats a publish context for as long as the volume stays attached, so the word must be spent here. An
//! empty file says that it has been.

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
    /// `None` once the disk has been mounted, and also if there is no place to note that.
    pub fn of(machine: &Machine, serial: &str, context: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let is_vouched_for = context.get(NEVER_USED).is_some_and(|flag| flag == "true");
        let Some(directory) = machine.settings.state_dir.as_ref().filter(|_| is_vouched_for) else {
            return Ok(None);
        };
        let note = directory.join(format!("used-{serial}"));
        Ok((machine.entry(&note)? == PathEntry::Absent).then_some(Self { note }))
    }

    /// Comes before the first mount, after which the disk may hold data.
    pub fn end(&self, machine: &Machine) -> Result<()> {
        machine
            .host
            .create_durably(&self.note)
            .map_err(cannot(format_args!("create {:?} (--state-dir)", self.note)))
    }
}
