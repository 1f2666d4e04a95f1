//! Disks that are in a VM's config but no longer in its QEMU process, such as after a guest ejects a controller late.

use std::collections::{BTreeMap, BTreeSet};

use kubemoor_core::cloud::Power;

use super::{CachedVm, Drive, Region, Slot};
use crate::api::read_each;

/// The slots in which the guest should have a disk of the driver's.
fn in_service(vm: &CachedVm) -> impl Iterator<Item = &Slot> {
    let slots = vm.hardware.iter().flat_map(|hardware| &hardware.slots);
    slots.filter(|slot| !slot.is_leaving && slot.current.as_ref().is_some_and(Drive::is_the_driver_s))
}

impl Region {
    /// Returns the VMID and slot of each lost disk in `machines`, which must have just been read. A VM whose QEMU does
    /// not answer is skipped, because the repair unplugs the disk and must not be run on a guess.
    pub(super) async fn lost_slots(&self, machines: Vec<&CachedVm>) -> BTreeSet<(u32, String)> {
        let may_have = |vm: &&CachedVm| {
            vm.power != Power::Stopped
                && vm.unread.is_none()
                && !vm.is_host_down
                && in_service(vm).next().is_some()
        };
        let by_vmid: BTreeMap<_, _> = machines.into_iter().filter(may_have).map(|vm| (vm.vmid, vm)).collect();
        let targets = by_vmid.values().map(|vm| (vm.vmid, vm.host.clone())).collect();
        let read = |host: String, vmid| async move { self.api.live_slots(&host, vmid).await };
        let mut lost = BTreeSet::new();
        for (vmid, live) in read_each(targets, read).await {
            if let (Ok(Some(live)), Some(vm)) = (live, by_vmid.get(&vmid)) {
                let missing = in_service(vm).filter(|slot| !live.contains(&slot.key));
                lost.extend(missing.map(|slot| (vmid, slot.key.clone())));
            }
        }
        lost
    }
}
