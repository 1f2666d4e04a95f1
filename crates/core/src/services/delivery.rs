//! How a balancer's traffic reaches the Nodes, and the firewalls on its way.

use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::cluster::Protocol;

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub ports: Vec<DeliveredPort>,
    pub sender: Sender,
}

#[derive(Clone, Copy, Debug)]
pub struct DeliveredPort {
    /// The Service's port.
    pub port: u16,
    pub protocol: Protocol,
    pub node_port: u16,
    /// The Nodes' port that the health check goes to, if there is a check.
    pub checked_port: Option<u16>,
    pub speaks_proxy: bool,
}

/// Where a firewall sees the traffic come from.
#[derive(Clone, Debug, Default)]
pub enum Sender {
    /// It passes no firewall, or nothing is known of it.
    #[default]
    Unfiltered,
    /// The balancer, which has an address in each of these ranges.
    Balancer(Vec<IpNet>),
    /// The clients, as the balancer keeps their addresses. With no range, they are anyone.
    Clients(Vec<IpNet>),
}

/// A Hetzner firewall, or a security group. An instance that has any admits only what one of them opens.
#[derive(Clone, Debug)]
pub struct Firewall {
    pub id: String,
    /// For messages: `firewall "nodes"`.
    pub title: String,
    /// The IDs of the instances that it guards.
    pub instances: Vec<String>,
    pub openings: Vec<FirewallRule>,
    /// Takes `id`, and gives the command that opens this firewall to a flow.
    pub open_command: fn(&str, Flow) -> String,
}

#[derive(Clone, Debug)]
pub struct FirewallRule {
    /// `None` for any.
    pub protocol: Option<Protocol>,
    pub ports: RangeInclusive<u16>,
    pub from: IpNet,
}

/// Traffic to one port of a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    pub protocol: Protocol,
    pub port: u16,
    pub from: IpNet,
}
