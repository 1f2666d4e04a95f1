//! Octavia's objects, and the calls that read them.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use kubemoor_core::cloud::{CloudError, ErrorKind};
use kubemoor_support::http::{Endpoint, Method, StatusCode};
use kubemoor_support::lenient::{or_default, scalar, tight};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::catalog::is_version;
use super::networking::SecuredPort;
use super::{CatalogCall, CatalogService, Fault, OpenStackApi, error, object_in};

/// The minor part of Octavia's highest version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    pub const TIMEOUTS: Self = Self(1);
    pub const TAGS: Self = Self(5);
    pub const FLAVORS: Self = Self(6);
    pub const ALLOWED_CIDRS: Self = Self(12);
    pub const ZONES: Self = Self(14);
    pub const HTTP_MONITORS_FOR_UDP: Self = Self(16);
    pub const PROXY_V2: Self = Self(22);
    pub const SCTP: Self = Self(23);
    pub const ADDITIONAL_VIPS: Self = Self(26);
    pub const LIMITED_BODIES: Self = Self(28);
    /// Used when the version cannot be read. It counts as having every feature.
    const UNKNOWN: Self = Self(u32::MAX);
}

/// The size of a request above which Octavia, as it is set up by default, answers 413.
pub const MAX_BODY_BYTES: usize = 114_688;
/// A pool lists the ID of each member, so with 1,000 Nodes a page of this many is 5 MiB.
const POOLS_PER_PAGE: &str = "100";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Balancer {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(deserialize_with = "or_default")]
    pub project_id: String,
    #[serde(deserialize_with = "tight")]
    pub tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub provisioning_status: String,
    #[serde(deserialize_with = "or_default")]
    pub provider: String,
    pub flavor_id: Option<String>,
    pub availability_zone: Option<String>,
    #[serde(deserialize_with = "scalar")]
    vip_address: Option<IpAddr>,
    #[serde(deserialize_with = "or_default")]
    pub vip_port_id: String,
    #[serde(deserialize_with = "or_default")]
    pub vip_subnet_id: String,
    #[serde(deserialize_with = "or_default")]
    pub vip_network_id: String,
    #[serde(deserialize_with = "or_default")]
    additional_vips: Vec<AdditionalVip>,
    #[serde(deserialize_with = "tight")]
    pub listeners: Vec<OctaviaRef>,
    #[serde(deserialize_with = "tight")]
    pub pools: Vec<OctaviaRef>,
    #[serde(deserialize_with = "scalar")]
    pub created_at: Option<DateTime>,
    #[serde(deserialize_with = "scalar")]
    updated_at: Option<DateTime>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AdditionalVip {
    #[serde(deserialize_with = "scalar")]
    ip_address: Option<IpAddr>,
    #[serde(deserialize_with = "or_default")]
    subnet_id: String,
    port_id: Option<String>,
}

/// An address of a balancer.
#[derive(Clone, Copy, Debug)]
pub struct Vip<'a> {
    pub address: IpAddr,
    pub subnet_id: &'a str,
    pub port_id: &'a str,
}

#[derive(Clone, Debug, Deserialize)]
pub struct OctaviaRef {
    pub id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Listener {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(deserialize_with = "tight")]
    pub tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub provisioning_status: String,
    pub protocol: String,
    pub protocol_port: u16,
    pub default_pool_id: Option<String>,
    pub connection_limit: Option<i64>,
    #[serde(deserialize_with = "or_default")]
    allowed_cidrs: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub insert_headers: BTreeMap<String, Value>,
    pub default_tls_container_ref: Option<String>,
    timeout_client_data: Option<u32>,
    timeout_member_data: Option<u32>,
    timeout_member_connect: Option<u32>,
    timeout_tcp_inspect: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pool {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub name: String,
    #[serde(deserialize_with = "tight")]
    pub tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    pub provisioning_status: String,
    pub protocol: String,
    #[serde(deserialize_with = "or_default")]
    pub lb_algorithm: String,
    pub session_persistence: Value,
    pub healthmonitor_id: Option<String>,
    #[serde(deserialize_with = "tight")]
    pub listeners: Vec<OctaviaRef>,
    pub members: MemberIds,
    #[serde(deserialize_with = "or_default")]
    operating_status: String,
    #[serde(deserialize_with = "scalar")]
    updated_at: Option<DateTime>,
}

/// Stands for the IDs of a pool's members, which would take much memory.
#[derive(Clone, Copy, Debug, Default, Hash, Deserialize)]
#[serde(from = "Option<Vec<OctaviaRef>>")]
pub struct MemberIds {
    pub count: usize,
    digest: u64,
}

/// A digest of all that a pool shows of its members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolRevision(u64);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Monitor {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub provisioning_status: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub delay: u32,
    pub timeout: u32,
    pub max_retries: u32,
    #[serde(deserialize_with = "or_default")]
    pub max_retries_down: u32,
    pub url_path: Option<String>,
}

