//! The result of one read of Octavia and Neutron.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::CloudError;
use kubemoor_core::cluster::Family;
use kubemoor_core::services::ClusterMark;

use super::marks::ServiceMarks;
use crate::api::member::Member;
use crate::api::networking::{ExternalNetwork, FloatingIp, NeutronSubnet, SecuredPort, SecurityGroup};
use crate::api::octavia::{Balancer, Listener, Monitor, Pool, Version};

pub(super) struct OctaviaSnapshot {
    /// The ID of the account that was read.
    pub account: String,
    pub period: Duration,
    pub version: Version,
    /// Those that concern the Services that were read, oldest first.
    pub balancers: Vec<Balancer>,
    /// The balancer IDs that Services name and that belong to another project.
    pub foreign_ids: HashSet<String>,
    /// The balancer IDs whose lookup failed. Such a failure affects only the Services that name the ID.
    pub unreadable_ids: HashMap<String, CloudError>,
    /// By balancer ID. A balancer is missing if its children were not read, or changed while they were being read.
    pub trees: HashMap<String, Result<Tree, CloudError>>,
    /// Whether each certificate exists, for the references that no listener has yet.
    pub certificates: HashMap<String, Result<bool, CloudError>>,
    /// `None` if every Service is waiting for its balancer.
    pub neutron: Option<Arc<Neutron>>,
}

/// A balancer's children.
#[derive(Clone, Debug, Default)]
pub(super) struct Tree {
    pub listeners: Vec<Listener>,
    pub pools: Vec<PoolTree>,
}

/// A pool with what it holds.
#[derive(Clone, Debug)]
pub(super) struct PoolTree {
    pub pool: Pool,
    pub members: Arc<[Member]>,
    pub monitor: Option<Monitor>,
}

#[derive(Default)]
pub(super) struct Neutron {
    pub layout: Arc<NetworkLayout>,
    pub floating_ips: Vec<FloatingIp>,
    pub groups: Vec<SecurityGroup>,
    /// Read only if a plan can need them: to place a new balancer, to adopt one, or to manage security groups.
    pub ports: Arc<Ports>,
}

/// The networks, which seldom change.
#[derive(Default)]
pub(super) struct NetworkLayout {
    pub subnets: Vec<NeutronSubnet>,
    pub external_networks: Vec<ExternalNetwork>,
}

#[derive(Default)]
pub(super) struct Ports {
    all: Vec<SecuredPort>,
    /// Sorted by address, each with its port's index in `all`.
    by_ip: Vec<(IpAddr, usize)>,
}

impl OctaviaSnapshot {
    pub fn balancer(&self, id: &str) -> Option<&Balancer> {
        self.balancers.iter().find(|balancer| balancer.id == id)
    }

    /// The balancers that a Service's plan can concern. The reader and the planner both use this, as they must agree.
    pub fn related(&self, marks: &ServiceMarks, named_id: Option<&str>) -> Vec<&Balancer> {
        let named = named_id.and_then(|id| self.balancer(id));
        let is_related = |balancer: &&Balancer| {
            let has_name =
                named.is_none() && (balancer.name == marks.name || balancer.name == marks.legacy_name);
            let has_tags =
                balancer.tags.contains(&marks.name) && marks.mark_in(&balancer.tags) == ClusterMark::Ours;
            (has_name || has_tags) && named_id != Some(&balancer.id)
        };
        named.into_iter().chain(self.balancers.iter().filter(is_related)).collect()
    }
}

impl Neutron {
    pub fn floating_ips(&self) -> impl Iterator<Item = &FloatingIp> {
        self.floating_ips.iter()
    }
}

impl PoolTree {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter()
    }
}

impl Tree {
    pub fn listeners(&self) -> impl Iterator<Item = &Listener> {
        self.listeners.iter()
    }

    pub fn backend(&self, listener: &Listener) -> Option<&PoolTree> {
        self.pools.iter().find(|backend| listener.default_pool_id.as_ref() == Some(&backend.pool.id))
    }
}

impl NetworkLayout {
    pub fn subnet(&self, id: &str) -> Option<&NeutronSubnet> {
        self.subnets.iter().find(|subnet| subnet.id == id)
    }

    pub fn subnets_of<'a>(
        &'a self,
        network_id: &str,
        family: Family,
    ) -> impl Iterator<Item = &'a NeutronSubnet> {
        self.subnets
            .iter()
            .filter(move |subnet| subnet.network_id == network_id && Family::of(subnet.cidr.addr()) == family)
    }
}

impl Ports {
    pub fn new(all: Vec<SecuredPort>) -> Self {
        let mut by_ip = Vec::with_capacity(all.len());
        for (at, port) in all.iter().enumerate() {
            by_ip.extend(port.fixed_ips.iter().map(|fixed| (fixed.ip_address, at)));
        }
        by_ip.sort_unstable();
        Self { all, by_ip }
    }

    pub fn all(&self) -> impl Iterator<Item = &SecuredPort> + Clone {
        self.all.iter()
    }

    /// The ports that have this IP. There can be several where networks have overlapping ranges.
    pub fn holding(&self, ip: IpAddr) -> impl Iterator<Item = &SecuredPort> + Clone {
        let from_it = self.by_ip.iter().skip(self.by_ip.partition_point(|&(other, _)| other < ip));
        from_it.take_while(move |&&(other, _)| other == ip).filter_map(|&(_, at)| self.all.get(at))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_address_finds_every_port_that_holds_it() {
        let port = |(id, ip)| json!({"id": id, "fixed_ips": [{"ip_address": ip}]});
        let listed = [("a", "192.0.2.2"), ("b", "192.0.2.1"), ("c", "192.0.2.2")].map(port);
        let ports = Ports::new(serde_json::from_value(json!(listed)).unwrap());
        let holders = |ip: &str| ports.holding(ip.parse().unwrap()).map(|port| &*port.id).collect::<String>();
        assert_eq!(["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(holders), ["b", "ac", ""]);
    }
}
