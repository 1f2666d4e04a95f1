//! `--failover=power-off` on the simulators. The planner's tests have each brake, and `openstack::real` has Nova.

use std::time::Duration;

use anyhow::Context;
use kubemoor_sim::hetzner::Hetzner;
use kubemoor_sim::openstack::OpenStack;
use kubemoor_sim::proxmox::{Acl, Power};
use kubemoor_sim::{Fault, HetznerSim, OpenStackSim, ProxmoxSim};
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::{eventually, rbac};

use crate::harness::{
    Controller, Launch, PATIENCE, Proxy, TestCluster, kubemoor, with_failover, with_volumes,
};
use crate::proxmox::{self, edit_vm, in_service};

const STOP: &str = "POST /nodes/{node}/qemu/{vmid}/status/stop";

pub fn powering_off(launch: Launch) -> Controller {
    launch.arg("--failover=power-off").arg("--power-off-after=600ms").arg("--leader-elect=false").start()
}

async fn cluster() -> TestCluster {
    TestCluster::start(with_failover(with_volumes(rbac::hcloud_ccm()))).await
}

/// Four healthy Nodes, from `vm-100`.
async fn on_proxmox(privileges: &[&str]) -> (TestCluster, ProxmoxSim) {
    let (k8s, sim) = (cluster().await, proxmox::sim(100..104).await);
    sim.edit(|pve| pve.set_acl(Acl::controller().grant("/vms", &[&["VM.Audit"], privileges].concat())));
    for vmid in 100..104 {
        k8s.add(in_service(vmid)).await;
    }
    (k8s, sim)
}

fn run(k8s: &TestCluster, sim: &ProxmoxSim) -> Controller {
    powering_off(k8s.launch("proxmox", &sim.cloud_config()))
}

impl TestCluster {
    /// Follows a silent Node until its instance has been off and on, and then has its kubelet come back.
    pub async fn power_cycled(&self, name: &str) {
        self.out_of_service(name).await;
        let is_restarted = |marks: &String| marks.contains("restartedAt") && !marks.contains("powerCycle");
        self.until(name, "a restart", |node| {
            node.annotations.get("kubemoor.dev/managed").is_some_and(is_restarted)
        })
        .await;
        self.set_ready(name, Ready::True).await;
        self.until(name, "no taint", |node| node.taints.is_empty()).await;
    }
}

#[tokio::test]
async fn a_hung_vm_is_restarted_once_the_privilege_is_granted_and_left_off_when_it_hangs_again() {
    let (k8s, sim) = on_proxmox(&[]).await;
    let kubemoor = run(&k8s, &sim);
    k8s.synced("vm-101").await;
    k8s.set_ready("vm-101", Ready::Unknown).await;
    k8s.finding("vm-101", "PowerSwitchFailed", &["VM.PowerMgmt", "pveum acl modify /vms"]).await;

    sim.edit(|pve| pve.set_acl(Acl::controller().grant("/vms", &["VM.Audit", "VM.PowerMgmt"])));
    k8s.power_cycled("vm-101").await;
    assert!(k8s.event("vm-101", "SwitchingOff").await.contains("VM 101"));
    for reason in ["SwitchingOff", "FailingOver", "SwitchingOn", "BackInService"] {
        kubemoor
            .metric_until(&format!("kubemoor_changes_total{{reason=\"{reason}\"}}"), |count| count == 1.0)
            .await;
    }

    k8s.set_ready("vm-101", Ready::Unknown).await;
    k8s.finding("vm-101", "InstanceLeftOff", &["within an hour"]).await;
    kubemoor.periods(5).await;
    assert_eq!(sim.read(|pve| pve.vms[&101].power), Power::Stopped);
    sim.edit(|pve| pve.vm(101).reboot());
    k8s.set_ready("vm-101", Ready::True).await;
    k8s.synced("vm-101").await;
}

#[tokio::test]
async fn nothing_is_switched_off_in_a_partition_or_while_paused_locked_or_unwatched() {
    let (k8s, sim) = on_proxmox(&["VM.PowerMgmt"]).await;
    for name in ["vm-100", "vm-101"] {
        k8s.set_ready(name, Ready::Unknown).await;
    }
    let proxy = Proxy::before(&k8s).await;
    let controller = run(&k8s, &sim);
    k8s.withheld(&controller, "vm-101", "2 of 4 Nodes are not Ready").await;
    sim.edit(|pve| pve.vm(101).pause());
    k8s.set_ready("vm-100", Ready::True).await;
    k8s.withheld(&controller, "vm-101", "its status is \"paused\"").await;
    edit_vm(&sim, 101, |vm| {
        vm.reboot();
        vm.lock = Some("backup".into());
    });
    k8s.withheld(&controller, "vm-101", "the lock \"backup\"").await;

    // The controller does not see this partition begin.
    proxy.silence_watches();
    k8s.set_ready("vm-100", Ready::Unknown).await;
    edit_vm(&sim, 101, |vm| vm.lock = None);
    k8s.withheld(&controller, "vm-101", "2 of 4 Nodes are not Ready").await;
    drop(controller);
    assert_eq!(sim.calls().to(STOP), 0);

    k8s.set_ready("vm-100", Ready::True).await;
    k8s.edit("vm-101", serde_json::json!({"metadata": {"annotations": {"kubemoor.dev/managed": null}}}))
        .await;
    let (config, kubeconfig) = (k8s.write("config", &sim.cloud_config()), k8s.control_plane.kubeconfig());
    let files =
        [format!("--cloud-config={}", config.display()), format!("--kubeconfig={}", kubeconfig.display())];
    let plan =
        kubemoor(&["plan", "--cloud-provider=proxmox", "--failover=power-off", &files[0], &files[1]], "")
            .await;
    assert!(plan.out.contains("in the cloud: switch VM 101"), "{plan:?}");
    assert_eq!(sim.calls().to(STOP), 0);
}

