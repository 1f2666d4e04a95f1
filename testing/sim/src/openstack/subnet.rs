//! Neutron's subnets, and the allocation of their addresses.

use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;
use jiff::Timestamp;

use super::Region;
use super::cidr;
use super::keystone::Caller;
use crate::ids;

/// A subnet. Its ID is its key in [`Region::subnets`], and its project is its network's.
#[derive(Clone, Debug)]
pub struct Subnet {
    /// Its name, which need not be unique.
    pub name: String,
    /// Its network.
    pub network_id: String,
    /// Its range. The first host address is the gateway's.
    pub cidr: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// Whether others have taken all of its addresses.
    pub exhausted: bool,
    /// When it was made.
    pub created: Timestamp,
}

impl Subnet {
    /// A subnet with no tags.
    pub fn new(name: &str, network_id: &str, cidr: &str) -> Self {
        Self {
            name: name.into(),
            network_id: network_id.into(),
            cidr: cidr.into(),
            tags: Vec::new(),
            exhausted: false,
            created: Timestamp::now(),
        }
    }

    /// Adds a tag.
    pub fn tag(mut self, tag: &str) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Leaves it no free address.
    pub fn exhausted(self) -> Self {
        Self { exhausted: true, ..self }
    }

    /// Whether the address is in its range.
    pub fn holds(&self, ip: &str) -> bool {
        self.range().zip(cidr::parse_or_address(ip)).is_some_and(|(range, ip)| range.contains(&ip))
    }

    pub(super) fn range(&self) -> Option<IpNet> {
        cidr::parse(&self.cidr)
    }

    pub(super) fn is_ipv6(&self) -> bool {
        is_ipv6(&self.cidr)
    }

    /// The gateway's address, then those that may be allocated.
    pub(super) fn hosts(&self) -> Option<impl DoubleEndedIterator<Item = IpAddr> + use<>> {
        self.range().map(cidr::hosts)
    }

    pub(super) fn gateway(&self) -> Option<String> {
        Some(self.hosts()?.next()?.to_string())
    }
}

/// For an address or a CIDR.
pub(super) fn is_ipv6(text: &str) -> bool {
    text.contains(':')
}

/// Why a subnet gave no address. Octavia passes on Neutron's words.
pub(super) struct NoAddress {
    pub status: u16,
    pub kind: &'static str,
    pub message: String,
}

impl Region {
    /// Adds a subnet and returns its new ID.
    pub fn add_subnet(&mut self, subnet: Subnet) -> String {
        let id = ids::uuid();
        self.subnets.insert(id.clone(), subnet);
        id
    }

    /// The ID of the network's subnet that holds the address.
    pub fn subnet_holding(&self, network_id: &str, ip: &str) -> Option<&str> {
        self.subnets_of(network_id).find(|(_, subnet)| subnet.holds(ip)).map(|(id, _)| id.as_str())
    }

    pub(super) fn subnets_of(&self, network_id: &str) -> impl Iterator<Item = (&String, &Subnet)> {
        self.subnets.iter().filter(move |(_, subnet)| subnet.network_id == network_id)
    }

    pub(super) fn shows_subnet(&self, subnet: &Subnet, caller: &Caller) -> bool {
        self.networks.get(&subnet.network_id).is_some_and(|network| {
            let is_public = network.shared || (network.external && self.neutron.external_subnets_visible);
            is_public || caller.may_read(&network.project_id)
        })
    }

    /// Adds a /24 or a /64 around an address that no subnet of the network holds.
    pub(super) fn cover(&mut self, network_id: &str, ip: &str) {
        if self.subnet_holding(network_id, ip).is_none()
            && let Some(range) = cidr::parse(&format!("{ip}/{}", if is_ipv6(ip) { 64 } else { 24 }))
        {
            self.add_subnet(Subnet::new("", network_id, &range.trunc().to_string()));
        }
    }

    /// The wanted address, or else the highest free one: tests give low ones to servers made later.
    pub(super) fn free_address(&self, subnet: &Subnet, wanted: Option<&str>) -> Result<String, NoAddress> {
        let network_id = &subnet.network_id;
        let ports = self.ports.all().values().filter(|port| port.network_id == *network_id);
        let floating = self.floating_ips.values().filter(|floating| floating.network_id == *network_id);
        let taken = ports.flat_map(|port| &port.fixed_ips).chain(floating.map(|floating| &floating.address));
        let taken: HashSet<IpAddr> = taken.filter_map(|ip| ip.parse().ok()).collect();
        let is_free = |ip: &IpAddr| !subnet.exhausted && !taken.contains(ip);

        let Some(wanted) = wanted else {
            let highest = subnet.hosts().and_then(|mut hosts| {
                hosts.next();
                hosts.rfind(is_free)
            });
            return highest.map(|ip| ip.to_string()).ok_or_else(|| NoAddress {
                status: 409,
                kind: "IpAddressGenerationFailure",
                message: format!("No more IP addresses available on network {network_id}."),
            });
        };
        match wanted.parse().ok().filter(|_| subnet.holds(wanted)) {
            Some(ip) if is_free(&ip) => Ok(ip.to_string()),
            Some(_) => Err(NoAddress {
                status: 409,
                kind: "IpAddressAlreadyAllocated",
                message: format!(
                    "IP address {wanted} already allocated in subnet {}",
                    self.subnet_holding(network_id, wanted).unwrap_or_default()
                ),
            }),
            None => Err(NoAddress {
                status: 400,
                kind: "InvalidIpForSubnet",
                message: format!("IP address {wanted} is not a valid IP for the specified subnet."),
            }),
        }
    }
}
