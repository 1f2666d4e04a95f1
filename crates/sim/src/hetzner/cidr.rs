//! IPv4 ranges.

use std::net::Ipv4Addr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cidr {
    first: u32,
    last: u32,
}

const RFC_1918: [Cidr; 3] = [
    Cidr::new(Ipv4Addr::new(10, 0, 0, 0), 8),
    Cidr::new(Ipv4Addr::new(172, 16, 0, 0), 12),
    Cidr::new(Ipv4Addr::new(192, 168, 0, 0), 16),
];

impl Cidr {
    pub const EVERYTHING: Self = Self::new(Ipv4Addr::UNSPECIFIED, 0);

    const fn new(address: Ipv4Addr, prefix_length: u8) -> Self {
        let host_bits = (u32::MAX as u64 >> prefix_length) as u32;
        Self { first: address.to_bits() & !host_bits, last: address.to_bits() | host_bits }
    }

    /// A range in CIDR notation, with no host bits set.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix_length) = text.split_once('/')?;
        let address = address.parse().ok()?;
        let range = Self::new(address, prefix_length.parse().ok().filter(|&length| length <= 32)?);
        (range.first == address.to_bits()).then_some(range)
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address.to_bits())
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn is_private(self) -> bool {
        RFC_1918.iter().any(|block| block.first <= self.first && self.last <= block.last)
    }

    /// The address that a gateway takes.
    pub fn first_host(self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.first | 1)
    }

    /// All addresses but the network's and the broadcast address.
    pub fn hosts(self) -> impl Iterator<Item = Ipv4Addr> {
        (self.first.saturating_add(1)..self.last).map(Ipv4Addr::from_bits)
    }

    pub fn has_host(self, address: Ipv4Addr) -> bool {
        self.first < address.to_bits() && address.to_bits() < self.last
    }
}
