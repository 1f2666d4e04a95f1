//! Checks that Proxmox's list of VMs is complete. Proxmox silently leaves out VMs that the credentials cannot see.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::layout::StorageLayout;
use super::{Kubernetes, Region, Result, TargetNode, VolumeError};

/// How long [`NodeVms`] is cached. The attacher's ListVolumes calls already list the Nodes this often.
const NODES_TRUSTED: Duration = Duration::from_secs(60);

/// The VMIDs of the Kubernetes Nodes. A rollback can give any of these VMs a disk back, so if Proxmox's list hides one
/// of them, the driver cannot tell who has a disk.
#[derive(Default)]
pub(super) struct NodeVms {
    listed_at: Option<Instant>,
    vmids: BTreeSet<u32>,
}

impl Region {
    /// The VMIDs of the Nodes in this Proxmox cluster. `joined` adds a Node that may be newer than the cached list.
    pub async fn node_vmids(&self, kubernetes: &dyn Kubernetes, joined: Option<u32>) -> Result<Vec<u32>> {
        let mut known = self.node_vms.lock().await;
        if known.listed_at.is_none_or(|listed_at| listed_at.elapsed() > NODES_TRUSTED) {
            let (began, matcher) = (Instant::now(), self.matcher(&[]));
            let nodes = kubernetes
                .registered_nodes()
                .await?
                .into_iter()
                .map(|(id, node)| TargetNode::registered(&id, node));
            let vmids = nodes
                .filter(|node| matcher.misses(node))
                .filter_map(|node| self.stated_vmid(&node))
                .collect();
            *known = NodeVms { listed_at: Some(began), vmids };
        }
        known.vmids.extend(joined);
        Ok(known.vmids.iter().copied().collect())
    }

    /// Succeeds if each VM in `suspects` is either listed or proved not to exist.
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

    /// Succeeds if the credentials may see every VM, according to a call that began after `since`.
    pub(super) async fn prove_all_are_visible(&self, since: Instant) -> Result<()> {
        let ask = async { Ok(self.api.may_below("/vms", "VM.Audit").await?) };
        if self.sees_all.since(since, ask).await? {
            return Ok(());
        }
        Err(self.lacks("VM.Audit", "/vms", "not every VM can be checked for the disk"))
    }
}

/// Fails if Proxmox lists no VM at all: a host that has lost the cluster's VM list shows none and reports every VMID as
/// free. `kind` is the Kubernetes kind whose finalizers the error tells the user about.
pub(super) fn prove_some_are_listed(layout: &StorageLayout, kind: &str) -> Result<()> {
    if layout.vms().next().is_some() {
        return Ok(());
    }
    let fix = format!(
        "check that the credentials have VM.Audit; if every VM is gone for good, remove the {kind}'s finalizers"
    );
    Err(VolumeError::unavailable("Proxmox lists no VM at all, which proves nothing", fix))
}
