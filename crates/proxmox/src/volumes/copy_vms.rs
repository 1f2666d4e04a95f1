//! The two stopped VMs through which a disk is copied: their IDs and names, and which step is next.
//!
//! A token may copy a disk only by cloning a VM that has it. So a *reader* is made that names the source. Its full
//! clone is the *holder*, which owns the copy for as long as that exists. How far the work is shows in these two VMs
//! alone, so it goes on after a restart.

use aws_lc_rs::digest::{SHA256, digest};
use kubemoor_core::shell_word;

use super::handle::disk_name;
use super::layout::Storage;
use super::{CachedVm, Handle, VolumeError};

/// Proxmox names a clone's disk after its VMID, so that must never be used twice: a repeated delete would hit the next
/// volume. A VMID is therefore drawn from the copy's name, among so many that people do not use.
pub const FIRST_COPY_VMID: u32 = 100_000_000;
const PAIRS: u64 = 440_000_000;
/// What Proxmox calls a VM's first disk.
const DISK_STEM: &str = "disk-0";

/// The beginning of such a VM's name. The copy's own name follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CopyVmRole {
    /// A reader whose source may be written meanwhile.
    Reader,
    /// A reader that keeps the source from being attached.
    SoleReader,
    /// A holder whose copy may be torn.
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

/// Always even. The reader's is the next.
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

    /// What deletes the disk, on its host.
    pub fn removal_command(&self) -> String {
        match self.owner().filter(|_| self.is_held_copy()) {
            Some(vmid) => format!("qm set {vmid} --protection 0 && qm destroy {vmid}"),
            None => format!("pvesm free {}", shell_word(&self.volume_id())),
        }
    }
}

impl Storage {
    /// Whether its snapshots are of one instant, and Proxmox can copy from one.
    pub(super) fn can_clone_a_snapshot(&self) -> bool {
        matches!(&*self.kind, "lvmthin" | "rbd")
    }

    /// On btrfs, Proxmox makes a raw clone without a word, whatever was asked for.
    pub(super) fn can_clone_to_qcow2(&self) -> bool {
        self.kind != "btrfs"
    }
}

impl CachedVm {
    /// With the name of its copy.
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
    /// Check that nothing has written to the source, and say so in the holder's name.
    Accept(&'a CachedVm),
    /// Proxmox has given the copy another name, and would do so again.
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
            // The clone broke off, or its reader did not last until the end.
            (_, Some(holder)) if !holder.has_role(CopyVmRole::Holder) => CopyStep::Remove(holder),
            // It has been handed out, and may be in use.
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
