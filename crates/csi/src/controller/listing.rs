//! Listing volumes with the Nodes that really have them. The attacher repairs what differs from its own record.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use kubemoor_core::Code;
use kubemoor_proxmox::volumes::{Disk, Handle, Refusal, Result, VolumeError, not_found};

use super::records::Record;
use super::{Driver, signed};
use crate::proto::list_volumes_response::{Entry, VolumeStatus};
use crate::proto::{
    ControllerGetVolumeResponse, ListVolumesResponse, Volume, controller_get_volume_response,
};

/// Begins a page token. The last volume ID of the page before follows.
const AFTER: &str = "after:";

/// Node IDs, by region and then by Proxmox's volume ID.
struct Published(BTreeMap<String, BTreeMap<String, Vec<String>>>);

impl Published {
    fn nodes_of(&self, volume_id: &str) -> Vec<String> {
        let of = |handle: Handle| self.0.get(&handle.region)?.get(&handle.volume_id()).cloned();
        volume_id.parse().ok().and_then(of).unwrap_or_default()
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
            self.warn_of_vm_snapshots(&records).await;
        }
        let entry = |id: &String| Entry {
            volume: Some(Volume { volume_id: id.clone(), ..Volume::default() }),
            status: Some(VolumeStatus { published_node_ids: published.nodes_of(id), volume_condition: None }),
        };
        Ok(ListVolumesResponse {
            entries: page.into_iter().map(entry).collect(),
            next_token: next_token.unwrap_or_default(),
        })
    }

    /// The attacher lists every minute, and that has just read the VMs.
    async fn warn_of_vm_snapshots(&self, records: &[Record]) {
        let bound = |record| Some((Record::claim(record)?, self.resolve(Record::volume_id(record)?).ok()?));
        let volumes: Vec<_> = records.iter().filter_map(bound).collect();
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
        let ((ids, nodes), regions) = (self.directory.registered().await?, self.regions.current());
        let outcomes = join_all(regions.all().iter().map(|region| region.published(&nodes))).await;
        let (mut published, mut failure) = (BTreeMap::new(), None);
        for (region, outcome) in regions.all().iter().zip(outcomes) {
            let named =
                |positions: Vec<usize>| positions.into_iter().filter_map(|at| ids.get(at).cloned()).collect();
            match outcome {
                Ok(disks) => {
                    let disks = disks.into_iter().map(|(disk, positions)| (disk, named(positions)));
                    published.insert(region.name().to_owned(), disks.collect());
                }
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| published.is_empty()).map_or(Ok(Published(published)), Err)
    }
}
