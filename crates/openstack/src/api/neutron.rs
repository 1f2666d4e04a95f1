//! Ports and networks, as far as they give a Node its addresses.

use std::net::IpAddr;

use kubemoor_core::Finding;
use kubemoor_core::cloud::CloudError;
use kubemoor_support::lenient::{or_default, scalar, tight};
use serde::Deserialize;

use super::{CatalogCall, CatalogService, OpenStackApi};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServerPort {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub device_id: String,
    #[serde(deserialize_with = "or_default")]
    pub network_id: String,
    #[serde(deserialize_with = "or_default")]
    pub status: String,
    #[serde(deserialize_with = "tight")]
    fixed_ips: Vec<FixedIp>,
    trunk_details: Option<Trunk>,
}

#[derive(Deserialize)]
struct FixedIp {
    #[serde(default, deserialize_with = "scalar")]
    ip_address: Option<IpAddr>,
}

#[derive(Deserialize)]
struct Trunk {
    #[serde(default, deserialize_with = "or_default")]
    sub_ports: Vec<SubPort>,
}

#[derive(Deserialize)]
struct SubPort {
    port_id: String,
}

#[derive(Deserialize)]
pub struct NeutronNetwork {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
}

impl ServerPort {
    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        self.fixed_ips.iter().filter_map(|fixed| fixed.ip_address)
    }

    pub fn sub_port_ids(&self) -> impl Iterator<Item = &str> {
        self.trunk_details.iter().flat_map(|trunk| &trunk.sub_ports).map(|sub_port| sub_port.port_id.as_str())
    }
}

fn call<'a>(
    operation: &'static str,
    path: &'a [&'a str],
    query: &'a [(&'a str, &'a str)],
) -> CatalogCall<'a> {
    CatalogCall { operation, service: CatalogService::Network, path, query, microversion: None }
}

impl OpenStackApi {
    pub async fn ports(
        &self,
        project: Option<&str>,
        gaps: &mut Vec<Finding>,
    ) -> Result<Vec<ServerPort>, CloudError> {
        let fields = ["id", "device_id", "network_id", "status", "fixed_ips", "trunk_details"]
            .map(|field| ("fields", field));
        let query: Vec<_> =
            fields.into_iter().chain(project.map(|project| ("project_id", project))).collect();
        self.list(call("list_ports", &["ports"], &query), "ports", None, gaps).await
    }

    pub async fn networks(&self, gaps: &mut Vec<Finding>) -> Result<Vec<NeutronNetwork>, CloudError> {
        self.list(
            call("list_networks", &["networks"], &[("fields", "id"), ("fields", "name")]),
            "networks",
            None,
            gaps,
        )
        .await
    }
}
