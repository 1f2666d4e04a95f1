//! Keeping a volume's attachments on its PersistentVolume.

use kubemoor_proxmox::volumes::{Attachment, AttachmentStore, Attachments, Handle, Result};

use super::Driver;
use super::records::{Notes, Record};

pub(super) struct AttachmentRecord<'a> {
    driver: &'a Driver,
    handle: &'a Handle,
    record: Option<&'a Record>,
    pub notes: Notes,
    is_guarded: bool,
}

impl Driver {
    /// `record` is the volume's PersistentVolume, if it has one.
    pub(super) fn attachment_record<'a>(
        &'a self,
        handle: &'a Handle,
        record: Option<&'a Record>,
    ) -> AttachmentRecord<'a> {
        let notes = self.records.notes(handle, record);
        AttachmentRecord { driver: self, handle, record, notes, is_guarded: false }
    }
}

impl AttachmentRecord<'_> {
    /// For a caller that does not hold the volume, and so must not write over one that does.
    pub fn guarded(self) -> Self {
        Self { is_guarded: true, ..self }
    }

    pub fn attachments(&self) -> Attachments<'_> {
        Attachments::new(self.notes.attachments.clone(), self.notes.origin.is_some(), self)
    }
}

#[tonic::async_trait]
impl AttachmentStore for AttachmentRecord<'_> {
    async fn save(&self, attachments: &[Attachment]) -> Result<()> {
        self.driver
            .records
            .save_attachments((self.handle, self.record), attachments, self.is_guarded)
            .await?;
        self.driver.set_stale(&self.handle.to_string(), attachments);
        Ok(())
    }

    async fn is_wanted_on(&self, node: &str) -> Result<bool> {
        let Some(record) = self.record else { return Ok(false) };
        let requests = self.driver.directory.volume_attachments().await?;
        Ok(requests.iter().any(|request| request.is_for(&record.metadata.name, node)))
    }
}
