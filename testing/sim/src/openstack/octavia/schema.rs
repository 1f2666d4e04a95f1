//! The bodies that Octavia takes. Attributes of `Any` kind are accepted and have no effect.

use crate::openstack::input::Kind::{Any, Cidr, Flag, Ip, List, Number, Object, OneOf, Text, TextMap, Uuid};
use crate::openstack::input::{Attribute, Kind, optional, required};

type Group = &'static [Attribute];

const PORT: Kind = Number(1, 65535);
const COUNT: Kind = Number(0, i32::MAX as i64);
const RETRIES: Kind = Number(1, 10);
const TIMEOUT: Kind = Number(0, 24 * 24 * 60 * 60 * 1000);

const COMMON: Group =
    &[optional("name", Text), optional("admin_state_up", Flag), optional("tags", List(&Text)).since(5)];
const DESCRIBED: Group = &[optional("description", Text)];
const OWNED: Group = &[optional("project_id", Text)];
const TLS: Group = &[
    optional("tls_ciphers", Any).since(15),
    optional("tls_versions", Any).since(17),
    optional("alpn_protocols", Any).since(20),
];

const BALANCER: Group = &[optional("vip_qos_policy_id", Any), optional("vip_sg_ids", Any).since(29)];
const ADDITIONAL_VIP: Kind =
    Object(&[&[required("subnet_id", Uuid), optional("ip_address", Ip), optional("port_id", Any)]]);
const BALANCER_FIXED: Group = &[
    optional("vip_address", Ip),
    optional("vip_port_id", Uuid),
    optional("vip_subnet_id", Uuid),
    optional("vip_network_id", Uuid),
    optional("additional_vips", List(&ADDITIONAL_VIP)).since(26),
    optional("provider", Text),
    optional("flavor_id", Uuid).since(6),
    optional("availability_zone", Text).since(14),
    optional("listeners", List(&NESTED_LISTENER)),
    optional("pools", List(&NESTED_POOL)),
];
pub(super) const CREATE_BALANCER: Kind = Object(&[COMMON, DESCRIBED, OWNED, BALANCER, BALANCER_FIXED]);
pub(super) const UPDATE_BALANCER: Kind = Object(&[COMMON, DESCRIBED, BALANCER]);

const LISTENER: Group = &[
    optional("connection_limit", Number(-1, i32::MAX as i64)),
    optional("default_pool_id", Uuid),
    optional("default_tls_container_ref", Text),
    optional("sni_container_refs", List(&Text)),
    optional("insert_headers", TextMap),
    optional("timeout_client_data", TIMEOUT).since(1),
    optional("timeout_member_connect", TIMEOUT).since(1),
    optional("timeout_member_data", TIMEOUT).since(1),
    optional("timeout_tcp_inspect", TIMEOUT).since(1),
    optional("allowed_cidrs", List(&Cidr)).since(12),
    optional("client_authentication", Any).since(8),
    optional("client_ca_tls_container_ref", Any).since(8),
    optional("client_crl_container_ref", Any).since(8),
    optional("hsts_max_age", Any).since(27),
    optional("hsts_include_subdomains", Any).since(27),
    optional("hsts_preload", Any).since(27),
];
const LISTENER_FIXED: Group = &[
    required(
        "protocol",
        OneOf(&[("TCP", 0), ("HTTP", 0), ("HTTPS", 0), ("TERMINATED_HTTPS", 0), ("UDP", 1), ("SCTP", 23)]),
    ),
    required("protocol_port", PORT),
    optional("default_pool", NESTED_POOL),
    optional("l7policies", Any),
];
const NESTED_LISTENER: Kind = Object(&[COMMON, DESCRIBED, TLS, LISTENER, LISTENER_FIXED]);
pub(super) const CREATE_LISTENER: Kind =
    Object(&[COMMON, DESCRIBED, OWNED, TLS, LISTENER, LISTENER_FIXED, &[required("loadbalancer_id", Uuid)]]);
pub(super) const UPDATE_LISTENER: Kind = Object(&[COMMON, DESCRIBED, TLS, LISTENER]);

