//! Servers, flavors and zones.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering;

use kubemoor_core::Finding;
use kubemoor_core::cloud::{CloudError, Power, Reason, WriteError};
use kubemoor_support::http::{Method, RequestBuilder, StatusCode};
use kubemoor_support::lenient::{or_default, scalar};
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::{Answer, CatalogCall, CatalogService, Fault, OpenStackApi, body, error};

/// Newest first. 2.69 shows the servers of a cell that is down, 2.47 embeds the flavor's name, and
/// 2.26 has tags.
const MICROVERSIONS: [&str; 4] = ["2.69", "2.47", "2.26", "2.1"];

#[derive(Default, Deserialize)]
pub struct NovaServer {
    pub id: String,
    /// `None` for a server in a cell that is down. Of the fields below, such a server has only its status.
    pub name: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub status: String,
    #[serde(default, deserialize_with = "or_default")]
    pub flavor: Flavor,
    #[serde(default, rename = "OS-EXT-AZ:availability_zone")]
    pub zone: Option<String>,
    /// A hash of the host and the project. It is empty while the server is on no host.
    #[serde(default, rename = "hostId", deserialize_with = "or_default")]
    pub host_id: String,
    /// By default, Nova shows it only to administrators.
    pub host_status: Option<HostStatus>,
    #[serde(default, rename = "accessIPv4", deserialize_with = "scalar")]
    pub access_ipv4: Option<IpAddr>,
    #[serde(default, rename = "accessIPv6", deserialize_with = "scalar")]
    pub access_ipv6: Option<IpAddr>,
    #[serde(default, deserialize_with = "or_default")]
    pub metadata: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub fault: Option<ServerFault>,
    /// Each with its network's name.
    #[serde(default, deserialize_with = "flattened")]
    pub addresses: Vec<(String, ServerAddress)>,
}

impl NovaServer {
    pub fn power(&self) -> Power {
        match self.status.as_str() {
            _ if self.host_status == Some(HostStatus::Down) => Power::Stopped,
            "ACTIVE" if self.host_status == Some(HostStatus::Unknown) => Power::Unknown,
            "ACTIVE" | "MIGRATING" => Power::Running,
            "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED" => Power::Stopped,
            "UNKNOWN" => Power::Unknown,
            _ => Power::Indefinite,
        }
    }
}

#[derive(Deserialize)]
pub struct ServerFault {
    pub message: String,
}

/// What a server's compute host last recorded. Its `status` says less: it stays `SHUTOFF` while the server starts.
#[derive(Deserialize)]
pub struct ServerState {
    #[serde(rename = "OS-EXT-STS:vm_state")]
    pub vm_state: String,
    #[serde(rename = "OS-EXT-STS:power_state")]
    pub power_state: u8,
    #[serde(rename = "OS-EXT-STS:task_state")]
    pub task_state: Option<String>,
    pub host_status: Option<HostStatus>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum HostStatus {
    /// An operator has forced the service down, which is their word that the host is fenced.
    Down,
    /// The host is silent, which a broken message queue also causes.
    Unknown,
    #[serde(other)]
    Other,
}

/// Flattens the addresses into one list. A map for each server would take half of a listing's memory.
fn flattened<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, ServerAddress)>, D::Error> {
    let networks: BTreeMap<String, Vec<_>> = or_default(deserializer)?;
    let mut all = Vec::with_capacity(networks.values().map(Vec::len).sum());
    for (network, addresses) in networks {
        all.extend(addresses.into_iter().map(|address| (network.clone(), address)));
    }
    Ok(all)
}

/// A server's flavor has an ID before 2.47, and a name from then on.
#[derive(Default, Deserialize)]
pub struct Flavor {
    #[serde(default, deserialize_with = "scalar")]
    pub id: Option<String>,
    #[serde(alias = "original_name")]
    pub name: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct ServerAddress {
    #[serde(default, deserialize_with = "scalar")]
    pub addr: Option<IpAddr>,
    #[serde(rename = "OS-EXT-IPS:type")]
    pub kind: Option<String>,
}

fn call<'a>(operation: &'static str, path: &'a [&'a str]) -> CatalogCall<'a> {
    CatalogCall { operation, service: CatalogService::Compute, path, query: &[], microversion: None }
}

