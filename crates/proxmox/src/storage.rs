//! The storages that the classes of the CSI driver name. A zone is a host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::join_all;
use kubemoor_core::Fix;
use kubemoor_core::cloud::{CloudError, DiskAddress, ErrorKind, StorageReport, StorageState, ZoneStorage};
use kubemoor_core::{Code, Finding, shell_word};

use crate::api::{ProxmoxApi, StorageStatus};
use crate::volumes::{Handle, SIZE_STEP, class_context};

/// The `provisioner` of the StorageClasses.
pub const CSI_DRIVER: &str = "csi.proxmox.sinextra.dev";

/// Why the driver refuses a class with these parameters.
pub fn check_class(parameters: &BTreeMap<String, String>) -> Option<Finding> {
    class_context(parameters)
        .err()
        .map(|error| Finding::new(Code::StorageClassInvalid, error.cause, error.fix))
}

/// The disk name and host in a volume handle, parsed without any API call.
pub fn disk_address(handle: &str) -> Result<DiskAddress, Finding> {
    match handle.parse::<Handle>() {
        Ok(handle) => Ok(DiskAddress { name: handle.volume_id(), host: handle.host }),
        Err(error) => Err(Finding::new(Code::VolumeHandleInvalid, error.cause, error.fix)),
    }
}

pub(crate) struct ClusterStorages {
    pub api: Arc<ProxmoxApi>,
    /// The command that lets the configured user or token look at storages.
    pub grant_command: String,
}

impl ClusterStorages {
    /// A report for each class, given by its parameters, on every host.
    pub async fn inspect(
        &self,
        classes: &[&BTreeMap<String, String>],
    ) -> Result<Vec<StorageReport>, CloudError> {
        let resources = self.api.resources(&mut Vec::new()).await?;
        let hosts = resources.iter().filter(|one| one.kind == "node" && one.status != "offline");
        let lists =
            join_all(hosts.map(async |host| (&*host.host, self.api.storages(&host.host).await))).await;
        let all = lists.iter().flat_map(|(_, list)| list.iter().flatten());
        let usable = all.filter(|status| matches!(state(status), StorageState::Usable { .. }));
        let usable: BTreeSet<_> = usable.map(|status| status.id.clone()).collect();

        let mut reports = Vec::new();
        for class in classes {
            // Normalise the parameters as the driver does, which accepts stray spaces and any letter case.
            let class = class_context(class).unwrap_or_else(|_| (*class).clone());
            let name = class.get("storage").cloned().unwrap_or_default();
            let zones = join_all(lists.iter().map(|(host, list)| self.on_host(host, list, &name))).await;
            let alternatives = usable.iter().filter(|id| **id != name).cloned().collect();
            reports.push(StorageReport { name, zones, alternatives });
        }
        Ok(reports)
    }

    async fn on_host(
        &self,
        host: &str,
        list: &Result<Vec<StorageStatus>, CloudError>,
        id: &str,
    ) -> ZoneStorage {
        let status = match list.as_ref().map(|list| list.iter().find(|status| status.id == id)) {
            _ if id.is_empty() => Ok(None),
            Ok(Some(status)) => Ok(Some(status.clone())),
            // The list leaves out storages that the caller may not see. A direct read tells a hidden one from a missing
            // one.
            Ok(None) => self.api.storage(host, id).await,
            Err(error) => Err(error.clone()),
        };
        let state = match status {
            Ok(status) => status.as_ref().map_or(StorageState::Missing, state),
            Err(error) if error.kind == ErrorKind::Forbidden => StorageState::Forbidden {
                why: "they lack Datastore.Audit on it".to_owned(),
                fix: Fix::command("run: ", &self.grant_command),
            },
            Err(error) => StorageState::Unknown(error),
        };
        ZoneStorage { zone: host.to_owned(), state }
    }
}

pub(crate) fn state(status: &StorageStatus) -> StorageState {
    let unusable = |why: &str, fix| StorageState::Unusable { why: why.to_owned(), fix };
    let (id, content) = (shell_word(&status.id), &status.content);
    match status.free_bytes.unwrap_or(0) {
        _ if status.enabled == Some(0) => unusable(
            "it is disabled, or not assigned to this host",
            Fix::command(
                "check its list of nodes, and to enable it, run: ",
                format!("pvesm set {id} --disable 0"),
            ),
        ),
        _ if status.active == Some(0) => unusable(
            "it is enabled but inactive, as when its pool is missing or its server is down",
            Fix::command(
                "to see why it cannot be activated, on the host run: ",
                format!("pvesm status --storage {id}"),
            ),
        ),
        _ if !status.holds_vm_disks() => unusable(
            &format!("its content is {content:?}, without \"images\""),
            Fix::command(
                "to allow VM disks on it, run: ",
                format!("pvesm set {id} --content {}", shell_word(&format!("{content},images"))),
            ),
        ),
        ..SIZE_STEP => StorageState::Full { total_bytes: status.total_bytes.unwrap_or(0) },
        free_bytes => StorageState::Usable { free_bytes },
    }
}
