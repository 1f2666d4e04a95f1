//! Ranges of addresses as Neutron reads them.

use std::net::IpAddr;

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange};

/// Keeps the host bits.
pub(super) fn parse(text: &str) -> Option<IpNet> {
    text.parse().ok()
}

/// Also takes a lone address, as a range of one.
pub(super) fn parse_or_address(text: &str) -> Option<IpNet> {
    parse(text).or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// All but the first address and the last, in either family and at any length.
pub(super) fn hosts(range: IpNet) -> IpAddrRange {
    let mut all: IpAddrRange = match range {
        IpNet::V4(range) => Ipv4AddrRange::new(range.network(), range.broadcast()).into(),
        IpNet::V6(range) => range.hosts().into(),
    };
    all.next();
    all.next_back();
    all
}
