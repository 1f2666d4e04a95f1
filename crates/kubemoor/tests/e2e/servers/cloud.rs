//! The three simulators and real Nova, as far as the tests treat them alike.

use kubemoor_sim::hetzner::{self, Hetzner};
use kubemoor_sim::openstack::{self, Flavor};
use kubemoor_sim::proxmox::{self, Acl, Cluster, Power, Version, Vm};
use kubemoor_sim::{Calls, Fault, HetznerSim, OpenStackSim, ProxmoxSim};
use kubemoor_testbed::OpenStack;
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::openstack::Project;
use serde_json::{Value, json};

use crate::harness::{Launch, TestCluster};

/// Those of the control plane, which no group has made.
pub const BASE: [&str; 3] = ["base-1", "base-2", "base-3"];
/// Those that the docs list.
const PRIVILEGES: &[&str] = &[
    "VM.Audit",
    "VM.Clone",
    "VM.Allocate",
    "VM.PowerMgmt",
    "VM.Config.CPU",
    "VM.Config.Memory",
    "VM.Config.CDROM",
    "VM.Config.Options",
    "Datastore.AllocateSpace",
    "Datastore.AllocateTemplate",
    "Datastore.Allocate",
    "Sys.Audit",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Hetzner,
    Nova,
    Proxmox,
    RealNova,
}

pub enum Cloud {
    Hetzner(HetznerSim),
    Nova(OpenStackSim),
    Proxmox(ProxmoxSim),
    RealNova(Box<(Project, OpenStack)>),
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub id: String,
    pub name: String,
    pub uuid: Option<String>,
    pub is_running: bool,
    /// Real Nova shows it only to administrators. On Proxmox it is the whole ISO.
    pub user_data: Vec<u8>,
}

impl Machine {
    /// As its kubelet registers it.
    pub fn node(&self, kind: Kind) -> NodeBuilder {
        let node =
            self.uuid.iter().fold(NodeBuilder::new(&self.name).uninitialized(), NodeBuilder::system_uuid);
        if kind == Kind::Proxmox {
            node.provided_node_ip(format!("198.18.0.{}", self.id.parse::<u32>().unwrap() % 250))
        } else {
            node
        }
    }
}

impl Cloud {
    pub async fn start(kind: Kind) -> Self {
        let bases = (1..).zip(BASE).map(|(number, name)| (number, name, format!("192.0.2.{number}")));
        match kind {
            Kind::Hetzner => {
                let mut account = Hetzner::default();
                account.project().images.insert("debian-13".into());
                account.project().rate_limit =
                    hetzner::RateLimit::new(1_000_000, std::time::Duration::from_millis(1));
                account
                    .project()
                    .servers
                    .extend(bases.map(|(id, name, ip)| (id.into(), hetzner::Server::new(name).ipv4(&ip))));
                Self::Hetzner(HetznerSim::start(account).await.unwrap())
            }
            Kind::Nova => {
                let mut cloud = openstack::OpenStack::default();
                cloud
                    .region()
                    .images
                    .insert("1a6e1a6e-0000-4000-8000-000000000013".into(), "debian-13".into());
                cloud.region().flavors.insert("1".into(), Flavor::new("1", "m1.small"));
                bases.for_each(|(_, name, ip)| {
                    drop(cloud.region().add_server(openstack::Server::new(name).ip(&ip)))
                });
                Self::Nova(OpenStackSim::start(cloud).await.unwrap())
            }
            Kind::Proxmox => {
                let mut cluster = Cluster::new(Version::Pve9);
                cluster.set_acl(Acl::none().grant("/", PRIVILEGES));
                cluster.vms.extend(bases.map(|(number, name, _)| (100_u32 + number, Vm::new(name))));
                let template = |name| {
                    Vm::template(name)
                        .with("ide2", "local-lvm:vm-9000-cloudinit,media=cdrom")
                        .with("protection", "1")
                };
                cluster.vms.extend([(9000, template("debian-12")), (9001, template("debian-13"))]);
                Self::Proxmox(ProxmoxSim::start(cluster).await.unwrap())
            }
            Kind::RealNova => {
                let cloud = OpenStack::shared().await.unwrap();
                let project = cloud.create_project("servers").await.unwrap();
                futures::future::try_join_all(BASE.map(|name| project.server(name).create())).await.unwrap();
                Self::RealNova(Box::new((project, cloud)))
            }
        }
    }

