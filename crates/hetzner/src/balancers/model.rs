//! Load balancers and certificates, as the API shows them.

use std::net::IpAddr;

use jiff::Timestamp;
use kubemoor_core::services::{Backend, BackendAddress, TargetHealth};
use kubemoor_support::lenient::{or_default, scalar, tight};
use serde::Deserialize;
use serde_json::Value;

use crate::cloud::api::requests::{Algorithm, HcloudLabels, Listener, ServerRef};

#[derive(Debug, Deserialize)]
pub(super) struct HcloudBalancer {
    pub id: u64,
    pub name: String,
    pub labels: HcloudLabels,
    pub load_balancer_type: BalancerType,
    pub location: HcloudLocation,
    pub algorithm: Algorithm,
    pub protection: Protection,
    pub public_net: BalancerPublicNet,
    #[serde(default, deserialize_with = "or_default")]
    pub private_net: Vec<BalancerPrivateNet>,
    #[serde(rename = "services", default, deserialize_with = "tight")]
    pub listeners: Vec<Listener>,
    #[serde(default, deserialize_with = "tight")]
    pub targets: Vec<BalancerTarget>,
}

#[derive(Debug, Deserialize)]
pub(super) struct BalancerType {
    pub id: u64,
    pub name: String,
    pub max_targets: usize,
    #[serde(default, deserialize_with = "or_default")]
    pub deprecation: Option<Deprecation>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Deprecation {
    #[serde(default, deserialize_with = "or_default")]
    pub unavailable_after: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct HcloudLocation {
    pub id: u64,
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub network_zone: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct Protection {
    pub delete: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct BalancerPublicNet {
    pub enabled: bool,
    #[serde(default, deserialize_with = "or_default")]
    pub ipv4: BalancerPublicIp,
    #[serde(default, deserialize_with = "or_default")]
    pub ipv6: BalancerPublicIp,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct BalancerPublicIp {
    #[serde(deserialize_with = "scalar")]
    pub ip: Option<IpAddr>,
    pub dns_ptr: Option<String>,
}

#[derive(Debug, Deserialize)]
pub(super) struct BalancerPrivateNet {
    pub network: u64,
    #[serde(default, deserialize_with = "scalar")]
    pub ip: Option<IpAddr>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct BalancerTarget {
    server: Option<ServerRef>,
    ip: Option<BalancerPublicIp>,
    #[serde(deserialize_with = "or_default")]
    pub use_private_ip: bool,
    #[serde(deserialize_with = "or_default")]
    pub health_status: Vec<PortHealth>,
    /// The servers that a label selector matches.
    #[serde(deserialize_with = "or_default")]
    pub targets: Vec<BalancerTarget>,
}

#[derive(Debug, Deserialize)]
pub(super) struct PortHealth {
    pub listen_port: u16,
    pub status: PortStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum PortStatus {
    Healthy,
    Unhealthy,
    #[serde(other)]
    Unknown,
}

/// What a target sends traffic to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Destination {
    Server(u64),
    Ip(IpAddr),
}

#[derive(Debug, Deserialize)]
pub(super) struct HcloudCertificate {
    pub id: u64,
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: HcloudLabels,
    #[serde(default, deserialize_with = "or_default")]
    pub domain_names: Vec<String>,
    pub created: Timestamp,
    /// An uploaded certificate has none.
    pub status: Option<CertificateStatus>,
    #[serde(default, deserialize_with = "or_default")]
    pub used_by: Vec<Value>,
}

#[derive(Debug, Deserialize)]
pub(super) struct CertificateStatus {
    #[serde(default, deserialize_with = "or_default")]
    pub issuance: String,
    #[serde(default, deserialize_with = "or_default")]
    pub renewal: String,
    #[serde(default)]
    pub error: Value,
}

impl HcloudBalancer {
    pub fn title(&self) -> String {
        format!("load balancer {:?} ({})", self.name, self.id)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// The listeners, each with its port.
    pub fn ports(&self) -> impl Iterator<Item = (u16, &Listener)> {
        self.listeners.iter().filter_map(|listener| Some((listener.listen_port?, listener)))
    }

    fn all_targets(&self) -> impl Iterator<Item = &BalancerTarget> {
        self.targets.iter().flat_map(|target| std::iter::once(target).chain(&target.targets))
    }

    /// Where traffic goes, through label selectors too.
    pub fn destinations(&self) -> impl Iterator<Item = Destination> {
        self.all_targets().filter_map(BalancerTarget::destination)
    }

    /// The targets with their health. One that is healthy on any port counts as healthy.
    pub fn backends(&self) -> impl Iterator<Item = Backend> {
        self.all_targets().filter_map(|target| {
            let has = |status| target.health_status.iter().any(|port| port.status == status);
            let health = match (has(PortStatus::Healthy), has(PortStatus::Unhealthy)) {
                (true, _) => TargetHealth::Healthy,
                (false, true) => TargetHealth::Unhealthy,
                (false, false) => TargetHealth::Unknown,
            };
            let endpoint = match target.destination()? {
                Destination::Server(id) => {
                    BackendAddress::Server { id: id.to_string(), provider_id: format!("hcloud://{id}") }
                }
                Destination::Ip(ip) => BackendAddress::Address { ip, node: None },
            };
            Some(Backend { endpoint, health })
        })
    }
}

impl BalancerTarget {
    /// `None` for a label selector.
    pub fn destination(&self) -> Option<Destination> {
        let server = self.server.as_ref().map(|server| Destination::Server(server.id));
        server.or_else(|| self.ip.as_ref()?.ip.map(Destination::Ip))
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Server(id) => write!(f, "server {id}"),
            Self::Ip(ip) => ip.fmt(f),
        }
    }
}

impl HcloudCertificate {
    /// `pending`, `completed` or `failed`. An uploaded certificate is complete.
    pub fn issuance(&self) -> &str {
        self.status.as_ref().map_or("completed", |status| &status.issuance)
    }
}
