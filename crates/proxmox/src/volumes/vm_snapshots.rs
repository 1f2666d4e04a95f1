//! Snapshots of whole VMs, which endanger the volumes in them.
//!
//! `qm snapshot` includes every disk that a VM has, and the snapshot still refers to a disk after it is detached. A
//! rollback then reverts that disk while another VM may be writing to it, or fails if the disk was deleted.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use kubemoor_core::cloud::CloudError;
use kubemoor_core::shell_word;
use tokio::time::Instant;

use super::vm_configs::lock;
use super::{CachedVm, Handle, Hardware, Region, Result, VolumeError};
use crate::api::{VmAddress, read_each};

/// By name, the VM as it was in each snapshot.
type Snapshots = Arc<BTreeMap<String, Hardware>>;

/// Caches each VM's snapshots by VMID, with the config digest from before they were read. The digest covers the whole
/// config file, including the snapshots, so the same digest means the same snapshots.
#[derive(Default)]
pub(super) struct KnownSnapshots(Mutex<BTreeMap<u32, (String, Snapshots)>>);

impl Region {
    /// Succeeds if no snapshot of these VMs, which have just been read, names the disk.
    pub(super) async fn prove_in_no_snapshot(&self, handle: &Handle, machines: &[&CachedVm]) -> Result<()> {
        for (vm, snapshots) in self.snapshots_of(machines).await {
            let unread =
                |error| VolumeError::from(error).during(format!("cannot read the snapshots of {vm}"));
            let snapshots = snapshots.map_err(unread)?;
            if let Some(name) = naming(&snapshots, handle) {
                let cause = format!("snapshot {name:?} of {vm} names it, and could no longer be rolled back");
                return Err(VolumeError::blocked(cause, removal(vm, name)));
            }
        }
        Ok(())
    }

    /// Returns a warning for each of `handles` that is in a VM snapshot, with its index. It uses the cached VM configs,
    /// and skips VMs that do not answer.
    pub async fn in_vm_snapshots(&self, handles: &[&Handle]) -> Result<Vec<(usize, VolumeError)>> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        lock(&self.vm_snapshots.0).retain(|&vmid, _| layout.lists(vmid));
        let machines = self.vm_configs.survey(&layout, |_| None).await;
        let readable: Vec<_> = machines.iter().filter(|vm| !vm.is_host_down && !vm.is_reader()).collect();
        let mut warnings = Vec::new();
        for (vm, snapshots) in self.snapshots_of(&readable).await {
            let Ok(snapshots) = snapshots else { continue };
            for (position, handle) in handles.iter().enumerate() {
                let reaches = || layout.storage(&handle.storage).is_none_or(|one| one.reaches(handle, vm));
                if let Some(name) = naming(&snapshots, handle).filter(|_| reaches()) {
                    let cause = format!(
                        "snapshot {name:?} of {vm} names the disk {}, so a rollback would revert this volume's data",
                        handle.volume_id()
                    );
                    warnings.push((position, VolumeError::blocked(cause, removal(vm, name))));
                }
            }
        }
        Ok(warnings)
    }

    async fn snapshots_of<'m>(
        &self,
        machines: &[&'m CachedVm],
    ) -> Vec<(&'m CachedVm, std::result::Result<Snapshots, CloudError>)> {
        let by_vmid: BTreeMap<_, _> = machines.iter().map(|&vm| (vm.vmid, vm)).collect();
        let targets = machines.iter().map(|vm| (vm.vmid, vm.host.clone())).collect();
        let digest = |vmid| by_vmid.get(&vmid)?.hardware.as_ref()?.digest.clone();
        let outcomes = read_each(targets, |host, vmid| self.read_snapshots(host, vmid, digest(vmid))).await;
        outcomes.into_iter().filter_map(|(vmid, outcome)| Some((*by_vmid.get(&vmid)?, outcome))).collect()
    }

    async fn read_snapshots(
        &self,
        host: String,
        vmid: u32,
        digest: Option<String>,
    ) -> std::result::Result<Snapshots, CloudError> {
        let known = lock(&self.vm_snapshots.0).get(&vmid).cloned();
        if let Some((_, snapshots)) = known.filter(|(then, _)| Some(then) == digest.as_ref()) {
            return Ok(snapshots);
        }
        let mut snapshots = BTreeMap::new();
        for name in self.api.snapshot_names(&host, vmid).await? {
            let settings = self.api.snapshot_settings(VmAddress { host: &host, vmid }, &name).await?;
            snapshots.insert(name, Hardware::new(&settings));
        }
        let snapshots = Arc::new(snapshots);
        lock(&self.vm_snapshots.0).extend(digest.map(|digest| (vmid, (digest, Arc::clone(&snapshots)))));
        Ok(snapshots)
    }
}

fn naming<'s>(snapshots: &'s Snapshots, handle: &Handle) -> Option<&'s str> {
    snapshots.iter().find(|(_, vm)| vm.slot_of(&handle.volume_id()).is_some()).map(|(name, _)| &**name)
}

fn removal(vm: &CachedVm, name: &str) -> String {
    format!("delete that snapshot; on host {} run: qm delsnapshot {} {}", vm.host, vm.vmid, shell_word(name))
}
