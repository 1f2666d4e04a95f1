//! Proof that the holder of a Lease has exited, so that a restart with `--leader-elect=false` need not wait for the
//! Lease to expire.
//!
//! The holder keeps an abstract Unix socket open, which the kernel closes when the process exits. Such a socket is
//! visible only in its own network namespace, so the holder's identity names that namespace. A restarted container
//! stays in the same one.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// The socket is named after this many bytes from the end of the identity, which hold its UUID and `place`. The whole
/// identity could be too long for a socket name.
const NAME_BYTES: usize = 90;

pub(super) struct LeasePresence {
    /// This boot of the machine, and this network namespace.
    place: String,
    _socket: UnixDatagram,
}

impl LeasePresence {
    /// Opens the socket and appends `place` to `identity`. Without `/proc` it does nothing, and the next process has to
    /// wait for the Lease to expire.
    pub fn announce(identity: &mut String) -> Option<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let namespace = std::fs::metadata("/proc/self/ns/net").ok()?.ino();
        let place = format!("_{}-{namespace}", boot.get(..18)?);
        let _socket = UnixDatagram::bind_addr(&address(&format!("{identity}{place}"))?).ok()?;
        identity.push_str(&place);
        Some(Self { place, _socket })
    }

    pub fn has_ended(&self, holder: &str) -> bool {
        let probe = || UnixDatagram::unbound().ok()?.connect_addr(&address(holder)?).err();
        holder.ends_with(&self.place)
            && probe().is_some_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    }
}

fn address(identity: &str) -> Option<SocketAddr> {
    let end = &identity.as_bytes()[identity.len().saturating_sub(NAME_BYTES)..];
    SocketAddr::from_abstract_name([b"kubemoor/", end].concat()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_holder_that_was_here_and_is_gone_has_ended() {
        let [mut first, mut second] =
            ["first", "second"].map(|name| format!("{name}_{}", std::process::id()));
        let (holder, successor) =
            (LeasePresence::announce(&mut first), LeasePresence::announce(&mut second).unwrap());
        assert!(!successor.has_ended(&first));
        drop(holder);
        assert!(successor.has_ended(&first) && !successor.has_ended("elsewhere_1_another-place"));
    }
}
