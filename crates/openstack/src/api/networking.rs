//! What load balancers and routes need of Neutron.

use std::net::IpAddr;

use ipnet::IpNet;
use kubemoor_core::cloud::CloudError;
use kubemoor_core::cluster::Family;
use kubemoor_support::lenient::{or_default, scalar, tight};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{CatalogCall, CatalogService, Fault, OpenStackApi, object_in};

type Query<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct SecuredPort {
    pub id: String,
    #[serde(deserialize_with = "or_default")]
    pub network_id: String,
    #[serde(deserialize_with = "or_default")]
    pub device_id: String,
    #[serde(deserialize_with = "or_default")]
    pub device_owner: String,
    #[serde(deserialize_with = "tight")]
    pub fixed_ips: Vec<PortFixedIp>,
    #[serde(deserialize_with = "tight")]
    pub security_groups: Vec<String>,
    port_security_enabled: Option<bool>,
    allowed_address_pairs: Option<Vec<Value>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct PortFixedIp {
    pub ip_address: IpAddr,
    #[serde(default, deserialize_with = "or_default")]
    pub subnet_id: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NeutronSubnet {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    pub network_id: String,
    pub cidr: IpNet,
    #[serde(default, deserialize_with = "or_default")]
    pub tags: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ExternalNetwork {
    pub id: String,
    /// The IDs of its subnets, including those that the project cannot see.
    #[serde(default, deserialize_with = "or_default")]
    pub subnets: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FloatingIp {
    pub id: String,
    #[serde(rename = "floating_ip_address")]
    pub address: IpAddr,
    #[serde(rename = "floating_network_id")]
    pub network_id: String,
    pub port_id: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    pub description: String,
    pub revision_number: Option<u64>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SecurityGroup {
    pub id: String,
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    #[serde(default, rename = "security_group_rules", deserialize_with = "or_default")]
    pub rules: Vec<SecurityGroupRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SecurityGroupRule {
    pub id: String,
    pub direction: String,
    pub ethertype: String,
    #[serde(deserialize_with = "scalar")]
    pub protocol: Option<String>,
    pub port_range_min: Option<u16>,
    pub port_range_max: Option<u16>,
    pub remote_ip_prefix: Option<String>,
    pub remote_group_id: Option<String>,
    pub remote_address_group_id: Option<String>,
}

#[derive(Deserialize)]
pub struct WireRouter {
    #[serde(default, deserialize_with = "or_default")]
    pub name: String,
    /// `None` without the extension `extraroute`.
    pub routes: Option<Vec<Value>>,
}

/// A CIDR, or one address as a network of its own.
pub fn network_of(text: &str) -> Option<IpNet> {
    kubemoor_support::config::parse_network(text).or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

pub fn everywhere(family: Family) -> IpNet {
    if family == Family::V4 { IpNet::V4(Default::default()) } else { IpNet::V6(Default::default()) }
}

impl SecurityGroupRule {
    /// The addresses that it applies to, apart from any group that it names.
    pub fn range(&self) -> Option<IpNet> {
        match &self.remote_ip_prefix {
            Some(prefix) => network_of(prefix),
            None => Some(everywhere(if self.ethertype == "IPv6" { Family::V6 } else { Family::V4 })),
        }
    }

    /// In lower case. Neutron also takes a protocol's number.
    pub fn protocol_name(&self) -> Option<String> {
        Some(match self.protocol.as_deref()? {
            "6" => "tcp".to_owned(),
            "17" => "udp".to_owned(),
            "132" => "sctp".to_owned(),
            name => name.to_ascii_lowercase(),
        })
    }
}

impl SecuredPort {
    pub fn is_secured(&self) -> bool {
        self.port_security_enabled != Some(false)
    }

    /// The port's allowed address pairs: the other addresses that it may send from. `None` if Neutron does not
    /// restrict them.
    pub fn allowed(&self) -> Option<Vec<IpNet>> {
        let pairs = self.allowed_address_pairs.as_ref().filter(|_| self.is_secured())?;
        Some(pairs.iter().filter_map(|pair| network_of(pair["ip_address"].as_str()?)).collect())
    }

    pub fn subnet_of(&self, ip: IpAddr) -> Option<&str> {
        self.fixed_ips.iter().find(|fixed| fixed.ip_address == ip).map(|fixed| fixed.subnet_id.as_str())
    }
}

fn with_fields<'a>(query: Query<'a>, fields: &'a str) -> Vec<(&'a str, &'a str)> {
    query.iter().copied().chain(fields.split(' ').map(|field| ("fields", field))).collect()
}

impl OpenStackApi {
    pub async fn secured_ports(&self, query: Query<'_>) -> Result<Vec<SecuredPort>, CloudError> {
        let fields = "id network_id device_id device_owner fixed_ips security_groups port_security_enabled allowed_address_pairs";
        self.neutron_list("list_ports", "ports", &with_fields(query, fields)).await
    }

    pub async fn subnets(&self, query: Query<'_>) -> Result<Vec<NeutronSubnet>, CloudError> {
        self.neutron_list("list_subnets", "subnets", &with_fields(query, "id name network_id cidr tags"))
            .await
    }

    pub async fn external_networks(&self) -> Result<Vec<ExternalNetwork>, CloudError> {
        self.neutron_list(
            "list_networks",
            "networks",
            &with_fields(&[("router:external", "true")], "id subnets"),
        )
        .await
    }

    pub async fn floating_ips(&self, query: Query<'_>) -> Result<Vec<FloatingIp>, CloudError> {
        self.extension_list("list_floatingips", "floatingips", query).await
    }

    pub async fn security_groups(&self, query: Query<'_>) -> Result<Vec<SecurityGroup>, CloudError> {
        self.extension_list("list_security_groups", "security-groups", query).await
    }

    /// `None` if Neutron knows no such router.
    pub async fn router(&self, id: &str) -> Result<Option<WireRouter>, CloudError> {
        let answer =
            self.get(CatalogCall::new(CatalogService::Network, "get_router", &["routers", id])).await?;
        if Fault::is_not_found(&answer) { Ok(None) } else { object_in(&answer, "router").map(Some) }
    }

    /// Looks in the list of extensions. The 404 for a single extension is not in Neutron's error format, so it could
    /// not be told from a proxy's.
    pub async fn has_extension(&self, alias: &str) -> Result<bool, CloudError> {
        let extensions: Vec<Value> = self.neutron_list("get_extension", "extensions", &[]).await?;
        Ok(extensions.iter().any(|extension| extension["alias"] == alias))
    }

    async fn neutron_list<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        collection: &str,
        query: Query<'_>,
    ) -> Result<Vec<T>, CloudError> {
        self.whole_list(
            CatalogCall::new(CatalogService::Network, operation, &[collection]).query(query),
            collection,
            None,
        )
        .await
    }

    /// Lists a collection that belongs to a Neutron extension. The list is empty if the extension is missing.
    async fn extension_list<T: DeserializeOwned>(
        &self,
        operation: &'static str,
        path: &str,
        query: Query<'_>,
    ) -> Result<Vec<T>, CloudError> {
        let segments = [path];
        let call = CatalogCall::new(CatalogService::Network, operation, &segments).query(query);
        match self.get(call).await? {
            answer if Fault::is_not_found(&answer) => Ok(Vec::new()),
            answer => self.whole_list(call, &path.replace('-', "_"), Some(answer)).await,
        }
    }
}
