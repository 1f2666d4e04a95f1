//! Reading and changing a VM's hardware.

use std::collections::BTreeMap;

use kubemoor_cloud::http::Method;
use kubemoor_cloud::lenient::scalar;
use kubemoor_core::cloud::CloudError;
use serde::Deserialize;
use serde_json::Value;

use super::{Api, Task, data};

/// One key of a VM's config, with what is in effect kept apart from what is pending.
#[derive(Clone, Debug, Deserialize)]
pub struct Setting {
    pub key: String,
    #[serde(default, deserialize_with = "scalar")]
    pub value: Option<String>,
    #[serde(default, deserialize_with = "scalar")]
    pub pending: Option<String>,
    #[serde(default, deserialize_with = "scalar")]
    pub delete: Option<u8>,
}

#[derive(Deserialize)]
struct SnapshotEntry {
    name: String,
}

impl Api {
    pub async fn vm_settings(&self, host: &str, vmid: u32) -> Result<Vec<Setting>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "pending"];
        data(&self.session.get("vm_pending", &path, &[]).await?)
    }

    pub async fn snapshot_names(&self, host: &str, vmid: u32) -> Result<Vec<String>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "snapshot"];
        let entries: Vec<SnapshotEntry> = data(&self.session.get("vm_snapshots", &path, &[]).await?)?;
        // The VM's present state is listed too, under a name that no snapshot may have.
        Ok(entries.into_iter().map(|entry| entry.name).filter(|name| name != "current").collect())
    }

    /// The keys that have text, as every disk does.
    pub async fn snapshot_settings(
        &self,
        (host, vmid): (&str, u32),
        name: &str,
    ) -> Result<Vec<Setting>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "snapshot", name, "config"];
        let config: BTreeMap<String, Value> = data(&self.session.get("vm_snapshot", &path, &[]).await?)?;
        let setting = |(key, value): (String, Value)| {
            Some(Setting { key, value: Some(value.as_str()?.to_owned()), pending: None, delete: None })
        };
        Ok(config.into_iter().filter_map(setting).collect())
    }

    /// Success says only that the change is recorded: it may be pending.
    pub async fn update_vm(
        &self,
        (host, vmid): (&str, u32),
        change: (&str, &str),
        digest: &str,
    ) -> Result<(), CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "config"];
        self.command("update_vm", Method::PUT, &path, &[change, ("digest", digest)]).await.map(drop)
    }

    pub async fn resize_disk(
        &self,
        (host, vmid): (&str, u32),
        (slot, bytes): (&str, u64),
        digest: &str,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "resize"];
        let size = format!("{}K", bytes.div_ceil(1024));
        let form = [("disk", slot), ("size", &size), ("digest", digest)];
        self.command("resize_disk", Method::PUT, &path, &form).await
    }

    /// A small VM with no disk, which is never started.
    pub async fn create_vm(&self, (host, vmid): (&str, u32), name: &str) -> Result<Option<Task>, CloudError> {
        let vmid = vmid.to_string();
        let form = [("vmid", &*vmid), ("name", name), ("scsihw", "virtio-scsi-single")];
        self.command("create_vm", Method::POST, &["nodes", host, "qemu"], &form).await
    }

    /// Takes along the disks that it both owns and names, and no others.
    pub async fn destroy_vm(&self, (host, vmid): (&str, u32)) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string()];
        self.command("destroy_vm", Method::DELETE, &path, &[]).await
    }

    pub async fn migrate_vm(&self, (host, vmid): (&str, u32), to: &str) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "migrate"];
        self.command("migrate_vm", Method::POST, &path, &[("target", to)]).await
    }
}
