//! The two simulators, as far as the tests treat them alike.

use std::path::Path;
use std::time::Duration;

use kubemoor_sim::hetzner::{self, Hetzner, Project};
use kubemoor_sim::openstack::{self, BlockStorage, OpenStack};
use kubemoor_sim::{Backing, Calls, Fault, HetznerSim, OpenStackSim};
use kubemoor_testbed::{Peer, Program};

use crate::csi::{Map, map};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Hetzner,
    Cinder,
}

pub enum Cloud {
    Hetzner(HetznerSim),
    Cinder(OpenStackSim),
}

impl Kind {
    pub fn pick<T>(self, on_hetzner: T, on_cinder: T) -> T {
        if self == Self::Hetzner { on_hetzner } else { on_cinder }
    }

    pub fn provider(self) -> &'static str {
        self.pick("hcloud", "openstack")
    }

    pub fn driver(self) -> &'static str {
        self.pick("csi.hetzner.cloud", "cinder.csi.openstack.org")
    }

    pub fn peer(self) -> Peer {
        self.pick(Peer::HcloudCsi, Peer::CinderCsi)
    }

    /// That of every server.
    pub fn topology(self) -> Map {
        map(self.pick("csi.hetzner.cloud/location=fsn1", "topology.cinder.csi.openstack.org/zone=nova"))
    }

    pub fn provider_id(self, server: &str) -> String {
        format!("{}{server}", self.pick("hcloud://", "openstack:///"))
    }
}

impl Cloud {
    /// With the servers `a` and `b`, whose IDs it returns.
    pub async fn start(kind: Kind) -> (Self, [String; 2]) {
        let (mut project, mut region) = (Hetzner::default(), OpenStack::default());
        let servers = [("a", 1001), ("b", 1002)].map(|(name, id)| {
            project.project().servers.insert(id, hetzner::Server::new(name));
            kind.pick(id.to_string(), region.region().add_server(openstack::Server::new(name)))
        });
        let cloud = match kind {
            Kind::Hetzner => Self::Hetzner(HetznerSim::start(project).await.unwrap()),
            Kind::Cinder => Self::Cinder(OpenStackSim::start(region).await.unwrap()),
        };
        (cloud, servers)
    }

    /// Points a controller at the simulator, with the files in `directory`, which it writes unless they are there.
    pub fn configure(&self, program: Program, directory: &Path) -> Program {
        let file = directory.join("config");
        if !file.exists() {
            let text = match self {
                Self::Hetzner(_) => hetzner::TOKEN.to_owned(),
                Self::Cinder(sim) => sim.cloud_config(),
            };
            std::fs::write(&file, text).unwrap();
        }
        match self {
            Self::Hetzner(sim) => program
                .env("HCLOUD_ENDPOINT", sim.cloud().url())
                .env("HCLOUD_TOKEN_FILE", file)
                .env("ENABLE_METRICS", "false"),
            Self::Cinder(_) => program.flag("--cloud-config", file),
        }
    }

    pub fn edit<T>(
        &self,
        hetzner: impl FnOnce(&mut Project) -> T,
        cinder: impl FnOnce(&mut BlockStorage) -> T,
    ) -> T {
        match self {
            Self::Hetzner(sim) => sim.edit(|account| hetzner(account.project())),
            Self::Cinder(sim) => sim.edit(|cloud| cinder(&mut cloud.region().block_storage)),
        }
    }

    pub fn project<T>(&self, act: impl FnOnce(&mut Project) -> T) -> T {
        self.edit(act, |_| panic!("it is not Hetzner"))
    }

    pub fn storage<T>(&self, act: impl FnOnce(&mut BlockStorage) -> T) -> T {
        self.edit(|_| panic!("it is not Cinder"), act)
    }

    pub fn backing<T>(&self, act: impl Fn(&mut Backing) -> T) -> T {
        self.edit(|project| act(&mut project.backing), |storage| act(&mut storage.backing))
    }

    pub fn names(&self) -> Vec<String> {
        self.edit(
            |project| project.volumes.values().map(|volume| volume.name.clone()).collect(),
            |storage| storage.volumes.values().map(|volume| volume.name.clone()).collect(),
        )
    }

    /// The servers that have the volume.
    pub fn holders(&self, id: &str) -> Vec<String> {
        self.edit(
            |project| project.volumes[&id.parse().unwrap()].server.iter().map(u64::to_string).collect(),
            |storage| storage.volumes[id].servers(),
        )
    }

    /// As a person does in the cloud's console.
    pub fn detach(&self, id: &str, server: &str) {
        self.edit(
            |project| project.volumes.get_mut(&id.parse().unwrap()).unwrap().server = None,
            |storage| storage.volumes.get_mut(id).unwrap().forget(server),
        );
    }

    /// From now on, what the cloud begins does not end.
    pub fn hold(&self) {
        self.edit(
            |project| project.actions.duration = Duration::MAX,
            |storage| storage.duration = Duration::MAX,
        );
    }

    pub fn release(&self) {
        self.edit(
            |project| project.actions.duration = Duration::ZERO,
            |storage| storage.duration = Duration::ZERO,
        );
        self.edit(Project::finish_actions, BlockStorage::finish_steps);
    }

    pub fn running(&self) -> usize {
        self.edit(|project| project.actions.running(), |storage| storage.running())
    }

    /// `step` is `create`, `attach` or `detach`.
    pub fn fail_next(&self, step: &'static str) {
        self.edit(
            |project| project.actions.fail_next(&format!("{step}_volume"), "action_failed"),
            |storage| storage.failures.push(step),
        );
    }

    pub fn inject(&self, fault: Fault) {
        match self {
            Self::Hetzner(sim) => sim.inject(fault),
            Self::Cinder(sim) => sim.inject(fault),
        }
    }

    pub fn calls(&self) -> Calls {
        match self {
            Self::Hetzner(sim) => sim.calls(),
            Self::Cinder(sim) => sim.calls(),
        }
    }

    pub fn stop_server(&self, id: &str) {
        match self {
            Self::Hetzner(sim) => sim.edit(|account| {
                "off"
                    .clone_into(&mut account.project().servers.get_mut(&id.parse().unwrap()).unwrap().status);
            }),
            Self::Cinder(sim) => {
                sim.edit(|cloud| {
                    "SHUTOFF".clone_into(&mut cloud.region().servers.get_mut(id).unwrap().status)
                });
            }
        }
    }

    /// Gives every server and volume to a project that the controller's credentials do not see.
    pub fn give_all_away(&self) {
        match self {
            Self::Hetzner(sim) => sim.edit(|account| {
                let mut all = std::mem::replace(account.project(), Project::new(hetzner::TOKEN));
                all.tokens.clear();
                account.projects.insert("other".into(), all);
                account.project().servers.insert(7, hetzner::Server::new("a"));
            }),
            Self::Cinder(sim) => sim.edit(|cloud| {
                let region = cloud.region();
                let of_volumes =
                    region.block_storage.volumes.values_mut().map(|volume| &mut volume.project_id);
                for project in
                    region.servers.values_mut().map(|server| &mut server.project_id).chain(of_volumes)
                {
                    "other".clone_into(project);
                }
                region.add_server(openstack::Server::new("a"));
            }),
        }
    }
}
