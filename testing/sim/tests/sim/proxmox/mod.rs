mod access;
mod cluster;
mod disks;
mod qemu;
mod replication;
mod tasks;
mod vm;
mod volumes;

use std::time::Duration;

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Cluster, PASSWORD, ROOT, Storage, TOKEN_ID, TOKEN_SECRET, Version, Vm};

use serde_json::{Value, json};

use crate::client::{Answer, Api};

pub const GIB: u64 = 1 << 30;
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

/// [`start`] with the CSI driver's role, and a storage of each kind, named after it.
pub async fn start_with_storages() -> (ProxmoxSim, Api) {
    let (sim, api) = start(Version::Pve9).await;
    sim.edit(|pve| {
        pve.set_acl(Acl::csi_with_replication());
        for kind in ["dir", "lvm", "lvmthin", "nfs", "pbs", "rbd", "zfspool"] {
            pve.storages.insert(kind.into(), Storage::images(kind));
        }
    });
    (sim, api)
}

pub async fn as_root(sim: &ProxmoxSim) -> Api {
    let api = Api::new(sim.url());
    let login = api.post("/access/ticket", &json!({"username": ROOT, "password": PASSWORD})).await;
    let member = |name: &str| login.json["data"][name].as_str().unwrap();
    api.with("cookie", &format!("PVEAuthCookie={}", member("ticket")))
        .with("csrfpreventiontoken", member("CSRFPreventionToken"))
}

/// Reads `part`, `status` or `log`, of the task that a call started.
pub async fn task(api: &Api, started: &Answer, part: &str) -> Value {
    let upid = started.json["data"].as_str().unwrap_or_else(|| panic!("no task in {started:?}"));
    let host = upid.split(':').nth(1).unwrap();
    api.get(&format!("/nodes/{host}/tasks/{upid}/{part}")).await.json["data"].clone()
}

/// Makes a call that starts a task, and gives its exit status.
pub async fn run(api: &Api, method: &str, path: &str, parameters: Value) -> Value {
    task(api, &api.form(method, path, &parameters).await, "status").await["exitstatus"].clone()
}
