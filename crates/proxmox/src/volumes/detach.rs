//! Detaching a disk. Success means that the Node's VM is rid of it, or is proved gone.

use tokio::time::Instant;

use super::identity::Matcher;
use super::layout::Layout;
use super::ledger::lock;
use super::replication::holder_of;
use super::{Addressee, Drive, Handle, Machine, Nodes, Region, Result, VolumeError};

impl Region {
    pub async fn detach(&self, handle: &Handle, from: &Addressee, nodes: &dyn Nodes) -> Result<()> {
        let detaching = self.detach_node(handle, from, nodes);
        detaching.await.map_err(|error| {
            error.during(format!("{} is not detached from Node {}", handle.volume_id(), from.name))
        })
    }

    pub async fn detach_everywhere(&self, handle: &Handle) -> Result<()> {
        for vm in self.users(handle).await? {
            self.unplug(&vm, handle, Instant::now()).await.map_err(|error| error.during(&vm))?;
        }
        Ok(())
    }

    async fn detach_node(&self, handle: &Handle, from: &Addressee, nodes: &dyn Nodes) -> Result<()> {
        let (trusted, volume_id) = (self.ledger.trusted_since(1.0), handle.volume_id());
        let began = Instant::now();
        let layout = self.ledger.layout(began).await?;
        let is_shared = layout.storage(&handle.storage).is_none_or(|storage| storage.is_shared);
        let reaches = |vm: &Machine| is_shared || handle.host.as_ref().is_none_or(|host| *host == vm.host);
        let mut suspects = self.suspects(&volume_id);

        let since = |vm: &Machine| Some(if suspects.contains(&vm.vmid) { began } else { trusted });
        let mut machines = self.ledger.survey(&layout, since).await;
        if self.matcher(&machines).vm_of(from).is_err() {
            machines = self.ledger.survey(&layout, |_| Some(began)).await;
        }
        let matcher = self.matcher(&machines);
        let own = matcher.vm_of(from).ok();
        let holder = holder_of(handle, &machines);
        let is_stray = |vm: &&Machine| {
            let is_other = own.into_iter().chain(holder).all(|known| known.vmid != vm.vmid);
            let drive = vm.slot_of(&volume_id).and_then(|slot| slot.naming(&volume_id));
            is_other
                && reaches(vm)
                && drive.is_some_and(Drive::is_the_driver_s)
                && (own.is_none() || was_once(vm, from))
        };
        let mut targets: Vec<_> = machines.iter().filter(is_stray).collect();
        if !targets.is_empty() {
            let taken = vms_of_others(&matcher, from, nodes).await?;
            targets.retain(|vm| !taken.contains(&vm.vmid));
        }
        targets.extend(own);
        if targets.is_empty() {
            suspects.extend(self.stated_vmid(from));
            return self
                .prove_nobody(&layout, machines.iter().filter(|vm| reaches(vm)).collect(), &suspects)
                .await;
        }
        for vm in targets {
            self.unplug(vm, handle, began).await.map_err(|error| error.during(vm))?;
        }
        Ok(())
    }

    /// The VMs that had the disk when they were last read, or that it was being given to.
    pub(super) fn suspects(&self, volume_id: &str) -> Vec<u32> {
        let mut suspects = self.ledger.last_holders(volume_id);
        suspects.extend(lock(&self.memory.unsettled).get(volume_id).copied());
        suspects
    }

    /// Proxmox leaves VMs out of its list without a word. Succeeds if each of these is listed or gone.
    pub(super) async fn prove_not_hidden(&self, layout: &Layout, suspects: &[u32]) -> Result<()> {
        for &vmid in suspects.iter().filter(|&&vmid| !layout.lists(vmid)) {
            if self.api.is_vmid_taken(vmid).await? {
                return Err(self.lacks(
                    "VM.Audit",
                    &format!("/vms/{vmid}"),
                    &format!("VM {vmid} exists and cannot be read"),
                ));
            }
            self.api.confirm_free(vmid, &layout.resources).await?;
        }
        Ok(())
    }

    /// No VM of the Node is listed. That proves nothing while one cannot be read, or may be hidden.
    async fn prove_nobody(&self, layout: &Layout, machines: Vec<&Machine>, suspects: &[u32]) -> Result<()> {
        // A VM cannot get a disk while its host is down, so what was last read of it still holds.
        let is_unknown =
            |vm: &&&Machine| !vm.is_host_down || vm.hardware.is_none() || suspects.contains(&vm.vmid);
        if let Some((vm, error)) =
            machines.iter().filter(is_unknown).find_map(|vm| Some((vm, vm.unread.clone()?)))
        {
            return Err(error.during(format!("{vm} may have it, and cannot be read")));
        }
        self.prove_not_hidden(layout, suspects).await?;
        prove_some_are_listed(layout, "VolumeAttachment")
    }

    /// Succeeds unless the credentials' role keeps VMs out of Proxmox's list.
    pub(super) async fn prove_all_are_visible(&self) -> Result<()> {
        if self.api.may_below("/vms", "VM.Audit").await? {
            return Ok(());
        }
        Err(self.lacks("VM.Audit", "/vms", "not every VM can be checked for the disk"))
    }
}

/// A host that has lost the cluster's list of VMs shows none, and calls every ID free. `kind` is that of the object
/// which waits for the proof.
pub(super) fn prove_some_are_listed(layout: &Layout, kind: &str) -> Result<()> {
    if layout.vms().next().is_some() {
        return Ok(());
    }
    let fix = format!(
        "check that the credentials have VM.Audit; if every VM is gone for good, remove the {kind}'s finalizers"
    );
    Err(VolumeError::unavailable("Proxmox lists no VM at all, which proves nothing", fix))
}

/// Whether the VM was the Node's before the Node was made anew on another.
fn was_once(vm: &Machine, node: &Addressee) -> bool {
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
    node.claimed_vmid == Some(vm.vmid) || short(vm.name()).starts_with(&short(&node.name))
}

/// A disk that has meanwhile gone to another Node stays there.
async fn vms_of_others(matcher: &Matcher<'_>, except: &Addressee, nodes: &dyn Nodes) -> Result<Vec<u32>> {
    let others = nodes.all().await?.into_iter().filter(|node| node.name != except.name);
    let others =
        others.map(|node| Addressee { name: node.name.clone(), claimed_vmid: None, node: Some(node) });
    Ok(others.filter_map(|other| Some(matcher.vm_of(&other).ok()?.vmid)).collect())
}
