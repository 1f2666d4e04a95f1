//! Storages, as one host sees them.

use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::StatusCode;
use kubemoor_support::lenient::{or_default, scalar};
use serde::Deserialize;

use super::{ProxmoxApi, data, error_text};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct StorageStatus {
    #[serde(rename = "storage", deserialize_with = "or_default")]
    pub id: String,
    /// What it may hold, such as `images,rootdir`.
    #[serde(deserialize_with = "or_default")]
    pub content: String,
    #[serde(deserialize_with = "scalar")]
    pub enabled: Option<u8>,
    #[serde(deserialize_with = "scalar")]
    pub active: Option<u8>,
    #[serde(rename = "avail", deserialize_with = "scalar")]
    pub free_bytes: Option<u64>,
    #[serde(rename = "total", deserialize_with = "scalar")]
    pub total_bytes: Option<u64>,
}

impl StorageStatus {
    pub fn holds_vm_disks(&self) -> bool {
        self.content.split(',').any(|kind| kind == "images")
    }
}

impl ProxmoxApi {
    /// Those that the caller may audit, enabled or not.
    pub async fn storages(&self, host: &str) -> Result<Vec<StorageStatus>, CloudError> {
        data(&self.session.get("storages", &["nodes", host, "storage"], &[]).await?)
    }

    /// A storage's status, or `None` if it does not exist. Proxmox checks the privilege first, so `None` never means
    /// that the storage is only hidden.
    pub async fn storage(&self, host: &str, id: &str) -> Result<Option<StorageStatus>, CloudError> {
        let answer =
            self.session.get("storage_status", &["nodes", host, "storage", id, "status"], &[]).await?;
        let is_about_the_id = |text: String| text.contains(" storage: ");
        if answer.status == StatusCode::BAD_REQUEST && error_text(&answer).is_some_and(is_about_the_id) {
            return Ok(None);
        }
        data(&answer).map(|status| Some(StorageStatus { id: id.to_owned(), ..status }))
    }
}
