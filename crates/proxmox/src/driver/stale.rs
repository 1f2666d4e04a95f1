//! Removing disks from VMs whose host was down when the volume was detached. No CSI sidecar asks for this.

use std::collections::BTreeMap;
use std::sync::Arc;

use kubemoor_provider::volumes::{Kubernetes, Result, VolumeObject};

use super::ProxmoxVolumes;
use super::notes::Notes;
use crate::volumes::{AttachmentRecord, lock};

#[derive(Default)]
pub(super) struct StaleDisks {
    /// By volume ID, the VMs whose config is known to still have the disk.
    vmids: BTreeMap<String, Vec<u32>>,
    has_read_records: bool,
}

impl StaleDisks {
    pub fn set(&mut self, volume_id: &str, attachments: &[AttachmentRecord]) {
        let vmids: Vec<_> = attachments.iter().filter(|one| one.is_stale).map(|one| one.vmid).collect();
        if vmids.is_empty() {
            self.vmids.remove(volume_id);
        } else {
            self.vmids.insert(volume_id.to_owned(), vmids);
        }
    }

    /// Adds the stale attachments that an earlier process, or another replica, recorded on the PersistentVolumes.
    pub fn add_recorded(&mut self, records: &[Arc<VolumeObject>]) {
        for record in records {
            let attachments = Notes::of(record).attachments.unwrap_or_default();
            if attachments.iter().any(|attachment| attachment.is_stale) {
                self.set(&record.volume_id, &attachments);
            }
        }
        self.has_read_records = true;
    }
}

impl ProxmoxVolumes {
    /// The volumes that have a stale attachment to a VM whose host is back up.
    pub(super) async fn stale_and_reachable(&self, kubernetes: &dyn Kubernetes) -> Result<Vec<String>> {
        if !lock(&self.stale).has_read_records {
            let records = self.all_records(kubernetes).await?;
            lock(&self.stale).add_recorded(&records);
        }
        let stale = lock(&self.stale).vmids.clone();
        let mut unreachable_by_region = BTreeMap::new();
        let mut due = Vec::new();
        for (volume_id, vmids) in stale {
            let Ok((region, _)) = self.resolve(&volume_id) else { continue };
            if !unreachable_by_region.contains_key(region.name()) {
                unreachable_by_region.insert(region.name().to_owned(), region.unreachable_vms().await.ok());
            }
            // A region that cannot be read counts as due. The repair then fails and says why, for that volume alone.
            let unreachable = unreachable_by_region.get(region.name()).and_then(Option::as_ref);
            if unreachable.is_none_or(|down| vmids.iter().any(|vmid| !down.contains(vmid))) {
                due.push(volume_id);
            }
        }
        Ok(due)
    }

    pub(super) async fn remove_stale(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()> {
        let (region, handle) = self.resolve(id)?;
        let record = self.record_of(&handle, kubernetes).await?;
        let store = self.note_store(&handle, record.as_deref(), kubernetes);
        lock(&self.stale).set(id, store.notes.attachments.as_deref().unwrap_or_default());
        let removal = region.remove_stale(&handle, &mut store.attachments()).await;
        removal.map_err(|error| error.during("cannot remove it from a VM whose host was down"))
    }
}
