//! An Octavia load balancer, and the listeners, pools, members and monitors that it holds.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::PROJECT_ID;
use super::provisioning::{ACTIVE, Change, NO_MONITOR, ONLINE};
use crate::ids;

/// What every Octavia object has.
#[derive(Clone, Debug)]
pub struct Meta {
    /// Its ID.
    pub id: String,
    /// Its name, which need not be unique.
    pub name: String,
    /// Its description. Members and monitors do not show one.
    pub description: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// `admin_state_up`.
    pub enabled: bool,
    /// `ACTIVE`, `ERROR`, `PENDING_CREATE`, `PENDING_UPDATE` or `PENDING_DELETE`.
    pub provisioning_status: String,
    /// `ONLINE`, `OFFLINE`, `DEGRADED`, `ERROR` or `NO_MONITOR`.
    pub operating_status: String,
    /// When it was made. Lists begin with the oldest.
    pub created: Timestamp,
    /// When a change to it last ended; none while it is being made.
    pub updated: Option<Timestamp>,
}

impl Meta {
    fn new(name: &str) -> Self {
        let now = Timestamp::now();
        Self {
            id: ids::uuid(),
            name: name.into(),
            description: String::new(),
            tags: Vec::new(),
            enabled: true,
            provisioning_status: ACTIVE.into(),
            operating_status: ONLINE.into(),
            created: now,
            updated: Some(now),
        }
    }
}

/// A load balancer. [`Region::add_balancer`](super::Region::add_balancer) gives it its port.
#[derive(Clone, Debug)]
pub struct LoadBalancer {
    /// Its ID, name, tags and status.
    pub meta: Meta,
    /// The project that owns it and all that it holds.
    pub project_id: String,
    /// Its provider.
    pub provider: String,
    /// Its first address.
    pub vip: Vip,
    /// Its addresses on other subnets of the same network.
    pub additional_vips: Vec<Vip>,
    /// Its flavor.
    pub flavor_id: Option<String>,
    /// Its availability zone.
    pub zone: Option<String>,
    /// Its listeners.
    pub listeners: Vec<Listener>,
    /// Its pools, whether or not a listener uses them.
    pub pools: Vec<Pool>,
    pub(super) change: Option<Change>,
}

/// An address of a balancer.
#[derive(Clone, Debug, Default)]
pub struct Vip {
    /// Its subnet.
    pub subnet_id: String,
    /// The address; empty until one is allocated.
    pub address: String,
    /// The Neutron port that holds it; empty until one is made.
    pub port_id: String,
}

impl LoadBalancer {
    /// An active, empty `amphora` balancer of the default project.
    pub fn new(name: &str, subnet_id: &str) -> Self {
        Self {
            meta: Meta::new(name),
            project_id: PROJECT_ID.into(),
            provider: "amphora".into(),
            vip: Vip { subnet_id: subnet_id.into(), ..Vip::default() },
            additional_vips: Vec::new(),
            flavor_id: None,
            zone: None,
            listeners: Vec::new(),
            pools: Vec::new(),
            change: None,
        }
    }

    /// Gives it to another project.
    pub fn project(self, project_id: &str) -> Self {
        Self { project_id: project_id.into(), ..self }
    }

    /// Sets its provider.
    pub fn provider(self, provider: &str) -> Self {
        Self { provider: provider.into(), ..self }
    }

    /// Chooses its address.
    pub fn address(mut self, address: &str) -> Self {
        self.vip.address = address.into();
        self
    }

    /// Sets its description.
    pub fn description(mut self, description: &str) -> Self {
        self.meta.description = description.into();
        self
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: &str) -> Self {
        self.meta.tags.push(tag.into());
        self
    }

    /// Adds a listener with its default pool.
    pub fn listener(mut self, listener: Listener, pool: Pool) -> Self {
        self.listeners.push(Listener { default_pool_id: Some(pool.meta.id.clone()), ..listener });
        self.pools.push(pool);
        self
    }