const POOL_PROTOCOL: Kind =
    OneOf(&[("TCP", 0), ("HTTP", 0), ("HTTPS", 0), ("PROXY", 0), ("UDP", 1), ("PROXYV2", 22), ("SCTP", 23)]);
const ALGORITHM: Kind =
    OneOf(&[("ROUND_ROBIN", 0), ("LEAST_CONNECTIONS", 0), ("SOURCE_IP", 0), ("SOURCE_IP_PORT", 13)]);
const PERSISTENCE: Kind = Object(&[&[
    required("type", OneOf(&[("SOURCE_IP", 0), ("HTTP_COOKIE", 0), ("APP_COOKIE", 0)])),
    optional("cookie_name", Any),
    optional("persistence_timeout", Any),
    optional("persistence_granularity", Any),
]]);
const POOL: Group = &[
    optional("lb_algorithm", ALGORITHM),
    optional("session_persistence", PERSISTENCE),
    optional("tls_enabled", Any).since(8),
    optional("tls_container_ref", Any).since(8),
    optional("ca_tls_container_ref", Any).since(8),
    optional("crl_container_ref", Any).since(8),
];
const POOL_FIXED: Group = &[
    optional("protocol", POOL_PROTOCOL),
    optional("members", List(&NESTED_MEMBER)),
    optional("healthmonitor", NESTED_MONITOR),
];
const POOL_ALONE: Group = &[
    required("protocol", POOL_PROTOCOL),
    required("lb_algorithm", ALGORITHM),
    optional("listener_id", Uuid),
    optional("loadbalancer_id", Uuid),
];
const NESTED_POOL: Kind = Object(&[COMMON, DESCRIBED, TLS, POOL, POOL_FIXED]);
pub(super) const CREATE_POOL: Kind = Object(&[COMMON, DESCRIBED, OWNED, TLS, POOL, POOL_FIXED, POOL_ALONE]);
pub(super) const UPDATE_POOL: Kind = Object(&[COMMON, DESCRIBED, TLS, POOL]);

const MEMBER: Group = &[
    optional("weight", Number(0, 256)),
    optional("backup", Flag).since(1),
    optional("monitor_address", Ip),
    optional("monitor_port", PORT),
];
const MEMBER_FIXED: Group = &[
    required("address", Ip),
    required("protocol_port", PORT),
    optional("subnet_id", Uuid),
    optional("request_sriov", Any).since(30),
];
const NESTED_MEMBER: Kind = Object(&[COMMON, MEMBER, MEMBER_FIXED]);
pub(super) const CREATE_MEMBER: Kind = Object(&[COMMON, OWNED, MEMBER, MEMBER_FIXED]);
pub(super) const UPDATE_MEMBER: Kind = Object(&[COMMON, MEMBER]);
pub(super) const UPDATE_MEMBERS: Kind = List(&CREATE_MEMBER);

const MONITOR: Group = &[
    optional("delay", COUNT),
    optional("timeout", COUNT),
    optional("max_retries", RETRIES),
    optional("max_retries_down", RETRIES),
    optional("http_method", Text),
    optional("url_path", Text),
    optional("expected_codes", Text),
    optional("http_version", Any).since(10),
    optional("domain_name", Any).since(10),
];
const MONITOR_TYPE: Kind = OneOf(&[
    ("HTTP", 0),
    ("HTTPS", 0),
    ("PING", 0),
    ("TCP", 0),
    ("TLS-HELLO", 0),
    ("UDP-CONNECT", 1),
    ("SCTP", 23),
]);
const MONITOR_FIXED: Group = &[
    required("type", MONITOR_TYPE),
    required("delay", COUNT),
    required("timeout", COUNT),
    required("max_retries", RETRIES),
];
const NESTED_MONITOR: Kind = Object(&[COMMON, MONITOR, MONITOR_FIXED]);
pub(super) const CREATE_MONITOR: Kind =
    Object(&[COMMON, OWNED, MONITOR, MONITOR_FIXED, &[required("pool_id", Uuid)]]);
pub(super) const UPDATE_MONITOR: Kind = Object(&[COMMON, MONITOR]);
