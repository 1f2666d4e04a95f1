//! Proof that Proxmox's list of VMs is whole. It leaves VMs out without a word.

use tokio::time::Instant;

use super::layout::StorageLayout;
use super::{Region, Result, VolumeError};

impl Region {
    /// Succeeds if each of these is listed or gone.
    pub(super) async fn prove_not_hidden(&self, layout: &StorageLayout, suspects: &[u32]) -> Result<()> {
        for &vmid in suspects.iter().filter(|&&vmid| !layout.lists(vmid)) {
            if self.api.is_vmid_taken(vmid).await? {
                let effect = format!("VM {vmid} exists and cannot be read");
                return Err(self.lacks("VM.Audit", &format!("/vms/{vmid}"), &effect));
            }
            self.api.confirm_free(vmid, &layout.resources).await?;
        }
        Ok(())
    }

    /// Succeeds unless the credentials' role keeps VMs out of the list, by a call that began after `since`.
    pub(super) async fn prove_all_are_visible(&self, since: Instant) -> Result<()> {
        let ask = async { Ok(self.api.may_below("/vms", "VM.Audit").await?) };
        if self.sees_all.since(since, ask).await? {
            return Ok(());
        }
        Err(self.lacks("VM.Audit", "/vms", "not every VM can be checked for the disk"))
    }
}

/// A host that has lost the cluster's list of VMs shows none, and calls every ID free. `kind` is that of the object
/// which waits for the proof.
pub(super) fn prove_some_are_listed(layout: &StorageLayout, kind: &str) -> Result<()> {
    if layout.vms().next().is_some() {
        return Ok(());
    }
    let fix = format!(
        "check that the credentials have VM.Audit; if every VM is gone for good, remove the {kind}'s finalizers"
    );
    Err(VolumeError::unavailable("Proxmox lists no VM at all, which proves nothing", fix))
}
