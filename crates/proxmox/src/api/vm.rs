//! Reading and changing a VM's hardware.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::Method;
use kubemoor_support::lenient::scalar;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::{ProxmoxApi, Task, TaskState, data};

/// Proxmox waits up to 20 seconds for the guest.
const UNPLUG_PATIENCE: Duration = Duration::from_secs(45);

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

#[derive(Deserialize)]
struct LiveStatus {
    /// By slot. It is left out if QEMU has no disk, and also if QEMU did not answer.
    #[serde(default)]
    blockstat: BTreeMap<String, IgnoredAny>,
    /// Proxmox asks QEMU for its version only after it has answered about its disks, so this shows that `blockstat` is
    /// valid.
    #[serde(rename = "running-qemu")]
    qemu_version: Option<IgnoredAny>,
}

/// What the VM's own host says of its power.
#[derive(Deserialize)]
pub struct PowerStatus {
    pub status: String,
    /// What QEMU says, which tells a paused VM from one that runs.
    pub qmpstatus: Option<String>,
    pub lock: Option<String>,
    pub ha: HaStatus,
}

#[derive(Deserialize)]
pub struct HaStatus {
    #[serde(default, deserialize_with = "scalar")]
    pub managed: Option<u8>,
    pub state: Option<String>,
}

/// The host and VMID, which together address a VM in the API.
#[derive(Clone, Copy, Debug)]
pub struct VmAddress<'a> {
    pub host: &'a str,
    pub vmid: u32,
}

impl ProxmoxApi {
    /// The slots in which QEMU has a disk. `None` if it does not run, or did not answer.
    pub async fn live_slots(&self, host: &str, vmid: u32) -> Result<Option<BTreeSet<String>>, CloudError> {
        let status: LiveStatus = self.vm_status(host, vmid).await?;
        Ok(status.qemu_version.map(|_| status.blockstat.into_keys().collect()))
    }

    pub async fn power_status(&self, host: &str, vmid: u32) -> Result<PowerStatus, CloudError> {
        self.vm_status(host, vmid).await
    }

    async fn vm_status<T: DeserializeOwned>(&self, host: &str, vmid: u32) -> Result<T, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "status", "current"];
        data(&self.session.get("vm_status", &path, &[]).await?)
    }

    pub async fn vm_settings(&self, host: &str, vmid: u32) -> Result<Vec<Setting>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "pending"];
        data(&self.session.get("vm_pending", &path, &[]).await?)
    }

    pub async fn snapshot_names(&self, host: &str, vmid: u32) -> Result<Vec<String>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "snapshot"];
        let entries: Vec<SnapshotEntry> = data(&self.session.get("vm_snapshots", &path, &[]).await?)?;
        // Proxmox also lists the VM's present state, under the reserved name `current`.
        Ok(entries.into_iter().map(|entry| entry.name).filter(|name| name != "current").collect())
    }

    /// The settings in a snapshot whose values are strings, which includes every disk.
    pub async fn snapshot_settings(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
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
        VmAddress { host, vmid }: VmAddress<'_>,
        change: (&str, &str),
        digest: &str,
    ) -> Result<(), CloudError> {
        self.configure_vm(VmAddress { host, vmid }, &[change, ("digest", digest)]).await
    }

    pub async fn configure_vm(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        form: &[(&str, &str)],
    ) -> Result<(), CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "config"];
        self.command("update_vm", Method::PUT, &path, form).await.map(drop)
    }

    /// Like [`Self::update_vm`], but removes a disk. It runs as a task, so that a failure shows in
    /// [`Self::failed_changes`].
    pub async fn remove_disk(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        slot: &str,
        digest: &str,
    ) -> Result<(), CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "config"];
        let form = [("delete", slot), ("digest", digest), ("background_delay", "10")];
        let Some(task) = self.command("update_vm", Method::POST, &path, &form).await? else { return Ok(()) };
        match self.follow(&task, UNPLUG_PATIENCE).await? {
            TaskState::Succeeded => Ok(()),
            TaskState::Failed(error) => Err(error),
            TaskState::Running => {
                Err(CloudError::new(ErrorKind::BadAnswer, format!("Proxmox is still removing {slot}")))
            }
        }
    }

    pub async fn resize_disk(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        slot: &str,
        bytes: u64,
        digest: &str,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "resize"];
        let size = format!("{}K", bytes.div_ceil(1024));
        let form = [("disk", slot), ("size", &size), ("digest", digest)];
        self.command("resize_disk", Method::PUT, &path, &form).await
    }

    /// A small VM, which is never started.
    pub async fn create_vm(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        settings: &[(&str, &str)],
    ) -> Result<Option<Task>, CloudError> {
        let vmid = vmid.to_string();
        let form = [&[("vmid", &*vmid)], settings].concat();
        self.command("create_vm", Method::POST, &["nodes", host, "qemu"], &form).await
    }

    /// A new VM with a full copy of each disk, as of `snapshot` if there is one. Storages with only raw disks take no
    /// `format`.
    pub async fn clone_vm(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        new_vmid: u32,
        name: &str,
        snapshot: Option<&str>,
        format: Option<&str>,
    ) -> Result<Option<Task>, CloudError> {
        let new_vmid = new_vmid.to_string();
        let mut form = vec![("newid", &*new_vmid), ("name", name), ("full", "1")];
        form.extend(snapshot.map(|snapshot| ("snapname", snapshot)));
        form.extend(format.map(|format| ("format", format)));
        self.clone_with(VmAddress { host, vmid }, &form).await
    }

    pub async fn clone_with(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        form: &[(&str, &str)],
    ) -> Result<Option<Task>, CloudError> {
        self.command("clone_vm", Method::POST, &["nodes", host, "qemu", &vmid.to_string(), "clone"], form)
            .await
    }

    pub async fn take_snapshot(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        name: &str,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "snapshot"];
        self.command("take_snapshot", Method::POST, &path, &[("snapname", name)]).await
    }

    pub async fn delete_snapshot(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        name: &str,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "snapshot", name];
        self.command("delete_snapshot", Method::DELETE, &path, &[]).await
    }

    /// Starts a VM, or cuts its power.
    pub async fn switch_vm(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        is_on: bool,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "status", if is_on { "start" } else { "stop" }];
        self.command("switch_vm", Method::POST, &path, &[]).await
    }

    /// Destroys the VM, along with only those disks that it owns and that are also in its config.
    pub async fn destroy_vm(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string()];
        self.command("destroy_vm", Method::DELETE, &path, &[]).await
    }

    /// Like [`Self::destroy_vm`], and also takes the VM out of HA, backup jobs and replication.
    pub async fn purge_vm(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
    ) -> Result<Option<Task>, CloudError> {
        self.command(
            "destroy_vm",
            Method::DELETE,
            &["nodes", host, "qemu", &vmid.to_string()],
            &[("purge", "1")],
        )
        .await
    }

    pub async fn migrate_vm(
        &self,
        VmAddress { host, vmid }: VmAddress<'_>,
        to: &str,
    ) -> Result<Option<Task>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "migrate"];
        self.command("migrate_vm", Method::POST, &path, &[("target", to)]).await
    }
}
