mod access;
mod cluster;
mod vm;

use std::time::Duration;

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Cluster, TOKEN_ID, TOKEN_SECRET, Version, Vm};

use crate::client::Api;

pub const VM: &str = "/nodes/pve-1/qemu/100";

/// VMs 100, 101 and 102 on `pve-1`, `pve-2` and `pve-3`, with no delay on a 401.
pub async fn start(version: Version) -> (ProxmoxSim, Api) {
    let mut cluster = Cluster::seeded(version, 3);
    cluster.unauthorized_delay = Duration::ZERO;
    let sim = ProxmoxSim::start(cluster).await.unwrap();
    let api = with_token(sim.url());
    (sim, api)
}

pub fn with_token(url: &str) -> Api {
    Api::new(url).with("authorization", &format!("PVEAPIToken={TOKEN_ID}={TOKEN_SECRET}"))
}

pub fn edit_vm(sim: &ProxmoxSim, change: impl FnOnce(&mut Vm)) {
    sim.edit(|pve| change(pve.vms.get_mut(&100).unwrap()));
}
