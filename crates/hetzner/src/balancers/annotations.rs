//! The table of annotations. A test checks that the copy in `docs/reference/hetzner-load-balancers.md` matches it.

use std::num::NonZeroU16;

use ipnet::Ipv4Net;
use kubemoor_core::keys;
use kubemoor_support::annotations::{Annotation, Table, boolean, one_of, parsed};

use super::options::BalancerOptions;
use super::selector;
use super::values::{domains, host, name, protocol, seconds, some_list, status_codes, unless_empty, word};

pub(super) const PORT_PREFIX: &str = "kubemoor.dev/port-";

/// What follows `HCLOUD_LOAD_BALANCERS_`, and the annotation whose default it sets.
const VARIABLES: [(&str, &str); 13] = [
    ("LOCATION", "location"),
    ("NETWORK_ZONE", "network-zone"),
    ("TYPE", "type"),
    ("ALGORITHM_TYPE", "algorithm-type"),
    ("USE_PRIVATE_IP", "use-private-ip"),
    ("DISABLE_PRIVATE_INGRESS", "disable-private-ingress"),
    ("DISABLE_IPV6", "ipv6-disabled"),
    ("DISABLE_PUBLIC_NETWORK", "disable-public-network"),
    ("PRIVATE_SUBNET_IP_RANGE", "private-subnet-ip-range"),
    ("USES_PROXYPROTOCOL", "uses-proxyprotocol"),
    ("HEALTH_CHECK_INTERVAL", "health-check-interval"),
    ("HEALTH_CHECK_TIMEOUT", "health-check-timeout"),
    ("HEALTH_CHECK_RETRIES", "health-check-retries"),
];

pub(crate) fn variables() -> impl Iterator<Item = (String, &'static Annotation<BalancerOptions>)> {
    VARIABLES.into_iter().filter_map(|(suffix, name)| {
        Some((format!("HCLOUD_LOAD_BALANCERS_{suffix}"), TABLE.rows.iter().find(|row| row.name == name)?))
    })
}

/// The annotations that can also be set for a single port.
pub(super) fn port_rows() -> impl Iterator<Item = &'static Annotation<BalancerOptions>> {
    TABLE.rows.iter().skip_while(|row| row.name != "protocol").take_while(|row| row.name != keys::ADOPT)
}

pub(super) static TABLE: Table<BalancerOptions> =
    Table { prefix: "load-balancer.hetzner.cloud/", rows: ROWS };

