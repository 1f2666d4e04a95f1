//! The bodies of writes to Octavia and Neutron.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use kubemoor_support::request_fields;
use serde::Serialize;

use super::ResourceKind;

/// The fields of an object to create or update. It serialises as the whole body, such as `{"pool": {…}}`.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fields {
    #[serde(rename = "loadbalancer")]
    Balancer(Box<BalancerFields>),
    Listener(Box<ListenerFields>),
    Pool(Box<PoolFields>),
    #[serde(rename = "healthmonitor")]
    Monitor(Box<MonitorFields>),
    FloatingIp(Box<FloatingIpFields>),
    #[serde(rename = "security_group")]
    SecurityGroup(Box<SecurityGroupFields>),
    #[serde(rename = "security_group_rule")]
    Rule(Box<RuleFields>),
}

macro_rules! kinds {
    ($($kind:ident($fields:ty)),*) => {
        impl Fields {
            pub fn kind(&self) -> ResourceKind {
                match self {
                    $(Self::$kind(_) => ResourceKind::$kind,)*
                }
            }
        }

        $(impl From<$fields> for Fields {
            fn from(fields: $fields) -> Self {
                Self::$kind(Box::new(fields))
            }
        })*
    };
}

kinds!(
    Balancer(BalancerFields),
    Listener(ListenerFields),
    Pool(PoolFields),
    Monitor(MonitorFields),
    FloatingIp(FloatingIpFields),
    SecurityGroup(SecurityGroupFields),
    Rule(RuleFields)
);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SessionPersistence {
    SourceIp,
}

request_fields! {
    pub struct BalancerFields {
        name: String,
        description: String,
        provider: String,
        tags: Vec<String>,
        flavor_id: String,
        availability_zone: String,
        vip_address: IpAddr,
        vip_port_id: String,
        vip_subnet_id: String,
        vip_network_id: String,
        additional_vips: Vec<VipFields>,
        listeners: Vec<ListenerFields>,
    }

    pub struct VipFields {
        subnet_id: String,
        ip_address: IpAddr,
    }

    pub struct ListenerFields {
        loadbalancer_id: String,
        name: String,
        tags: Vec<String>,
        admin_state_up: bool,
        protocol: &'static str,
        protocol_port: u16,
        connection_limit: i64,
        timeout_client_data: u32,
        timeout_member_data: u32,
        timeout_member_connect: u32,
        timeout_tcp_inspect: u32,
        allowed_cidrs: Vec<IpNet>,
        default_tls_container_ref: String,
        insert_headers: BTreeMap<String, String>,
        default_pool: PoolFields,
    }

    pub struct PoolFields {
        listener_id: String,
        name: String,
        tags: Vec<String>,
        protocol: &'static str,
        lb_algorithm: &'static str,
        session_persistence: Option<SessionPersistence>,
        healthmonitor: MonitorFields,
    }

    pub struct MonitorFields {
        pool_id: String,
        name: String,
        #[serde(rename = "type")]
        kind: &'static str,
        delay: u32,
        timeout: u32,
        max_retries: u32,
        max_retries_down: u32,
        url_path: &'static str,
        http_method: &'static str,
        expected_codes: &'static str,
    }

    pub struct MemberFields {
        name: String,
        address: IpAddr,
        protocol_port: u16,
        subnet_id: String,
        monitor_port: Option<u16>,
        monitor_address: String,
        weight: u32,
        backup: bool,
        admin_state_up: bool,
    }

    pub struct FloatingIpFields {
        description: String,
        floating_network_id: String,
        subnet_id: String,
        floating_ip_address: IpAddr,
        port_id: Option<String>,
        fixed_ip_address: IpAddr,
    }

    pub struct SecurityGroupFields {
        name: String,
        description: String,
    }

    pub struct RuleFields {
        security_group_id: String,
        direction: &'static str,
        ethertype: String,
        protocol: String,
        port_range_min: u16,
        port_range_max: u16,
        remote_ip_prefix: IpNet,
    }
}

impl ListenerFields {
    /// In the order of [`Listener::DEFAULT_TIMEOUTS`](super::octavia::Listener::DEFAULT_TIMEOUTS).
    pub fn timeouts_mut(&mut self) -> [&mut Option<u32>; 4] {
        [
            &mut self.timeout_client_data,
            &mut self.timeout_member_data,
            &mut self.timeout_member_connect,
            &mut self.timeout_tcp_inspect,
        ]
    }
}
