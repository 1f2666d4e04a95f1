//! A cloud's route table, and the changes that can be made to it.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::cloud::CloudChange;

/// The routes of one network or router.
#[derive(Clone, Debug, Default)]
pub struct RouteTable {
    /// For messages: `network "cluster"`.
    pub title: String,
    pub routes: Vec<Route>,
    /// The range of the whole network, in a cloud whose networks have one.
    pub range: Option<IpNet>,
    /// The subnets that a next hop must be in.
    pub subnets: Vec<IpNet>,
    /// The fix to suggest for a Node that has no address in `subnets`.
    pub skip_advice: &'static str,
    /// Every port with an address in `subnets`. `None` in clouds where the inventory shows who has an address.
    pub ports: Option<Vec<RoutedPort>>,
    /// The IDs of the instances in `subnets`. If the inventory lacks one, it cannot prove that a next hop is gone.
    pub attached: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub destination: IpNet,
    pub next_hop: IpAddr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RoutedPort {
    pub id: String,
    pub ips: Vec<IpAddr>,
    /// The other addresses that it may send from. `None` if it may send from any.
    pub allowed: Option<Vec<IpNet>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RouteChange {
    Add(Route),
    Remove(Route),
    /// Lets a port send from a pod CIDR.
    Allow {
        port: String,
        cidr: IpNet,
    },
    Revoke {
        port: String,
        cidr: IpNet,
    },
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} via {}", self.destination, self.next_hop)
    }
}

impl RouteChange {
    pub fn describe(&self) -> CloudChange {
        match self {
            Self::Add(route) => CloudChange::add(format!("route/{route}"), format!("add route {route}")),
            Self::Remove(route) => {
                CloudChange::remove(format!("route/{route}"), format!("remove route {route}")).destructive()
            }
            Self::Allow { port, cidr } => {
                CloudChange::add(format!("port/{port}/{cidr}"), format!("allow {cidr} on port {port}"))
            }
            Self::Revoke { port, cidr } => CloudChange::remove(
                format!("port/{port}/{cidr}"),
                format!("stop allowing {cidr} on port {port}"),
            )
            .destructive(),
        }
    }
}
