//! Each simulated cloud, filled with instances, and the Nodes that they register.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kubemoor_sim::hetzner::{self, Hetzner, RateLimit};
use kubemoor_sim::openstack::{LockTime, OpenStack, Pool, SEEDED_CIDR, Server, Subnet};
use kubemoor_sim::proxmox::{Cluster, Version, Vm};
use kubemoor_sim::{Calls, HetznerSim, OpenStackSim, Options, ProxmoxSim};
use kubemoor_testbed::fixtures::{NodeBuilder, Ready};
use kubemoor_testbed::{Peer, Program, ScratchDir};

pub const LATENCY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Cloud {
    Proxmox,
    #[value(alias = "hetzner")]
    Hcloud,
    Openstack,
}

impl Cloud {
    /// The Go controller for this cloud.
    pub fn peer(self) -> Peer {
        match self {
            Self::Proxmox => Peer::Proxmox,
            Self::Hcloud => Peer::Hcloud,
            Self::Openstack => Peer::Openstack,
        }
    }

    pub fn has_balancers(self) -> bool {
        self != Self::Proxmox
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Proxmox => "Proxmox",
            Self::Hcloud => "Hetzner",
            Self::Openstack => "OpenStack",
        })
    }
}

enum Simulator {
    Proxmox(ProxmoxSim),
    Hetzner(HetznerSim),
    OpenStack(OpenStackSim),
}

/// A running cloud.
pub struct Fleet {
    simulator: Simulator,
    /// A new Node for each instance, with what a kubelet on that cloud reports.
    pub nodes: Vec<NodeBuilder>,
    /// The route that lists the instances, and how many calls to it one whole listing takes at most.
    listing: (&'static str, usize),
}

impl Fleet {
    pub async fn start(cloud: Cloud, size: u16) -> Result<Self> {
        let options = options();
        Ok(match cloud {
            Cloud::Proxmox => {
                let state = Cluster::seeded(Version::Pve9, size);
                let nodes = state.vms.values().map(proxmox_node).collect::<Option<_>>();
                Self {
                    nodes: nodes.context("a VM has no UUID or no address")?,
                    listing: ("GET /cluster/resources", 1),
                    simulator: Simulator::Proxmox(ProxmoxSim::start_with(state, options).await?),
                }
            }
            Cloud::Hcloud => {
                let mut state = Hetzner::seeded(size);
                Self {
                    nodes: state.project().servers.values().map(|server| new_node(&server.name)).collect(),
                    listing: ("GET /servers", usize::from(size).div_ceil(state.max_per_page)),
                    simulator: Simulator::Hetzner(HetznerSim::start_with(state, options).await?),
                }
            }
            Cloud::Openstack => {
                let mut state = OpenStack::seeded(size);
                let region = state.region();
                let nodes = region.servers.iter().map(|(id, server)| openstack_node(id, server));
                Self {
                    nodes: nodes.collect(),
                    // Nova links to a next page from every full one.
                    listing: ("GET /servers/detail", usize::from(size) / region.nova_page_size + 1),
                    simulator: Simulator::OpenStack(OpenStackSim::start_with(state, options).await?),
                }
            }
        })
    }

    /// A copy with the same instances, which counts its own calls.
    pub async fn twin(&self) -> Result<Self> {
        let simulator = match &self.simulator {
            Simulator::Proxmox(sim) => {
                Simulator::Proxmox(ProxmoxSim::start_with(sim.read(Clone::clone), options()).await?)
            }
            Simulator::Hetzner(sim) => {
                Simulator::Hetzner(HetznerSim::start_with(sim.read(Clone::clone), options()).await?)
            }
            Simulator::OpenStack(sim) => {
                Simulator::OpenStack(OpenStackSim::start_with(sim.read(Clone::clone), options()).await?)
            }
        };
        Ok(Self { simulator, nodes: self.nodes.clone(), listing: self.listing })
    }

    /// Points a controller at this cloud. Its configuration file goes in `dir`.
    pub fn configure(&self, controller: Program, dir: &ScratchDir) -> Result<Program> {
        static FILES: AtomicU32 = AtomicU32::new(0);
        let file = format!("cloud-config-{}", FILES.fetch_add(1, Ordering::Relaxed));
        Ok(match &self.simulator {
            Simulator::Proxmox(sim) => controller
                .arg("--cloud-provider=proxmox")
                .flag("--cloud-config", dir.write(&file, sim.cloud_config())?),
            Simulator::Hetzner(sim) => controller
                .arg("--cloud-provider=hcloud")
                .envs(sim.cloud_env())
                .env("HCLOUD_NETWORK", hetzner::NETWORK_NAME)
                .env("HCLOUD_METRICS_ENABLED", "false"),
            Simulator::OpenStack(sim) => controller
                .arg("--cloud-provider=openstack")
                .flag("--cloud-config", dir.write(&file, sim.cloud_config())?),
        })
    }

