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
    /// Where a next hop may be.
    pub subnets: Vec<IpNet>,
    /// What to do about a Node with no address in those.
    pub skip_advice: &'static str,
    /// Everything that holds an address in those subnets. `None` where the inventory tells.
    pub ports: Option<Vec<RoutedPort>>,
    /// The IDs of the instances in those subnets. An inventory that lacks one proves nothing.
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
