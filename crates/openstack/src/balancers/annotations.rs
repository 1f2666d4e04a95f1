//! The Service annotations, and the options that they fill in over the config's defaults.

use std::net::IpAddr;

use kubemoor_core::cluster::Requirement;
use kubemoor_core::cluster::Service;
use kubemoor_core::keys;
use kubemoor_support::annotations::{Annotation, Faults, Table, boolean, invalid, list, parsed, text};

use super::marks;
use crate::config::syntax::{self, NamePattern, TagFilter, count, id, retries};
use crate::config::{AddressPlacement, Balancing, MonitorTiming};

pub(super) const ID: &str = "loadbalancer.openstack.org/load-balancer-id";
pub(super) const ADDRESS: &str = "loadbalancer.openstack.org/load-balancer-address";
pub(super) const INTERNAL: &str = "service.beta.kubernetes.io/openstack-internal-load-balancer";
/// In the order of `Listener::TIMEOUTS`.
pub(super) const TIMEOUTS: [&str; 4] =
    ["timeout-client-data", "timeout-member-data", "timeout-member-connect", "timeout-tcp-inspect"];
/// For these annotations an empty value overrides the config. For the others it means unset, as templates write it.
const MAY_BE_EMPTY: [&str; 2] = ["/default-tls-container-ref", "/node-selector"];

/// What one Service asks for. `None` leaves the choice to the config, the provider or the planner.
#[derive(Clone, Debug)]
pub(super) struct OctaviaOptions {
    pub is_internal: bool,
    pub class: Option<String>,
    /// Only what the annotations set, without the class or the config.
    pub placement: AddressPlacement,
    pub port_id: Option<String>,
    pub keeps_floating_ip: bool,
    pub flavor_id: Option<String>,
    pub zone: Option<String>,
    pub method: Option<&'static str>,
    pub connection_limit: i64,
    /// In the order of `Listener::TIMEOUTS`.
    pub timeouts: [Option<u32>; 4],
    /// The pools' protocol: `PROXY` or `PROXYV2`.
    pub proxy: Option<&'static str>,
    pub forwards_client_address: bool,
    pub certificate: Option<String>,
    pub has_monitor: Option<bool>,
    pub monitor: MonitorTiming,
    pub node_selector: Vec<Requirement>,
    pub hostname: Option<String>,
    pub balancer_id: Option<String>,
    /// The address that was last published.
    pub address: Option<IpAddr>,
    pub balancer_tags: Vec<String>,
    pub listener_tags: Vec<String>,
    pub pool_tags: Vec<String>,
    pub deletes_any_balancer: bool,
}

impl OctaviaOptions {
    /// Reads the options. An invalid value leaves its default in place, and is reported in the faults.
    pub fn of(service: &Service, config: &Balancing) -> (Self, Faults) {
        let mut options = Self {
            is_internal: config.is_internal,
            class: None,
            placement: AddressPlacement::default(),
            port_id: None,
            keeps_floating_ip: false,
            flavor_id: None,
            zone: None,
            method: config.method,
            connection_limit: -1,
            timeouts: [None; 4],
            proxy: None,
            forwards_client_address: false,
            certificate: config.certificate.clone(),
            has_monitor: None,
            monitor: config.monitor,
            node_selector: config.node_selector.clone(),
            hostname: None,
            balancer_id: None,
            address: None,
            balancer_tags: Vec::new(),
            listener_tags: Vec::new(),
            pool_tags: Vec::new(),
            deletes_any_balancer: false,
        };
        let says_something = |(key, value): &(&String, &String)| {
            !value.trim().is_empty() || MAY_BE_EMPTY.iter().any(|name| key.ends_with(name))
        };
        let mut faults = TABLE.read(service.annotations.iter().filter(says_something), &mut options);
        if options.proxy.is_some() && options.forwards_client_address {
            let finding = invalid("annotations proxy-protocol and x-forwarded-for are both on", "remove one");
            faults.hold(&["proxy-protocol", "x-forwarded-for"], finding);
        }
        (options, faults)
    }
}

/// Parses a boolean that drops an address or breaks connections when it is turned on. Only `true` in lower case turns
/// it on: the Go controller reads `True` as false, so a Service may have run with that for years.
fn switch(value: &str) -> Result<bool, &'static str> {
    boolean(value)
        .ok()
        .filter(|&is_on| !is_on || value == "true")
        .ok_or("expected true or false, in lower case")
}

