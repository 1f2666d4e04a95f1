use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Condition, Rival, ServiceRecord};
use crate::{Code, Finding, Severity, keys};

/// A Service that has a load balancer, or had one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    pub deleting: bool,
    pub has_finalizer: bool,
    /// Whether it was Kubemoor that added the finalizer, which other controllers use too.
    pub has_own_finalizer: bool,
    pub annotations: BTreeMap<String, String>,
    pub spec: ServiceSpec,
    pub ingress: Vec<Ingress>,
    pub publisher: Publisher,
    /// The API server has dropped the `ipMode` of `ingress`, as it does before Kubernetes 1.30.
    pub lacks_ip_mode: bool,
    pub record: Option<ServiceRecord>,
    /// The `CloudSynced` condition.
    pub condition: Option<Condition>,
    pub rival: Option<Rival>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceSpec {
    pub is_load_balancer: bool,
    pub class: Option<String>,
    pub ports: Vec<ServicePort>,
    /// The primary one first.
    pub families: Vec<Family>,
    pub load_balancer_ip: Option<String>,
    pub source_ranges: Vec<String>,
    /// Set exactly when `externalTrafficPolicy` is `Local`.
    pub health_check_node_port: Option<u16>,
    pub has_client_ip_affinity: bool,
    pub selector: BTreeMap<String, String>,
    /// For each of `ports`, the pods' port: a name or a number.
    pub target_ports: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    /// Empty for an unnamed port, which Kubernetes allows if the Service has only one.
    pub name: String,
    pub protocol: Protocol,
    pub port: u16,
    pub node_port: Option<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum Family {
    #[serde(rename = "IPv4")]
    V4,
    #[serde(rename = "IPv6")]
    V6,
}

/// An entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ingress {
    /// With `is_proxy`, traffic from inside the cluster goes through the balancer too.
    Ip {
        ip: IpAddr,
        is_proxy: bool,
    },
    Hostname(String),
}

/// Who last wrote a Service's addresses, by the API server's record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Publisher {
    #[default]
    Unknown,
    /// Kubemoor, or the Go controller before it.
    CloudController,
    /// Another writer, named by its field manager.
    Other(String),
}

impl fmt::Display for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown => f.write_str("an unknown writer"),
            Self::CloudController => f.write_str("the cloud controller"),
            Self::Other(manager) => write!(f, "{manager:?}"),
        }
    }
}

impl Protocol {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        }
    }
}

impl Family {
    pub const fn of(ip: IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V4 { "IPv4" } else { "IPv6" })
    }
}

impl fmt::Display for Ingress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip { ip, .. } => ip.fmt(f),
            Self::Hostname(name) => f.write_str(name),
        }
    }
}

impl Service {
    /// `namespace/name`.
    pub fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether it asks for a load balancer, of any class.
    /// Whether two versions of a Service want the same balancer. Kubemoor's own bookkeeping annotations are ignored.
    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        let is_asked =
            |(key, _): &(&String, &String)| ![keys::SERVED_CLASS, keys::SERVED_CLOUD].contains(&key.as_str());
        (&self.uid, self.deleting, &self.spec) == (&other.uid, other.deleting, &other.spec)
            && self.annotations.iter().filter(is_asked).eq(other.annotations.iter().filter(is_asked))
    }

    pub fn wants_balancer(&self) -> bool {
        self.spec.is_load_balancer && !self.deleting
    }

    /// Whether it has an address that neither Kubemoor nor the Go controller published.
    pub fn has_foreign_address(&self) -> bool {
        !self.ingress.is_empty()
            && match self.publisher {
                Publisher::Unknown => !self.has_finalizer,
                Publisher::CloudController => false,
                Publisher::Other(_) => true,
            }
    }

    /// Whether another controller serves it, and Kubemoor has never begun to.
    pub fn is_served_elsewhere(&self) -> bool {
        self.record.is_none() && self.has_foreign_address()
    }

    /// While the Service moves between clouds, the second cloud that may hold a balancer for it.
    pub fn other_cloud(&self) -> Option<&str> {
        self.record.as_ref()?.other_cloud.as_deref()
    }

    /// The name that the Go library gives its balancer.
    pub fn default_balancer_name(&self) -> String {
        std::iter::once('a').chain(self.uid.chars().filter(|&c| c != '-')).take(32).collect()
    }

    /// Who may connect. Empty means everyone.
    pub fn source_ranges(&self) -> Result<Vec<IpNet>, Finding> {
        let annotated = self.annotation(keys::SOURCE_RANGES).unwrap_or_default().split(',');
        let entries: Vec<&str> = match &self.spec.source_ranges {
            ranges if ranges.is_empty() => annotated.collect(),
            ranges => ranges.iter().map(String::as_str).collect(),
        };
        let parse = |entry: &str| {
            entry.parse::<IpNet>().map(|range| range.trunc()).map_err(|_| {
                let message = format!("source range {entry:?} is not a CIDR");
                Finding::new(Code::AnnotationInvalid, message, "write it like 192.0.2.0/24")
                    .at(Severity::Error)
            })
        };
        entries.into_iter().map(str::trim).filter(|entry| !entry.is_empty()).map(parse).collect()
    }
}

/// The cluster's Services that have a load balancer or had one, whoever serves them.
#[derive(Debug, Default)]
pub struct Services {
    by_key: BTreeMap<String, Service>,
    keys_by_uid: HashMap<String, String>,
    /// `default/kubernetes`, as it was last seen.
    pub api_service: Option<Service>,
    /// The cluster identities that Services have been seen to record. Nearly always there is one.
    recorded_ids: Vec<String>,
}

impl Services {
    pub fn get(&self, key: &str) -> Option<&Service> {
        self.by_key.get(key)
    }

    pub fn by_uid(&self, uid: &str) -> Option<&Service> {
        self.get(self.keys_by_uid.get(uid)?)
    }

    /// In order of key.
    pub fn iter(&self) -> impl Iterator<Item = &Service> {
        self.by_key.values()
    }

    /// The IDs that identify this cluster: those that Services record, then the UID of `default/kubernetes`.
    pub fn cluster_ids(&self) -> impl Iterator<Item = &str> {
        self.recorded_ids.iter().chain(self.api_service.iter().map(|one| &one.uid)).map(String::as_str)
    }

    /// Accepts any Service, but stores it only if it is a LoadBalancer or still has the finalizer or the condition.
    pub fn upsert(&mut self, service: Service) {
        let key = service.key();
        self.remove(&key);
        if key == "default/kubernetes" {
            self.api_service = Some(service.clone());
        }
        if let Some(record) = service.record.as_ref().filter(|one| !self.recorded_ids.contains(&one.cluster))
        {
            self.recorded_ids.push(record.cluster.clone());
        }
        if service.spec.is_load_balancer || service.has_finalizer || service.condition.is_some() {
            self.keys_by_uid.insert(service.uid.clone(), key.clone());
            self.by_key.insert(key, service);
        }
    }

    pub fn remove(&mut self, key: &str) {
        if let Some(service) = self.by_key.remove(key) {
            self.keys_by_uid.remove(&service.uid);
        }
    }
}