    /// Changes each Node before it is created. `change` is given the Node's position.
    pub fn edit_nodes(&mut self, change: impl Fn(usize, NodeBuilder) -> NodeBuilder) {
        self.nodes = self.nodes.drain(..).enumerate().map(|(index, node)| change(index, node)).collect();
    }

    /// Gives the project what load balancers need, and lifts its quotas.
    pub fn allow_balancers(&self) {
        match &self.simulator {
            Simulator::Proxmox(_) => {}
            Simulator::Hetzner(sim) => sim.edit(|hetzner| hetzner.load_balancer_quota = usize::MAX),
            Simulator::OpenStack(sim) => sim.edit(|cloud| {
                let region = cloud.region();
                let network = region.set_up_project(SEEDED_CIDR).external_network_id;
                region.add_subnet(Subnet::new("more-public", &network, "198.18.0.0/20"));
                region.neutron.floating_ip_quota = None;
            }),
        }
    }

    /// For runs that make hours of calls in minutes.
    pub fn lift_rate_limit(&self) {
        if let Simulator::Hetzner(sim) = &self.simulator {
            let boundless = RateLimit::new(1_000_000, Duration::from_micros(1));
            sim.edit(|hetzner| hetzner.project().rate_limit = boundless.clone());
            sim.edit(|hetzner| hetzner.project().action_rate_limit = boundless);
        }
    }

    /// How long the cloud takes over each change to a load balancer.
    pub fn set_change_time(&self, time: Duration) {
        match &self.simulator {
            Simulator::Proxmox(_) => {}
            Simulator::Hetzner(sim) => sim.edit(|hetzner| hetzner.project().actions.duration = time),
            Simulator::OpenStack(sim) => {
                sim.edit(|cloud| cloud.region().octavia.lock_time = LockTime::For(time))
            }
        }
    }

    /// For each load balancer, how many instances get the traffic of all its ports.
    pub fn targets(&self) -> Vec<usize> {
        match &self.simulator {
            Simulator::Proxmox(_) => Vec::new(),
            Simulator::Hetzner(sim) => sim.edit(|hetzner| {
                hetzner.project().load_balancers.values().map(|one| one.server_targets().len()).collect()
            }),
            Simulator::OpenStack(sim) => sim.edit(|cloud| {
                let region = cloud.region();
                region.finish_due_changes();
                let active = |pool: &Pool| {
                    pool.members.iter().filter(|one| one.meta.provisioning_status == "ACTIVE").count()
                };
                region.balancers.values().map(|one| one.pools.iter().map(active).min().unwrap_or(0)).collect()
            }),
        }
    }

    /// Takes the last Node's instance out of the cloud, and returns what puts it back.
    pub fn withhold_last(&self) -> Result<Box<dyn FnOnce() + '_>> {
        Ok(match &self.simulator {
            Simulator::Proxmox(_) => bail!("Proxmox has no load balancers to join"),
            Simulator::Hetzner(sim) => {
                let (id, server) =
                    sim.edit(|hetzner| hetzner.project().servers.pop_last()).context("there is no server")?;
                Box::new(move || _ = sim.edit(|hetzner| hetzner.project().servers.insert(id, server)))
            }
            Simulator::OpenStack(sim) => {
                let id = sim
                    .edit(|cloud| cloud.region().servers.keys().last().cloned())
                    .context("there is no server")?;
                let server =
                    sim.edit(|cloud| cloud.region().remove_server(&id)).context("the server is gone")?;
                Box::new(move || sim.edit(|cloud| cloud.region().insert_server(&id, server)))
            }
        })
    }

    pub fn hetzner(&self) -> Result<&HetznerSim> {
        let Simulator::Hetzner(sim) = &self.simulator else { bail!("this cloud is not Hetzner") };
        Ok(sim)
    }

    pub fn calls(&self) -> Calls {
        match &self.simulator {
            Simulator::Proxmox(sim) => sim.calls(),
            Simulator::Hetzner(sim) => sim.calls(),
            Simulator::OpenStack(sim) => sim.calls(),
        }
    }

    /// How many times all instances have been listed.
    pub fn listings(&self) -> u64 {
        let (route, pages) = self.listing;
        self.calls().to(route) / pages as u64
    }
}

pub fn options() -> Options {
    Options { latency: LATENCY, ..Options::default() }
}

fn new_node(name: &str) -> NodeBuilder {
    NodeBuilder::new(name).uninitialized().ready(Ready::False)
}

/// The Go controller skips a member whose provider ID it sees before its address.
fn openstack_node(id: &str, server: &Server) -> NodeBuilder {
    let ips = server.addresses.iter().map(|address| &address.ip);
    ips.fold(new_node(&server.name).system_uuid(id), |node, ip| node.address("InternalIP", ip))
}

fn proxmox_node(vm: &Vm) -> Option<NodeBuilder> {
    let ip = vm.interfaces.iter().find(|interface| interface.name == "eth0")?.addresses.first()?;
    Some(new_node(&vm.name).system_uuid(vm.hardware.smbios.uuid.as_ref()?).provided_node_ip(ip))
}
