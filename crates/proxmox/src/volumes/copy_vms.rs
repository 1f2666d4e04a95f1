//! The two stopped VMs through which a disk is copied: their IDs, their names, and which step is next.
//!
//! An API token may copy a disk only by cloning a VM that has it. So the driver creates a *reader* VM with the source
//! disk in its config. The reader's full clone is the *holder*, which owns the copy for as long as the copy exists. All
//! progress can be read from these two VMs, so a copy resumes after the driver restarts.

use aws_lc_rs::digest::{SHA256, digest};
use kubemoor_core::shell_word;

use super::handle::disk_name;
use super::layout::Storage;
use super::{CachedVm, Handle, VolumeError};

/// The start of the VMID range for copies, far above the IDs that people use.
///
/// Proxmox names a clone's disk after its VMID. If a VMID were reused, a repeated delete of the old volume would hit
/// the new one. So the VMID is a hash of the copy's name, in a range large enough to make collisions rare.
pub const FIRST_COPY_VMID: u32 = 100_000_000;
const PAIRS: u64 = 440_000_000;
/// What Proxmox calls a VM's first disk.
const DISK_STEM: &str = "disk-0";

/// What a VM does in a copy. The role is stored as the prefix of the VM's name, before the name of the copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CopyVmRole {
    /// A reader whose source may be written meanwhile.
    Reader,
    /// A reader that keeps the source from being attached.
    SoleReader,
    /// A holder whose copy has not been accepted yet: it may be incomplete, or the source may have been written to.
    Unchecked,
    Holder,
}

impl CopyVmRole {
    const ALL: [Self; 4] = [Self::Reader, Self::SoleReader, Self::Unchecked, Self::Holder];

    pub fn name(self, stem: &str) -> String {
        format!("{}{stem}", self.prefix())
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Reader => "kubemoor-reader-",
            Self::SoleReader => "kubemoor-sole-reader-",
            Self::Unchecked => "kubemoor-unfinished-",
            Self::Holder => "kubemoor-copy-",
        }
    }
}

/// The VMID of the holder for the copy called `stem`. It is always even, and the reader has the next VMID.
pub(super) fn holder_vmid(stem: &str) -> u32 {
    let hash = digest(&SHA256, stem.as_bytes());
    let number = hash.as_ref().iter().take(8).fold(0, |number, &byte| (number << 8) | u64::from(byte));
    FIRST_COPY_VMID + 2 * u32::try_from(number % PAIRS).unwrap_or_default()
}

pub(super) fn copy_name(stem: &str, format: Option<&str>) -> String {
    disk_name(holder_vmid(stem), DISK_STEM, format)
}

pub(super) fn being_copied(handle: &Handle, reader: &CachedVm) -> VolumeError {
    let mut error = VolumeError::busy(format!("{handle} is being copied through {reader}"));
    error.fix = format!("wait; if that copy was given up, run: qm destroy {}", reader.vmid);
    error
}

impl Handle {
    /// Whether it has the name of a copy that a holder owns.
    pub fn is_held_copy(&self) -> bool {
        self.owner().is_some_and(|vmid| vmid >= FIRST_COPY_VMID && vmid % 2 == 0)
            && self.stem() == Some(DISK_STEM)
    }

    /// The shell command that deletes the disk when it is run on the disk's host.
    pub fn removal_command(&self) -> String {
        match self.owner().filter(|_| self.is_held_copy()) {
            Some(vmid) => format!("qm set {vmid} --protection 0 && qm destroy {vmid}"),
            None => format!("pvesm free {}", shell_word(&self.volume_id())),
        }
    }
}

impl Storage {
    /// Whether this storage takes point-in-time snapshots that Proxmox can clone from.
    pub(super) fn can_clone_a_snapshot(&self) -> bool {
        matches!(&*self.kind, "lvmthin" | "rbd")
    }

    /// On btrfs, Proxmox silently makes a raw clone, whichever format was asked for.
    pub(super) fn can_clone_to_qcow2(&self) -> bool {
        self.kind != "btrfs"
    }
}

