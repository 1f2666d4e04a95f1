//! What one survey saw.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::CloudError;
use kubemoor_core::cluster::Family;

use super::marks::{Mark, Marks};
use crate::api::networking::{ExternalNetwork, FloatingIp, Port, SecurityGroup, Subnet};
use crate::api::octavia::{Balancer, Listener, Member, Monitor, Pool, Version};

pub(super) struct Snapshot {
    /// The ID of the account that was read.
    pub account: String,
    pub period: Duration,
    pub version: Version,
    /// Oldest first.
    pub balancers: Vec<Balancer>,
    /// The IDs that Services name and that are another project's.
    pub foreign_ids: HashSet<String>,
    /// Those that could not be looked up, which holds up no other Service.
    pub unreadable_ids: HashMap<String, CloudError>,
    /// By balancer ID. One whose children did not fit together is missing, as is one that was not read.
    pub trees: HashMap<String, Result<Tree, CloudError>>,
    /// Whether each reference exists, of those that a listener is yet to get.
    pub certificates: HashMap<String, Result<bool, CloudError>>,
    /// `None` if every Service is waiting for its balancer.
    pub neutron: Option<Neutron>,
}

/// A balancer's children.
#[derive(Clone, Debug, Default)]
pub(super) struct Tree {
    pub listeners: Vec<Listener>,
    pub pools: Vec<Backend>,
}

/// A pool with what it holds.
#[derive(Clone, Debug)]
pub(super) struct Backend {
    pub pool: Pool,
    pub members: Vec<Member>,
    pub monitor: Option<Monitor>,
}

#[derive(Default)]
pub(super) struct Neutron {
    pub layout: Arc<Layout>,
    pub floating_ips: Vec<FloatingIp>,
    pub groups: Vec<SecurityGroup>,
    /// Read only where a plan can need them: to place, to adopt, and for security groups.
    pub ports: Ports,
}

/// The networks, which seldom change.
#[derive(Default)]
pub(super) struct Layout {
    pub subnets: Vec<Subnet>,
    pub external_networks: Vec<ExternalNetwork>,
}

#[derive(Default)]
pub(super) struct Ports {
    pub all: Vec<Port>,
    by_ip: HashMap<IpAddr, Vec<usize>>,
}

impl Snapshot {
    pub fn balancer(&self, id: &str) -> Option<&Balancer> {
        self.balancers.iter().find(|balancer| balancer.id == id)
    }

    /// The balancers that a Service's plan can concern. The survey and the planner must agree on them.
    pub fn related(&self, marks: &Marks, named_id: Option<&str>) -> Vec<&Balancer> {
        let named = named_id.and_then(|id| self.balancer(id));
        let is_related = |balancer: &&Balancer| {
            let has_name =
                named.is_none() && (balancer.name == marks.name || balancer.name == marks.legacy_name);
            let has_tags = balancer.tags.contains(&marks.name) && marks.mark_in(&balancer.tags) == Mark::Ours;
            (has_name || has_tags) && named_id != Some(&balancer.id)
        };
        named.into_iter().chain(self.balancers.iter().filter(is_related)).collect()
    }
}

impl Tree {
    pub fn backend(&self, listener: &Listener) -> Option<&Backend> {
        self.pools.iter().find(|backend| listener.default_pool_id.as_ref() == Some(&backend.pool.id))
    }
}

impl Layout {
    pub fn subnet(&self, id: &str) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.id == id)
    }

    pub fn subnets_of<'a>(&'a self, network_id: &str, family: Family) -> impl Iterator<Item = &'a Subnet> {
        self.subnets
            .iter()
            .filter(move |subnet| subnet.network_id == network_id && Family::of(subnet.cidr.addr()) == family)
    }
}

impl Ports {
    pub fn new(all: Vec<Port>) -> Self {
        let mut by_ip = HashMap::<_, Vec<_>>::new();
        for (at, port) in all.iter().enumerate() {
            port.fixed_ips.iter().for_each(|fixed| by_ip.entry(fixed.ip_address).or_default().push(at));
        }
        Self { all, by_ip }
    }

    /// Several, where networks have overlapping ranges.
    pub fn holding(&self, ip: IpAddr) -> impl Iterator<Item = &Port> + Clone {
        self.by_ip.get(&ip).into_iter().flatten().filter_map(|&at| self.all.get(at))
    }
}