    pub fn launch(&self, k8s: &TestCluster) -> Launch {
        match self {
            Self::Hetzner(sim) => Launch::new(k8s, "hcloud")
                .env("HCLOUD_ENDPOINT", sim.cloud().url())
                .env("HCLOUD_TOKEN", hetzner::TOKEN),
            Self::Nova(sim) => k8s.launch("openstack", &sim.cloud_config()),
            Self::Proxmox(sim) => k8s.launch("proxmox", &sim.cloud_config()),
            Self::RealNova(real) => {
                k8s.launch("openstack", &std::fs::read_to_string(real.0.cloud_conf()).unwrap())
            }
        }
    }

    /// The part of `spec.servers` that is this cloud's.
    pub fn servers(&self) -> Value {
        match self {
            Self::Hetzner(_) => json!({"type": "cx23", "image": "debian-12", "zone": "fsn1", "hetzner": {}}),
            Self::Nova(_) => {
                json!({"type": "m1.small", "image": "debian-12", "zone": "nova", "openstack": {}})
            }
            Self::Proxmox(_) => {
                let own = json!({"vmids": {"first": 2000, "last": 2199}, "isoStorage": "local"});
                json!({"type": "2VCPU-4GB", "image": "debian-12", "zone": "pve-1", "proxmox": own})
            }
            Self::RealNova(real) => {
                let own = json!({"networks": [real.0.network], "securityGroups": ["default"], "configDrive": true, "metadata": {"team": "a"}});
                json!({"type": "m1.small", "image": "testbed", "openstack": own})
            }
        }
    }

    /// On real Nova it is the same image by its ID, which counts as a change.
    pub fn other_image(&self) -> &str {
        if let Self::RealNova(real) = self { &real.1.seed().image } else { "debian-13" }
    }

    pub async fn machines(&self) -> Vec<Machine> {
        match self {
            Self::Hetzner(sim) => sim.edit(|account| {
                account.project().finish_actions();
                let machine = |(id, server): (&u64, &hetzner::Server)| Machine {
                    id: id.to_string(),
                    name: server.name.clone(),
                    uuid: None,
                    is_running: server.status == "running",
                    user_data: server.user_data.clone().into(),
                };
                account.project().servers.iter().map(machine).collect()
            }),
            Self::Nova(sim) => sim.edit(|cloud| {
                let machine = |(id, server): (&String, &openstack::Server)| Machine {
                    id: id.clone(),
                    name: server.name.clone(),
                    uuid: Some(id.clone()),
                    is_running: server.status == "ACTIVE",
                    user_data: server.user_data.clone(),
                };
                cloud.region().servers.iter().map(machine).collect()
            }),
            Self::Proxmox(sim) => sim.read(|cluster| {
                let machine = |(vmid, vm): (&u32, &Vm)| {
                    let iso = vm.config.get("ide2").and_then(|drive| drive.split(',').next());
                    Machine {
                        id: vmid.to_string(),
                        name: vm.name.clone(),
                        uuid: vm.hardware.smbios.uuid.clone(),
                        is_running: vm.power != Power::Stopped,
                        user_data: iso
                            .and_then(|iso| cluster.isos.get(&(vm.host.clone(), iso.to_owned())))
                            .cloned()
                            .unwrap_or_default(),
                    }
                };
                cluster
                    .vms
                    .iter()
                    .filter(|(_, vm)| vm.kind == proxmox::GuestKind::Qemu)
                    .map(machine)
                    .collect()
            }),
            Self::RealNova(real) => {
                let text = |value: &Value| value.as_str().unwrap().to_owned();
                let machine = |server: &Value| Machine {
                    id: text(&server["id"]),
                    name: text(&server["name"]),
                    uuid: Some(text(&server["id"])),
                    is_running: server["status"] == "ACTIVE",
                    user_data: Vec::new(),
                };
                let listed = real.0.nova().get("servers/detail").await.unwrap();
                // Nova lists a deleted server for a moment, while it clears up.
                let exists = |server: &&Value| server["status"] != "DELETED";
                listed["servers"].as_array().unwrap().iter().filter(exists).map(machine).collect()
            }
        }
    }