    /// The default pool of the first listener on that port.
    pub fn pool_on(&self, port: u16) -> Option<&Pool> {
        let id = self.listeners.iter().find(|listener| listener.port == port)?.default_pool_id.as_ref()?;
        self.pools.iter().find(|pool| pool.meta.id == *id)
    }

    pub(super) fn vips(&self) -> impl Iterator<Item = &Vip> {
        [&self.vip].into_iter().chain(&self.additional_vips)
    }

    pub(super) fn is_ovn(&self) -> bool {
        self.provider == "ovn"
    }

    /// None if a test has removed the pool.
    pub(super) fn default_pool(&self, listener: &Listener) -> Option<&Pool> {
        self.pools.iter().find(|pool| listener.default_pool_id.as_ref() == Some(&pool.meta.id))
    }

    pub(super) fn listeners_of(&self, pool: &Pool) -> impl Iterator<Item = &Listener> {
        self.listeners.iter().filter(move |listener| listener.default_pool_id.as_ref() == Some(&pool.meta.id))
    }
}

/// A listener. Timeouts are in milliseconds.
#[derive(Clone, Debug)]
pub struct Listener {
    /// Its ID, name, tags and status.
    pub meta: Meta,
    /// `TCP`, `UDP`, `SCTP`, `HTTP`, `HTTPS` or `TERMINATED_HTTPS`.
    pub protocol: String,
    /// Its port.
    pub port: u16,
    /// The pool that gets its traffic.
    pub default_pool_id: Option<String>,
    /// How many connections it takes; -1 for any number.
    pub connection_limit: i64,
    /// Who may connect. Empty is shown as null, and allows all.
    pub allowed_cidrs: Vec<String>,
    /// The headers that it adds.
    pub insert_headers: BTreeMap<String, String>,
    /// The URL of its certificate.
    pub default_tls_container_ref: Option<String>,
    /// The URLs of its further certificates.
    pub sni_container_refs: Vec<String>,
    /// 50,000.
    pub timeout_client_data: u64,
    /// 5,000.
    pub timeout_member_connect: u64,
    /// 50,000.
    pub timeout_member_data: u64,
    /// 0.
    pub timeout_tcp_inspect: u64,
}

impl Listener {
    /// A listener with Octavia's defaults.
    pub fn new(name: &str, protocol: &str, port: u16) -> Self {
        Self {
            meta: Meta::new(name),
            protocol: protocol.into(),
            port,
            default_pool_id: None,
            connection_limit: -1,
            allowed_cidrs: Vec::new(),
            insert_headers: BTreeMap::new(),
            default_tls_container_ref: None,
            sni_container_refs: Vec::new(),
            timeout_client_data: 50_000,
            timeout_member_connect: 5_000,
            timeout_member_data: 50_000,
            timeout_tcp_inspect: 0,
        }
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: &str) -> Self {
        self.meta.tags.push(tag.into());
        self
    }

    /// Adds an allowed CIDR.
    pub fn allow(mut self, cidr: &str) -> Self {
        self.allowed_cidrs.push(cidr.into());
        self
    }
}

/// A pool.
#[derive(Clone, Debug)]
pub struct Pool {
    /// Its ID, name, tags and status.
    pub meta: Meta,
    /// `TCP`, `UDP`, `SCTP`, `HTTP`, `HTTPS`, `PROXY` or `PROXYV2`.
    pub protocol: String,
    /// `ROUND_ROBIN`, `LEAST_CONNECTIONS`, `SOURCE_IP` or `SOURCE_IP_PORT`.
    pub algorithm: String,
    /// The type of its session persistence, such as `SOURCE_IP`.
    pub persistence: Option<String>,
    /// Its members.
    pub members: Vec<Member>,
    /// Its health monitor.
    pub monitor: Option<Monitor>,
}

impl Pool {
    /// An empty `ROUND_ROBIN` pool.
    pub fn new(name: &str, protocol: &str) -> Self {
        Self {
            meta: Meta::new(name),
            protocol: protocol.into(),
            algorithm: "ROUND_ROBIN".into(),
            persistence: None,
            members: Vec::new(),
            monitor: None,
        }
    }

