mod access;
mod addresses;
mod deletion;
mod labels;
mod matching;

use std::time::Duration;

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Cluster, Version, Vm};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::rbac;

use crate::harness::{Controller, TestCluster, with_volumes};

pub fn uuid(vmid: u32) -> String {
    format!("5f0c1e2a-0000-4000-8000-{vmid:012}")
}

/// VM `vmid` on `pve-1`, called `vm-<vmid>`.
pub fn vm(vmid: u32) -> Vm {
    Vm::new(&format!("vm-{vmid}")).uuid(&uuid(vmid)).up_for(Duration::from_secs(3600))
}

pub fn cluster(version: Version, vmids: impl IntoIterator<Item = u32>) -> Cluster {
    let mut cluster = Cluster::new(version);
    cluster.vms = vmids.into_iter().map(|vmid| (vmid, vm(vmid))).collect();
    cluster.unauthorized_delay = Duration::from_millis(30);
    cluster
}

pub async fn sim(vmids: impl IntoIterator<Item = u32>) -> ProxmoxSim {
    ProxmoxSim::start(cluster(Version::Pve9, vmids)).await.unwrap()
}

pub fn edit_vm(sim: &ProxmoxSim, vmid: u32, edit: impl FnOnce(&mut Vm)) {
    sim.edit(|pve| edit(pve.vms.get_mut(&vmid).unwrap()));
}

/// The Node of [`vm`], with no taint, provider ID or address.
pub fn bare_node(vmid: u32) -> NodeBuilder {
    NodeBuilder::new(format!("vm-{vmid}")).system_uuid(uuid(vmid))
}

/// As its kubelet registers it.
pub fn joining(vmid: u32) -> NodeBuilder {
    bare_node(vmid).uninitialized().provided_node_ip(format!("192.0.2.{}", vmid % 250))
}

/// As it was left long ago.
pub fn in_service(vmid: u32) -> NodeBuilder {
    bare_node(vmid)
        .provider_id(format!("proxmox://lab/{vmid}"))
        .address("InternalIP", format!("192.0.2.{}", vmid % 250))
}

pub async fn start_cluster() -> TestCluster {
    TestCluster::start(with_volumes(rbac::proxmox_ccm())).await
}

/// `extra` continues the config inside its only cluster.
pub fn run(k8s: &TestCluster, sim: &ProxmoxSim, extra: &str) -> Controller {
    k8s.launch("proxmox", &format!("{}{extra}", sim.cloud_config())).start()
}
