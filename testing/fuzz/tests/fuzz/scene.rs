//! A simulated cloud with one server, and what Kubemoor reads of it.

use std::any::Any;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cloud::{CloudError, Demand, Inventory, Step};
use kubemoor_core::cluster::{Node, Protocol, Service, ServicePort, ServiceSpec};
use kubemoor_core::services::{
    Assessment, ClusterIdentity, Intent, NodeCandidates, ObservedBalancers, Request, reviewed_plan,
};
use kubemoor_core::{Settings, World};
use kubemoor_provider::{ObserveRequest, WritableAccount};
use kubemoor_sim::{Fault, HetznerSim, OpenStackSim, ProxmoxSim, hetzner, openstack, proxmox};
use tokio::runtime::Runtime;

use super::*;

pub const NOW: Timestamp = Timestamp::UNIX_EPOCH;

pub struct Cloud {
    pub runtime: Runtime,
    /// Makes a client with nothing in its caches.
    connect: Box<dyn Fn() -> Loaded<Accounts>>,
    inject: Box<dyn Fn(Fault)>,
    _simulator: Arc<dyn Any>,
}

/// The server is a Node.
pub struct Scene {
    pub world: World,
    observed: Option<Arc<dyn ObservedBalancers>>,
}

fn identity() -> ClusterIdentity {
    ClusterIdentity { name: "kubernetes".into(), id: "us".into(), ..ClusterIdentity::default() }
}

pub fn service(annotations: BTreeMap<String, String>) -> Service {
    let port = ServicePort { name: "web".into(), protocol: Protocol::Tcp, port: 443, node_port: Some(30443) };
    let spec = ServiceSpec { is_load_balancer: true, ports: vec![port], ..ServiceSpec::default() };
    Service {
        namespace: "default".into(),
        name: "a".into(),
        uid: "uid".into(),
        annotations,
        spec,
        ..Service::default()
    }
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

impl Cloud {
    fn new<S: 'static>(
        runtime: Runtime,
        simulator: kubemoor_sim::Sim<S>,
        connect: impl Fn() -> Loaded<Accounts> + 'static,
    ) -> Self {
        let simulator = Arc::new(simulator);
        let own = Arc::clone(&simulator);
        Self {
            runtime,
            connect: Box::new(connect),
            inject: Box::new(move |fault| own.inject(fault)),
            _simulator: simulator,
        }
    }

    pub fn proxmox() -> Self {
        let runtime = runtime();
        let sim =
            runtime.block_on(ProxmoxSim::start(proxmox::Cluster::seeded(proxmox::Version::Pve9, 1))).unwrap();
        let (config, provider) =
            (sim.cloud_config(), kubemoor_proxmox::Proxmox { config_file: Some("f".into()) });
        Self::new(runtime, sim, move || load(&provider, &with_files([("f", config.as_bytes())])))
    }

    pub fn hetzner() -> Self {
        let runtime = runtime();
        let sim = runtime.block_on(HetznerSim::start(hetzner::Hetzner::seeded(1))).unwrap();
        sim.edit(|cloud| {
            cloud.project().rate_limit = hetzner::RateLimit::new(1_000_000, Duration::from_micros(1))
        });
        let variables =
            sim.cloud_env().into_iter().chain([("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1".into())]);
        let environment: Environment = variables.collect();
        Self::new(runtime, sim, move || load(&kubemoor_hetzner::Hetzner::default(), &environment))
    }

    pub fn openstack() -> Self {
        let runtime = runtime();
        let sim = runtime.block_on(OpenStackSim::start(openstack::OpenStack::default())).unwrap();
        sim.edit(|cloud| {
            cloud.region().set_up_project("192.0.2.0/24");
            cloud.region().add_server(openstack::Server::new("a").ip("192.0.2.10"));
            cloud.region().octavia.lock_time = openstack::LockTime::For(Duration::ZERO);
        });
        let (config, provider) =
            (sim.cloud_config(), kubemoor_openstack::OpenStack { config_file: Some("f".into()) });
        Self::new(runtime, sim, move || load(&provider, &with_files([("f", config.as_bytes())])))
    }

    pub fn account(&self) -> Arc<dyn WritableAccount> {
        (self.connect)().value.unwrap().remove(0)
    }

    pub fn inject(&self, fault: Fault) {
        (self.inject)(fault);
    }

    pub fn read(&self) -> Result<Scene, CloudError> {
        self.runtime.block_on(Scene::read(&*self.account()))
    }
}

impl Scene {
    pub fn hetzner() -> Self {
        Cloud::hetzner().read().unwrap()
    }

    pub fn openstack() -> Self {
        Cloud::openstack().read().unwrap()
    }

    async fn read(account: &dyn WritableAccount) -> Result<Self, CloudError> {
        let mut world = World::default();
        // It makes Proxmox read the VM's config and addresses.
        let joining = Node {
            name: "joining".into(),
            system_uuid: kubemoor_core::Uuid::parse(&"1".repeat(32)),
            ..Node::default()
        };
        world.cluster.upsert(joining, NOW);
        let demand = Demand::new(&account.profile(), &world.cluster, &Settings::default(), true);
        let inventory = Inventory::new(account.list(&demand).await?, NOW);
        world = World::default();
        for instance in inventory.instances() {
            let node = Node {
                name: instance.name.clone(),
                provider_id: account.profile().conventions.provider_ids(instance).into_iter().next(),
                addresses: instance.addresses.clone(),
                labels: pairs("tier=edge\nsize=4").into_iter().collect(),
                ..Node::default()
            };
            world.cluster.upsert(node, NOW);
        }
        world.set_accounts([account.profile()]);
        world.record_inventory(account.profile(), inventory);

        let Some(balancers) = account.balancers() else { return Ok(Self { world, observed: None }) };
        let (services, period) = (vec![service(BTreeMap::new())], Duration::from_secs(30));
        let request = ObserveRequest { services, identity: identity(), is_routine: false, period };
        Ok(Self { observed: Some(balancers.observe(&request).await?), world })
    }

    /// It is empty on a cloud with no balancers.
    pub fn plan_service(&self, service: &Service, intent: Intent) -> (Assessment<'_>, Vec<Step>) {
        let Self { world, observed } = self;
        let (identity, nodes) = (&identity(), &NodeCandidates::of(world));
        let request = Request { service, intent, identity, nodes, refused_nodes: &[], world, now: NOW };
        observed.as_ref().map(|observed| reviewed_plan(&**observed, &request)).unwrap_or_default()
    }

    /// Runs every planner, and checks the text that comes out.
    pub fn plan_all(&self, service: &Service) {
        for node in self.world.cluster.nodes() {
            let plan = kubemoor_core::nodes::plan(&self.world, &Settings::default(), node, NOW);
            assert!(!plan.delete, "a Node is deleted with no direct read");
            for finding in &plan.findings {
                assert_printable(&finding.to_string());
            }
        }
        for intent in [Intent::Serve, Intent::Release] {
            let (assessment, steps) = self.plan_service(service, intent);
            for text in assessment
                .findings
                .iter()
                .map(ToString::to_string)
                .chain(steps.into_iter().map(|step| step.change.summary))
            {
                assert_printable(&text);
            }
        }
    }
}
