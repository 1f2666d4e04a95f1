//! A simulated cloud, filled with instances, and the Nodes that they register.

mod balancers;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kubemoor_sim::hetzner::{self, Hetzner, RateLimit};
use kubemoor_sim::openstack::{Flavor, OpenStack, Server};
use kubemoor_sim::proxmox::{Acl, Cluster, Version, Vm};
use kubemoor_sim::{Calls, HetznerSim, OpenStackSim, ProxmoxSim};
use kubemoor_testbed::fixtures::{NodeBuilder, Ready};
use kubemoor_testbed::{Program, ScratchDir};
use serde_json::{Value, json};

use super::cloud::{Cloud, options};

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

    /// For runs that make hours of calls in minutes.
    pub fn lift_rate_limit(&self) {
        if let Simulator::Hetzner(sim) = &self.simulator {
            let boundless = RateLimit::new(1_000_000, Duration::from_micros(1));
            sim.edit(|hetzner| hetzner.project().rate_limit = boundless.clone());
            sim.edit(|hetzner| hetzner.project().action_rate_limit = boundless);
        }
    }

    /// Gives the cloud what making servers needs, and returns its part of a NodeGroup's `spec.servers`.
    pub fn allow_servers(&self) -> Value {
        match &self.simulator {
            Simulator::Proxmox(sim) => {
                sim.edit(|pve| {
                    pve.set_acl(Acl::administrator());
                    pve.vms.insert(9000, Vm::template("worker"));
                });
                json!({"type": "2VCPU-4GB", "image": "worker", "zone": "pve-1", "proxmox": {"vmids": {"first": 2000, "last": 3999}}})
            }
            Simulator::Hetzner(_) => json!({"type": "cx23", "image": "debian-12", "hetzner": {}}),
            Simulator::OpenStack(sim) => {
                sim.edit(|cloud| cloud.region().flavors.insert("1".into(), Flavor::new("1", "m1.small")));
                json!({"type": "m1.small", "image": "debian-12", "openstack": {}})
            }
        }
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
