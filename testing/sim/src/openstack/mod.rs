//! OpenStack: Keystone, Nova, Neutron, Octavia, Barbican and Cinder.

mod balancer;
mod barbican;
mod block_storage;
mod cidr;
mod cinder;
mod fault;
mod identity;
mod input;
mod keystone;
mod network;
mod neutron;
mod nova;
mod octavia;
mod provisioning;
mod query;
mod region;
mod router;
mod security_group;
mod server;
mod settings;
mod subnet;
mod volume_work;

use std::collections::BTreeMap;
use std::io;

pub use balancer::{Listener, LoadBalancer, Member, Meta, Monitor, Pool, Vip};
pub use barbican::KeyManager;
pub use block_storage::{Attachment, BlockStorage, Volume, VolumeCopy};
pub use identity::{ApplicationCredential, Identity, IdentityVersions, Project, Trust, User};
pub use network::{AddressPair, Network, Port, Ports, Subport, Trunk};
pub use region::{Interface, Region};
pub use router::{ExtraRoute, FloatingIp, Router, Topology};
pub use security_group::{Rule, SecurityGroup};
pub use server::{Address, Flavor, Server};
pub use settings::{LockTime, NeutronSettings, OctaviaQuotas, OctaviaSettings};
pub use subnet::Subnet;

use crate::http::Route;
use crate::{Endpoint, Options, Sim, ids};

/// The region that every new [`OpenStack`] has.
pub const REGION: &str = "RegionOne";
/// The ID of the domain of the default user and project.
pub const DOMAIN_ID: &str = "default";
/// The name of [`DOMAIN_ID`].
pub const DOMAIN_NAME: &str = "Default";
/// The ID of the default project.
pub const PROJECT_ID: &str = "0de30de30de30de30de30de30de30001";
/// The name of [`PROJECT_ID`].
pub const PROJECT_NAME: &str = "demo";
/// The ID of the default user, a member of the default project.
pub const USER_ID: &str = "0de30de30de30de30de30de30de30002";
/// The name of [`USER_ID`].
pub const USERNAME: &str = "demo";
/// The password of [`USER_ID`].
pub const PASSWORD: &str = "simulated-keystone-password";
/// The ID of the default user's application credential for the default project.
pub const CREDENTIAL_ID: &str = "0de30de30de30de30de30de30de30003";
/// The name of [`CREDENTIAL_ID`].
pub const CREDENTIAL_NAME: &str = "ccm";
/// The secret of [`CREDENTIAL_ID`].
pub const CREDENTIAL_SECRET: &str = "simulated-credential-secret";
/// The subnet that holds the servers of [`OpenStack::seeded`].
pub const SEEDED_CIDR: &str = "198.19.0.0/16";

/// The whole state of a cloud.
#[derive(Clone, Debug)]
pub struct OpenStack {
    /// What Keystone knows.
    pub identity: Identity,
    /// Regions by name. The catalog lists them in this order.
    pub regions: BTreeMap<String, Region>,
}

impl Default for OpenStack {
    /// The default user, project and application credential, and the empty region [`REGION`].
    fn default() -> Self {
        Self { identity: Identity::default(), regions: [(REGION.into(), Region::new(""))].into() }
    }
}

impl OpenStack {
    /// The default with the servers `node-1`, `node-2`, … spread over the zones `az-1` to `az-3`.
    pub fn seeded(instances: u16) -> Self {
        let mut cloud = Self::default();
        let region = cloud.region();
        if instances > 0 {
            let network_id = region.network_id("private", PROJECT_ID);
            region.add_subnet(Subnet::new("private-subnet", &network_id, SEEDED_CIDR));
        }
        for n in 1..=instances {
            let zone = format!("az-{}", (n - 1) % 3 + 1);
            region.add_server(Server::new(&format!("node-{n}")).zone(&zone).ip(&ids::private_ip(n)));
        }
        cloud
    }

    /// The region [`REGION`], made anew if it was removed.
    pub fn region(&mut self) -> &mut Region {
        self.regions.entry(REGION.into()).or_insert_with(|| Region::new(""))
    }

    /// The region `name`. A new one is empty, and has the path prefix `/<name>`.
    pub fn region_named(&mut self, name: &str) -> &mut Region {
        self.regions.entry(name.into()).or_insert_with(|| Region::new(&format!("/{name}")))
    }

