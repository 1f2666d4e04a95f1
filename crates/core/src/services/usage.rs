//! Which cluster a balancer's targets belong to. Marks can be copied, so they are not enough to prove ownership.
//!
//! A cluster that was restored from an etcd snapshot has production's identity, Services and Nodes. But production's
//! kubelets do not report to it, so none of the servers behind production's balancers is a Ready Node there.

use std::net::IpAddr;

use jiff::Timestamp;

use super::{NodeCandidates, TargetHealth};
use crate::World;
use crate::cloud::{AccountView, Instance, Power};
use crate::cluster::Node;
use crate::index::Clue;

/// One target of a balancer, as the cloud shows it.
#[derive(Clone, Debug)]
pub struct Backend {
    pub endpoint: BackendAddress,
    pub health: TargetHealth,
}

#[derive(Clone, Debug)]
pub enum BackendAddress {
    Server {
        id: String,
        provider_id: String,
    },
    /// With the name of the Node that it was made for, where the cloud keeps one.
    Address {
        ip: IpAddr,
        node: Option<String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Usage {
    /// It has no target that works, or its targets were not read.
    #[default]
    Nobody,
    /// A target is a Ready Node of this cluster.
    ThisCluster,
    /// A target is a Node that seems Ready, but may only have been so when a snapshot was taken.
    Unconfirmed,
    /// These targets work, as far as anything shows, and no target is a Ready Node of this cluster.
    Others(Vec<String>),
}

impl Usage {
    pub fn of(nodes: &NodeCandidates<'_>, backends: impl Iterator<Item = Backend>, now: Timestamp) -> Self {
        let world = nodes.world;
        let mut others = Vec::new();
        for Backend { endpoint, health } in backends {
            let node = endpoint.node(world);
            if node.is_some_and(|node| world.is_reporting(node, now)) {
                return Self::ThisCluster;
            }
            others.push((endpoint, node, health));
        }

        if others.iter().any(|(_, node, _)| node.is_some_and(Node::is_ready)) {
            return Self::Unconfirmed;
        }

        // The lookup above misses uninitialised Nodes and targets that do not name their Node, so try every Ready Node.
        let ready: Vec<_> = if others.is_empty() {
            Vec::new()
        } else {
            nodes.candidates().iter().filter(|one| world.is_reporting(one.node, now)).collect()
        };
        let is_ready = |server: &&Instance| ready.iter().any(|one| one.could_be(server));
        let mut working = Vec::new();
        for (endpoint, node, health) in others {
            // Networks overlap, so several servers can have one address.
            let servers = endpoint.servers(nodes);
            let is_ours = match &endpoint {
                BackendAddress::Address { ip, .. } if servers.is_empty() => {
                    ready.iter().any(|one| one.node.claimed_ips().contains(ip))
                }
                _ => !servers.is_empty() && servers.iter().all(is_ready),
            };
            if is_ours {
                return Self::ThisCluster;
            }
            let is_running = if servers.is_empty() {
                // A listing can be incomplete, so an unlisted server counts as gone only if its Node is gone too and it
                // does not pass a health check.
                let has_no_list = world.accounts_in(&nodes.cloud).any(|one| one.inventory.is_none());
                node.is_some() || health == TargetHealth::Healthy || has_no_list
            } else {
                servers.iter().any(|server| server.power != Power::Stopped)
            };
            if is_running
                && health != TargetHealth::Unhealthy
                && (node.is_some() || !endpoint.has_left(world))
            {
                working.push(endpoint.describe(node));
            }
        }
        working.sort();
        working.dedup();
        if working.is_empty() { Self::Nobody } else { Self::Others(working) }
    }
}

impl BackendAddress {
    fn node<'w>(&self, world: &'w World) -> Option<&'w Node> {
        match self {
            Self::Server { provider_id, .. } => {
                world.cluster.claimants(&Clue::provider_id(provider_id)).max_by_key(|node| node.is_ready())
            }
            Self::Address { ip, node } => {
                world.cluster.node(node.as_ref()?).filter(|node| node.claimed_ips().contains(ip))
            }
        }
    }

    /// Whether the target names a Node, but this cluster has no Node with both that name and that address.
    pub(super) fn names_a_stranger(&self, world: &World) -> bool {
        matches!(self, Self::Address { node: Some(_), .. }) && self.node(world).is_none()
    }

    fn servers<'w>(&self, nodes: &NodeCandidates<'w>) -> Vec<&'w Instance> {
        let inventory = |account: &'w AccountView| account.inventory.as_ref();
        let mut inventories = nodes.world.accounts_in(&nodes.cloud).filter_map(inventory);
        match self {
            Self::Server { id, .. } => inventories.find_map(|one| one.instance(id)).into_iter().collect(),
            Self::Address { ip, .. } => inventories.flat_map(|one| one.find(&Clue::Ip(*ip))).collect(),
        }
    }

    /// Whether its Node was deleted while it was Ready, which shows that the server was this cluster's.
    fn has_left(&self, world: &World) -> bool {
        world.cluster.departed().filter(|departed| world.is_live_heartbeat(departed.heartbeat)).any(
            |departed| match self {
                Self::Server { provider_id, .. } => departed.provider_id.as_ref() == Some(provider_id),
                Self::Address { ip, .. } => departed.ips.contains(ip),
            },
        )
    }

    fn describe(&self, node: Option<&Node>) -> String {
        let place = match self {
            Self::Server { id, .. } => format!("server {id}"),
            Self::Address { ip, .. } => ip.to_string(),
        };
        match node {
            Some(node) => format!("{place} (Node {}, which is not Ready)", node.name),
            None => format!("{place} (no Node)"),
        }
    }
}
