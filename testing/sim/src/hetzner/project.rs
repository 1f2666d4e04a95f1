//! A Cloud project.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Actions, Certificate, LoadBalancer, Network, RateLimit, Server, TargetKind, Volume, new_id};
use crate::{Backing, ids};

/// A project. A token sees its own project and no other.
#[derive(Clone, Debug)]
pub struct Project {
    /// Its API tokens.
    pub tokens: BTreeSet<String>,
    /// Its tokens that may only `GET`.
    pub read_only_tokens: BTreeSet<String>,
    /// Its servers by ID.
    pub servers: BTreeMap<u64, Server>,
    /// How many servers it may have before a creation is refused; 1000.
    pub server_quota: usize,
    /// The names of the images; one, `debian-12`.
    pub images: BTreeSet<String>,
    /// Its private networks by ID.
    pub networks: BTreeMap<u64, Network>,
    /// Its firewalls by ID. They are only listed, and filter nothing.
    pub firewalls: BTreeMap<u64, Firewall>,
    /// Its placement groups by name.
    pub placement_groups: BTreeMap<String, PlacementGroup>,
    /// Its load balancers by ID.
    pub load_balancers: BTreeMap<u64, LoadBalancer>,
    /// The health of each target that the API adds; `healthy`.
    pub new_target_health: String,
    /// Its certificates by ID.
    pub certificates: BTreeMap<u64, Certificate>,
    /// Its zones in Hetzner DNS, such as `example.com`. Managed certificates must lie in them.
    pub dns_zones: BTreeSet<String>,
    /// Its volumes by ID.
    pub volumes: BTreeMap<u64, Volume>,
    /// How many GiB its volumes may have together; 1024.
    pub volume_quota: u64,
    /// Whether a volume shows its server from the start of the attach, and not from its end.
    pub shows_attach_early: bool,
    /// Its volumes' data.
    pub backing: Backing,
    /// Its actions.
    pub actions: Actions,
    /// The budget that all its tokens share.
    pub rate_limit: RateLimit,
    /// The separate budget for reading `/actions`; 7200 an hour.
    pub action_rate_limit: RateLimit,
}

/// A firewall.
#[derive(Clone, Debug)]
pub struct Firewall {
    /// Its name.
    pub name: String,
    /// What it lets in: a port or a range such as `80-85`, and the source network.
    pub tcp_rules: Vec<(String, String)>,
    /// The IDs of the servers that it is applied to.
    pub servers: Vec<u64>,
}

impl Project {
    /// An empty project with one token and a full budget.
    pub fn new(token: &str) -> Self {
        Self {
            tokens: [token.into()].into(),
            read_only_tokens: BTreeSet::new(),
            servers: BTreeMap::new(),
            server_quota: 1000,
            images: ["debian-12".into()].into(),
            networks: BTreeMap::new(),
            firewalls: BTreeMap::new(),
            placement_groups: BTreeMap::new(),
            load_balancers: BTreeMap::new(),
            new_target_health: "healthy".into(),
            certificates: BTreeMap::new(),
            dns_zones: BTreeSet::new(),
            volumes: BTreeMap::new(),
            volume_quota: 1024,
            shows_attach_early: false,
            backing: Backing::default(),
            actions: Actions::default(),
            rate_limit: RateLimit::default(),
            action_rate_limit: RateLimit::new(7200, Duration::from_millis(500)),
        }
    }

    /// Adds a load balancer, unchecked, and returns its new ID.
    pub fn add_load_balancer(&mut self, balancer: LoadBalancer) -> u64 {
        let id = new_id();
        self.load_balancers.insert(id, balancer);
        id
    }

    /// The load balancer called `name`.
    pub fn load_balancer_named(&mut self, name: &str) -> Option<&mut LoadBalancer> {
        self.load_balancers.values_mut().find(|balancer| balancer.name == name)
    }

    /// Adds a certificate, unchecked, and returns its new ID.
    pub fn add_certificate(&mut self, certificate: Certificate) -> u64 {
        let id = new_id();
        self.certificates.insert(id, certificate);
        id
    }

    /// Adds a volume, unchecked, and returns its new ID.
    pub fn add_volume(&mut self, volume: Volume) -> u64 {
        let id = new_id();
        self.volumes.insert(id, volume);
        id
    }

    /// The IDs of the volumes that a server has.
    pub fn volumes_of(&self, server: u64) -> Vec<u64> {
        self.volumes.iter().filter(|(_, volume)| volume.server == Some(server)).map(|(id, _)| *id).collect()
    }

    /// Moves a server into the placement group `name`, which is made if need be.
    pub fn place(&mut self, server_id: u64, name: &str) {
        for group in self.placement_groups.values_mut() {
            group.servers.remove(&server_id);
        }
        let new_group = || PlacementGroup { id: ids::serial(), servers: BTreeSet::new() };
        self.placement_groups.entry(name.into()).or_insert_with(new_group).servers.insert(server_id);
    }

    /// Does what Hetzner would have done since the last call.
    pub(super) fn catch_up(&mut self) {
        self.finish_due_actions();
        for volume in self.volumes.values_mut() {
            volume.server.take_if(|server| !self.servers.contains_key(server));
        }
        for balancer in self.load_balancers.values_mut() {
            balancer.targets.retain(|target| match target.kind {
                TargetKind::Server(id) => self.servers.contains_key(&id),
                _ => true,
            });
        }
    }
}

/// A placement group of type `spread`.
#[derive(Clone, Debug)]
pub struct PlacementGroup {
    /// Its ID.
    pub id: u64,
    /// The IDs of its servers.
    pub servers: BTreeSet<u64>,
}