#[tokio::test]
async fn a_process_that_is_killed_in_each_call_is_followed_by_one_that_ends_the_cycle() {
    let (k8s, sim) = on_proxmox(&["VM.PowerMgmt"]).await;
    k8s.set_ready("vm-101", Ready::Unknown).await;
    for path in ["/status/stop", "/tasks/", "/status/start"] {
        let hang = Fault::hang().path(path).times(1);
        sim.inject(hang.clone());
        let _killed = run(&k8s, &sim);
        eventually(path, PATIENCE, async || (hang.hits() == 1).then_some(()).context("it is yet to come"))
            .await;
    }
    assert_eq!(sim.read(|pve| pve.vms[&101].power), Power::Stopped);
    let _last = run(&k8s, &sim);
    k8s.power_cycled("vm-101").await;
    assert_ne!(sim.read(|pve| pve.vms[&101].power), Power::Stopped);
}

#[tokio::test]
async fn a_late_answer_from_before_the_stop_does_not_end_the_cycle() {
    let (k8s, sim) = on_proxmox(&["VM.PowerMgmt"]).await;
    sim.edit(|pve| pve.task_duration = Duration::from_secs(1));
    // Two reads lead to the stop, and the third is made while its task runs.
    let late = Fault::delay(Duration::from_secs(3)).path("/status/current").after(2).times(1);
    sim.inject(late.clone());
    let _kubemoor = run(&k8s, &sim);
    k8s.set_ready("vm-101", Ready::Unknown).await;
    k8s.power_cycled("vm-101").await;
    assert_eq!((late.hits(), sim.calls().to(STOP)), (1, 1));
}

#[tokio::test]
async fn a_hetzner_server_is_restarted_though_the_answer_to_the_power_off_is_lost() {
    let (k8s, sim) = (cluster().await, HetznerSim::start(Hetzner::seeded(3)).await.unwrap());
    let _kubemoor = powering_off(crate::hetzner::launch(&k8s, &sim));
    for name in ["node-1", "node-2", "node-3"] {
        k8s.add(crate::hetzner::joining(name)).await;
        k8s.synced(name).await;
    }
    sim.inject(Fault::lost_answer().path("/poweroff"));
    k8s.set_ready("node-2", Ready::Unknown).await;
    k8s.power_cycled("node-2").await;
    assert_eq!(sim.edit(|hetzner| hetzner.project().actions.commands()), ["stop_server", "start_server"]);
}

#[tokio::test]
async fn a_stop_that_waits_for_a_dead_compute_host_is_no_proof_and_is_undone_when_the_host_returns() {
    let (k8s, sim) = (cluster().await, OpenStackSim::start(OpenStack::seeded(3)).await.unwrap());
    let kubemoor = powering_off(k8s.launch("openstack", &sim.cloud_config()));
    for name in ["node-1", "node-2", "node-3"] {
        k8s.add(crate::hetzner::joining(name)).await;
        k8s.synced(name).await;
    }
    let edit = |change: fn(&mut kubemoor_sim::openstack::Server)| {
        sim.edit(|cloud| {
            cloud.region().servers.values_mut().filter(|server| server.name == "node-2").for_each(change)
        })
    };
    edit(|server| server.is_host_down = true);
    k8s.set_ready("node-2", Ready::Unknown).await;
    k8s.withheld(&kubemoor, "node-2", "the task \"powering-off\"").await;
    assert!(k8s.node("node-2").await.message.contains("openstack server evacuate"));
    edit(|server| (server.is_host_down, server.task_state, server.status) = (false, None, "SHUTOFF".into()));
    k8s.power_cycled("node-2").await;
}

#[tokio::test]
async fn in_a_pod_it_refuses_to_start_without_the_name_of_its_node() {
    let (k8s, sim) = on_proxmox(&[]).await;
    let launch = k8s.launch("proxmox", &sim.cloud_config()).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    powering_off(launch).logs("set the variable NODE_NAME").await;
    k8s.set_ready("vm-101", Ready::Unknown).await;
    let kubemoor = powering_off(k8s.launch("proxmox", &sim.cloud_config()).env("NODE_NAME", "vm-101"));
    k8s.withheld(&kubemoor, "vm-101", "Kubemoor itself runs on the Node").await;
}
