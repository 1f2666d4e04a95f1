//! A region: one of each service, and the edits that touch both Nova and Neutron.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    BlockStorage, Flavor, FloatingIp, KeyManager, LoadBalancer, Network, NeutronSettings, OctaviaSettings,
    Port, Ports, Router, Rule, SecurityGroup, Server, Subnet, Subport, Trunk,
};
use crate::ids;

/// A kind of endpoint in the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    /// Served right after the region's prefix.
    Public,
    /// Served under `/internal`, after the region's prefix.
    Internal,
    /// Served under `/admin`, after the region's prefix.
    Admin,
}

impl Interface {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Public => "public",
            Self::Internal => "internal",
            Self::Admin => "admin",
        }
    }

    pub(super) fn path_prefix(self) -> &'static str {
        match self {
            Self::Public => "",
            Self::Internal => "/internal",
            Self::Admin => "/admin",
        }
    }
}

/// The state of a region.
#[derive(Clone, Debug)]
pub struct Region {
    /// Servers by ID.
    pub servers: BTreeMap<String, Server>,
    /// Flavors by ID. Remove one to delete it; its servers keep their copies.
    pub flavors: BTreeMap<String, Flavor>,
    /// The name of each image by its ID; one, `debian-12`.
    pub images: BTreeMap<String, String>,
    /// How many servers a project may have before a creation is refused; 1000.
    pub instance_quota: usize,
    /// If it is set, a new server ends in `ERROR` with this message.
    pub scheduling_fault: Option<String>,
    /// Availability zones that exist even if no server is in them.
    pub zones: BTreeSet<String>,
    /// Networks by ID.
    pub networks: BTreeMap<String, Network>,
    /// Ports.
    pub ports: Ports,
    /// Subnets by ID. A server whose address none holds brings a /24 or a /64 with it.
    pub subnets: BTreeMap<String, Subnet>,
    /// Routers by ID.
    pub routers: BTreeMap<String, Router>,
    /// Floating IPs by ID. Those that [`Server::floating_ip`] shows in Nova are not among them.
    pub floating_ips: BTreeMap<String, FloatingIp>,
    /// Security groups by ID, each project's `default` among them.
    pub security_groups: BTreeMap<String, SecurityGroup>,
    /// The rules of all security groups, by ID.
    pub rules: BTreeMap<String, Rule>,
    /// Load balancers by ID.
    pub balancers: BTreeMap<String, LoadBalancer>,
    /// What Cinder holds, and Nova's record of each volume.
    pub block_storage: BlockStorage,
    /// What Barbican holds.
    pub key_manager: KeyManager,
    /// Neutron's extensions, policy and limits.
    pub neutron: NeutronSettings,
    /// Octavia's version, providers, limits and failures.
    pub octavia: OctaviaSettings,
    /// The cells that Nova cannot reach.
    pub down_cells: BTreeSet<String>,
    /// The minor part of Nova's highest microversion; 104.
    pub max_microversion: u32,
    /// The cap on a page of Nova's lists; 1000.
    pub nova_page_size: usize,
    /// The cap on a page of Neutron's lists; none.
    pub neutron_page_size: Option<usize>,
    /// What its paths begin with: empty, or like `/compute`. No two regions may share one.
    pub path_prefix: String,
    /// The interfaces that are listed and served; internal, then public.
    pub interfaces: Vec<Interface>,
    /// Whether Nova's URL in the catalog ends in the project's ID; false.
    pub project_in_nova_url: bool,
    /// Whether Neutron's URL in the catalog ends in `/v2.0`; false.
    pub version_in_neutron_url: bool,
    /// Whether the catalog lists Neutron; true.
    pub has_neutron: bool,
    /// Whether the catalog lists Octavia; true.
    pub has_octavia: bool,
    /// Whether the catalog lists Barbican; true.
    pub has_barbican: bool,
}

