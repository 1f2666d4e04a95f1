//! Listing volumes with the Nodes that really have them. The attacher repairs what differs from its own record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use kubemoor_core::Code;
use kubemoor_proxmox::volumes::{
    Addressee, Census, Disk, Handle, Refusal, Result, Sighting, VolumeError, not_found,
};

use super::records::Record;
use super::{Driver, signed};
use crate::proto::list_volumes_response::{Entry, VolumeStatus};
use crate::proto::{
    ControllerGetVolumeResponse, ListVolumesResponse, Volume, controller_get_volume_response,
};
use crate::publish_context::BOOT_ID;

/// Begins a page token. The last volume ID of the page before follows.
const AFTER: &str = "after:";

/// Who has which disk.
struct Published {
    /// By region.
    censuses: BTreeMap<String, Census>,
    /// In the order of `nodes`.
    node_ids: Vec<String>,
    nodes: Vec<Addressee>,
}

impl Published {
    fn census_of(&self, volume_id: &str) -> Option<(Handle, &Census)> {
        let handle: Handle = volume_id.parse().ok()?;
        self.censuses.get(&handle.region).map(|census| (handle, census))
    }

    /// Each with the position of a Node.
    fn sightings(&self, volume_id: &str) -> Vec<(&Sighting, usize)> {
        let Some((handle, census)) = self.census_of(volume_id) else { return Vec::new() };
        census.of(&handle).flat_map(|seen| seen.nodes.iter().map(move |&node| (seen, node))).collect()
    }

    /// The IDs of the Nodes whose guest has the disk.
    fn nodes_of(&self, volume_id: &str) -> Vec<String> {
        let present = self.sightings(volume_id).into_iter().filter(|(seen, _)| !seen.is_lost);
        present.filter_map(|(_, node)| self.node_ids.get(node).cloned()).collect()
    }
}

impl Driver {
    /// Not every disk of the owner VMID, as other clusters may share that.
    pub(super) async fn list(&self, token: &str, most: usize) -> Result<ListVolumesResponse> {
        let unknown = || {
            VolumeError::new(Refusal::Busy, "the starting token is not one of this driver's", "start over")
        };
        let after = if token.is_empty() { "" } else { token.strip_prefix(AFTER).ok_or_else(unknown)? };
        let records = self.records.all().await?;
        let recorded = records.iter().filter_map(|record| record.volume_id().map(str::to_owned));
        let ids: BTreeSet<_> =
            recorded.chain(self.records.unrecorded()).filter(|id| id.as_str() > after).collect();
        let page: Vec<_> = ids.iter().take(if most == 0 { ids.len() } else { most }).collect();
        let next_token = page.last().filter(|_| page.len() < ids.len()).map(|last| format!("{AFTER}{last}"));

        let published = self.published().await?;
        if token.is_empty() {
            self.note_stale(&records);
            self.record_attachments(&published, &records).await;
            self.warn_of_lost_disks(&published, &records).await;
            self.warn_of_vm_snapshots(&records).await;
        }
        let unconfirmed = self.unconfirmed(&published, &records).await?;
        let nodes_of = |id: &str| if unconfirmed.contains(id) { Vec::new() } else { published.nodes_of(id) };
        let entry = |id: &String| Entry {
            volume: Some(Volume { volume_id: id.clone(), ..Volume::default() }),
            status: Some(VolumeStatus { published_node_ids: nodes_of(id), volume_condition: None }),
        };
        Ok(ListVolumesResponse {
            entries: page.into_iter().map(entry).collect(),
            next_token: next_token.unwrap_or_default(),
        })
    }

