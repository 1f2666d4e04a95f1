//! Who may read the metrics endpoint that requires no token.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    Anyone,
    /// This machine, and addresses that the internet does not route. With `hostNetwork` the port is on the server's
    /// public address too, while Prometheus comes from a pod's or a private one.
    Private,
}

impl Audience {
    pub(super) fn includes(self, peer: IpAddr, local: IpAddr) -> bool {
        let is_private = match peer.to_canonical() {
            IpAddr::V4(ip) => {
                // Shared address space and the range for benchmarks, which many clusters give to their pods.
                let is_for_pods = matches!(ip.octets(), [100, 64..=127, ..] | [198, 18..=19, ..]);
                ip.is_loopback() || ip.is_private() || ip.is_link_local() || is_for_pods
            }
            IpAddr::V6(ip) => ip.is_loopback() || ip.is_unique_local() || ip.is_unicast_link_local(),
        };
        self == Self::Anyone || is_private || peer == local
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_internet_is_kept_out() {
        let includes = |audience: Audience, peer: &str| {
            audience.includes(peer.parse().unwrap(), [203, 0, 113, 1].into())
        };
        for peer in
            ["127.0.0.1", "::1", "10.244.3.7", "::ffff:10.244.3.7", "100.96.0.9", "fd00::7", "203.0.113.1"]
        {
            assert!(includes(Audience::Private, peer), "{peer}");
        }
        for peer in ["203.0.113.2", "::ffff:203.0.113.2", "100.128.0.1", "2001:db8::7"] {
            assert!(!includes(Audience::Private, peer) && includes(Audience::Anyone, peer), "{peer}");
        }
    }
}
