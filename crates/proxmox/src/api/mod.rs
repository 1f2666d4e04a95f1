//! A thin, typed slice of the Proxmox VE API.

mod disks;
mod each;
mod isos;
mod known_errors;
mod model;
mod replication;
mod session;
mod storage;
mod tasks;
mod vm;

use std::sync::Arc;

use kubemoor_core::Finding;
use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::{Answer, StatusCode};
use kubemoor_support::lenient;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub use self::disks::{DiskFile, StorageContent};
pub(crate) use self::each::{ask_agents, read_each};
pub(crate) use self::known_errors::MAKE_ROOM;
pub(crate) use self::model::smbios_uuid;
use self::model::{AgentReply, AgentResult, HaEntry, ProxmoxErrorBody, StatusEntry};
pub use self::model::{HaGroup, Interface, Resource, VmConfig};
pub use self::replication::ReplicationJob;
use self::session::ProxmoxSession;
pub use self::storage::StorageStatus;
pub use self::tasks::{FailedChange, Task, TaskState};
pub use self::vm::Setting;
pub use self::vm::VmAddress;
use crate::config::ClusterConfig;

pub struct ProxmoxApi {
    session: ProxmoxSession,
}

#[derive(Deserialize)]
struct Envelope<T> {
    data: T,
}

#[derive(Deserialize)]
struct Release {
    version: String,
}

/// Proxmox puts an error's text in the status line, in the body, or in both.
fn error_text(answer: &Answer) -> Option<String> {
    match answer.json::<ProxmoxErrorBody>() {
        Ok(body) => Some(body.text(&answer.reason)),
        Err(_) => (!answer.is_web_page()).then(|| answer.reason.clone()),
    }
}

fn data<'a, T: Deserialize<'a>>(answer: &'a Answer) -> Result<T, CloudError> {
    if answer.status == StatusCode::OK {
        return answer.json::<Envelope<T>>().map(|envelope| envelope.data);
    }
    let mut error = answer.error(error_text(answer).as_deref());
    // The host that was called could not relay to the host in the path.
    if (595..=599).contains(&answer.status.as_u16()) {
        error.kind = ErrorKind::Unreachable;
    }
    Err(known_errors::classify(error))
}

impl ProxmoxApi {
    pub fn new(cluster: &ClusterConfig, observer: &Arc<dyn Observer>) -> Result<Self, String> {
        Ok(Self { session: ProxmoxSession::new(cluster, observer)? })
    }

    /// The Proxmox version of the host that answers, such as `9.1.1`.
    pub async fn version(&self) -> Result<String, CloudError> {
        data(&self.session.get("version", &["version"], &[]).await?).map(|Release { version }| version)
    }

    /// Hosts and guests, less the guests that the caller may not audit.
    pub async fn resources(&self, gaps: &mut Vec<Finding>) -> Result<Vec<Resource>, CloudError> {
        let answer = self.session.get("resources", &["cluster", "resources"], &[]).await?;
        Ok(lenient::each(&data::<Vec<&RawValue>>(&answer)?, "resource", gaps))
    }

    /// The configuration that the VM runs with, without pending changes.
    pub async fn vm_config(&self, host: &str, vmid: u32) -> Result<VmConfig, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "config"];
        data(&self.session.get("vm_config", &path, &[("current", "1")]).await?)
    }

    pub async fn agent_interfaces(&self, host: &str, vmid: u32) -> Result<Vec<Interface>, CloudError> {
        let path = ["nodes", host, "qemu", &vmid.to_string(), "agent", "network-get-interfaces"];
        let answer = self.session.get("agent_interfaces", &path, &[]).await?;
        match data::<AgentReply>(&answer)?.result {
            AgentResult::Interfaces(interfaces) => Ok(interfaces),
            AgentResult::Refusal { error } => {
                Err(answer.error_of(ErrorKind::BadAnswer, &format!("the agent refuses: {}", error.desc)))
            }
        }
    }

    /// Whether any guest has this ID. Unlike the resource list, the answer ignores permissions.
    pub async fn is_vmid_taken(&self, vmid: u32) -> Result<bool, CloudError> {
        let vmid = vmid.to_string();
        let answer = self.session.get("next_id", &["cluster", "nextid"], &[("vmid", &vmid)]).await?;
        if answer.status == StatusCode::BAD_REQUEST
            && error_text(&answer).is_some_and(|text| text.contains("already exists"))
        {
            return Ok(true);
        }
        match data::<serde_json::Value>(&answer)? {
            offered if offered.to_string().trim_matches('"') == vmid => Ok(false),
            _ => Err(answer.error_of(ErrorKind::BadAnswer, "it is not the VMID that was asked about")),
        }
    }

    /// Double-checks a VMID that Proxmox reported as free. A host that has lost the cluster's VM list, or its quorum,
    /// reports IDs as free that are in use.
    pub async fn confirm_free(&self, vmid: u32, resources: &[Resource]) -> Result<(), CloudError> {
        let doubt = |cause: &str| {
            Err(CloudError::new(ErrorKind::BadAnswer, format!("VMID {vmid} is called free, but {cause}")))
        };
        if let Some(known) = resources.iter().find_map(|resource| resource.vmid)
            && !self.is_vmid_taken(known).await?
        {
            return doubt(&format!("so is {known}, which is listed"));
        }
        if self.has_lost_quorum().await? {
            return doubt("the answering host has no quorum");
        }
        Ok(())
    }

    /// Whether the answering host has lost quorum. Without `Sys.Audit` that cannot be told.
    pub async fn has_lost_quorum(&self) -> Result<bool, CloudError> {
        let answer = self.session.get("cluster_status", &["cluster", "status"], &[]).await?;
        match data::<Vec<StatusEntry>>(&answer) {
            Ok(entries) => Ok(entries.iter().any(|entry| entry.quorate == Some(0))),
            Err(_) if answer.status == StatusCode::FORBIDDEN && answer.json::<IgnoredAny>().is_ok() => {
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// HA groups, or from PVE 9 on the node affinity rules that replace them. Sorted by name.
    pub async fn ha_groups(&self) -> Result<Vec<HaGroup>, CloudError> {
        let answer = self.session.get("ha_groups", &["cluster", "ha", "groups"], &[]).await?;
        let has_rules = answer.status == StatusCode::NOT_IMPLEMENTED
            || (answer.status.is_server_error()
                && error_text(&answer).is_some_and(|text| text.contains("migrated to rules")));
        let entries: Vec<HaEntry> = if has_rules {
            data(&self.session.get("ha_rules", &["cluster", "ha", "rules"], &[]).await?)?
        } else {
            data(&answer)?
        };
        let mut groups: Vec<_> = entries.into_iter().filter_map(HaEntry::into_group).collect();
        groups.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(groups)
    }
}
