//! Keeping writers away from a disk that is being copied.
//!
//! Only a storage's own snapshot gives a point-in-time copy. Without one the disk is read from start to end, so writes
//! in the meantime leave the copy inconsistent (*torn*). Such a copy therefore starts only if no running VM has the
//! source, blocks attaches of the source, and is discarded if a VM got the source anyway.

use kubemoor_core::cloud::Power;

use super::layout::Storage;
use super::vm_configs::lock;
use super::{Handle, Region, Result, VolumeError};

/// Whether the source of a copy may be written meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Writers {
    Allowed,
    Barred,
}

impl Writers {
    /// The rule for a direct copy. ZFS copies from a snapshot, so it allows writers. `copies_in_use` is the class's
    /// opt-in.
    pub fn on(storage: &Storage, copies_in_use: bool) -> Self {
        if copies_in_use || storage.kind == "zfspool" { Self::Allowed } else { Self::Barred }
    }

    pub fn through_vms(storage: &Storage, copies_in_use: bool) -> Self {
        if copies_in_use || storage.can_clone_a_snapshot() { Self::Allowed } else { Self::Barred }
    }
}

impl Region {
    pub(super) async fn check_writers(&self, source: &Handle, writers: Writers) -> Result<()> {
        if writers == Writers::Allowed {
            return Ok(());
        }
        match self.users(source).await?.into_iter().find(|vm| vm.power != Power::Stopped) {
            Some(vm) => Err(VolumeError::blocked(
                format!("{source} is in use by {vm}, and its storage cannot copy one instant"),
                "stop the workload first; or, if it holds its writes or can bear a torn copy, use a class with \
                 `copyInUse: \"true\"`",
            )),
            None => Ok(()),
        }
    }

    /// Fails while a copy runs that a write to the disk would tear.
    pub(super) async fn check_not_being_copied(&self, handle: &Handle) -> Result<()> {
        let is_barred = lock(&self.memory.copies).iter().any(|copy| copy.bars_writers_from(handle));
        if is_barred && self.settle_copies(handle).await? {
            return Err(VolumeError::busy(format!(
                "{handle} is being copied, and a write would tear the copy"
            )));
        }
        Ok(())
    }
}
