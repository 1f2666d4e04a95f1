use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

/// The `type` of a Node address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AddressKind {
    Hostname,
    InternalIp,
    ExternalIp,
    Other(String),
}

impl AddressKind {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Hostname => "Hostname",
            Self::InternalIp => "InternalIP",
            Self::ExternalIp => "ExternalIP",
            Self::Other(name) => name,
        }
    }
}

impl From<String> for AddressKind {
    fn from(name: String) -> Self {
        [Self::Hostname, Self::InternalIp, Self::ExternalIp]
            .into_iter()
            .find(|kind| kind.as_str() == name)
            .unwrap_or(Self::Other(name))
    }
}

/// An entry of a Node's `status.addresses`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub kind: AddressKind,
    pub value: String,
}

impl Address {
    pub fn hostname(name: &str) -> Self {
        Self { kind: AddressKind::Hostname, value: name.to_owned() }
    }

    pub fn internal(ip: IpAddr) -> Self {
        Self { kind: AddressKind::InternalIp, value: ip.to_string() }
    }

    pub fn external(ip: IpAddr) -> Self {
        Self { kind: AddressKind::ExternalIp, value: ip.to_string() }
    }

    /// A Node may be named after an IP, so a host name never counts as one.
    pub fn ip(&self) -> Option<IpAddr> {
        let is_ip = matches!(self.kind, AddressKind::InternalIp | AddressKind::ExternalIp);
        self.value.parse().ok().filter(|_| is_ip)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.as_str(), self.value)
    }
}

/// Appends `address` unless the list has it under the same type.
pub fn push_unique(addresses: &mut Vec<Address>, address: Address) {
    if !addresses.contains(&address) {
        addresses.push(address);
    }
}

/// Sorts addresses by the first of `networks` that contains them, then by IP. The rest follow, in their own order.
pub fn sort_by_networks(addresses: &mut [Address], networks: &[IpNet]) {
    addresses.sort_by_cached_key(|address| {
        let ip = address.ip();
        let rank = ip.and_then(|ip| networks.iter().position(|network| network.contains(&ip)));
        (rank.unwrap_or(usize::MAX), rank.and(ip))
    });
}

/// The list as the API server stores it after a patch: grouped by type, with the types in order of first appearance.
pub(crate) fn grouped_by_kind(addresses: &[Address]) -> Vec<Address> {
    let mut grouped = addresses.to_vec();
    grouped.sort_by_key(|address| addresses.iter().position(|first| first.kind == address.kind));
    grouped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorting_ranks_by_network_then_number_and_leaves_the_rest_in_order() {
        let ip = |text: &str| Address::internal(text.parse().unwrap());
        let mut addresses = [
            Address::hostname("a"),
            ip("203.0.113.9"),
            ip("192.0.2.10"),
            ip("203.0.113.1"),
            ip("192.0.2.9"),
            ip("2001:db8::1"),
        ];
        sort_by_networks(
            &mut addresses,
            &["2001:db8::/32".parse().unwrap(), "192.0.2.0/24".parse().unwrap()],
        );
        assert_eq!(
            addresses.map(|address| address.value),
            ["2001:db8::1", "192.0.2.9", "192.0.2.10", "a", "203.0.113.9", "203.0.113.1"]
        );
    }
}