impl CachedVm {
    /// The VM's role in a copy and the name of that copy, or `None` if the VM is not part of one.
    pub(super) fn copy_role(&self) -> Option<(CopyVmRole, &str)> {
        let read = |role: CopyVmRole| Some((role, self.name().strip_prefix(role.prefix())?));
        CopyVmRole::ALL.into_iter().find_map(read).filter(|(_, stem)| holder_vmid(stem) == self.vmid & !1)
    }

    pub(super) fn is_reader(&self) -> bool {
        matches!(self.copy_role(), Some((CopyVmRole::Reader | CopyVmRole::SoleReader, _)))
    }

    pub(super) fn has_role(&self, role: CopyVmRole) -> bool {
        self.copy_role().is_some_and(|(own, _)| own == role)
    }

    pub(super) fn is_protected(&self) -> bool {
        self.hardware.as_ref().is_some_and(|hardware| hardware.is_protected)
    }
}

#[derive(Debug)]
pub(super) enum CopyStep<'a> {
    MakeReader,
    TakeSnapshot(&'a CachedVm),
    CloneReader(&'a CachedVm),
    /// Check that no running VM has the source, then rename the holder to mark the copy as good.
    Accept(&'a CachedVm),
    /// Proxmox gave the copied disk an unexpected name. A retry would do the same, so the copy fails.
    Reject(&'a CachedVm),
    Remove(&'a CachedVm),
    Migrate(&'a CachedVm),
    Protect(&'a CachedVm),
    Done(&'a CachedVm),
}

/// The VMs of one copy, neither of which is locked or has a task running.
#[derive(Clone, Copy)]
pub(super) struct CopyVms<'a> {
    pub reader: Option<&'a CachedVm>,
    pub holder: Option<&'a CachedVm>,
}

impl<'a> CopyVms<'a> {
    /// `copy` is the volume ID that the copy will have, and `host` where it must be, if that matters.
    pub fn next(self, storage: &Storage, copy: &str, host: Option<&str>) -> CopyStep<'a> {
        let has_snapshot = |vm: &CachedVm| vm.hardware.as_ref().is_some_and(|one| one.snapshot.is_some());
        match (self.reader, self.holder) {
            (None, None) => CopyStep::MakeReader,
            (Some(reader), None) if storage.can_clone_a_snapshot() && !has_snapshot(reader) => {
                CopyStep::TakeSnapshot(reader)
            }
            (Some(reader), None) => CopyStep::CloneReader(reader),
            (Some(reader), Some(holder)) if holder.has_role(CopyVmRole::Holder) => CopyStep::Remove(reader),
            (Some(_), Some(holder))
                if holder.has_role(CopyVmRole::Unchecked) && holder.slot_of(copy).is_some() =>
            {
                CopyStep::Accept(holder)
            }
            (Some(_), Some(holder)) if holder.has_role(CopyVmRole::Unchecked) => CopyStep::Reject(holder),
            // The clone was interrupted, or the reader disappeared before the copy was accepted.
            (_, Some(holder)) if !holder.has_role(CopyVmRole::Holder) => CopyStep::Remove(holder),
            // A protected holder's copy may already have been returned to Kubernetes, and be in use.
            (_, Some(holder)) if holder.is_protected() => CopyStep::Done(holder),
            (_, Some(holder)) if host.is_some_and(|host| host != holder.host) => CopyStep::Migrate(holder),
            (_, Some(holder)) => CopyStep::Protect(holder),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_s_name_never_changes_and_is_told_from_other_disks() {
        assert_eq!(copy_name("snapshot-1", None), "vm-548031182-disk-0");
        let is_held = |disk: &str| format!("r//s/{disk}").parse::<Handle>().unwrap().is_held_copy();
        assert!(is_held(&copy_name("a", None)) && is_held(&copy_name("a", Some("qcow2"))));
        assert!(!is_held("vm-100-disk-0") && !is_held("vm-9999-pvc-1") && !is_held("vm-100000000-disk-1"));
    }
}