    /// As a person does in the cloud's console.
    pub async fn delete(&self, id: &str) {
        match self {
            Self::Hetzner(sim) => {
                sim.edit(|account| drop(account.project().servers.remove(&id.parse().unwrap())))
            }
            Self::Nova(sim) => sim.edit(|cloud| drop(cloud.region().remove_server(id))),
            Self::Proxmox(sim) => sim.edit(|cluster| drop(cluster.destroy_vm(id.parse().unwrap()))),
            Self::RealNova(real) => real.0.nova().delete(&format!("servers/{id}")).await.unwrap(),
        }
    }

    pub fn edit(
        &self,
        id: &str,
        on_hetzner: impl FnOnce(&mut hetzner::Server),
        on_nova: impl FnOnce(&mut openstack::Server),
        on_proxmox: impl FnOnce(&mut Vm),
    ) {
        match self {
            Self::Hetzner(sim) => sim
                .edit(|account| on_hetzner(account.project().servers.get_mut(&id.parse().unwrap()).unwrap())),
            Self::Nova(sim) => sim.edit(|cloud| on_nova(cloud.region().servers.get_mut(id).unwrap())),
            Self::Proxmox(sim) => sim.edit(|cluster| on_proxmox(cluster.vm(id.parse().unwrap()))),
            Self::RealNova(_) => panic!("it is no simulator"),
        }
    }

    /// A person's copy, with every label of the original. Returns its ID.
    pub fn copy(&self, id: &str, name: &str) -> String {
        match self {
            Self::Hetzner(sim) => sim.edit(|account| {
                let servers = &mut account.project().servers;
                let (copy, id) = (servers[&id.parse().unwrap()].clone(), 100 + servers.len() as u64);
                servers.insert(id, hetzner::Server { name: name.into(), ipv4: None, ..copy });
                id.to_string()
            }),
            Self::Nova(sim) => sim.edit(|cloud| {
                let copy = cloud.region().servers[id].clone();
                cloud.region().add_server(openstack::Server {
                    name: name.into(),
                    addresses: Vec::new(),
                    ..copy
                })
            }),
            Self::Proxmox(sim) => sim.edit(|cluster| {
                let copy = Vm { config: cluster.vm(id.parse().unwrap()).config.clone(), ..Vm::new(name) };
                let vmid = (500..).find(|vmid| !cluster.vms.contains_key(vmid)).unwrap();
                cluster.vms.insert(vmid, copy);
                vmid.to_string()
            }),
            Self::RealNova(_) => panic!("it is no simulator"),
        }
    }

    pub fn inject(&self, fault: Fault) {
        match self {
            Self::Hetzner(sim) => sim.inject(fault),
            Self::Nova(sim) => sim.inject(fault),
            Self::Proxmox(sim) => sim.inject(fault),
            Self::RealNova(_) => panic!("it is no simulator"),
        }
    }

    /// Narrows a fault to the call that makes a server.
    pub fn on_creation(&self, fault: Fault) -> Fault {
        fault.method("POST").path(if matches!(self, Self::Proxmox(_)) { "/clone" } else { "/servers" })
    }

    pub fn clear_faults(&self) {
        match self {
            Self::Hetzner(sim) => sim.clear_faults(),
            Self::Nova(sim) => sim.clear_faults(),
            Self::Proxmox(sim) => sim.clear_faults(),
            Self::RealNova(_) => {}
        }
    }

    pub fn calls(&self) -> Option<Calls> {
        match self {
            Self::Hetzner(sim) => Some(sim.calls()),
            Self::Nova(sim) => Some(sim.calls()),
            Self::Proxmox(sim) => Some(sim.calls()),
            Self::RealNova(_) => None,
        }
    }
}
