//! Records, outside Proxmox, which VMs may have a volume's disk.
//!
//! A VM cannot be read while its host is down, and a host that is only cut off goes on writing to shared storage. So a
//! VM is recorded before it gets the disk, and the record stays until the disk is seen to be detached.

use kubemoor_provider::async_trait;
use serde::{Deserialize, Serialize};

use super::Result;

/// One VM that may have the disk. Its serialized form is stored in Kubernetes, so it must stay compatible.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttachmentRecord {
    pub vmid: u32,
    /// The name of the VM's Node, or empty if the VM is not a Node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// No VM had the disk before this one.
    #[serde(default, rename = "first", skip_serializing_if = "std::ops::Not::not")]
    pub is_first: bool,
    /// The volume counts as detached because the operator declared the VM off, but the VM's config still has the disk.
    #[serde(default, rename = "stale", skip_serializing_if = "std::ops::Not::not")]
    pub is_stale: bool,
}

impl AttachmentRecord {
    pub(super) fn new(vmid: u32, node: &str) -> Self {
        Self { vmid, node: node.to_owned(), ..Self::default() }
    }

    pub(super) fn stale(vmid: u32, node: &str) -> Self {
        Self { is_stale: true, ..Self::new(vmid, node) }
    }
}

/// Where one volume's attachments are kept.
#[async_trait]
pub trait AttachmentStore: Send + Sync {
    async fn save(&self, attachments: &[AttachmentRecord]) -> Result<()>;

    /// Whether Kubernetes wants the volume on this Node now.
    async fn is_wanted_on(&self, node: &str) -> Result<bool>;
}

pub struct AttachmentRecords<'a> {
    /// `None` until they are first recorded.
    recorded: Option<Vec<AttachmentRecord>>,
    /// This driver created the volume, so having no records means that no VM has ever had it.
    is_made_here: bool,
    pub(super) store: &'a dyn AttachmentStore,
}

impl<'a> AttachmentRecords<'a> {
    pub fn new(
        recorded: Option<Vec<AttachmentRecord>>,
        is_made_here: bool,
        store: &'a dyn AttachmentStore,
    ) -> Self {
        Self { recorded, is_made_here, store }
    }

    /// False for a volume that another driver created, until every VM has been checked for its disk.
    pub(super) fn are_known(&self) -> bool {
        self.is_made_here || self.recorded.is_some()
    }

    pub(super) fn is_unused(&self) -> bool {
        self.is_made_here && self.recorded.is_none()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &AttachmentRecord> {
        self.recorded.iter().flatten()
    }

    pub(super) fn of_vm(&self, vmid: u32) -> Option<&AttachmentRecord> {
        self.iter().find(|attachment| attachment.vmid == vmid)
    }

    pub(super) fn of_node(&self, node: &str) -> impl Iterator<Item = &AttachmentRecord> {
        self.iter().filter(move |attachment| attachment.node == node)
    }

    pub(super) fn is_stale(&self, vmid: u32) -> bool {
        self.of_vm(vmid).is_some_and(|attachment| attachment.is_stale)
    }

    /// Saves the records, unless they are known and unchanged.
    pub(super) async fn set(&mut self, attachments: Vec<AttachmentRecord>) -> Result<()> {
        if !self.are_known() || !self.iter().eq(&attachments) {
            self.store.save(&attachments).await?;
            self.recorded = Some(attachments);
        }
        Ok(())
    }

    pub(super) async fn remove(&mut self, vmid: u32) -> Result<()> {
        self.set(self.iter().filter(|attachment| attachment.vmid != vmid).cloned().collect()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let stored =
            r#"[{"vmid":101,"node":"a","first":true},{"vmid":102,"node":"b","stale":true},{"vmid":103}]"#;
        let first = AttachmentRecord { is_first: true, ..AttachmentRecord::new(101, "a") };
        let attachments = [first, AttachmentRecord::stale(102, "b"), AttachmentRecord::new(103, "")];
        assert_eq!(serde_json::to_string(&attachments).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Vec<AttachmentRecord>>(stored).unwrap(), attachments);
    }
}
