//! The driver's own data about a volume. It is stored on the PersistentVolume, or in memory until there is one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use kubemoor_provider::async_trait;
pub(super) use kubemoor_provider::volumes::first_attachment::ORIGIN;
use kubemoor_provider::volumes::{Kubernetes, Precondition, Result, VolumeContext, VolumeObject};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::ProxmoxVolumes;
use crate::volumes::{AttachmentRecord, AttachmentRecords, AttachmentStore, Handle, Origin, lock};

/// A JSON object of volume context keys. They override the PersistentVolume's own, which cannot be changed.
const ATTRIBUTES: &str = "kubemoor.dev/volume-attributes";
/// [`StoredAttachments`], as JSON.
const ATTACHMENTS: &str = "kubemoor.dev/attachments";
const ORIGINS: [(Origin, &str); 3] =
    [(Origin::Zeros, "zeros"), (Origin::Leftovers, "leftovers"), (Origin::Copy, "copy")];

pub(super) fn origin_name(origin: Origin) -> &'static str {
    ORIGINS.iter().find(|(known, _)| *known == origin).map_or("", |(_, name)| name)
}

#[derive(Serialize, Deserialize)]
struct StoredAttachments {
    /// The PersistentVolume's. One that is restored from a backup has another, and its list may be out of date.
    uid: String,
    /// The VMs that may have the disk.
    vms: Vec<AttachmentRecord>,
}

#[derive(Clone, Default)]
pub(super) struct Notes {
    /// What has been changed since the volume was made.
    pub overrides: VolumeContext,
    /// `None` unless this driver is known to have made it.
    pub origin: Option<Origin>,
    pub attachments: Option<Vec<AttachmentRecord>>,
}

impl Notes {
    pub fn of(record: &VolumeObject) -> Self {
        let overrides = record.annotations.get(ATTRIBUTES).and_then(|text| serde_json::from_str(text).ok());
        let stored = record.annotations.get(ATTACHMENTS);
        let attachments = stored.and_then(|text| serde_json::from_str::<StoredAttachments>(text).ok());
        let attachments = attachments.filter(|stored| stored.uid == record.uid).map(|stored| stored.vms);
        // An attachments annotation that cannot be used still shows that the volume was used, so it must not count as
        // new.
        let origin = origin_of(record).filter(|_| stored.is_none() || attachments.is_some());
        Self { overrides: overrides.unwrap_or_default(), origin, attachments }
    }
}

fn origin_of(record: &VolumeObject) -> Option<Origin> {
    let name = record.volume_context.get(ORIGIN).filter(|_| record.is_original())?;
    ORIGINS.iter().find(|(_, known)| known == name).map(|(origin, _)| *origin)
}

/// By volume ID, the volumes that this process has made or changed, and has not yet seen a PersistentVolume for.
#[derive(Default)]
pub(super) struct UnrecordedVolumes(Mutex<BTreeMap<String, Notes>>);

impl UnrecordedVolumes {
    /// Remembers a volume without its origin, because a repeated create may find a disk that has been used since.
    pub fn add(&self, handle: &Handle) {
        lock(&self.0).entry(handle.to_string()).or_default();
    }

    pub fn forget(&self, handle: &Handle) {
        lock(&self.0).remove(&handle.to_string());
    }

    pub fn forget_all(&self, records: &[Arc<VolumeObject>]) {
        let mut unrecorded = lock(&self.0);
        for record in records {
            unrecorded.remove(&record.volume_id);
        }
    }

    pub fn ids(&self) -> Vec<String> {
        lock(&self.0).keys().cloned().collect()
    }
}

/// One volume's [`Notes`] as they were read, and the means to save changes to them.
pub(super) struct NoteStore<'a> {
    driver: &'a ProxmoxVolumes,
    kubernetes: &'a dyn Kubernetes,
    volume_id: String,
    record: Option<&'a VolumeObject>,
    pub notes: Notes,
    attachments_precondition: Precondition,
}

impl ProxmoxVolumes {
    /// `record` is the volume's PersistentVolume, if it has one.
    pub(super) fn note_store<'a>(
        &'a self,
        handle: &Handle,
        record: Option<&'a VolumeObject>,
        kubernetes: &'a dyn Kubernetes,
    ) -> NoteStore<'a> {
        let volume_id = handle.to_string();
        let notes = match record {
            Some(record) => Notes::of(record),
            None => lock(&self.unrecorded.0).get(&volume_id).cloned().unwrap_or_default(),
        };
        let attachments_precondition = Precondition::SameObject;
        NoteStore { driver: self, kubernetes, volume_id, record, notes, attachments_precondition }
    }
}

impl NoteStore<'_> {
    /// For a caller that does not hold the volume's lock. Saving then fails if the PersistentVolume has changed, so
    /// that it cannot overwrite the records of a call that does hold the lock.
    pub fn without_the_lock(self) -> Self {
        Self { attachments_precondition: Precondition::Unchanged, ..self }
    }

    pub fn attachments(&self) -> AttachmentRecords<'_> {
        AttachmentRecords::new(self.notes.attachments.clone(), self.notes.origin.is_some(), self)
    }

    /// Keeps a change to the volume context for later attaches.
    pub async fn add_overrides(&self, change: &VolumeContext) -> Result<()> {
        let mut overrides = self.notes.overrides.clone();
        overrides.extend(change.clone());
        match self.record {
            None => {
                lock(&self.driver.unrecorded.0).entry(self.volume_id.clone()).or_default().overrides =
                    overrides
            }
            Some(record) if overrides != self.notes.overrides => {
                let text = json!(overrides).to_string();
                self.kubernetes.annotate(record, ATTRIBUTES, &text, Precondition::Unchanged).await?;
            }
            Some(_) => {}
        }
        Ok(())
    }
}

#[async_trait]
impl AttachmentStore for NoteStore<'_> {
    async fn save(&self, attachments: &[AttachmentRecord]) -> Result<()> {
        if let Some(record) = self.record {
            let text =
                json!(StoredAttachments { uid: record.uid.clone(), vms: attachments.to_vec() }).to_string();
            self.kubernetes.annotate(record, ATTACHMENTS, &text, self.attachments_precondition).await?;
        } else {
            let mut unrecorded = lock(&self.driver.unrecorded.0);
            if !attachments.is_empty() || unrecorded.contains_key(&self.volume_id) {
                unrecorded.entry(self.volume_id.clone()).or_default().attachments =
                    Some(attachments.to_vec());
            }
        }
        lock(&self.driver.stale).set(&self.volume_id, attachments);
        Ok(())
    }

    async fn is_wanted_on(&self, node: &str) -> Result<bool> {
        let Some(record) = self.record else { return Ok(false) };
        Ok(self
            .kubernetes
            .attachments()
            .await?
            .iter()
            .any(|attachment| attachment.is_for(&record.name, node)))
    }
}