/// The answer to a read by ID.
pub enum Lookup {
    Found(Box<Balancer>),
    Gone,
    /// It exists, in a project that this user may not read.
    Forbidden,
}

impl Balancer {
    pub fn title(&self) -> String {
        format!("load balancer {:?} ({})", self.name, self.id)
    }

    /// Whether Octavia is still working on the balancer, and so refuses changes to it.
    pub fn is_pending(&self) -> bool {
        self.provisioning_status != "ACTIVE" && !self.is_broken()
    }

    pub fn is_broken(&self) -> bool {
        self.provisioning_status == "ERROR"
    }

    pub fn changed_at(&self) -> Option<Timestamp> {
        Offset::UTC.to_timestamp(self.updated_at.or(self.created_at)?).ok()
    }

    /// Whether Octavia omits the port of an additional IPv4 VIP, which a floating IP would need. OVN gives each VIP
    /// its own port, and Octavia before 2025.2 may name only the first.
    pub fn hides_a_port(&self) -> bool {
        let is_hidden =
            |vip: &AdditionalVip| vip.port_id.is_none() && vip.ip_address.is_some_and(|ip| ip.is_ipv4());
        self.provider == "ovn" && self.additional_vips.iter().any(is_hidden)
    }

    pub fn find_ports_among(&mut self, ports: &[SecuredPort]) {
        for vip in self.additional_vips.iter_mut().filter(|vip| vip.port_id.is_none()) {
            let holds_it = |port: &&SecuredPort| {
                vip.ip_address.and_then(|ip| port.subnet_of(ip)) == Some(&vip.subnet_id)
            };
            vip.port_id = ports.iter().find(holds_it).map(|port| port.id.clone());
        }
    }

    pub fn vips(&self) -> impl Iterator<Item = Vip<'_>> {
        let first = self.vip_address.map(|address| Vip {
            address,
            subnet_id: &self.vip_subnet_id,
            port_id: &self.vip_port_id,
        });
        first.into_iter().chain(self.additional_vips.iter().filter_map(|vip| {
            let port_id = vip.port_id.as_ref().unwrap_or(&self.vip_port_id);
            Some(Vip { address: vip.ip_address?, subnet_id: &vip.subnet_id, port_id })
        }))
    }
}

