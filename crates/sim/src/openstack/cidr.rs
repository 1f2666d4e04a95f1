//! A range of addresses of either family.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// An address, which may have host bits, and the length of its prefix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cidr {
    address: IpAddr,
    length: u8,
}

impl Cidr {
    pub fn parse(text: &str) -> Option<Self> {
        let (address, length) = text.split_once('/')?;
        let (address, length) = (address.parse().ok()?, length.parse().ok()?);
        (length <= width(address)).then_some(Self { address, length })
    }

    /// Also takes a lone address, as a range of one.
    pub fn parse_or_address(text: &str) -> Option<Self> {
        Self::parse(text)
            .or_else(|| text.parse().ok().map(|address| Self { address, length: width(address) }))
    }

    pub fn without_host_bits(self) -> Self {
        Self { address: self.address_of(self.first()), ..self }
    }

    pub fn contains(self, other: Self) -> bool {
        self.address.is_ipv6() == other.address.is_ipv6()
            && self.first() <= other.first()
            && other.last() <= self.last()
    }

    /// All but the first address and the last.
    pub fn hosts(self) -> impl DoubleEndedIterator<Item = IpAddr> {
        (self.first().saturating_add(1)..self.last()).map(move |bits| self.address_of(bits))
    }

    fn first(self) -> u128 {
        let bits = match self.address {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits(),
        };
        bits & !self.host_mask()
    }

    fn last(self) -> u128 {
        self.first() | self.host_mask()
    }

    fn host_mask(self) -> u128 {
        !u128::MAX.unbounded_shl((width(self.address) - self.length).into())
    }

    fn address_of(self, bits: u128) -> IpAddr {
        match self.address {
            IpAddr::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
            IpAddr::V6(_) => Ipv6Addr::from_bits(bits).into(),
        }
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}/{}", self.address, self.length)
    }
}

fn width(address: IpAddr) -> u8 {
    if address.is_ipv6() { 128 } else { 32 }
}
