//! Taking disks out of VMs whose host was down when their volumes moved on. No sidecar asks for that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kubemoor_proxmox::volumes::{Attachment, Result};
use tokio::time::sleep;

use super::records::Record;
use super::{ControllerPlugin, Driver, lock};

/// A host takes longer to start its VMs than this.
const PERIOD: Duration = Duration::from_secs(3);
/// After a failure, which is logged.
const PAUSE: Duration = Duration::from_secs(10);

impl ControllerPlugin {
    /// Runs for ever. It calls Proxmox only while there is such a disk.
    pub async fn remove_stale_attachments(self) {
        loop {
            match self.0.records.all().await {
                Ok(records) => break self.0.note_stale(&records),
                Err(error) => tracing::warn!("{error}"),
            }
            sleep(PAUSE).await;
        }
        loop {
            let stale = lock(&self.0.stale).clone();
            let (mut unreachable, mut pause) = (BTreeMap::new(), PERIOD);
            for (volume_id, vmids) in stale {
                if let Err(error) = self.0.remove_if_reachable(&volume_id, &vmids, &mut unreachable).await {
                    tracing::warn!(
                        volume = volume_id,
                        "cannot remove it from a VM whose host was down: {error}"
                    );
                    pause = PAUSE;
                }
            }
            sleep(pause).await;
        }
    }
}

impl Driver {
    /// Another replica may have detached these.
    pub(super) fn note_stale(&self, records: &[Arc<Record>]) {
        for record in records {
            if let (Some(volume_id), Some(attachments)) = (record.volume_id(), record.notes().attachments)
                && attachments.iter().any(|attachment| attachment.is_stale)
            {
                self.set_stale(volume_id, &attachments);
            }
        }
    }

    pub(super) fn set_stale(&self, volume_id: &str, attachments: &[Attachment]) {
        let vmids: Vec<_> = attachments.iter().filter(|one| one.is_stale).map(|one| one.vmid).collect();
        let mut stale = lock(&self.stale);
        if vmids.is_empty() {
            stale.remove(volume_id);
        } else {
            stale.insert(volume_id.to_owned(), vmids);
        }
    }

    /// `unreachable` has, by region, the VMs whose host is down.
    async fn remove_if_reachable(
        &self,
        volume_id: &str,
        vmids: &[u32],
        unreachable: &mut BTreeMap<String, Result<BTreeSet<u32>>>,
    ) -> Result<()> {
        let (region, handle) = self.resolve(volume_id)?;
        if !unreachable.contains_key(region.name()) {
            unreachable.insert(region.name().to_owned(), region.unreachable_vms().await);
        }
        let down = unreachable.get(region.name()).cloned().transpose()?.unwrap_or_default();
        if vmids.iter().all(|vmid| down.contains(vmid)) {
            return Ok(());
        }
        // A call that holds the volume is met at the next turn.
        let Ok(_guard) = self.busy.claim(volume_id) else { return Ok(()) };
        let record = self.records.of(&handle).await?;
        let store = self.attachment_record(&handle, record.as_deref());
        self.set_stale(volume_id, store.notes.attachments.as_deref().unwrap_or_default());
        region.remove_stale(&handle, &mut store.attachments()).await
    }
}