    /// Sets its algorithm.
    pub fn algorithm(self, algorithm: &str) -> Self {
        Self { algorithm: algorithm.into(), ..self }
    }

    /// Adds a member.
    pub fn member(mut self, member: Member) -> Self {
        self.members.push(member);
        self.update_health();
        self
    }

    /// Gives it a monitor.
    pub fn monitor(mut self, monitor: Monitor) -> Self {
        self.monitor = Some(monitor);
        self.update_health();
        self
    }

    /// A monitor finds every member healthy that it has not judged before.
    pub(super) fn update_health(&mut self) {
        for status in self.members.iter_mut().map(|member| &mut member.meta.operating_status) {
            if self.monitor.is_none() {
                *status = NO_MONITOR.into();
            } else if status == NO_MONITOR {
                *status = ONLINE.into();
            }
        }
    }

    /// Linux's virtual server carries these, and not HAProxy.
    pub(super) fn is_udp_or_sctp(&self) -> bool {
        matches!(self.protocol.as_str(), "UDP" | "SCTP")
    }
}

/// A member of a pool.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its ID, name, tags and status.
    pub meta: Meta,
    /// Its address.
    pub address: String,
    /// Its port.
    pub port: u16,
    /// Its subnet.
    pub subnet_id: Option<String>,
    /// Its weight; 1.
    pub weight: u16,
    /// Whether it gets traffic only when all others are down.
    pub backup: bool,
    /// The address that the monitor checks, if not its own.
    pub monitor_address: Option<String>,
    /// The port that the monitor checks, if not its own.
    pub monitor_port: Option<u16>,
}

impl Member {
    /// A member with Octavia's defaults.
    pub fn new(name: &str, address: &str, port: u16) -> Self {
        Self {
            meta: Meta { operating_status: NO_MONITOR.into(), ..Meta::new(name) },
            address: address.into(),
            port,
            subnet_id: None,
            weight: 1,
            backup: false,
            monitor_address: None,
            monitor_port: None,
        }
    }

    /// Sets its subnet.
    pub fn subnet(self, subnet_id: &str) -> Self {
        Self { subnet_id: Some(subnet_id.into()), ..self }
    }

    /// Sets the port that the monitor checks.
    pub fn monitor_port(self, port: u16) -> Self {
        Self { monitor_port: Some(port), ..self }
    }
}

/// A health monitor.
#[derive(Clone, Debug)]
pub struct Monitor {
    /// Its ID, name, tags and status.
    pub meta: Meta,
    /// Its `type`: `TCP`, `HTTP`, `UDP-CONNECT` and so on.
    pub kind: String,
    /// Seconds between checks; 5.
    pub delay: u32,
    /// Seconds to wait for an answer; 3.
    pub timeout: u32,
    /// Successes that make a member healthy; 1.
    pub max_retries: u32,
    /// Failures that make a member unhealthy; 3.
    pub max_retries_down: u32,
    /// For HTTP and HTTPS; `GET`.
    pub http_method: Option<String>,
    /// For HTTP and HTTPS; `/`.
    pub url_path: Option<String>,
    /// For HTTP and HTTPS; `200`.
    pub expected_codes: Option<String>,
    /// 1.0 or 1.1.
    pub http_version: Option<f64>,
}

impl Monitor {
    /// A monitor of that type.
    pub fn new(name: &str, kind: &str) -> Self {
        let for_http = |value: &str| matches!(kind, "HTTP" | "HTTPS").then(|| value.into());
        Self {
            meta: Meta::new(name),
            kind: kind.into(),
            delay: 5,
            timeout: 3,
            max_retries: 1,
            max_retries_down: 3,
            http_method: for_http("GET"),
            url_path: for_http("/"),
            expected_codes: for_http("200"),
            http_version: None,
        }
    }
}
