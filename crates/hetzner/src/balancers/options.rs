//! What a Service asks of its load balancer. `None` keeps what the balancer has.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use kubemoor_cloud::annotations::{invalid, unknown};
use kubemoor_cloud::config::closest;
use kubemoor_core::cluster::{Requirement, Service, ServicePort};
use kubemoor_core::{Code, Finding};

use super::annotations::{PORT_PREFIX, TABLE, port_rows};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Options {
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
    /// In lower case and in order.
    pub certificate_domains: Vec<String>,
    pub uses_staging_ca: bool,
    pub adopts: bool,
    pub deletes_adopted: bool,
    pub keeps_foreign: bool,
    pub listener: ListenerOptions,
}

/// What may differ from port to port. Times are in seconds.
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

/// The options of a Service, and of each of its ports.
pub(super) struct Wishes<'a> {
    pub options: Options,
    pub ports: Vec<(&'a ServicePort, ListenerOptions)>,
}

impl<'a> Wishes<'a> {
    pub fn read(service: &'a Service, defaults: &Options) -> (Self, Vec<Finding>) {
        let (for_ports, general): (Vec<_>, Vec<_>) =
            service.annotations.iter().partition(|(key, _)| key.starts_with(PORT_PREFIX));
        let mut options = defaults.clone();
        let mut findings = TABLE.read(general, &mut options);
        let mut ports: Vec<_> = service.spec.ports.iter().map(|port| (port, options.clone())).collect();
        findings
            .extend(for_ports.into_iter().filter_map(|(key, value)| read_for_port(key, value, &mut ports)));
        let ports = ports.into_iter().map(|(port, options)| (port, options.listener)).collect();
        let wishes = Self { options, ports };
        findings.extend(wishes.contradictions());
        (wishes, findings)
    }

    pub fn wants_managed_certificate(&self) -> bool {
        self.ports.iter().any(|(_, port)| port.has_managed_certificate && port.protocol == Some("https"))
    }

    fn contradictions(&self) -> impl Iterator<Item = Finding> {
        let options = &self.options;
        let outlasts = |check: &CheckOptions| {
            check.timeout.zip(check.interval).is_some_and(|(timeout, gap)| timeout > gap)
        };
        [
            (
                self.wants_managed_certificate() && options.certificate_domains.is_empty(),
                "a managed certificate is asked for, but no domains",
                "set http-managed-certificate-domains",
            ),
            (
                options.is_private_only == Some(true) && !options.uses_private_ips,
                "with no public interface, the load balancer cannot reach its targets' public IPs",
                "set use-private-ip to true",
            ),
            (
                self.ports.iter().any(|(_, port)| outlasts(&port.check)),
                "health-check-timeout is longer than health-check-interval",
                "shorten the timeout",
            ),
        ]
        .into_iter()
        .filter(|(holds, ..)| *holds)
        .map(|(_, message, fix)| invalid(message, fix))
    }
}

/// Reads `kubemoor.dev/port-<number or name>.<annotation>`.
fn read_for_port(key: &str, value: &str, ports: &mut [(&ServicePort, Options)]) -> Option<Finding> {
    let Some((port, name)) = key.strip_prefix(PORT_PREFIX)?.split_once('.') else {
        return Some(unknown(key, Some(format!("{key}.protocol"))));
    };
    let Some(row) = port_rows().find(|row| row.name == name) else {
        let meant = closest(name, port_rows().map(|row| row.name));
        return Some(unknown(key, meant.map(|name| format!("{PORT_PREFIX}{port}.{name}"))));
    };
    let mut named =
        ports.iter_mut().filter(|(own, _)| own.name == port || own.port.to_string() == port).peekable();
    if named.peek().is_none() {
        let message = format!("annotation {key} is ignored, as the Service has no port {port:?}");
        return Some(Finding::new(Code::AnnotationUnknown, message, "use a port's number or name"));
    }
    named.find_map(|(_, options)| row.read(key, value, options))
}