    /// The volumes whose disk could be impersonated, and whose publish context is not for their Node's present boot.
    /// The node plugin refuses those. Left out of the list, they are published again, which checks the VM's config.
    async fn unconfirmed<'r>(
        &self,
        published: &Published,
        records: &'r [Arc<Record>],
    ) -> Result<BTreeSet<&'r str>> {
        let mut doubtful = Vec::new();
        for (record, id) in records.iter().filter_map(|record| Some((record, record.volume_id()?))) {
            let sightings = published.sightings(id).into_iter().filter(|(seen, _)| seen.can_be_impersonated);
            doubtful
                .extend(sightings.filter_map(|(_, at)| Some((record, id, &published.nodes.get(at)?.name))));
        }
        let (mut unconfirmed, mut boot_ids) = (BTreeSet::new(), BTreeMap::new());
        let requests =
            if doubtful.is_empty() { Vec::new() } else { self.directory.volume_attachments().await? };
        for (record, id, node) in doubtful {
            let Some(request) = requests.iter().find(|one| one.is_for(&record.metadata.name, node)) else {
                continue;
            };
            if !boot_ids.contains_key(node) {
                boot_ids.insert(node, self.directory.boot_id(node).await?);
            }
            if request.publish_context().get(BOOT_ID) != boot_ids.get(node).and_then(Option::as_ref) {
                unconfirmed.insert(id);
            }
        }
        Ok(unconfirmed)
    }

    async fn record_attachments(&self, published: &Published, records: &[Arc<Record>]) {
        for record in records {
            let Some((handle, census)) = record.volume_id().and_then(|id| published.census_of(id)) else {
                continue;
            };
            let store = self.attachment_record(&handle, Some(record)).guarded();
            if let Err(error) = census.record(&handle, &mut store.attachments()).await {
                tracing::debug!(volume = %handle, "its attachments are recorded at the next list: {error}");
            }
        }
    }

    async fn warn_of_lost_disks(&self, published: &Published, records: &[Arc<Record>]) {
        let bound = records.iter().filter_map(|record| Some((record.claim()?, record.volume_id()?)));
        for (claim, id) in bound.collect::<Vec<_>>() {
            if let Some((seen, _)) = published.sightings(id).into_iter().find(|(seen, _)| seen.is_lost) {
                let warning = VolumeError::blocked(
                    format!("VM {} has lost the volume's disk, though its config names it", seen.vmid),
                    "the disk is attached again; then delete the pods that use it, as their mounts are dead",
                );
                self.notices.warn_claim(claim, Code::DiskDropped, &warning).await;
            }
        }
    }

    /// The attacher lists every minute, and that has just read the VMs.
    async fn warn_of_vm_snapshots(&self, records: &[Arc<Record>]) {
        let bound = |record| Some((Record::claim(record)?, self.resolve(Record::volume_id(record)?).ok()?));
        let volumes: Vec<_> = records.iter().map(Arc::as_ref).filter_map(bound).collect();
        for region in self.regions.current().all() {
            let own = volumes.iter().filter(|(_, (of, _))| of.name() == region.name());
            let (claims, handles): (Vec<_>, Vec<_>) =
                own.map(|(claim, (_, handle))| (*claim, handle)).unzip();
            if handles.is_empty() {
                continue;
            }
            // A cluster that cannot be read fails the list itself, or the attacher's next call.
            for (position, warning) in region.in_vm_snapshots(&handles).await.unwrap_or_default() {
                if let Some(claim) = claims.get(position) {
                    self.notices.warn_claim(claim, Code::DiskInVmSnapshot, &warning).await;
                }
            }
        }
    }

    pub(super) async fn get(&self, volume_id: &str) -> Result<ControllerGetVolumeResponse> {
        let capacity_bytes = signed(self.existing(volume_id).await?.size);
        let published_node_ids = self.published().await?.nodes_of(volume_id);
        Ok(ControllerGetVolumeResponse {
            volume: Some(Volume { volume_id: volume_id.to_owned(), capacity_bytes, ..Volume::default() }),
            status: Some(controller_get_volume_response::VolumeStatus {
                published_node_ids,
                volume_condition: None,
            }),
        })
    }

    pub(super) async fn existing(&self, volume_id: &str) -> Result<Disk> {
        let (region, handle) = self.resolve(volume_id)?;
        region.find(&handle).await?.ok_or_else(|| not_found(&handle))
    }

    /// A cluster that cannot be read is left out while another can. The attacher then tries its volumes, and says why.
    async fn published(&self) -> Result<Published> {
        let ((node_ids, nodes), regions) = (self.directory.registered().await?, self.regions.current());
        let outcomes = join_all(regions.all().iter().map(|region| region.census(&nodes))).await;
        let (mut censuses, mut failure) = (BTreeMap::new(), None);
        for (region, outcome) in regions.all().iter().zip(outcomes) {
            match outcome {
                Ok(census) => _ = censuses.insert(region.name().to_owned(), census),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| censuses.is_empty()).map_or(Ok(Published { censuses, node_ids, nodes }), Err)
    }
}
