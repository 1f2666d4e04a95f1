//! Choosing a slot for a disk.
//!
//! With `virtio-scsi-single`, an unplug removes the disk at once and then asks the guest to eject its controller. A
//! slow or paused guest may do so after Proxmox has given up, which also ejects any disk that has since been put in
//! that slot. Proxmox does not show the leftover controller, so the driver looks for failed unplugs in the task list.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kubemoor_core::cloud::Power;
use tokio::time::Instant;

use super::{CachedVm, Hardware, Refusal, Region, Result, VolumeError};
use crate::api::FailedChange;

/// The margin on a VM's computed start time, because the listed uptime is a little old and clocks differ.
const SLACK_SECONDS: i64 = 60;

/// What has gone wrong in one VM's slots.
#[derive(Default)]
pub(super) struct SlotHistory {
    /// By LUN, how often this process saw a hot-plug fail or a disk get lost.
    failures: BTreeMap<u8, u32>,
    /// The LUNs in which an unplug has failed. The value is true if that happened since the VM last started.
    failed_unplugs: BTreeMap<u8, bool>,
    read_at: Option<Instant>,
}

impl SlotHistory {
    pub fn note_failure(&mut self, lun: u8) {
        *self.failures.entry(lun).or_default() += 1;
    }

    /// Makes the next attach read the failed unplugs from Proxmox again.
    pub fn expire(&mut self) {
        self.read_at = None;
    }

    /// Picks the lowest of the free slots with the fewest failures. It never picks a slot whose controller the guest
    /// may still eject.
    pub fn choose(&self, hardware: &Hardware) -> Result<u8> {
        let (barred, usable): (BTreeSet<_>, BTreeSet<_>) =
            hardware.free_luns().partition(|lun| self.failed_unplugs.get(lun) == Some(&true));
        let record = |lun: &u8| (self.failed_unplugs.contains_key(lun), self.failures.get(lun).copied());
        usable.into_iter().min_by_key(record).ok_or_else(|| {
            let (cause, fix) = if barred.is_empty() {
                ("it has no free SCSI slot", "run the pod on another Node")
            } else {
                ("an unplug has failed in each of its free SCSI slots", "stop and start the VM")
            };
            VolumeError::new(Refusal::Exhausted, cause, fix)
        })
    }
}

impl Region {
    /// Refreshes `history`, unless it comes from a call that began after `since`.
    pub(super) async fn read_slot_history(
        &self,
        vm: &CachedVm,
        history: &mut SlotHistory,
        since: Instant,
    ) -> Result<()> {
        if vm.power == Power::Stopped {
            history.failed_unplugs.clear();
        } else if history.read_at.is_none_or(|began| began < since) {
            let began = Instant::now();
            let failures = self.api.failed_changes(vm.address()).await?;
            history.failed_unplugs = failed_unplugs(&failures, vm.uptime, Timestamp::now());
            history.read_at = Some(began);
        }
        Ok(())
    }
}

fn failed_unplugs(failures: &[FailedChange], uptime: Option<u64>, now: Timestamp) -> BTreeMap<u8, bool> {
    let uptime = uptime.and_then(|seconds| i64::try_from(seconds).ok());
    let started = uptime.map(|uptime| now.as_second().saturating_sub(uptime).saturating_sub(SLACK_SECONDS));
    let mut slots = BTreeMap::new();
    for FailedChange { error, began } in failures {
        let slot = error.split_once(": hotplug problem").and_then(|(head, _)| head.rsplit(' ').next());
        if let Some(lun) = slot.and_then(|slot| slot.strip_prefix("scsi")?.parse().ok()) {
            let is_earlier = began.zip(started).is_some_and(|(began, started)| began < started);
            *slots.entry(lun).or_default() |= !is_earlier;
        }
    }
    slots
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure(lun: u8, began: i64) -> FailedChange {
        let problem = format!("hotplug problem - error on hot-unplugging device 'virtioscsi{lun}'");
        FailedChange {
            error: format!("400 Parameter verification failed. scsi{lun}: {problem}"),
            began: Some(began),
        }
    }

    #[test]
    fn a_slot_whose_unplug_failed_is_barred_until_the_vm_starts_again_and_then_comes_last() {
        let now = Timestamp::from_second(10_000).unwrap();
        let choose = |failures: &[FailedChange], uptime| {
            let failed_unplugs = failed_unplugs(failures, uptime, now);
            SlotHistory { failed_unplugs, ..SlotHistory::default() }.choose(&Hardware::default()).ok()
        };
        let locked = FailedChange { error: "VM is locked (backup)".into(), began: Some(9_000) };
        assert_eq!(choose(&[locked], Some(5_000)), Some(1));
        assert_eq!(choose(&[failure(1, 9_000), failure(2, 1_000)], Some(5_000)), Some(3));
        let all: Vec<_> = (1..=30).map(|lun| failure(lun, if lun == 7 { 1_000 } else { 9_000 })).collect();
        assert_eq!(
            [Some(5_000), Some(9_500), None].map(|uptime| choose(&all, uptime)),
            [Some(7), None, None]
        );
    }
}
