//! The owner VMID, which is part of the name of each disk that the driver allocates.
//!
//! Proxmox does not reserve this VMID, and destroying a guest that has it can delete all those disks. A VM with
//! `protection` cannot be destroyed, so the driver keeps a protected placeholder VM at that ID.

use std::time::Duration;

use tokio::time::Instant;

use super::layout::StorageLayout;
use super::{CachedVm, Region, Result, VolumeError};
use crate::api::VmAddress;

const PLACEHOLDER: [(&str, &str); 2] = [("name", "kubemoor-volumes"), ("protection", "1")];
const PRIVILEGES: [&str; 2] = ["VM.Allocate", "VM.Config.Options"];
/// The wait between attempts to create the placeholder VM. It is long because most credentials lack the privileges.
const RETRY: Duration = Duration::from_secs(600);

impl Region {
    /// Makes the protected VM, if the ID is free and the credentials may.
    async fn reserve_owner(&self, layout: &StorageLayout) -> Result<()> {
        let mut tried = self.reserving.lock().await;
        if tried.is_some_and(|at| at.elapsed() < RETRY) {
            return Ok(());
        }
        *tried = Some(Instant::now());
        let held = self.api.privileges(&format!("/vms/{}", self.owner)).await?;
        let may = PRIVILEGES.iter().all(|wanted| held.iter().any(|privilege| privilege == wanted));
        if let Some(host) = layout.hosts().find(|host| may && layout.is_up(host))
            && !self.api.is_vmid_taken(self.owner).await?
        {
            self.finish(self.api.create_vm(VmAddress { host, vmid: self.owner }, &PLACEHOLDER).await?)
                .await?;
            tracing::info!(vmid = self.owner, "reserved the VMID that owns the disks");
        }
        Ok(())
    }

    /// Whether the guest with this ID is a protected VM. `None` if no guest is listed, or it cannot be read.
    pub(super) async fn is_protected(&self, layout: &StorageLayout, vmid: u32) -> Option<bool> {
        if !layout.lists(vmid) {
            return None;
        }
        let began = Instant::now();
        let machines = self.vm_configs.survey(layout, |vm| (vm.vmid == vmid).then_some(began)).await;
        match machines.into_iter().find(|vm| vm.vmid == vmid) {
            Some(CachedVm { hardware, .. }) => hardware.map(|hardware| hardware.is_protected),
            // It is a container.
            None => Some(false),
        }
    }

    /// Fails if a new disk would belong to a guest that anyone may destroy.
    pub(super) async fn check_owner(&self, layout: &StorageLayout) -> Result<()> {
        let vmid = self.owner;
        if !layout.lists(vmid)
            && let Err(error) = self.reserve_owner(layout).await
        {
            tracing::warn!("cannot reserve the VMID {vmid}, which owns new disks: {error}");
        }
        // Wait for any placeholder that another call is creating, because it is not protected until that finishes.
        drop(self.reserving.lock().await);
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
