//! The members of Octavia's pools. A cluster has one for each Node in each pool, so they are kept small.

use std::net::IpAddr;
use std::ops::Deref;
use std::sync::Arc;

use kubemoor_core::Uuid;
use kubemoor_core::cloud::CloudError;
use kubemoor_support::lenient::or_default;
use serde::Deserialize;

use super::{CatalogCall, CatalogService, Fault, OpenStackApi};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WireMember")]
pub struct Member {
    pub id: Uuid,
    pub protocol_port: u16,
    pub monitor_port: Option<u16>,
    pub provisioning_status: MemberStatus,
    pub operating_status: MemberStatus,
    pub host: Arc<MemberHost>,
}

/// The fields that a Node's members in different pools normally have in common.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct MemberHost {
    pub name: String,
    pub address: IpAddr,
    pub subnet_id: Option<String>,
    pub monitor_address: Option<String>,
    pub weight: Option<u32>,
    pub backup: Option<bool>,
    pub admin_state_up: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MemberStatus {
    Online,
    Error,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
struct WireMember {
    id: String,
    #[serde(default, deserialize_with = "or_default")]
    name: String,
    address: IpAddr,
    protocol_port: u16,
    subnet_id: Option<String>,
    monitor_port: Option<u16>,
    monitor_address: Option<String>,
    weight: Option<u32>,
    backup: Option<bool>,
    admin_state_up: Option<bool>,
    #[serde(default, deserialize_with = "or_default")]
    provisioning_status: MemberStatus,
    #[serde(default, deserialize_with = "or_default")]
    operating_status: MemberStatus,
}

impl TryFrom<WireMember> for Member {
    type Error = &'static str;

    fn try_from(wire: WireMember) -> Result<Self, Self::Error> {
        let WireMember { name, address, subnet_id, monitor_address, weight, backup, admin_state_up, .. } =
            wire;
        Ok(Self {
            id: Uuid::parse(&wire.id).ok_or("its ID is no UUID")?,
            protocol_port: wire.protocol_port,
            monitor_port: wire.monitor_port,
            provisioning_status: wire.provisioning_status,
            operating_status: wire.operating_status,
            host: Arc::new(MemberHost {
                name,
                address,
                subnet_id,
                monitor_address,
                weight,
                backup,
                admin_state_up,
            }),
        })
    }
}

impl Deref for Member {
    type Target = MemberHost;

    fn deref(&self) -> &MemberHost {
        &self.host
    }
}

impl OpenStackApi {
    /// The list is empty if the pool has been deleted since it was listed.
    pub async fn members(&self, pool: &str) -> Result<Vec<Member>, CloudError> {
        let path = ["lbaas", "pools", pool, "members"];
        let call = CatalogCall::new(CatalogService::LoadBalancer, "list_members", &path);
        match self.get(call).await? {
            answer if Fault::is_not_found(&answer) => Ok(Vec::new()),
            answer => self.whole_list(call, "members", Some(answer)).await,
        }
    }
}
