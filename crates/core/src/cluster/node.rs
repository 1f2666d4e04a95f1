use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Condition, Family, NodeMarks, Pairs, Rival};
use crate::{Address, AddressKind, Uuid, keys, shell_word};

/// A Node. It holds nothing that a heartbeat changes, apart from `resource_version` and `heartbeat`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    pub deleting: bool,
    pub provider_id: Option<String>,
    pub system_uuid: Option<Uuid>,
    pub labels: Pairs,
    pub annotations: Pairs,
    pub taints: Vec<Taint>,
    pub addresses: Vec<Address>,
    pub pod_cidrs: Vec<IpNet>,
    /// The opposite of the condition `NetworkUnavailable`.
    pub is_routed: Option<bool>,
    pub readiness: Readiness,
    /// What the kubelet says, while it reports that it is not ready.
    pub unready_message: Option<Box<str>>,
    /// When the kubelet last wrote the `Ready` condition.
    pub heartbeat: Option<Timestamp>,
    /// The `CloudSynced` condition.
    pub condition: Option<Condition>,
    /// The unique names of the volumes that are attached or in use here.
    pub volumes: Vec<String>,
    /// Who last wrote each field that is being reverted, by the keys of `NodeMarks::reverts`.
    pub writers: BTreeMap<String, String>,
    pub rival: Option<Rival>,
}

/// The `Ready` condition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// The kubelet reports, and says that it is not ready; or it has yet to report.
    #[default]
    NotReady,
    /// The kubelet has stopped reporting.
    Silent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    /// Carried along because tolerations with a time limit count from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

impl Taint {
    pub fn no_schedule(key: &str) -> Self {
        Self { key: key.to_owned(), value: String::new(), effect: "NoSchedule".to_owned(), time_added: None }
    }

    pub fn out_of_service(since: Timestamp) -> Self {
        Self {
            key: keys::OUT_OF_SERVICE_TAINT.to_owned(),
            value: "nodeshutdown".to_owned(),
            effect: "NoExecute".to_owned(),
            time_added: Some(since.to_string()),
        }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

impl Node {
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key)
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether a person or another tool has given the Node the out-of-service taint.
    pub fn is_declared_off(&self) -> bool {
        let own = NodeMarks::parse(self.annotation(keys::MANAGED)).out_of_service.map(Taint::out_of_service);
        self.taints.iter().any(|taint| taint.key == keys::OUT_OF_SERVICE_TAINT && Some(taint) != own.as_ref())
    }

    /// The command by which a person gives the Node the out-of-service taint.
    pub fn out_of_service_command(&self) -> String {
        format!(
            "kubectl taint node {} {}",
            shell_word(&self.name),
            Taint::out_of_service(Timestamp::UNIX_EPOCH)
        )
    }

    /// By its role labels, which a kubelet cannot give itself.
    pub fn is_control_plane(&self) -> bool {
        keys::CONTROL_PLANE_ROLES.iter().any(|key| self.label(key).is_some())
    }

    pub fn is_uninitialized(&self) -> bool {
        self.has_taint(keys::UNINITIALIZED_TAINT)
    }

    pub fn is_ready(&self) -> bool {
        self.readiness == Readiness::Ready
    }

    /// Whether the Node is not being deleted and its kubelet has not stopped reporting.
    pub fn is_live(&self) -> bool {
        !self.deleting && self.readiness != Readiness::Silent
    }

    /// `k3s` or `rke2`, if that distribution's own controller gave the Node its provider ID.
    pub fn built_in_provider(&self) -> Option<&str> {
        let (scheme, _) = self.provider_id.as_deref()?.split_once("://")?;
        matches!(scheme, "k3s" | "rke2").then_some(scheme)
    }

    /// Whether its distribution, and not a cloud, gave the Node its provider ID. Only its system UUID can then tell its instance.
    pub fn has_distribution_id(&self) -> bool {
        self.built_in_provider().is_some()
            || self.provider_id.as_ref().is_some_and(|id| id.starts_with("talos://"))
    }

    /// The well-formed entries of the kubelet's `--node-ip`.
    pub fn provided_ips(&self) -> impl Iterator<Item = IpAddr> {
        let entries = self.annotation(keys::PROVIDED_NODE_IP).unwrap_or_default().split(',');
        entries.filter_map(|entry| entry.trim().parse::<IpAddr>().ok()).filter(|ip| !ip.is_unspecified())
    }

    /// The Node's IPs of one type and family, in order.
    pub fn ips(&self, kind: AddressKind, family: Family) -> impl Iterator<Item = IpAddr> {
        let of_kind = self.addresses.iter().filter(move |address| address.kind == kind);
        of_kind.filter_map(Address::ip).filter(move |&ip| Family::of(ip) == family)
    }

    /// Whether the two Nodes agree in every field that load balancers and routes depend on.
    pub(super) fn is_networked_like(&self, other: &Self) -> bool {
        (self.deleting, &self.provider_id, &self.labels, &self.taints, &self.addresses, &self.pod_cidrs)
            == (
                other.deleting,
                &other.provider_id,
                &other.labels,
                &other.taints,
                &other.addresses,
                &other.pod_cidrs,
            )
    }

    /// Every IP that the Node claims for itself, its name included if that is one.
    pub fn claimed_ips(&self) -> Vec<IpAddr> {
        let reported = self.addresses.iter().filter_map(Address::ip);
        let mut ips: Vec<_> = self.provided_ips().chain(reported).chain(self.name.parse().ok()).collect();
        ips.sort_unstable();
        ips.dedup();
        ips
    }
}
