//! Reads what a Service asks of its load balancer, from its annotations and the defaults.

use kubemoor_core::cluster::{Service, ServicePort};
use kubemoor_core::{Code, Finding};
use kubemoor_support::annotations::{Faults, invalid, unknown};
use kubemoor_support::config::closest;

use super::annotations::{PORT_PREFIX, TABLE, port_rows};
use super::options::{BalancerOptions, ListenerOptions};

impl BalancerOptions {
    /// Unsets an option whose annotation is invalid, so that the balancer keeps its current setting and does not fall
    /// back to the default from an environment variable.
    fn hold(&mut self, name: &'static str) {
        let listener = &mut self.listener;
        listener.held.extend(port_rows().any(|row| row.name == name).then_some(name));
        match name {
            "type" => self.kind = None,
            "location" | "network-zone" => (self.location, self.network_zone) = (None, None),
            "algorithm-type" => self.algorithm = None,
            "disable-public-network" => self.is_private_only = None,
            "protocol" => listener.protocol = None,
            "uses-proxyprotocol" => listener.uses_proxy_protocol = None,
            "http-redirect-http" => listener.redirects_http = None,
            "health-check-interval" => listener.check.interval = None,
            "health-check-timeout" => listener.check.timeout = None,
            "health-check-retries" => listener.check.retries = None,
            _ => {}
        }
    }
}

/// The options of a Service, and of each of its ports.
pub(super) struct DesiredBalancer<'a> {
    pub options: BalancerOptions,
    pub ports: Vec<(&'a ServicePort, ListenerOptions)>,
    pub faults: Faults,
}

impl<'a> DesiredBalancer<'a> {
    pub fn read(service: &'a Service, defaults: &BalancerOptions) -> Self {
        let (for_ports, general): (Vec<_>, Vec<_>) =
            service.annotations.iter().partition(|(key, _)| key.starts_with(PORT_PREFIX));
        let mut options = defaults.clone();
        let mut faults = TABLE.read(general, &mut options);
        for name in faults.held() {
            options.hold(name);
        }
        let mut ports: Vec<_> = service.spec.ports.iter().map(|port| (port, options.clone())).collect();
        for (key, value) in for_ports {
            faults.findings.extend(read_for_port(key, value, &mut ports));
        }
        let ports = ports.into_iter().map(|(port, options)| (port, options.listener)).collect();
        let mut desired = Self { options, ports, faults };
        desired.hold_contradictions();
        desired
    }

    pub fn wants_managed_certificate(&self) -> bool {
        self.ports.iter().any(|(_, port)| port.has_managed_certificate && port.protocol == Some("https"))
    }

    fn hold_contradictions(&mut self) {
        const DOMAINS: &str = "http-managed-certificate-domains";
        if self.wants_managed_certificate()
            && self.options.certificate_domains.is_empty()
            && !self.faults.holds(&[DOMAINS])
        {
            let finding =
                invalid("a managed certificate is asked for, but no domains", &format!("set {DOMAINS}"));
            self.faults.hold(&[DOMAINS], finding);
        }
        if self.options.is_private_only == Some(true) && !self.options.uses_private_ips {
            let message = "with no public interface, the load balancer cannot reach its targets' public IPs";
            self.faults.hold(&["disable-public-network"], invalid(message, "set use-private-ip to true"));
            self.options.is_private_only = None;
        }
        let mut outlasts = false;
        for (_, ListenerOptions { check, held, .. }) in &mut self.ports {
            if check.timeout.zip(check.interval).is_some_and(|(timeout, gap)| timeout > gap) {
                (check.timeout, check.interval, outlasts) = (None, None, true);
                held.push("health-check-timeout");
            }
        }
        if outlasts {
            let message = "health-check-timeout is longer than health-check-interval";
            self.faults.findings.push(invalid(message, "shorten the timeout"));
        }
    }
}

/// Reads `kubemoor.dev/port-<number or name>.<annotation>`.
fn read_for_port(key: &str, value: &str, ports: &mut [(&ServicePort, BalancerOptions)]) -> Option<Finding> {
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
    let mut fault = None;
    for (_, options) in named {
        fault = row.read(key, value, options);
        match fault {
            Some(_) => options.hold(row.name),
            None => options.listener.held.retain(|held| *held != row.name),
        }
    }
    fault
}
