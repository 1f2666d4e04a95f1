//! The clouds that can be measured on.

use std::fmt;
use std::time::Duration;

use kubemoor_sim::Options;
use kubemoor_testbed::Peer;

pub const LATENCY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Cloud {
    Proxmox,
    #[value(alias = "hetzner")]
    Hcloud,
    Openstack,
}

impl Cloud {
    /// The Go controller for this cloud.
    pub fn peer(self) -> Peer {
        match self {
            Self::Proxmox => Peer::Proxmox,
            Self::Hcloud => Peer::Hcloud,
            Self::Openstack => Peer::Openstack,
        }
    }

    pub fn has_balancers(self) -> bool {
        self != Self::Proxmox
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Proxmox => "Proxmox",
            Self::Hcloud => "Hetzner",
            Self::Openstack => "OpenStack",
        })
    }
}

pub fn options() -> Options {
    Options { latency: LATENCY, ..Options::default() }
}
