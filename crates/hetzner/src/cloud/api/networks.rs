use std::net::IpAddr;

use ipnet::IpNet;
use kubemoor_core::cloud::CloudError;
use kubemoor_core::routes::Route;
use kubemoor_support::lenient::{or_default, scalar};
use serde::Deserialize;

use super::HcloudApi;
use super::errors::{body, is_not_found};

#[derive(Debug, Deserialize)]
pub(crate) struct HcloudNetwork {
    pub id: u64,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, deserialize_with = "scalar")]
    pub ip_range: Option<IpNet>,
    #[serde(default, deserialize_with = "or_default")]
    pub servers: Vec<u64>,
    #[serde(default, deserialize_with = "or_default")]
    subnets: Vec<HcloudSubnet>,
    #[serde(default, deserialize_with = "or_default")]
    routes: Vec<WireRoute>,
}

#[derive(Debug, Deserialize)]
struct HcloudSubnet {
    #[serde(rename = "type", default, deserialize_with = "or_default")]
    kind: String,
    #[serde(default, deserialize_with = "scalar")]
    ip_range: Option<IpNet>,
    #[serde(default, deserialize_with = "scalar")]
    gateway: Option<IpAddr>,
}

#[derive(Debug, Deserialize)]
struct WireRoute {
    #[serde(default, deserialize_with = "scalar")]
    destination: Option<IpNet>,
    #[serde(default, deserialize_with = "scalar")]
    gateway: Option<IpAddr>,
}

impl HcloudNetwork {
    /// The subnets that servers and load balancers can be in. A vSwitch subnet cannot hold a route's gateway.
    pub fn cloud_subnets(&self) -> impl Iterator<Item = IpNet> {
        self.subnets.iter().filter(|subnet| subnet.kind != "vswitch").filter_map(|subnet| subnet.ip_range)
    }

    pub fn gateways(&self) -> impl Iterator<Item = IpAddr> {
        self.subnets.iter().filter_map(|subnet| subnet.gateway)
    }

    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.routes
            .iter()
            .filter_map(|route| Some(Route { destination: route.destination?, next_hop: route.gateway? }))
    }
}

impl HcloudApi {
    /// A number is tried as an ID, then as a name.
    pub async fn find_network(&self, id_or_name: &str) -> Result<Option<HcloudNetwork>, CloudError> {
        #[derive(Deserialize)]
        struct One {
            network: HcloudNetwork,
        }
        #[derive(Deserialize)]
        struct Many {
            networks: Vec<HcloudNetwork>,
        }
        if id_or_name.parse::<u64>().is_ok() {
            let answer = self.get("get_network", &["networks", id_or_name], &[]).await?;
            if !is_not_found(&answer) {
                return body::<One>(&answer).map(|one| Some(one.network));
            }
        }
        let answer = self.get("list_networks", &["networks"], &[("name", id_or_name)]).await?;
        body::<Many>(&answer).map(|many| many.networks.into_iter().next())
    }
}
