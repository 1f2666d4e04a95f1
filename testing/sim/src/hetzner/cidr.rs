//! IPv4 ranges as Hetzner reads them.

use std::net::Ipv4Addr;

use ipnet::{Ipv4AddrRange, Ipv4Net};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cidr(Ipv4Net);

impl Cidr {
    pub const EVERYTHING: Self = Self(Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0));

    /// A range in CIDR notation, with no host bits set.
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().filter(|range: &Ipv4Net| *range == range.trunc()).map(Self)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        self.0.contains(&address)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0.contains(&other.0) || other.0.contains(&self.0)
    }

    /// No range reaches from one private block to another.
    pub fn is_private(self) -> bool {
        self.0.network().is_private() && self.0.broadcast().is_private()
    }

    /// The address that a gateway takes.
    pub fn first_host(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0.network().to_bits() | 1)
    }

    /// All addresses but the network's and the broadcast address.
    pub fn hosts(self) -> impl Iterator<Item = Ipv4Addr> {
        Ipv4AddrRange::new(self.0.network(), self.0.broadcast())
            .filter(move |&address| self.has_host(address))
    }

    pub fn has_host(self, address: Ipv4Addr) -> bool {
        self.0.network() < address && address < self.0.broadcast()
    }
}