impl OpenStackApi {
    /// Asks with the newest microversion that the cloud takes, and returns that too.
    async fn negotiate<'a>(&self, call: CatalogCall<'a>) -> Result<(CatalogCall<'a>, Answer), CloudError> {
        loop {
            let at = self.microversion.load(Ordering::Relaxed);
            let call = CatalogCall { microversion: MICROVERSIONS.get(at).copied(), ..call };
            let answer = self.get(call).await?;
            if answer.status != StatusCode::NOT_ACCEPTABLE || at + 1 >= MICROVERSIONS.len() {
                return Ok((call, answer));
            }
            self.microversion.store(at + 1, Ordering::Relaxed);
        }
    }

    /// Lists with no filter or limit, as Nova otherwise leaves out the servers of a cell that is down.
    pub async fn servers(&self, gaps: &mut Vec<Finding>) -> Result<Vec<NovaServer>, CloudError> {
        let (call, first) = self.negotiate(call("list_servers", &["servers", "detail"])).await?;
        self.list(call, "servers", Some(first), gaps).await
    }

    /// `None` only if Nova itself says that the server does not exist. A proxy's 404 is an error.
    pub async fn server(&self, id: &str) -> Result<Option<NovaServer>, CloudError> {
        let path = ["servers", id];
        let (_, answer) = self.negotiate(call("get_server", &path)).await?;
        if Fault::is_item_missing(&answer) {
            return Ok(None);
        }
        body::<OneServer>(&answer).map(|one| Some(one.server))
    }

    pub async fn server_state(&self, id: &str) -> Result<ServerState, CloudError> {
        #[derive(Deserialize)]
        struct One {
            server: ServerState,
        }
        body(&self.negotiate(call("get_server", &["servers", id])).await?.1).map(|One { server }| server)
    }

    pub async fn switch_server(&self, id: &str, is_on: bool) -> Result<(), WriteError> {
        let (operation, action) =
            if is_on { ("start_server", "os-start") } else { ("stop_server", "os-stop") };
        let with_body = |request: RequestBuilder| request.json(&json!({action: null}));
        let answer = self.send(Method::POST, call(operation, &["servers", id, "action"]), with_body).await?;
        let refusal = |fix| WriteError::Refused(Reason::because(error(&answer).detail, fix));
        match answer.status {
            StatusCode::ACCEPTED => Ok(()),
            StatusCode::FORBIDDEN if Fault::of(&answer).is_some() => {
                Err(refusal("give the user the role member"))
            }
            StatusCode::CONFLICT => {
                Err(refusal("unlock the server, or let its task end; Kubemoor tries again"))
            }
            _ => Err(error(&answer).into()),
        }
    }

    /// Reads with the base microversion, as newer ones do not show a server's flavor ID.
    pub async fn flavor_id_of(&self, server: &str) -> Result<Option<String>, CloudError> {
        body::<OneServer>(&self.get(call("get_server", &["servers", server])).await?)
            .map(|one| one.server.flavor.id)
    }

    pub async fn flavor_name(&self, id: &str) -> Result<Option<String>, CloudError> {
        #[derive(Deserialize)]
        struct One {
            flavor: Flavor,
        }
        let answer = self.get(call("get_flavor", &["flavors", id])).await?;
        if answer.status == StatusCode::NOT_FOUND {
            Ok(None)
        } else {
            body::<One>(&answer).map(|one| one.flavor.name)
        }
    }

    pub async fn flavors(&self) -> Result<Vec<Flavor>, CloudError> {
        self.list(call("list_flavors", &["flavors", "detail"]), "flavors", None, &mut Vec::new()).await
    }

    pub async fn zones(&self) -> Result<Vec<String>, CloudError> {
        self.zones_of(CatalogService::Compute).await
    }

    /// Nova and Cinder list their zones alike.
    pub async fn zones_of(&self, service: CatalogService) -> Result<Vec<String>, CloudError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Zones {
            availability_zone_info: Vec<Zone>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Zone {
            zone_name: String,
        }
        let zones: Zones =
            body(&self.get(CatalogCall::new(service, "list_zones", &["os-availability-zone"])).await?)?;
        Ok(zones.availability_zone_info.into_iter().map(|zone| zone.zone_name).collect())
    }
}

#[derive(Deserialize)]
struct OneServer {
    server: NovaServer,
}
