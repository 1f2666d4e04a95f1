use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering;

use ipnet::Ipv6Net;
use kubemoor_core::cloud::{CloudError, Power};
use kubemoor_support::lenient::{or_default, scalar};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use super::errors::{body, is_not_found};
use super::{HcloudApi, ListedPages};

#[derive(Deserialize)]
pub(crate) struct HcloudServer {
    pub id: u64,
    pub name: String,
    #[serde(default, deserialize_with = "or_default")]
    pub status: String,
    pub server_type: Option<PricedType>,
    pub location: Option<HcloudName>,
    pub placement_group: Option<HcloudName>,
    #[serde(default, deserialize_with = "or_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "or_default")]
    pub public_net: PublicNet,
    #[serde(default, deserialize_with = "or_default")]
    pub private_net: Vec<PrivateNet>,
    #[serde(default, deserialize_with = "or_default")]
    pub volumes: Vec<u64>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct HcloudName {
    pub name: String,
}

#[derive(Deserialize)]
pub(crate) struct PricedType {
    pub name: String,
    /// Decoded only for the few servers whose price is asked.
    prices: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
pub(crate) struct ServerType {
    pub name: String,
    pub cores: u32,
    /// In GB, as is `disk`.
    pub memory: f64,
    pub disk: f64,
    pub architecture: String,
}

impl HcloudServer {
    pub fn power(&self) -> Power {
        match &*self.status {
            "running" | "migrating" => Power::Running,
            "off" => Power::Stopped,
            "unknown" => Power::Unknown,
            _ => Power::Indefinite,
        }
    }
}

impl PricedType {
    /// With tax, in the account's currency.
    pub fn monthly_price(&self, location: &str) -> Option<f64> {
        let prices: Vec<Value> = serde_json::from_str(self.prices.as_ref()?.get()).ok()?;
        prices.iter().find(|price| price["location"] == location)?["price_monthly"]["gross"]
            .as_str()?
            .parse()
            .ok()
    }
}

#[derive(Default, Deserialize)]
pub(crate) struct PublicNet {
    pub ipv4: Option<PublicIp<IpAddr>>,
    pub ipv6: Option<PublicIp<Ipv6Net>>,
}

#[derive(Deserialize)]
#[serde(bound = "T: std::str::FromStr")]
pub(crate) struct PublicIp<T> {
    #[serde(default = "Option::default", deserialize_with = "scalar")]
    pub ip: Option<T>,
}

#[derive(Deserialize)]
pub(crate) struct PrivateNet {
    pub network: u64,
    #[serde(default, deserialize_with = "scalar")]
    pub ip: Option<IpAddr>,
    #[serde(default, deserialize_with = "or_default")]
    pub alias_ips: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct ServerState {
    pub status: String,
    pub locked: bool,
}

impl HcloudApi {
    pub async fn servers(&self) -> Result<ListedPages<HcloudServer>, CloudError> {
        let listed = self.list("list_servers", "servers", None).await?;
        self.server_pages.store(listed.pages, Ordering::Relaxed);
        Ok(listed)
    }

    pub async fn servers_named(&self, name: &str) -> Result<Vec<HcloudServer>, CloudError> {
        Ok(self.list("list_servers", "servers", Some(("name", name))).await?.items)
    }

    pub async fn server_type(&self, name: &str) -> Result<Option<ServerType>, CloudError> {
        let types: Vec<ServerType> =
            self.list("list_server_types", "server_types", Some(("name", name))).await?.items;
        Ok(types.into_iter().find(|kind| kind.name.eq_ignore_ascii_case(name)))
    }

    /// `None` only if Hetzner itself says that there is no such server.
    pub async fn server(&self, id: u64) -> Result<Option<HcloudServer>, CloudError> {
        #[derive(Deserialize)]
        struct One {
            server: HcloudServer,
        }
        let answer = self.get("get_server", &["servers", &id.to_string()], &[]).await?;
        if is_not_found(&answer) { Ok(None) } else { body(&answer).map(|One { server }| Some(server)) }
    }

    pub async fn server_state(&self, id: &str) -> Result<ServerState, CloudError> {
        #[derive(Deserialize)]
        struct One {
            server: ServerState,
        }
        body(&self.get("get_server", &["servers", id], &[]).await?).map(|One { server }| server)
    }

    pub async fn has_server(&self, id: &str) -> Result<bool, CloudError> {
        #[derive(Deserialize)]
        struct One {
            server: Identified,
        }
        #[derive(Deserialize)]
        struct Identified {
            id: IgnoredAny,
        }
        let answer = self.get("get_server", &["servers", id], &[]).await?;
        if is_not_found(&answer) {
            return Ok(false);
        }
        body(&answer).map(|One { server: Identified { id: IgnoredAny } }| true)
    }
}
