//! The disks on a storage.

use std::collections::BTreeMap;

use kubemoor_core::cloud::CloudError;
use kubemoor_support::http::{Method, StatusCode};
use kubemoor_support::lenient::{or_default, scalar};
use serde::Deserialize;

use super::{ProxmoxApi, Task, data, error_text};

#[derive(Clone, Debug, Deserialize)]
pub struct StorageContent {
    #[serde(rename = "volid")]
    pub volume_id: String,
    #[serde(default, deserialize_with = "scalar")]
    pub size: Option<u64>,
}

/// What a file storage says of one disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskFile {
    /// With its size.
    Readable(u64),
    /// The file is there, and QEMU cannot open it, for this reason.
    Damaged(String),
    /// Proxmox did not find the file. It also answers this for every disk when the storage is not mounted.
    Unseen,
}

#[derive(Deserialize)]
struct DiskInfo {
    #[serde(deserialize_with = "scalar")]
    size: Option<u64>,
}

/// Whether a privilege also holds below its path.
#[derive(Deserialize)]
struct Propagates(#[serde(deserialize_with = "scalar")] Option<u8>);

#[derive(Deserialize)]
struct StorageConfig {
    storage: String,
    #[serde(default, deserialize_with = "or_default")]
    nodes: String,
}

impl ProxmoxApi {
    /// Lists a storage's disks. Proxmox silently leaves out those that the caller may not use.
    pub async fn disks(
        &self,
        host: &str,
        storage: &str,
        owner: Option<u32>,
    ) -> Result<Vec<StorageContent>, CloudError> {
        let owner = owner.map(|owner| owner.to_string());
        let query: Vec<_> = owner.iter().map(|id| ("vmid", &**id)).chain([("content", "images")]).collect();
        data(&self.session.get("disks", &["nodes", host, "storage", storage, "content"], &query).await?)
    }

    /// Looks up one disk file. Unlike a list, this does not fail when some other file is damaged.
    pub async fn disk_file(&self, host: &str, storage: &str, disk: &str) -> Result<DiskFile, CloudError> {
        let path = ["nodes", host, "storage", storage, "content", disk];
        let answer = self.session.get("disk", &path, &[]).await?;
        let failure = (answer.status == StatusCode::INTERNAL_SERVER_ERROR).then(|| error_text(&answer));
        match failure.flatten().as_deref().and_then(read_failure) {
            Some(file) => Ok(file),
            None => data(&answer).map(|DiskInfo { size }| DiskFile::Readable(size.unwrap_or(0))),
        }
    }

    /// Returns the volume ID, which a storage may choose itself.
    pub async fn allocate_disk(
        &self,
        host: &str,
        storage: &str,
        owner: u32,
        file_name: &str,
        bytes: u64,
    ) -> Result<String, CloudError> {
        let (owner, kibibytes) = (owner.to_string(), bytes.div_ceil(1024).to_string());
        // Always name the format, because an LVM storage can be configured to default to qcow2.
        let format = if file_name.ends_with(".qcow2") { "qcow2" } else { "raw" };
        let form = [("vmid", &*owner), ("filename", file_name), ("size", &kibibytes), ("format", format)];
        let path = ["nodes", host, "storage", storage, "content"];
        data(&self.session.write("allocate_disk", Method::POST, &path, &form).await?)
    }

    /// Proxmox does not check whether a VM uses the disk.
    pub async fn free_disk(&self, host: &str, storage: &str, disk: &str) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "storage", storage, "content", disk];
        self.command("free_disk", Method::DELETE, &path, &[]).await
    }

    /// On shared storage it does nothing, and reports success.
    pub async fn copy_disk(
        &self,
        host: &str,
        storage: &str,
        disk: &str,
        to_host: &str,
        to_disk: &str,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "storage", storage, "content", disk];
        self.command("copy_disk", Method::POST, &path, &[("target", to_disk), ("target_node", to_host)]).await
    }

    /// Whether the storage is set up for some hosts only.
    pub async fn is_restricted(&self, storage: &str) -> Result<bool, CloudError> {
        let all: Vec<StorageConfig> = data(&self.session.get("storage_configs", &["storage"], &[]).await?)?;
        Ok(all.iter().any(|config| config.storage == storage && !config.nodes.is_empty()))
    }

    /// The caller's privileges on an access path, such as `/storage/local`.
    pub async fn privileges(&self, path: &str) -> Result<Vec<String>, CloudError> {
        Ok(self.grants(path).await?.into_keys().collect())
    }

    /// Whether the caller has a privilege on all that is below an access path, such as `/vms`.
    pub async fn may_below(&self, path: &str, privilege: &str) -> Result<bool, CloudError> {
        Ok(matches!(self.grants(path).await?.get(privilege), Some(Propagates(Some(1)))))
    }

    async fn grants(&self, path: &str) -> Result<BTreeMap<String, Propagates>, CloudError> {
        let answer = self.session.get("permissions", &["access", "permissions"], &[("path", path)]).await?;
        let mut by_path: BTreeMap<String, BTreeMap<String, Propagates>> = data(&answer)?;
        Ok(by_path.remove(path).unwrap_or_default())
    }
}

/// Interprets the error text of a disk lookup, because Proxmox has no status code for a missing disk. Returns `None` if
/// the text says nothing about the file.
fn read_failure(text: &str) -> Option<DiskFile> {
    let text = text.trim();
    if text.contains("volume_size_info on") && text.ends_with("failed - no format") {
        return Some(DiskFile::Unseen);
    }
    // One "Could not open" means that QEMU cannot parse the file. Two mean that the operating system refused to open
    // it. Neither that nor a lock error shows that the file is damaged.
    let is_unparsed = text.matches("Could not open").count() == 1 && !text.contains("\" lock");
    let is_damage = is_unparsed || text.contains("has size zero") || text.contains("failed - no size");
    is_damage.then(|| DiskFile::Damaged(text.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_qemu_could_read_and_not_parse_is_damaged() {
        let read = |cause: &str| read_failure(&format!("qemu-img: Could not open '/a.qcow2': {cause}"));
        for cause in
            ["Image is not in qcow2 format", "Unsupported cluster size: 2^99", "qcow2 header too short"]
        {
            assert!(matches!(read(cause), Some(DiskFile::Damaged(_))), "{cause}");
        }
        for cause in ["Failed to get shared \"write\" lock", "Could not open '/a.qcow2': Permission denied"] {
            assert_eq!(read(cause), None, "{cause}");
        }
    }
}
