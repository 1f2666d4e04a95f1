//! How much room a storage has.

use std::collections::BTreeSet;

use futures::future::join_all;
use kubemoor_core::cloud::StorageState;
use tokio::time::Instant;

use super::disks::free_bytes;
use super::layout::{Storage, StorageLayout};
use super::placement::nowhere;
use super::vm_configs::host_down;
use super::{Capacity, Kubernetes, Parameters, Refusal, Region, Result};
use crate::storage::state;

impl Storage {
    /// The hosts that a new volume could be used on.
    pub(super) fn hosts_for(&self, parameters: &Parameters) -> Vec<String> {
        let is_wanted = |host: &&String| !parameters.replicate || parameters.replicate_hosts.contains(host);
        self.hosts.iter().filter(is_wanted).cloned().collect()
    }

    pub(super) fn is_everywhere(&self, layout: &StorageLayout) -> bool {
        self.is_shared && layout.hosts().all(|host| self.is_on(host))
    }
}

impl Region {
    /// The free space for a class in any of `zones`, or on any host if `zones` is empty.
    pub async fn capacity(
        &self,
        class: &Parameters,
        zones: &[Option<String>],
        nodes: &dyn Kubernetes,
    ) -> Result<Capacity> {
        let layout = self.vm_configs.layout(Instant::now()).await?;
        let room = async {
            let storage = self.storage_for(&layout, class).await?;
            let mut hosts = storage.hosts_for(class);
            if !storage.is_everywhere(&layout) {
                let zones = self.zones(&layout, zones, nodes).await?;
                let nowhere = nowhere(&storage, &hosts, &zones);
                hosts.retain(|host| zones.iter().any(|zone| zone.has(host)));
                if hosts.is_empty() {
                    return if nowhere.refusal == Refusal::Exhausted { Ok(0) } else { Err(nowhere) };
                }
            }
            Ok(self.roomiest(&layout, &storage, &hosts).await?.1)
        };
        match room.await {
            Ok(bytes) => Ok(Capacity { bytes, fault: None }),
            // Report zero: after an error Kubernetes would keep the old capacity and go on scheduling pods here.
            Err(fault) if fault.refusal == Refusal::Exhausted => {
                Ok(Capacity { bytes: 0, fault: Some(fault) })
            }
            Err(error) => Err(error),
        }
    }

    /// The most that any storage has free.
    pub async fn largest_capacity(&self) -> Result<u64> {
        let (layout, mut most) = (self.vm_configs.layout(Instant::now()).await?, 0);
        for storage in
            layout.storage_ids().collect::<BTreeSet<_>>().into_iter().filter_map(|id| layout.storage(id))
        {
            most =
                most.max(self.roomiest(&layout, &storage, &storage.hosts).await.map_or(0, |(_, free)| free));
        }
        Ok(most)
    }

    /// The one of `hosts` with the most room, and that room. Shared storage has the same on all.
    pub(super) async fn roomiest(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        hosts: &[String],
    ) -> Result<(String, u64)> {
        let mut answers = Vec::new();
        for batch in hosts.chunks(if storage.is_shared { 1 } else { hosts.len().max(1) }) {
            answers.extend(join_all(batch.iter().map(|host| self.room_on(layout, storage, host))).await);
            if answers.iter().any(Result::is_ok) {
                break;
            }
        }
        let best = answers.iter().flatten().rev().max_by_key(|(_, free)| *free).cloned();
        let failure =
            || answers.into_iter().find_map(Result::err).unwrap_or_else(|| nowhere(storage, hosts, &[]));
        best.ok_or_else(failure)
    }

    async fn room_on(&self, layout: &StorageLayout, storage: &Storage, host: &str) -> Result<(String, u64)> {
        if !layout.is_up(host) {
            return Err(host_down(host));
        }
        let state = self.api.storage(host, &storage.id).await?.as_ref().map_or(StorageState::Missing, state);
        Ok((host.to_owned(), free_bytes(&storage.id, host, &state, &[])?))
    }
}
