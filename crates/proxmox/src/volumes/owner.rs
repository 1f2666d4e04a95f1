//! The VMID in the names of the driver's disks.
//!
//! Proxmox does not reserve it, and destroying a guest that has it can take every such disk along. A VM with
//! `protection` cannot be destroyed, so one that is there for the purpose keeps the ID safe.

use tokio::time::Instant;

use super::layout::Layout;
use super::{Machine, Region, Result, VolumeError};

impl Region {
    /// Whether the guest with this ID is a protected VM. `None` if no guest is listed, or it cannot be read.
    pub(super) async fn is_protected(&self, layout: &Layout, vmid: u32) -> Option<bool> {
        if !layout.lists(vmid) {
            return None;
        }
        let began = Instant::now();
        let machines = self.ledger.survey(layout, |vm| (vm.vmid == vmid).then_some(began)).await;
        match machines.into_iter().find(|vm| vm.vmid == vmid) {
            Some(Machine { hardware, .. }) => hardware.map(|hardware| hardware.is_protected),
            // It is a container.
            None => Some(false),
        }
    }

    /// Fails if a new disk would belong to a guest that anyone may destroy.
    pub(super) async fn check_owner(&self, layout: &Layout) -> Result<()> {
        let vmid = self.owner;
        if self.is_protected(layout, vmid).await != Some(false) {
            return Ok(());
        }
        Err(VolumeError::blocked(
            format!(
                "a guest has the VMID {vmid}, which owns new disks, and destroying it could delete them all"
            ),
            format!(
                "set features.controllerVmID to a free VMID; or, if it is a VM and no Node, run: qm set {vmid} --protection 1"
            ),
        ))
    }
}
