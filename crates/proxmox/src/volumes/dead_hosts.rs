//! Disks in VMs whose host is down.
//!
//! Proxmox cannot tell a host that is cut off from one that is powered off. So such a disk may go to another VM only
//! after the operator declares the Node off, with the out-of-service taint. Kubemoor's own taint does not count, as it
//! says only that the VM was off at one time. The entry in the old VM's config is then
//! *stale*, and is removed once that VM can be reached.

use std::collections::BTreeSet;

use kubemoor_core::cluster::{Node, Readiness};
use tokio::time::Instant;

use super::identity::Matcher;
use super::layout::StorageLayout;
use super::sight::prove_some_are_listed;
use super::{
    AttachmentRecord, AttachmentRecords, CachedVm, Drive, Handle, Kubernetes, Region, Result, TargetNode,
    VolumeError,
};

/// The error for a VM on an offline host that may still be running. `node` is the Node that it may belong to.
pub(super) fn not_proved_off(vm: &CachedVm, node: Option<&Node>) -> VolumeError {
    let otherwise = match node {
        Some(node) => format!("run: {} --overwrite", node.out_of_service_command()),
        None => format!(
            "move the file /etc/pve/nodes/{}/qemu-server/{}.conf to a live host's folder",
            vm.host, vm.vmid
        ),
    };
    VolumeError::unavailable(
        format!(
            "{vm} may have the disk, and host {} is offline, which does not prove that it is off",
            vm.host
        ),
        format!("start that host, or let HA move its VMs; or make sure that it is off, and {otherwise}"),
    )
}

/// Succeeds if each of the `unreachable` VMs either lacks the disk or is declared off. Returns the records of those
/// that are declared off.
pub(super) async fn prove_harmless(
    handle: &Handle,
    unreachable: &[&CachedVm],
    attachments: &AttachmentRecords<'_>,
    matcher: &Matcher<'_>,
    nodes: &dyn Kubernetes,
) -> Result<Vec<AttachmentRecord>> {
    let had_it =
        |vm: &CachedVm| attachments.of_vm(vm.vmid).is_some() || vm.slot_of(&handle.volume_id()).is_some();
    let in_doubt = |vm: &CachedVm| !attachments.is_stale(vm.vmid) && (had_it(vm) || !attachments.are_known());
    let needs_nodes = unreachable.iter().any(|vm| in_doubt(vm));
    let nodes = if needs_nodes { nodes.nodes().await? } else { Vec::new() };
    let nodes: Vec<_> = nodes.into_iter().map(TargetNode::from).collect();

    let mut stale = Vec::new();
    for vm in unreachable {
        let recorded = attachments.of_vm(vm.vmid);
        if !in_doubt(vm) {
            stale.extend(recorded.cloned());
            continue;
        }
        let candidates = nodes_that_may_be(vm, recorded, &nodes, matcher);
        match (candidates.iter().find(|node| !node.is_declared_off()), candidates.first()) {
            (Some(node), _) => return Err(not_proved_off(vm, Some(node))),
            (None, Some(node)) => stale.push(AttachmentRecord::stale(vm.vmid, &node.name)),
            (None, None) if had_it(vm) => return Err(not_proved_off(vm, None)),
            // The VM is not a Node, so no CSI driver can have attached the disk to it.
            (None, None) => {}
        }
    }
    Ok(stale)
}

fn nodes_that_may_be<'n>(
    vm: &CachedVm,
    recorded: Option<&AttachmentRecord>,
    nodes: &'n [TargetNode],
    matcher: &Matcher<'_>,
) -> Vec<&'n Node> {
    let is_it = |node: &&TargetNode| match matcher.vm_of(node) {
        Ok(own) => own.vmid == vm.vmid,
        Err(_) => recorded.is_some_and(|attachment| attachment.node == node.name),
    };
    if let Some(node) = nodes.iter().find(is_it) {
        return node.node.iter().collect();
    }
    // A Node that is known only by its UUID cannot be matched to a VM that was never read.
    let is_unmatched =
        |node: &&TargetNode| recorded.is_none() && vm.hardware.is_none() && matcher.misses(node);
    let unmatched = nodes.iter().filter(is_unmatched).filter_map(|node| node.node.as_ref());
    unmatched.filter(|node| node.readiness != Readiness::Ready).collect()
}

impl Region {
    /// The VMIDs on hosts that are down.
    pub async fn unreachable_vms(&self) -> Result<BTreeSet<u32>> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        Ok(layout.vms().filter(|(_, vm)| !layout.is_up(&vm.host)).map(|(vmid, _)| vmid).collect())
    }

    /// Removes the disk from each VM that has a stale record and can be reached again.
    pub async fn remove_stale(&self, handle: &Handle, attachments: &mut AttachmentRecords<'_>) -> Result<()> {
        let stale: Vec<_> = attachments.iter().filter(|attachment| attachment.is_stale).cloned().collect();
        if stale.is_empty() {
            return Ok(());
        }
        let began = Instant::now();
        let layout = self.vm_configs.layout(began).await?;
        let machines =
            self.vm_configs.survey(&layout, |vm| attachments.is_stale(vm.vmid).then_some(began)).await;
        for attachment in stale {
            let vm = machines.iter().find(|vm| vm.vmid == attachment.vmid);
            if vm.is_some_and(|vm| vm.is_host_down) {
                continue;
            }
            // The volume may have come back to that Node, perhaps under another driver.
            if attachments.store.is_wanted_on(&attachment.node).await? {
                let revived = |one: &AttachmentRecord| AttachmentRecord {
                    is_stale: one.is_stale && *one != attachment,
                    ..one.clone()
                };
                attachments.set(attachments.iter().map(revived).collect()).await?;
                continue;
            }
            match vm {
                Some(vm) => self.evict(vm, handle, began).await.map_err(|error| error.during(vm))?,
                None => self.prove_gone(&layout, attachment.vmid).await?,
            }
            attachments.remove(attachment.vmid).await?;
        }
        Ok(())
    }

    /// Unplugs the disk from the VM, unless someone attached it there by hand.
    async fn evict(&self, vm: &CachedVm, handle: &Handle, since: Instant) -> Result<()> {
        let (hardware, volume_id) = (self.vm_configs.hardware(vm, since).await?, handle.volume_id());
        if hardware
            .slot_of(&volume_id)
            .and_then(|slot| slot.naming(&volume_id))
            .is_some_and(Drive::is_the_driver_s)
        {
            self.unplug(vm, handle, since).await?;
            tracing::info!(volume = %handle, vmid = vm.vmid, "removed from a VM whose host was down");
        }
        Ok(())
    }

    async fn prove_gone(&self, layout: &StorageLayout, vmid: u32) -> Result<()> {
        self.prove_not_hidden(layout, &[vmid]).await?;
        prove_some_are_listed(layout, "VolumeAttachment")
    }
}