impl Region {
    /// An empty region.
    pub fn new(path_prefix: &str) -> Self {
        Self {
            servers: BTreeMap::new(),
            flavors: BTreeMap::new(),
            images: [(super::server::IMAGE_ID.into(), "debian-12".into())].into(),
            instance_quota: 1000,
            scheduling_fault: None,
            networks: BTreeMap::new(),
            ports: Ports::default(),
            subnets: BTreeMap::new(),
            routers: BTreeMap::new(),
            floating_ips: BTreeMap::new(),
            security_groups: BTreeMap::new(),
            rules: BTreeMap::new(),
            balancers: BTreeMap::new(),
            block_storage: BlockStorage::default(),
            key_manager: KeyManager::default(),
            neutron: NeutronSettings::default(),
            octavia: OctaviaSettings::default(),
            zones: BTreeSet::new(),
            down_cells: BTreeSet::new(),
            max_microversion: 104,
            nova_page_size: 1000,
            neutron_page_size: None,
            path_prefix: path_prefix.into(),
            interfaces: vec![Interface::Internal, Interface::Public],
            project_in_nova_url: false,
            version_in_neutron_url: false,
            has_neutron: true,
            has_octavia: true,
            has_barbican: true,
        }
    }

    /// Adds a server with its flavor, networks and ports, and returns its new ID.
    pub fn add_server(&mut self, server: Server) -> String {
        let id = ids::uuid();
        self.insert_server(&id, server);
        id
    }

    /// As [`add_server`](Self::add_server) with a given ID, replacing any server that has it.
    pub fn insert_server(&mut self, id: &str, server: Server) {
        self.flavors.entry(server.flavor.id.clone()).or_insert_with(|| server.flavor.clone());
        self.servers.insert(id.into(), server);
        self.replug(id);
    }

    /// Deletes a server and its ports.
    pub fn remove_server(&mut self, id: &str) -> Option<Server> {
        self.unplug(id);
        self.block_storage.free_volumes_of(id);
        self.servers.remove(id)
    }

    /// Gives a server another flavor, which is added to the region if need be.
    pub fn resize(&mut self, id: &str, flavor: Flavor) {
        self.flavors.entry(flavor.id.clone()).or_insert_with(|| flavor.clone());
        if let Some(server) = self.servers.get_mut(id) {
            server.flavor = flavor;
        }
    }

    /// Replaces a server's ports with new ones that hold its fixed addresses.
    pub fn replug(&mut self, id: &str) {
        self.unplug(id);
        let Some(server) = self.servers.get(id).cloned() else { return };
        self.ensure_default_group(&server.project_id);
        let mut ports = BTreeMap::new();
        for address in server.addresses.into_iter().filter(|address| !address.floating) {
            let port = ports.entry(address.mac.clone()).or_insert_with(|| Port {
                device_id: id.into(),
                device_owner: format!("compute:{}", server.zone),
                mac: address.mac,
                ..Port::new(&self.network_id(&address.network, &server.project_id), &server.project_id, &[])
            });
            self.cover(&port.network_id, &address.ip);
            port.fixed_ips.push(address.ip);
        }
        for port in ports.into_values() {
            self.ports.add(port);
        }
    }

    /// Makes a port of the server a trunk, adds a subport with an address that Nova does not show,
    /// and returns the subport's ID. The server must have a port.
    pub fn add_subport(&mut self, server_id: &str, network: &str, ip: &str, vlan: u16) -> Option<String> {
        let parent_id = self.ports.of_device(server_id).into_iter().next()?;
        let parent = self.ports.all().get(&parent_id)?.clone();
        let mut trunk = parent.trunk.unwrap_or_else(|| Trunk { id: ids::uuid(), subports: Vec::new() });
        let network_id = self.network_id(network, &parent.project_id);
        self.cover(&network_id, ip);
        let port_id = self.ports.add(Port {
            device_id: trunk.id.clone(),
            device_owner: "trunk:subport".into(),
            ..Port::new(&network_id, &parent.project_id, &[ip])
        });
        trunk.subports.push(Subport { port_id: port_id.clone(), vlan });
        self.ports.edit(&parent_id, |parent| parent.trunk = Some(trunk));
        Some(port_id)
    }

    /// The ID of the project's network of that name, which is made if need be.
    pub fn network_id(&mut self, name: &str, project_id: &str) -> String {
        let existing =
            self.networks.iter().find(|(_, network)| network.name == name && network.is_open_to(project_id));
        existing.map(|(id, _)| id.clone()).unwrap_or_else(|| {
            let id = ids::uuid();
            self.networks.insert(id.clone(), Network::new(name, project_id));
            id
        })
    }

    fn unplug(&mut self, server_id: &str) {
        for port_id in self.ports.of_device(server_id) {
            let trunk = self.remove_port(&port_id).and_then(|port| port.trunk);
            for subport in trunk.into_iter().flat_map(|trunk| trunk.subports) {
                self.remove_port(&subport.port_id);
            }
        }
    }
}