fn proxy(value: &str) -> Result<Option<&'static str>, &'static str> {
    match (value, switch(value)) {
        ("v1", _) | (_, Ok(true)) => Ok(Some("PROXY")),
        ("v2", _) => Ok(Some("PROXYV2")),
        (_, Ok(false)) => Ok(None),
        _ => Err("expected true, false, v1 or v2, in lower case"),
    }
}

fn limit(value: &str) -> Result<i64, &'static str> {
    if value == "-1" { Ok(-1) } else { count(value).map(i64::from) }
}

fn tags(value: &str) -> Result<Vec<String>, &'static str> {
    let tags = list(value);
    if tags.iter().any(|tag| marks::is_reserved(tag) || tag.len() > 255) {
        Err("expected tags of at most 255 bytes, none of them a mark of ownership")
    } else {
        Ok(tags)
    }
}

const fn row(
    name: &'static str,
    example: &'static str,
    effect: &'static str,
    set: fn(&mut OctaviaOptions, &str) -> Result<(), &'static str>,
) -> Annotation<OctaviaOptions> {
    Annotation { name, example, effect, set }
}

#[rustfmt::skip]
pub(super) const TABLE: Table<OctaviaOptions> = Table {
    prefix: "loadbalancer.openstack.org/",
    rows: &[
        row(INTERNAL, "true",
            "No floating IP. It can be switched later, but cannot undo `internal-lb`",
            |o, v| switch(v).map(|v| o.is_internal |= v)),
        row("class", "dmz",
            "Uses that `[LoadBalancerClass]`. Unrelated to `spec.loadBalancerClass`",
            |o, v| parsed(v, "").map(|v| o.class = Some(v))),
        row("subnet-id", "5b5b5b5b-0000-4000-8000-000000000002",
            "The subnet of the VIP. *Creation*",
            |o, v| id(v).map(|v| o.placement.subnet_id = Some(v))),
        row("network-id", "4e4e4e4e-0000-4000-8000-000000000002",
            "The network of the VIP. *Creation*",
            |o, v| id(v).map(|v| o.placement.network_id = Some(v))),
        row("port-id", "90909090-0000-4000-8000-000000000009",
            "An existing port for the VIP, in place of the two above. *Creation*",
            |o, v| id(v).map(|v| o.port_id = Some(v))),
        row("member-subnet-id", "5b5b5b5b-0000-4000-8000-000000000002",
            "The subnet of new members. Default: the config's `subnet-id`, else the VIP's",
            |o, v| id(v).map(|v| o.placement.member_subnet_id = Some(v))),
        row("floating-network-id", "4e4e4e4e-0000-4000-8000-0000000000e2",
            "The network of a new floating IP. Default: the only external network",
            |o, v| id(v).map(|v| o.placement.floating_network_id = Some(v))),
        row("floating-subnet-id", "5b5b5b5b-0000-4000-8000-0000000000e2",
            "Its subnet. Beats the next two",
            |o, v| id(v).map(|v| o.placement.floating_subnet_id = Some(v))),
        row("floating-subnet", "dmz-*",
            "Its subnet by name: a glob, or a regular expression after `~`. A leading `!` negates. Matches are tried in turn",
            |o, v| NamePattern::parse(v).map(|v| o.placement.floating_subnet_name = Some(v))),
        row("floating-subnet-tags", "dmz,edge",
            "Its subnet by tags: any of them; after `&` all, after `!` not all, after `!&` none",
            |o, v| TagFilter::parse(v).map(|v| o.placement.floating_subnet_tags = Some(v))),
        row("keep-floatingip", "true",
            "The floating IP is detached where it would be deleted. A value that cannot be read also keeps it",
            |o, v| { o.keeps_floating_ip = boolean(v) != Ok(false); boolean(v).map(drop) }),
        row("flavor-id", "f1f1f1f1-0000-4000-8000-000000000001",
            "Octavia's flavor, not Nova's. *Creation*",
            |o, v| id(v).map(|v| o.flavor_id = Some(v))),
        row("availability-zone", "east",
            "Octavia's zone, not Nova's. *Creation*",
            |o, v| parsed(v, "").map(|v| o.zone = Some(v))),
        row("lb-method", "LEAST_CONNECTIONS",
            "The pools' algorithm: also `ROUND_ROBIN`, `SOURCE_IP` or `SOURCE_IP_PORT`",
            |o, v| syntax::method(v).map(|v| o.method = Some(v))),
        row("connection-limit", "1000",
            "Connections for each listener. Default: -1, any number",
            |o, v| limit(v).map(|v| o.connection_limit = v)),
        row("timeout-client-data", "60000",
            "Milliseconds that a client may be silent. Default: 50000",
            |o, v| count(v).map(|v| o.timeouts[0] = Some(v))),
        row("timeout-member-data", "60000",
            "Milliseconds that a member may be silent. Default: 50000",
            |o, v| count(v).map(|v| o.timeouts[1] = Some(v))),
        row("timeout-member-connect", "2000",
            "Milliseconds to connect to a member. Default: 5000",
            |o, v| count(v).map(|v| o.timeouts[2] = Some(v))),
        row("timeout-tcp-inspect", "100",
            "Milliseconds to wait for content to inspect. Default: 0",
            |o, v| count(v).map(|v| o.timeouts[3] = Some(v))),
        row("proxy-protocol", "v2",
            "PROXY protocol towards the members of TCP ports; `true` is `v1`. A change makes the pools anew",
            |o, v| proxy(v).map(|v| o.proxy = v)),
        row("x-forwarded-for", "true",
            "TCP ports become HTTP, and add that header. Not with `proxy-protocol`",
            |o, v| switch(v).map(|v| o.forwards_client_address = v)),
        row("default-tls-container-ref", "https://barbican.example/v1/containers/ce57",
            "Every TCP port ends TLS with this container or secret. Empty turns the config's off",
            |o, v| { o.certificate = text(v); Ok(()) }),
        row("enable-health-monitor", "true",
            "Health monitors. Default: `create-monitor`, and on under `externalTrafficPolicy: Local`",
            |o, v| boolean(v).map(|v| o.has_monitor = Some(v))),
        row("health-monitor-delay", "10",
            "Seconds between checks",
            |o, v| count(v).map(|v| o.monitor.delay = v)),
        row("health-monitor-timeout", "2",
            "Seconds to wait for an answer",
            |o, v| count(v).map(|v| o.monitor.timeout = v)),
        row("health-monitor-max-retries", "2",
            "Successes that make a member healthy, from 1 to 10",
            |o, v| retries(v).map(|v| o.monitor.max_retries = v)),
        row("health-monitor-max-retries-down", "5",
            "Failures that make it unhealthy, from 1 to 10",
            |o, v| retries(v).map(|v| o.monitor.max_retries_down = v)),
        row("node-selector", "env=prod,edge",
            "Only Nodes with all these labels are members. A bare key only has to exist",
            |o, v| syntax::node_selector(v).map(|v| o.node_selector = v)),
        row("hostname", "shop.example",
            "The status has only this name",
            |o, v| syntax::host_name(v).map(|v| o.hostname = Some(v))),
        row("load-balancer-id", "1b1b1b1b-0000-4000-8000-000000000002",
            "*Written*: the balancer in use. Set it to share an existing one",
            |o, v| id(v).map(|v| o.balancer_id = Some(v))),
        row("load-balancer-address", "203.0.113.9",
            "*Written*: the floating IP, else the VIP. It finds the floating IP again if the balancer is lost",
            |o, v| { o.address = v.parse().ok(); Ok(()) }),
        row("load-balancer-tags", "team-a,prod",
            "Further tags on the balancer. They are added, and never removed",
            |o, v| tags(v).map(|v| o.balancer_tags = v)),
        row("listener-tags", "team-a",
            "The same on its listeners",
            |o, v| tags(v).map(|v| o.listener_tags = v)),
        row("pool-tags", "team-a",
            "The same on its pools",
            |o, v| tags(v).map(|v| o.pool_tags = v)),
        row(keys::ADOPT, "true",
            "Takes an unmarked balancer whose members are live servers, none of them this cluster's Nodes; or a Service that another controller has served",
            |_, v| boolean(v).map(drop)),
        Annotation::TAKE_OVER,
        Annotation::FOLLOW_SPEC,
        Annotation::IGNORE_SOURCE_RANGES,
        row(keys::DELETE_BALANCER, "true",
            "A balancer that no controller named is deleted with this Service, if no other Service is on it",
            |o, v| boolean(v).map(|v| o.deletes_any_balancer = v)),
    ],
};