const ROWS: &[Annotation<BalancerOptions>] = &[
    Annotation {
        name: "name",
        example: "web",
        effect: "The name to create, adopt or rename to. Default: `a` and the Service's UID",
        set: |o, v| name(v).map(|v| o.name = v),
    },
    Annotation {
        name: "type",
        example: "lb21",
        effect: "Changed in place. A new balancer is an `lb11` by default",
        set: |o, v| word(v).map(|v| o.kind = v),
    },
    Annotation {
        name: "location",
        example: "hel1",
        effect: "Only at creation. Wins over a zone; an empty value cancels the variable",
        set: |o, v| word(v).map(|v| o.location = v),
    },
    Annotation {
        name: "network-zone",
        example: "us-east",
        effect: "Only at creation. A new balancer needs this or a location",
        set: |o, v| word(v).map(|v| o.network_zone = v),
    },
    Annotation {
        name: "algorithm-type",
        example: "least_connections",
        effect: "Or `round_robin`",
        set: |o, v| {
            one_of(v, &["round_robin", "least_connections"], "expected round_robin or least_connections")
                .map(|v| o.algorithm = Some(v))
        },
    },
    Annotation {
        name: "hostname",
        example: "lb.example.com",
        effect: "The status holds only this name",
        set: |o, v| host(v).map(|v| o.hostname = v),
    },
    Annotation {
        name: "ipv6-disabled",
        example: "true",
        effect: "Leaves the IPv6 address out of the status",
        set: |o, v| boolean(v).map(|v| o.hides_ipv6 = v),
    },
    Annotation {
        name: "disable-private-ingress",
        example: "true",
        effect: "Leaves the private address out of the status, as IPVS needs",
        set: |o, v| boolean(v).map(|v| o.hides_private_ip = v),
    },
    Annotation {
        name: "disable-public-network",
        example: "true",
        effect: "Switches the public interface off. Needs `use-private-ip`",
        set: |o, v| boolean(v).map(|v| o.is_private_only = Some(v)),
    },
    Annotation {
        name: "use-private-ip",
        example: "true",
        effect: "Reaches the targets through `HCLOUD_NETWORK`",
        set: |o, v| boolean(v).map(|v| o.uses_private_ips = v),
    },
    Annotation {
        name: "private-ipv4",
        example: "10.0.1.5",
        effect: "The balancer's address in the network. A change drops private targets for a moment",
        set: |o, v| unless_empty(v, "expected an IPv4 address").map(|v| o.private_ip = v),
    },
    Annotation {
        name: "private-subnet-ip-range",
        example: "10.0.1.0/24",
        effect: "The subnet to attach to. Only when attaching",
        set: |o, v| {
            unless_empty::<Ipv4Net>(v, "expected an IPv4 CIDR")
                .map(|v| o.private_subnet = v.map(|net| net.trunc()))
        },
    },
    Annotation {
        name: "ipv4-rdns",
        example: "lb.example.com",
        effect: "The PTR record of the IPv4 address",
        set: |o, v| host(v).map(|v| o.ipv4_ptr = v),
    },
    Annotation {
        name: "ipv6-rdns",
        example: "lb.example.com",
        effect: "The PTR record of the IPv6 address",
        set: |o, v| host(v).map(|v| o.ipv6_ptr = v),
    },
    Annotation {
        name: "node-selector",
        example: "tier in (edge)",
        effect: "Only Nodes that match this label selector are targets",
        set: |o, v| {
            selector::parse(v)
                .map(|v| o.node_selector = v)
                .ok_or("expected a label selector, as for kubectl -l")
        },
    },
    Annotation {
        name: "http-managed-certificate-name",
        example: "web",
        effect: "Default: `ccm-managed-certificate-` and the UID. A name that is taken gets a number",
        set: |o, v| name(v).map(|v| o.certificate_name = v),
    },
    Annotation {
        name: "http-managed-certificate-domains",
        example: "example.com,*.example.com",
        effect: "Must be in Hetzner DNS. A change orders a new certificate",
        set: |o, v| domains(v).map(|v| o.certificate_domains = v),
    },
    Annotation {
        name: "http-managed-certificate-acme-staging",
        example: "true",
        effect: "Orders from the staging CA. For Hetzner's own use",
        set: |o, v| boolean(if v.is_empty() { "false" } else { v }).map(|v| o.uses_staging_ca = v),
    },
    Annotation {
        name: "protocol",
        example: "http",
        effect: "`tcp` (the default), `http` or `https`",
        set: |o, v| protocol(v).map(|v| o.listener.protocol = Some(v)),
    },
    Annotation {
        name: "uses-proxyprotocol",
        example: "true",
        effect: "Speaks the PROXY protocol to the targets, and sets `ipMode: Proxy`",
        set: |o, v| boolean(v).map(|v| o.listener.uses_proxy_protocol = Some(v)),
    },
    Annotation {
        name: "certificate-type",
        example: "managed",
        effect: "Or `uploaded`, the default",
        set: |o, v| {
            one_of(v, &["managed", "uploaded", ""], "expected managed or uploaded")
                .map(|v| o.listener.has_managed_certificate = v == "managed")
        },
    },
    Annotation {
        name: "http-certificates",
        example: "shop,4711",
        effect: "Names or IDs of certificates, unless the type is `managed`",
        set: |o, v| some_list(v).map(|v| o.listener.certificates = v),
    },
    Annotation {
        name: "http-redirect-http",
        example: "true",
        effect: "Redirects port 80 to this `https` port; port 80 then has no listener of its own",
        set: |o, v| boolean(v).map(|v| o.listener.redirects_http = Some(v)),
    },
    Annotation {
        name: "http-sticky-sessions",
        example: "true",
        effect: "Ties a client to a target with a cookie",
        set: |o, v| boolean(v).map(|v| o.listener.is_sticky = Some(v)),
    },
    Annotation {
        name: "http-cookie-name",
        example: "SESSION",
        effect: "That cookie's name",
        set: |o, v| word(v).map(|v| o.listener.cookie_name = v),
    },
    Annotation {
        name: "http-cookie-lifetime",
        example: "1h",
        effect: "That cookie's lifetime",
        set: |o, v| {
            seconds(v, 30..=86_400, "expected a duration from 30s to 24h")
                .map(|v| o.listener.cookie_lifetime = v)
        },
    },
    Annotation {
        name: "http-timeout-idle",
        example: "2m",
        effect: "When an idle connection is closed",
        set: |o, v| {
            seconds(v, 30..=300, "expected a duration from 30s to 5m").map(|v| o.listener.idle_timeout = v)
        },
    },
    Annotation {
        name: "health-check-protocol",
        example: "https",
        effect: "`tcp`, `http` or `https`",
        set: |o, v| protocol(v).map(|v| o.listener.check.protocol = Some(v)),
    },
    Annotation {
        name: "health-check-port",
        example: "8080",
        effect: "Default: the node port",
        set: |o, v| {
            parsed::<NonZeroU16>(v, "expected a port number").map(|v| o.listener.check.port = Some(v.get()))
        },
    },
    Annotation {
        name: "health-check-interval",
        example: "20s",
        effect: "The time between two checks",
        set: |o, v| {
            seconds(v, 3..=60, "expected a duration from 3s to 60s").map(|v| o.listener.check.interval = v)
        },
    },
    Annotation {
        name: "health-check-timeout",
        example: "5s",
        effect: "How long a check may take",
        set: |o, v| {
            seconds(v, 1..=60, "expected a duration from 1s to 60s").map(|v| o.listener.check.timeout = v)
        },
    },
    Annotation {
        name: "health-check-retries",
        example: "2",
        effect: "How many checks change a target's health",
        set: |o, v| {
            v.parse()
                .ok()
                .filter(|count| (1..=5).contains(count))
                .map(|v| o.listener.check.retries = Some(v))
                .ok_or("expected a number from 1 to 5")
        },
    },
    Annotation {
        name: "health-check-http-domain",
        example: "example.com",
        effect: "The `Host` header of an HTTP check",
        set: |o, v| word(v).map(|v| o.listener.check.domain = v),
    },
    Annotation {
        name: "health-check-http-path",
        example: "/ready",
        effect: "The path of an HTTP check",
        set: |o, v| word(v).map(|v| o.listener.check.path = v),
    },
    Annotation {
        name: "health-check-http-validate-certificate",
        example: "true",
        effect: "Despite its name: checks over HTTPS",
        set: |o, v| boolean(v).map(|v| o.listener.check.uses_tls = Some(v)),
    },
    Annotation {
        name: "http-status-codes",
        example: "2??,401",
        effect: "The statuses that pass an HTTP check",
        set: |o, v| status_codes(v).map(|v| o.listener.check.status_codes = Some(v)),
    },
    Annotation {
        name: keys::ADOPT,
        example: "true",
        effect: "Takes an unmarked balancer even though none of its targets is a Node, or a Service that another controller has served",
        set: |_, v| boolean(v).map(drop),
    },
    Annotation::TAKE_OVER,
    Annotation::FOLLOW_SPEC,
    Annotation::IGNORE_SOURCE_RANGES,
    Annotation {
        name: keys::DELETE_BALANCER,
        example: "true",
        effect: "Deletes a balancer with the Service even though no controller made it",
        set: |o, v| boolean(v).map(|v| o.deletes_adopted = v),
    },
    Annotation {
        name: "kubemoor.dev/keep-foreign",
        example: "true",
        effect: "Leaves listeners and targets that Kubemoor did not add. Default: on if no controller made the balancer. If you set it, the balancer also stays for as long as it has such listeners",
        set: |o, v| {
            // A deletion goes ahead despite bad values, so a bad value counts as true and foreign parts are kept.
            o.keeps_foreign = Some(boolean(v) != Ok(false));
            boolean(v).map(drop)
        },
    },
    Annotation {
        name: "id",
        example: "1",
        effect: "Accepted and ignored, as by the Go controller",
        set: |_, _| Ok(()),
    },
    Annotation { name: "ipv4", example: "192.0.2.1", effect: "The same", set: |_, _| Ok(()) },
    Annotation { name: "ipv6", example: "2001:db8::1", effect: "The same", set: |_, _| Ok(()) },
];
