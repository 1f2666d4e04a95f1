//! Neutron's routers and floating IPs, and the usual way to wire a project to the outside.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Network, PROJECT_ID, Port, Region, Subnet};
use crate::ids;

pub(super) const INTERFACE_OWNER: &str = "network:router_interface";
pub(super) const GATEWAY_OWNER: &str = "network:router_gateway";
const OPERATOR_PROJECT_ID: &str = "0de30de30de30de30de30de30de300ad";

/// A router. Its ID is its key in [`Region::routers`], and the `device_id` of its ports.
#[derive(Clone, Debug)]
pub struct Router {
    /// Its name.
    pub name: String,
    /// The project that owns it.
    pub project_id: String,
    /// Its static routes.
    pub routes: Vec<ExtraRoute>,
    /// `revision_number`. Raise it along with an edit to act as another writer.
    pub revision: u64,
    /// When it was made.
    pub created: Timestamp,
}

impl Router {
    /// A router of the default project, with no routes.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            project_id: PROJECT_ID.into(),
            routes: Vec::new(),
            revision: 1,
            created: Timestamp::now(),
        }
    }
}

/// A static route.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ExtraRoute {
    /// A CIDR.
    pub destination: String,
    /// An address on one of the router's subnets.
    pub nexthop: String,
}

impl ExtraRoute {
    /// A route.
    pub fn new(destination: &str, nexthop: &str) -> Self {
        Self { destination: destination.into(), nexthop: nexthop.into() }
    }
}

/// A floating IP. Its ID is its key in [`Region::floating_ips`].
#[derive(Clone, Debug)]
pub struct FloatingIp {
    /// The address.
    pub address: String,
    /// Its external network.
    pub network_id: String,
    /// The project that owns it.
    pub project_id: String,
    /// The port that it leads to. It counts as detached once that port is gone.
    pub port_id: Option<String>,
    /// The port's address that it leads to; if none, the first IPv4 one.
    pub fixed_ip: Option<String>,
    /// Its description.
    pub description: String,
    /// Its tags.
    pub tags: Vec<String>,
    /// `revision_number`.
    pub revision: u64,
    /// When it was made.
    pub created: Timestamp,
}

impl FloatingIp {
    /// A detached floating IP of the default project.
    pub fn new(network_id: &str, address: &str) -> Self {
        Self {
            address: address.into(),
            network_id: network_id.into(),
            project_id: PROJECT_ID.into(),
            port_id: None,
            fixed_ip: None,
            description: String::new(),
            tags: Vec::new(),
            revision: 0,
            created: Timestamp::now(),
        }
    }

    /// Attaches it.
    pub fn port(self, port_id: &str) -> Self {
        Self { port_id: Some(port_id.into()), ..self }
    }

    /// Sets its description.
    pub fn description(self, description: &str) -> Self {
        Self { description: description.into(), ..self }
    }
}

/// The IDs of what [`Region::set_up_project`] made.
#[derive(Clone, Debug)]
pub struct Topology {
    /// The network `private`.
    pub network_id: String,
    /// Its subnet.
    pub subnet_id: String,
    /// The external network `public`.
    pub external_network_id: String,
    /// Its subnet `public-subnet`, 203.0.113.0/24.
    pub external_subnet_id: String,
    /// The router between the two.
    pub router_id: String,
}

impl Region {
    /// Gives the default project the subnet `cidr` on the network `private`, and a router from it to a new
    /// external network. The subnet replaces those that it contains, so servers may come before or after.
    pub fn set_up_project(&mut self, cidr: &str) -> Topology {
        let network_id = self.network_id("private", PROJECT_ID);
        let subnet = Subnet::new("private-subnet", &network_id, cidr);
        self.subnets.retain(|_, old| {
            let is_inside = subnet.range().zip(old.range()).is_some_and(|(new, old)| new.contains(&old));
            old.network_id != network_id || !is_inside
        });
        let subnet_id = self.add_subnet(subnet);
        let external_network_id = self.add_external_network("public");
        let external_subnet_id =
            self.add_subnet(Subnet::new("public-subnet", &external_network_id, "203.0.113.0/24"));
        let router_id = self.add_router(Router::new("router"));
        self.connect(&router_id, &subnet_id);
        self.connect(&router_id, &external_subnet_id);
        Topology { network_id, subnet_id, external_network_id, external_subnet_id, router_id }
    }

    /// Adds an external network of the cloud's operator, with no subnet, and returns its new ID.
    pub fn add_external_network(&mut self, name: &str) -> String {
        let id = ids::uuid();
        self.networks
            .insert(id.clone(), Network { external: true, ..Network::new(name, OPERATOR_PROJECT_ID) });
        id
    }

    /// Adds a router with no ports, and returns its new ID.
    pub fn add_router(&mut self, router: Router) -> String {
        let id = ids::uuid();
        self.routers.insert(id.clone(), router);
        id
    }

    /// Gives a router a port on a subnet, and returns the port's ID. On an external network that is its
    /// gateway port. Elsewhere it is an interface, with the subnet's gateway address if that is free.
    pub fn connect(&mut self, router_id: &str, subnet_id: &str) -> Option<String> {
        let (router, subnet) = (self.routers.get(router_id)?, self.subnets.get(subnet_id)?);
        let (owner, project_id, wanted) = if self.networks.get(&subnet.network_id)?.external {
            (GATEWAY_OWNER, "", None)
        } else {
            (INTERFACE_OWNER, router.project_id.as_str(), subnet.gateway())
        };
        let ip =
            self.free_address(subnet, wanted.as_deref()).or_else(|_| self.free_address(subnet, None)).ok()?;
        let port = Port {
            device_id: router_id.into(),
            device_owner: owner.into(),
            port_security_enabled: false,
            security_groups: Vec::new(),
            ..Port::new(&subnet.network_id, project_id, &[&ip])
        };
        Some(self.ports.add(port))
    }

    /// Adds a floating IP and returns its new ID.
    pub fn add_floating_ip(&mut self, floating_ip: FloatingIp) -> String {
        let id = ids::uuid();
        self.floating_ips.insert(id.clone(), floating_ip);
        id
    }

    /// Deletes a port, which detaches its floating IPs.
    pub fn remove_port(&mut self, id: &str) -> Option<Port> {
        for floating in
            self.floating_ips.values_mut().filter(|floating| floating.port_id.as_deref() == Some(id))
        {
            (floating.port_id, floating.fixed_ip) = (None, None);
            floating.revision += 1;
        }
        self.ports.remove(id)
    }

    pub(super) fn ports_of(&self, device_id: &str) -> impl Iterator<Item = &Port> {
        self.ports.of_device(device_id).into_iter().filter_map(|id| self.ports.all().get(&id))
    }
}
