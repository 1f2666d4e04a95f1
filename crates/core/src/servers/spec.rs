//! A NodeGroup's `spec.servers`. This is a stored format: add fields; never change one.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::groups::is_default;
use crate::label;

/// A server's name adds a suffix to its group's, and must be a host name.
const MAX_GROUP_NAME: usize = 50;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ServersSpec {
    pub min: u32,
    pub max: u32,
    #[serde(rename = "type")]
    pub server_type: String,
    pub image: String,
    #[serde(skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    /// Chooses among several accounts of one kind, by its ID or by the name of its cloud.
    #[serde(skip_serializing_if = "is_default")]
    pub account: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub user_data_secret: Option<SecretKey>,
    #[serde(skip_serializing_if = "is_default")]
    pub bootstrap_token: Option<BootstrapToken>,
    pub max_surge: u32,
    pub max_unavailable: u32,
    pub join_timeout_seconds: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub hetzner: Option<HetznerServers>,
    #[serde(skip_serializing_if = "is_default")]
    pub openstack: Option<OpenStackServers>,
    #[serde(skip_serializing_if = "is_default")]
    pub proxmox: Option<ProxmoxServers>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretKey {
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BootstrapToken {
    /// The group that the distribution lets join.
    pub group: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HetznerServers {
    #[serde(skip_serializing_if = "is_default")]
    pub ssh_keys: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Vec<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub firewalls: Vec<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub placement_group: Option<u64>,
    #[serde(rename = "publicIPv4", skip_serializing_if = "is_default")]
    pub public_ipv4: Option<bool>,
    #[serde(rename = "publicIPv6", skip_serializing_if = "is_default")]
    pub public_ipv6: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct OpenStackServers {
    #[serde(skip_serializing_if = "is_default")]
    pub networks: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub security_groups: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub key_name: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub server_group: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub config_drive: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub root_volume: Option<RootVolume>,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RootVolume {
    #[serde(rename = "sizeGiB")]
    pub size_gib: u32,
    #[serde(default, rename = "type", skip_serializing_if = "is_default")]
    pub volume_type: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ProxmoxServers {
    pub vmids: VmidRange,
    pub pool: Option<String>,
    /// Where a full clone's disks go. Without it, the clone is linked.
    pub storage: Option<String>,
    pub iso_storage: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct VmidRange {
    pub first: u32,
    pub last: u32,
}

impl Default for ServersSpec {
    fn default() -> Self {
        Self {
            min: 0,
            max: 0,
            server_type: String::new(),
            image: String::new(),
            zone: None,
            account: None,
            user_data_secret: None,
            bootstrap_token: None,
            max_surge: 1,
            max_unavailable: 0,
            join_timeout_seconds: 900,
            hetzner: None,
            openstack: None,
            proxmox: None,
        }
    }
}

impl ServersSpec {
    /// The fields whose change has the servers replaced.
    pub fn revision(&self) -> String {
        [&self.server_type, &self.image].into_iter().chain(&self.zone).cloned().collect::<Vec<_>>().join(", ")
    }

    pub fn join_timeout(&self) -> Duration {
        Duration::from_secs(self.join_timeout_seconds.into())
    }

    /// How the IDs of this cloud's accounts begin.
    pub(super) fn provider(&self) -> Option<&'static str> {
        match (&self.hetzner, &self.openstack, &self.proxmox) {
            (Some(_), None, None) => Some("hcloud"),
            (None, Some(_), None) => Some("openstack"),
            (None, None, Some(_)) => Some("proxmox"),
            _ => None,
        }
    }

    /// Repeats those of the schema's checks on which the planner relies.
    pub fn problem(&self, group: &str) -> Option<String> {
        Some(if self.provider().is_none() {
            "its servers need exactly one of hetzner, openstack and proxmox".to_owned()
        } else if self.min > self.max {
            "servers.min is above servers.max".to_owned()
        } else if group.len() > MAX_GROUP_NAME || group.contains('.') || !label::is_dns_subdomain(group) {
            format!("a group with servers needs a name of at most {MAX_GROUP_NAME} characters, with no dot")
        } else {
            return None;
        })
    }
}
