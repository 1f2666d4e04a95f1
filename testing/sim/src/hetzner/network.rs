//! A private network, with its subnets and routes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use jiff::Timestamp;

use super::cidr::Cidr;

/// A private network. Its ID is its key in [`Project::networks`](super::Project::networks).
#[derive(Clone, Debug)]
pub struct Network {
    /// Its name.
    pub name: String,
    /// Its range, in CIDR notation.
    pub ip_range: String,
    /// Its subnets.
    pub subnets: Vec<Subnet>,
    /// Its routes, oldest first.
    pub routes: Vec<Route>,
    /// How many routes it may have; 100.
    pub max_routes: usize,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was made.
    pub created: Timestamp,
}

/// A part of a network's range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    /// Its range, in CIDR notation.
    pub ip_range: String,
    /// Its network zone, such as `eu-central`.
    pub network_zone: String,
    /// The Robot vSwitch that it leads to. With none, its type is `cloud`.
    pub vswitch_id: Option<u64>,
}

/// A route. It has no ID, name or label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    /// A range in CIDR notation.
    pub destination: String,
    /// The next hop.
    pub gateway: String,
}

impl Network {
    /// A network that one `cloud` subnet fills, with no routes or labels.
    pub fn new(name: &str, ip_range: &str) -> Self {
        Self {
            name: name.into(),
            ip_range: ip_range.into(),
            subnets: vec![Subnet::cloud(ip_range)],
            routes: Vec::new(),
            max_routes: 100,
            labels: BTreeMap::new(),
            created: Timestamp::now(),
        }
    }

    /// Replaces its subnets.
    pub fn subnets(self, subnets: impl IntoIterator<Item = Subnet>) -> Self {
        Self { subnets: subnets.into_iter().collect(), ..self }
    }

    /// Adds a route.
    pub fn route(mut self, destination: &str, gateway: &str) -> Self {
        self.routes.push(Route::new(destination, gateway));
        self
    }

    pub(super) fn gateway(&self) -> Option<Ipv4Addr> {
        Cidr::parse(&self.ip_range).map(Cidr::first_host)
    }

    pub(super) fn subnet_of(&self, address: Ipv4Addr) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.range().is_some_and(|range| range.contains(address)))
    }

    pub(super) fn is_behind_vswitch(&self, address: Ipv4Addr) -> bool {
        self.subnet_of(address).is_some_and(|subnet| subnet.vswitch_id.is_some())
    }
}

impl Subnet {
    /// A subnet for servers and load balancers in `eu-central`.
    pub fn cloud(ip_range: &str) -> Self {
        Self { ip_range: ip_range.into(), network_zone: "eu-central".into(), vswitch_id: None }
    }

    /// A subnet for Robot servers.
    pub fn vswitch(ip_range: &str) -> Self {
        Self { vswitch_id: Some(40_001), ..Self::cloud(ip_range) }
    }

    /// Sets its network zone.
    pub fn in_zone(self, network_zone: &str) -> Self {
        Self { network_zone: network_zone.into(), ..self }
    }

    pub(super) fn range(&self) -> Option<Cidr> {
        Cidr::parse(&self.ip_range)
    }
}

impl Route {
    /// A route to `destination` by way of `gateway`.
    pub fn new(destination: &str, gateway: &str) -> Self {
        Self { destination: destination.into(), gateway: gateway.into() }
    }
}
