//! Which VMs and Nodes really have which disks.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::layout::StorageLayout;
use super::{AttachmentRecord, AttachmentRecords, CachedVm, Drive, Handle, Region, Result, TargetNode};

/// One disk in one VM.
#[derive(Clone, Debug)]
pub struct DiskHolder {
    pub vmid: u32,
    /// The Nodes that match this VM, as indexes into the `nodes` given to [`Region::census`].
    pub nodes: Vec<usize>,
    /// The config has it, and QEMU does not.
    pub is_lost: bool,
    /// See [`Drive::can_be_impersonated`].
    pub can_be_impersonated: bool,
    is_pending: bool,
    /// The VM answered when it was last asked.
    is_recent: bool,
    node_name: String,
}

/// Every disk in any VM, except in the reader and holder VMs that the driver creates for copies.
pub struct DiskHolders {
    layout: Arc<StorageLayout>,
    /// By volume ID.
    disks: BTreeMap<String, Vec<DiskHolder>>,
    /// No VM was left unread.
    is_whole: bool,
}

impl Region {
    /// Finds which VMs have which disks. A VM with one of the driver's disks is read again on every call, because a
    /// restore may have dropped the disk. Other VMs are read every few minutes.
    pub async fn census(&self, nodes: &[TargetNode]) -> Result<DiskHolders> {
        let trusted = self.vm_configs.trusted_since(0.5);
        let began = Instant::now();
        let layout = self.vm_configs.layout(began).await?;
        let has_volumes = |vm: &CachedVm| {
            let slots = vm.hardware.iter().flat_map(|hardware| &hardware.slots);
            slots.filter_map(|slot| slot.current.as_ref()).any(Drive::is_the_driver_s)
        };
        let machines =
            self.vm_configs.survey(&layout, |vm| Some(if has_volumes(vm) { began } else { trusted })).await;

        let (matcher, mut positions) = (self.matcher(&machines), BTreeMap::<u32, Vec<usize>>::new());
        for (position, node) in nodes.iter().enumerate() {
            if let Ok(vm) = matcher.vm_of(node) {
                positions.entry(vm.vmid).or_default().push(position);
            }
        }
        let lost =
            self.lost_slots(machines.iter().filter(|vm| positions.contains_key(&vm.vmid)).collect()).await;
        let mut disks = BTreeMap::<_, Vec<_>>::new();
        for vm in machines.iter().filter(|vm| vm.copy_role().is_none()) {
            let own = positions.remove(&vm.vmid).unwrap_or_default();
            let node_name = own.first().and_then(|&at| nodes.get(at)).map_or("", |node| &node.name);
            for slot in vm.hardware.iter().flat_map(|hardware| &hardware.slots) {
                let Some(drive) = slot.current.as_ref().or(slot.pending.as_ref()) else { continue };
                disks.entry(drive.volume_id.clone()).or_default().push(DiskHolder {
                    vmid: vm.vmid,
                    nodes: own.clone(),
                    is_lost: lost.contains(&(vm.vmid, slot.key.clone())),
                    can_be_impersonated: drive.can_be_impersonated(),
                    is_pending: slot.current.is_none(),
                    is_recent: vm.unread.is_none() && !vm.is_host_down,
                    node_name: node_name.to_owned(),
                });
            }
        }
        let is_whole =
            !machines.is_empty() && machines.iter().all(|vm| vm.unread.is_none() && !vm.is_host_down);
        Ok(DiskHolders { layout, disks, is_whole })
    }
}

impl DiskHolders {
    /// The VMs whose current config has the disk. Pending changes do not count.
    pub fn of<'a>(&'a self, handle: &Handle) -> impl Iterator<Item = &'a DiskHolder> + use<'a> {
        self.disks.get(&handle.volume_id()).into_iter().flatten().filter(|sighting| !sighting.is_pending)
    }

    /// Records the VMs that got the disk from someone else: another driver, a rollback, or an administrator. No record
    /// is removed here, because an attach may be in progress.
    pub async fn record(&self, handle: &Handle, attachments: &mut AttachmentRecords<'_>) -> Result<()> {
        let is_shared = self.layout.storage(&handle.storage).is_some_and(|storage| storage.is_shared);
        // A local disk needs no records: all VMs that can have it are on one host, and go down together.
        if handle.host.is_some() && !is_shared {
            return Ok(());
        }
        let mut all: Vec<_> = attachments.iter().cloned().collect();
        for seen in self.disks.get(&handle.volume_id()).into_iter().flatten() {
            let is_holder = seen.nodes.is_empty() && handle.owner() == Some(seen.vmid);
            if seen.is_recent && !is_holder && all.iter().all(|attachment| attachment.vmid != seen.vmid) {
                all.push(AttachmentRecord::new(seen.vmid, &seen.node_name));
            }
        }
        if self.is_whole || attachments.are_known() || !all.is_empty() {
            attachments.set(all).await
        } else {
            Ok(())
        }
    }
}
