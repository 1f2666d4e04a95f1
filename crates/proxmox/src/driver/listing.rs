//! Listing volumes with the Nodes that really have them. The attacher repairs what differs from its own record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use kubemoor_core::Code;
use kubemoor_provider::volumes::publish_context::BOOT_ID;
use kubemoor_provider::volumes::{Kubernetes, Result, VolumeError, VolumeObject};

use super::ProxmoxVolumes;
use crate::volumes::{DiskHolder, DiskHolders, Handle, TargetNode, lock};

/// Who has which disk.
pub(super) struct Published {
    /// By region.
    censuses: BTreeMap<String, DiskHolders>,
    /// The CSI node IDs, in the same order as `nodes`.
    node_ids: Vec<String>,
    nodes: Vec<TargetNode>,
}

impl Published {
    fn census_of(&self, volume_id: &str) -> Option<(Handle, &DiskHolders)> {
        let handle: Handle = volume_id.parse().ok()?;
        self.censuses.get(&handle.region).map(|census| (handle, census))
    }

    /// Each VM that has the volume's disk, with the index of its Node in `nodes`.
    fn sightings(&self, volume_id: &str) -> Vec<(&DiskHolder, usize)> {
        let Some((handle, census)) = self.census_of(volume_id) else { return Vec::new() };
        census.of(&handle).flat_map(|seen| seen.nodes.iter().map(move |&node| (seen, node))).collect()
    }

    /// The IDs of the Nodes whose guest has the disk.
    pub fn nodes_of(&self, volume_id: &str) -> Vec<String> {
        let present = self.sightings(volume_id).into_iter().filter(|(seen, _)| !seen.is_lost);
        present.filter_map(|(_, node)| self.node_ids.get(node).cloned()).collect()
    }

    /// The volumes whose disk could be mistaken for another, and whose publish context is from an earlier boot of their
    /// Node. The node plugin refuses those. Listing them as unpublished makes the attacher publish them again, which
    /// checks the VM's config.
    async fn unconfirmed<'r>(
        &self,
        records: &'r [Arc<VolumeObject>],
        kubernetes: &dyn Kubernetes,
    ) -> Result<BTreeSet<&'r str>> {
        let mut doubtful = Vec::new();
        for record in records {
            let sightings =
                self.sightings(&record.volume_id).into_iter().filter(|(seen, _)| seen.can_be_impersonated);
            doubtful.extend(sightings.filter_map(|(_, at)| Some((record, &self.nodes.get(at)?.name))));
        }
        let attachments = if doubtful.is_empty() { Vec::new() } else { kubernetes.attachments().await? };
        let mut unconfirmed = BTreeSet::new();
        let mut boot_ids = BTreeMap::new();
        for (record, node) in doubtful {
            let Some(attachment) = attachments.iter().find(|one| one.is_for(&record.name, node)) else {
                continue;
            };
            if !boot_ids.contains_key(node) {
                boot_ids.insert(node, kubernetes.boot_id(node).await?);
            }
            if attachment.publish_context.get(BOOT_ID) != boot_ids.get(node).and_then(Option::as_ref) {
                unconfirmed.insert(&*record.volume_id);
            }
        }
        Ok(unconfirmed)
    }

    async fn warn_of_lost_disks(&self, records: &[Arc<VolumeObject>], kubernetes: &dyn Kubernetes) {
        for record in records {
            let lost = self.sightings(&record.volume_id).into_iter().find(|(seen, _)| seen.is_lost);
            if let Some((claim, (seen, _))) = record.bound_claim().zip(lost) {
                let warning = VolumeError::blocked(
                    format!("VM {} has lost the volume's disk, though its config names it", seen.vmid),
                    "the disk is attached again; then delete the pods that use it, as their mounts are dead",
                );
                kubernetes.warn(claim, Code::DiskDropped, &warning).await;
            }
        }
    }
}

impl ProxmoxVolumes {
    /// Lists only the volumes that Kubernetes or this process knows of, because disks with the same owner VMID may
    /// belong to other Kubernetes clusters.
    pub(super) async fn list_volumes(
        &self,
        kubernetes: &dyn Kubernetes,
    ) -> Result<BTreeMap<String, Vec<String>>> {
        let records = self.all_records(kubernetes).await?;
        let published = self.published(kubernetes).await?;
        lock(&self.stale).add_recorded(&records);
        self.record_attachments(&published, &records, kubernetes).await;
        published.warn_of_lost_disks(&records, kubernetes).await;
        self.warn_of_vm_snapshots(&records, kubernetes).await;

        let unconfirmed = published.unconfirmed(&records, kubernetes).await?;
        let ids = records.iter().map(|record| record.volume_id.clone()).chain(self.unrecorded.ids());
        let entry = |id: String| {
            let nodes = if unconfirmed.contains(&*id) { Vec::new() } else { published.nodes_of(&id) };
            (id, nodes)
        };
        Ok(ids.map(entry).collect())
    }

    async fn record_attachments(
        &self,
        published: &Published,
        records: &[Arc<VolumeObject>],
        kubernetes: &dyn Kubernetes,
    ) {
        for record in records {
            let Some((handle, census)) = published.census_of(&record.volume_id) else { continue };
            let store = self.note_store(&handle, Some(record), kubernetes).without_the_lock();
            if let Err(error) = census.record(&handle, &mut store.attachments()).await {
                tracing::debug!(volume = %handle, "its attachments are recorded at the next list: {error}");
            }
        }
    }

    /// Warns about claims whose disk is in a VM snapshot. It runs as part of ListVolumes, which the attacher calls
    /// every minute and which has just read the VMs.
    async fn warn_of_vm_snapshots(&self, records: &[Arc<VolumeObject>], kubernetes: &dyn Kubernetes) {
        let mut bound = Vec::new();
        for record in records {
            bound.extend(record.bound_claim().zip(self.resolve(&record.volume_id).ok()));
        }
        for region in self.regions().all() {
            let own = bound.iter().filter(|(_, (of, _))| of.name() == region.name());
            let (claims, handles): (Vec<_>, Vec<_>) =
                own.map(|(claim, (_, handle))| (*claim, handle)).unzip();
            if handles.is_empty() {
                continue;
            }
            // Errors are ignored here: an unreadable cluster already fails the list itself, or the attacher's next
            // call.
            for (position, warning) in region.in_vm_snapshots(&handles).await.unwrap_or_default() {
                if let Some(claim) = claims.get(position) {
                    kubernetes.warn(claim, Code::DiskInVmSnapshot, &warning).await;
                }
            }
        }
    }

    /// Finds which Nodes have which disks. An unreadable Proxmox cluster is left out, unless all are unreadable. The
    /// attacher then tries to publish that cluster's volumes again, and reports the error.
    pub(super) async fn published(&self, kubernetes: &dyn Kubernetes) -> Result<Published> {
        let mut published = Published { censuses: BTreeMap::new(), node_ids: Vec::new(), nodes: Vec::new() };
        for (id, node) in kubernetes.registered_nodes().await? {
            published.nodes.push(TargetNode::registered(&id, node));
            published.node_ids.push(id);
        }
        let regions = self.regions();
        let outcomes = join_all(regions.all().iter().map(|region| region.census(&published.nodes))).await;
        let mut failure = None;
        for (region, outcome) in regions.all().iter().zip(outcomes) {
            match outcome {
                Ok(census) => _ = published.censuses.insert(region.name().to_owned(), census),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| published.censuses.is_empty()).map_or(Ok(published), Err)
    }
}