fn digest(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl From<Option<Vec<OctaviaRef>>> for MemberIds {
    fn from(members: Option<Vec<OctaviaRef>>) -> Self {
        let members = members.unwrap_or_default();
        // Octavia lists them in no fixed order.
        Self { count: members.len(), digest: members.iter().fold(0, |sum, member| sum ^ digest(&member.id)) }
    }
}

impl Pool {
    /// `None` if the pool would not show a change: it is in the middle of one, or has no time.
    pub fn revision(&self) -> Option<PoolRevision> {
        let updated_at = self.updated_at.filter(|_| self.provisioning_status == "ACTIVE")?;
        Some(PoolRevision(digest((updated_at, &self.operating_status, self.members))))
    }

    pub fn is_sticky(&self) -> bool {
        self.session_persistence["type"] == "SOURCE_IP"
    }
}

impl Listener {
    /// In milliseconds: for data from the client, for data from a member, to connect to a member, and to inspect.
    pub const DEFAULT_TIMEOUTS: [u32; 4] = [50_000, 50_000, 5_000, 0];

    /// In the order of [`Self::DEFAULT_TIMEOUTS`].
    pub fn timeouts(&self) -> [Option<u32>; 4] {
        [
            self.timeout_client_data,
            self.timeout_member_data,
            self.timeout_member_connect,
            self.timeout_tcp_inspect,
        ]
    }

    pub fn allowed(&self) -> impl Iterator<Item = IpNet> {
        self.allowed_cidrs.iter().filter_map(|cidr| kubemoor_support::config::parse_network(cidr))
    }

    /// The transport protocol. Two listeners with the same transport cannot use the same port.
    pub fn transport(&self) -> &str {
        if matches!(self.protocol.as_str(), "UDP" | "SCTP") { &self.protocol } else { "TCP" }
    }
}

/// The catalog's URL up to the version, where the list of versions is.
fn root(endpoint: &Endpoint) -> url::Url {
    let segments: Vec<_> = endpoint.segments().take_while(|segment| !is_version(segment)).collect();
    let mut url = endpoint.url(&[]);
    url.set_path(&segments.iter().flat_map(|segment| [segment, "/"]).collect::<String>());
    url
}

impl OpenStackApi {
    pub async fn octavia_version(&self) -> Result<Version, CloudError> {
        let token = self.token().await?;
        let request =
            self.http.request(Method::GET, root(&self.endpoint(&token, CatalogService::LoadBalancer)?));
        let answer = self
            .http
            .send("get_octavia_versions", request.header("X-Auth-Token", token.header.clone()))
            .await?;
        match answer.status {
            StatusCode::OK | StatusCode::MULTIPLE_CHOICES => {}
            // Some gateways do not serve the list of versions, so assume every feature. Using one that is missing
            // gives a clear refusal, while assuming too old a version would silently drop the source ranges.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
                return Ok(Version::UNKNOWN);
            }
            status if status.is_redirection() => return Ok(Version::UNKNOWN),
            _ => return Err(error(&answer)),
        }
        let document: Value = answer.json()?;
        let minor = |version: &Value| version["id"].as_str()?.strip_prefix("v2.")?.parse().ok();
        let highest = document["versions"].as_array().into_iter().flatten().filter_map(minor).max();
        highest.map(Version).ok_or_else(|| answer.error_of(ErrorKind::BadAnswer, "it lists no version 2"))
    }

    pub async fn balancer(&self, id: &str) -> Result<Lookup, CloudError> {
        let path = ["lbaas", "loadbalancers", id];
        let answer =
            self.get(CatalogCall::new(CatalogService::LoadBalancer, "get_loadbalancer", &path)).await?;
        match (answer.status, Fault::of(&answer)) {
            // A wrong path also gets a 404 in this format, but its message does not contain the ID.
            (StatusCode::NOT_FOUND, Some(fault)) if fault.message.contains(id) => Ok(Lookup::Gone),
            (StatusCode::FORBIDDEN, Some(_)) => Ok(Lookup::Forbidden),
            _ => Ok(match object_in::<Box<Balancer>>(&answer, "loadbalancer")? {
                balancer if balancer.provisioning_status == "DELETED" => Lookup::Gone,
                balancer => Lookup::Found(balancer),
            }),
        }
    }

    pub async fn balancers(&self, query: &[(&str, &str)]) -> Result<Vec<Balancer>, CloudError> {
        let mut all: Vec<Balancer> = self.octavia_list("list_loadbalancers", "loadbalancers", query).await?;
        all.retain(|balancer| balancer.provisioning_status != "DELETED");
        Ok(all)
    }

    pub async fn listeners(&self, query: &[(&str, &str)]) -> Result<Vec<Listener>, CloudError> {
        self.octavia_list("list_listeners", "listeners", query).await
    }

    pub async fn pools(&self, query: &[(&str, &str)]) -> Result<Vec<Pool>, CloudError> {
        self.octavia_list("list_pools", "pools", &[query, &[("limit", POOLS_PER_PAGE)]].concat()).await
    }

    pub async fn monitors(&self, query: &[(&str, &str)]) -> Result<Vec<Monitor>, CloudError> {
        self.octavia_list("list_healthmonitors", "healthmonitors", query).await
    }

    async fn octavia_list<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        collection: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, CloudError> {
        let path = ["lbaas", collection];
        let call = CatalogCall::new(CatalogService::LoadBalancer, operation, &path).query(query);
        self.whole_list(call, collection, None).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_versions_are_listed_above_the_version_in_the_url() {
        for (url, expected) in [
            ("https://c.example:9876/v2.0", "https://c.example:9876/"),
            ("https://c.example/load-balancer/v2", "https://c.example/load-balancer/"),
        ] {
            assert_eq!(root(&url.parse().unwrap()).as_str(), expected);
        }
    }
}
