//! Identifiers that look random, never repeat in a process, and are the same on every run.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU64, Ordering};

/// A number that no earlier call returned.
pub(crate) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// `length` hexadecimal digits that depend only on `value`.
pub(crate) fn digest(value: &impl Hash, length: usize) -> String {
    let mut hasher = DefaultHasher::new();
    let mut digits = String::new();
    while digits.len() < length {
        value.hash(&mut hasher);
        digits += &format!("{:016x}", hasher.finish());
    }
    digits.truncate(length);
    digits
}

pub(crate) fn hex(length: usize) -> String {
    digest(&serial(), length)
}

pub(crate) fn uuid() -> String {
    uuid_of(&serial())
}

/// A UUID that depends only on `value`.
pub(crate) fn uuid_of(value: &impl Hash) -> String {
    let d = digest(value, 30);
    format!("{}-{}-4{}-a{}-{}", &d[..8], &d[8..12], &d[12..15], &d[15..18], &d[18..])
}

/// A MAC address under a vendor's three-octet prefix.
pub(crate) fn mac(prefix: &str) -> String {
    let [.., a, b, c] = serial().to_be_bytes();
    format!("{prefix}:{a:02x}:{b:02x}:{c:02x}")
}

/// The address of seeded instance `n` on a public network, in 198.18.0.0/16.
pub(crate) fn public_ip(n: u16) -> String {
    nth_ip(Ipv4Addr::new(198, 18, 0, 0), n)
}

/// The address of seeded instance `n` on a private network, in 198.19.0.0/16.
pub(crate) fn private_ip(n: u16) -> String {
    nth_ip(Ipv4Addr::new(198, 19, 0, 0), n)
}

fn nth_ip(network: Ipv4Addr, n: u16) -> String {
    // The first address of a network is its gateway's.
    Ipv4Addr::from_bits(network.to_bits() + u32::from(n.saturating_add(1))).to_string()
}

/// An address of 198.18.0.0/16, which is set aside for tests. They repeat after 65,536 calls.
pub(crate) fn benchmark_ip() -> String {
    static NEXT: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let [high, low] = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed).to_be_bytes();
    format!("198.18.{high}.{low}")
}
