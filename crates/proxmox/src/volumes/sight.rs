//! Proof that Proxmox's list of VMs is whole. It leaves VMs out without a word.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::layout::StorageLayout;
use super::{Kubernetes, Region, Result, TargetNode, VolumeError};

/// How often the Nodes are listed for [`NodeVms`]. The attacher has them listed as often.
const NODES_TRUSTED: Duration = Duration::from_secs(60);

/// The VMs that Kubernetes says there are. A rollback can give any of them a disk back, so a list of VMs that lacks
/// one proves nothing about who has a disk.
#[derive(Default)]
pub(super) struct NodeVms {
    listed_at: Option<Instant>,
    vmids: BTreeSet<u32>,
}

impl Region {
    /// The VMIDs of this cluster's Nodes. `joined` is that of a Node that may be newer than the last list of them.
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
