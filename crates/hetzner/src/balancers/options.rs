//! What a Service asks of its load balancer. `None` keeps what the balancer has.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kubemoor_core::cluster::Requirement;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BalancerOptions {
    pub name: Option<String>,
    pub kind: Option<String>,
    pub location: Option<String>,
    pub network_zone: Option<String>,
    pub algorithm: Option<&'static str>,
    pub hostname: Option<String>,
    pub hides_ipv6: bool,
    pub hides_private_ip: bool,
    pub is_private_only: Option<bool>,
    pub uses_private_ips: bool,
    pub private_ip: Option<Ipv4Addr>,
    pub private_subnet: Option<Ipv4Net>,
    pub ipv4_ptr: Option<String>,
    pub ipv6_ptr: Option<String>,
    pub node_selector: Vec<Requirement>,
    pub certificate_name: Option<String>,
    /// In lower case, and sorted.
    pub certificate_domains: Vec<String>,
    pub uses_staging_ca: bool,
    pub deletes_adopted: bool,
    pub keeps_foreign: Option<bool>,
    pub listener: ListenerOptions,
}

/// The options that may differ from port to port. Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ListenerOptions {
    pub protocol: Option<&'static str>,
    pub uses_proxy_protocol: Option<bool>,
    pub cookie_name: Option<String>,
    pub cookie_lifetime: Option<u64>,
    pub idle_timeout: Option<u64>,
    pub is_sticky: Option<bool>,
    pub redirects_http: Option<bool>,
    pub has_managed_certificate: bool,
    /// IDs or names.
    pub certificates: Vec<String>,
    pub check: CheckOptions,
    /// The annotations whose values are bad, for this port.
    pub held: Vec<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct CheckOptions {
    pub protocol: Option<&'static str>,
    pub port: Option<u16>,
    pub interval: Option<u64>,
    pub timeout: Option<u64>,
    pub retries: Option<u64>,
    pub domain: Option<String>,
    pub path: Option<String>,
    pub uses_tls: Option<bool>,
    pub status_codes: Option<Vec<String>>,
}

impl CheckOptions {
    pub fn has_http_settings(&self) -> bool {
        self.domain.is_some() || self.path.is_some() || self.status_codes.is_some()
    }
}

impl ListenerOptions {
    pub fn holds(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.held.contains(name))
    }
}