    /// The region that a service's `path` is in, the path's prefix, and the rest.
    fn split_path<'p>(&self, path: &'p str) -> Option<(&Region, &'p str, &'p str)> {
        let split = |region: &Region, interface: &Interface| {
            let rest = path.strip_prefix(&region.path_prefix)?.strip_prefix(interface.path_prefix())?;
            (rest.is_empty() || rest.starts_with('/')).then(|| path.split_at(path.len() - rest.len()))
        };
        self.regions
            .values()
            .flat_map(|region| region.interfaces.iter().map(move |interface| (region, interface)))
            .filter_map(|(region, interface)| {
                split(region, interface).map(|(prefix, rest)| (region, prefix, rest))
            })
            .max_by_key(|(_, prefix, _)| prefix.len())
    }

    /// As [`split_path`](Self::split_path), for a call that may change the region.
    fn split_path_mut<'p>(&mut self, path: &'p str) -> Option<(&Identity, &mut Region, &'p str, &'p str)> {
        let (region, prefix, rest) = self.split_path(path)?;
        let own_prefix = region.path_prefix.clone();
        let region = self.regions.values_mut().find(|region| region.path_prefix == own_prefix)?;
        Some((&self.identity, region, prefix, rest))
    }
}

/// A route for a method other than `GET`.
const fn write<H: Copy>(method: &'static str, template: &'static str, handler: H) -> Route<H> {
    Route { method, ..Route::get(template, handler) }
}

/// A running OpenStack.
pub type OpenStackSim = Sim<OpenStack>;

impl OpenStackSim {
    /// Serves `cloud` with the default [`Options`].
    pub async fn start(cloud: OpenStack) -> io::Result<Self> {
        Self::start_with(cloud, Options::default()).await
    }

    /// Serves `cloud` on an endpoint for each service. Regions differ by path.
    pub async fn start_with(cloud: OpenStack, options: Options) -> io::Result<Self> {
        let mut sim = Self::new(cloud, options)?;
        let keystone = sim.serve(keystone::Api, "")?.url().into();
        let nova = sim.serve(nova::Api, "")?.url().into();
        let neutron = sim.serve(neutron::Api, "")?.url().into();
        let octavia = sim.serve(octavia::Api, "")?.url().into();
        let barbican = sim.serve(barbican::Api, "")?.url().into();
        let cinder = sim.serve(cinder::Api, "")?.url().into();
        sim.edit(|cloud| {
            cloud.identity.origins = identity::Origins { keystone, nova, neutron, octavia, barbican, cinder }
        });
        Ok(sim)
    }

    /// Keystone, whose URL has no version.
    pub fn keystone(&self) -> &Endpoint {
        &self.endpoints()[0]
    }

    /// Nova, for all regions.
    pub fn nova(&self) -> &Endpoint {
        &self.endpoints()[1]
    }

    /// Neutron, for all regions.
    pub fn neutron(&self) -> &Endpoint {
        &self.endpoints()[2]
    }

    /// Octavia, for all regions.
    pub fn octavia(&self) -> &Endpoint {
        &self.endpoints()[3]
    }

    /// Barbican, for all regions.
    pub fn barbican(&self) -> &Endpoint {
        &self.endpoints()[4]
    }

    /// Cinder, for all regions.
    pub fn cinder(&self) -> &Endpoint {
        &self.endpoints()[5]
    }

    /// Stores a certificate container in [`REGION`], and returns the URL by which a listener names it.
    pub fn add_certificate(&self) -> String {
        let id = ids::uuid();
        self.edit(|cloud| {
            let region = cloud.region();
            region.key_manager.containers.insert(id.clone());
            format!("{}{}/v1/containers/{id}", self.barbican().url(), region.path_prefix)
        })
    }

    /// The URL of Keystone v3.
    pub fn auth_url(&self) -> String {
        self.read(|cloud| cloud.identity.url("/v3"))
    }

    /// A `cloud.conf` with the default user, project and region. It ends inside `[Global]`.
    pub fn cloud_config(&self) -> String {
        [
            "[Global]\n".to_owned(),
            format!("auth-url = {}\n", self.auth_url()),
            format!("username = {USERNAME}\n"),
            format!("password = {PASSWORD}\n"),
            format!("domain-name = {DOMAIN_NAME}\n"),
            format!("tenant-name = {PROJECT_NAME}\n"),
            format!("region = {REGION}\n"),
        ]
        .concat()
    }
}
