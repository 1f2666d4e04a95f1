//! Detaching a disk. Success means that the Node's VM no longer has the disk, is proved gone, or is declared off.

use tokio::time::Instant;

use super::dead_hosts::not_proved_off;
use super::identity::Matcher;
use super::layout::StorageLayout;
use super::replication::holder_of;
use super::sight::prove_some_are_listed;
use super::{
    AttachmentRecord, AttachmentRecords, CachedVm, Drive, Handle, Kubernetes, Region, Result, TargetNode,
};

impl Region {
    pub async fn detach(
        &self,
        handle: &Handle,
        from: &TargetNode,
        nodes: &dyn Kubernetes,
        attachments: &mut AttachmentRecords<'_>,
    ) -> Result<()> {
        let detaching = self.detach_node(handle, from, nodes, attachments);
        detaching.await.map_err(|error| {
            error.during(format!("{} is not detached from Node {}", handle.volume_id(), from.name))
        })
    }

    pub async fn detach_everywhere(
        &self,
        handle: &Handle,
        attachments: &mut AttachmentRecords<'_>,
    ) -> Result<()> {
        for vm in self.users(handle).await? {
            self.unplug(&vm, handle, Instant::now()).await.map_err(|error| error.during(&vm))?;
            attachments.remove(vm.vmid).await?;
        }
        Ok(())
    }

    async fn detach_node(
        &self,
        handle: &Handle,
        from: &TargetNode,
        nodes: &dyn Kubernetes,
        attachments: &mut AttachmentRecords<'_>,
    ) -> Result<()> {
        let (trusted, volume_id) = (self.vm_configs.trusted_since(1.0), handle.volume_id());
        let began = Instant::now();
        let layout = self.vm_configs.layout(began).await?;
        let is_shared = layout.storage(&handle.storage).is_none_or(|storage| storage.is_shared);
        let reaches = |vm: &CachedVm| is_shared || handle.host.as_ref().is_none_or(|host| *host == vm.host);
        let recorded: Vec<_> = attachments.of_node(&from.name).map(|attachment| attachment.vmid).collect();
        let mut suspects = self.vm_configs.last_holders(&volume_id);
        suspects.extend(&recorded);

        let since = |vm: &CachedVm| Some(if suspects.contains(&vm.vmid) { began } else { trusted });
        let mut machines = self.vm_configs.survey(&layout, since).await;
        if self.matcher(&machines).vm_of(from).is_err() {
            machines = self.vm_configs.survey(&layout, |_| Some(began)).await;
        }
        let matcher = self.matcher(&machines);
        let own = matcher.vm_of(from).ok();
        let holder = holder_of(handle, &machines);
        let is_stray = |vm: &&CachedVm| {
            let is_other = own.into_iter().chain(holder).all(|known| known.vmid != vm.vmid);
            let drive = vm.slot_of(&volume_id).and_then(|slot| slot.naming(&volume_id));
            let is_recorded = recorded.contains(&vm.vmid);
            let has_it = drive.is_some_and(Drive::is_the_driver_s) || (is_recorded && vm.unread.is_some());
            is_other && reaches(vm) && has_it && (own.is_none() || is_recorded || was_once(vm, from))
        };
        let mut targets: Vec<_> = machines.iter().filter(is_stray).collect();
        if !targets.is_empty() {
            let taken = vms_of_others(&matcher, from, nodes).await?;
            targets.retain(|vm| !taken.contains(&vm.vmid));
        }
        targets.extend(own);
        if targets.is_empty() {
            // A VM that was never read may be the Node's.
            targets
                .extend(machines.iter().filter(|vm| reaches(vm) && vm.is_host_down && vm.hardware.is_none()));
            suspects.extend(self.stated_vmid(from));
            self.prove_nobody(&layout, machines.iter().filter(|vm| reaches(vm)), &suspects).await?;
        }

        let mut remaining: Vec<_> = attachments.iter().filter(|one| one.node != from.name).cloned().collect();
        for vm in targets {
            remaining.retain(|attachment| attachment.vmid != vm.vmid);
            if !vm.is_host_down {
                self.unplug(vm, handle, began).await.map_err(|error| error.during(vm))?;
            } else if attachments.is_stale(vm.vmid)
                || from.node.as_ref().is_some_and(|node| node.is_declared_off())
            {
                remaining.push(AttachmentRecord::stale(vm.vmid, &from.name));
            } else {
                return Err(not_proved_off(vm, from.node.as_ref()));
            }
        }
        attachments.set(remaining).await
    }

    /// Proves that the Node has no VM left to detach from. Finding none in the list is not enough while a VM on a live
    /// host cannot be read, or while a VM may be hidden from the credentials.
    async fn prove_nobody(
        &self,
        layout: &StorageLayout,
        machines: impl Iterator<Item = &CachedVm> + Send,
        suspects: &[u32],
    ) -> Result<()> {
        let unread = machines.filter(|vm| !vm.is_host_down).find_map(|vm| Some((vm, vm.unread.clone()?)));
        if let Some((vm, error)) = unread {
            return Err(error.during(format!("{vm} may have it, and cannot be read")));
        }
        self.prove_not_hidden(layout, suspects).await?;
        prove_some_are_listed(layout, "VolumeAttachment")
    }
}

/// Whether the VM may have been this Node's before the Node was recreated on another VM.
fn was_once(vm: &CachedVm, node: &TargetNode) -> bool {
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
    node.claimed_vmid == Some(vm.vmid) || short(vm.name()).starts_with(&short(&node.name))
}

/// The VMIDs of all other Nodes. If the disk has since been attached to one of them, it must stay there.
async fn vms_of_others(
    matcher: &Matcher<'_>,
    except: &TargetNode,
    nodes: &dyn Kubernetes,
) -> Result<Vec<u32>> {
    let others = nodes.nodes().await?.into_iter().filter(|node| node.name != except.name);
    Ok(others.filter_map(|other| Some(matcher.vm_of(&other.into()).ok()?.vmid)).collect())
}
