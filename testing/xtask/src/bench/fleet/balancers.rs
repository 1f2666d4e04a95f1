//! What the scenarios with load balancers need of a cloud.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use kubemoor_sim::openstack::{LockTime, Pool, SEEDED_CIDR, Subnet};

use super::{Fleet, Simulator};

impl Fleet {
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
}
