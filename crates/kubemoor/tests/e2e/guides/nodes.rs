//! The guides to a dead Node, to patching a hypervisor and to replacing a VM, on Proxmox.

use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{HostState, Power};
use kubemoor_testbed::fixtures::{self, Ready};

use super::stage::installing;
use super::*;
use crate::harness::OUT_OF_SERVICE;
use crate::proxmox::{bare_node, edit_vm, joining, sim, uuid, vm};

const NODE: &str = "vm-101";
const VARIABLES: &[(&str, &str)] = &[("NODE", NODE), ("HOST", "pve-2")];

/// With `vm-101` on `pve-2`.
async fn installed() -> (Stage, ProxmoxSim) {
    let sim = sim([100, 101]).await;
    edit_vm(&sim, 101, |vm| vm.host = "pve-2".into());
    let stage =
        Stage::for_proxmox(&sim, "--set 'extraArgs={--cloud-sync-period=1s,--node-deletion-grace=1s}'").await;
    stage.shell.run(&installing().on_proxmox).await;
    stage.k8s.add(joining(101)).await;
    stage.k8s.synced(NODE).await;
    (stage, sim)
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_dead_node_is_explained_and_its_pod_leaves_a_dead_host_once_the_reader_taints_it() {
    let ((stage, sim), [explain, taint, untaint]) = (installed().await, commands("dead-node"));
    let Stage { shell, k8s, .. } = &stage;
    let _controllers = k8s.control_plane.run_controllers(fixtures::FAILOVER_CONTROLLERS).unwrap();
    shell.run("kubectl cordon vm-100").await;
    fixtures::create_stateful_set(&k8s.control_plane.client(), "db", None).await.unwrap();
    let where_it_is = "kubectl get pod db-0 -o 'jsonpath={.spec.nodeName}'";
    shell.until_it_prints(where_it_is, NODE).await;
    shell.run("kubectl uncordon vm-100").await;

    k8s.set_ready(NODE, Ready::Unknown).await;
    shell.until(&explain, VARIABLES, 1, "[FailoverWithheld]").await;
    let set_host = |state| sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = state);
    set_host(HostState::long_offline());
    shell.until(&explain, VARIABLES, 1, "[InstanceStateUnknown]").await;
    assert_eq!(shell.run(where_it_is).await, NODE);

    shell.run_with(&taint, VARIABLES).await;
    shell.until_it_prints(where_it_is, "vm-100").await;
    set_host(HostState::Online);
    k8s.set_ready(NODE, Ready::True).await;
    shell.run_with(&untaint, VARIABLES).await;
    assert!(!k8s.node(NODE).await.has_taint(OUT_OF_SERVICE));

    edit_vm(&sim, 101, |vm| vm.power = Power::Stopped);
    k8s.set_ready(NODE, Ready::Unknown).await;
    shell.until(&explain, VARIABLES, 1, "[NodeOutOfService]").await;
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_node_returns_from_its_host_s_reboot_and_then_its_vm_is_replaced() {
    let ((stage, sim), [explain, drain, take_back]) = (installed().await, commands("patch-hypervisor"));
    let Stage { shell, k8s, .. } = &stage;
    assert!(shell.run_with(&explain, VARIABLES).await.contains("qm migrate 101"));
    shell.run_with(&drain, VARIABLES).await;
    edit_vm(&sim, 101, |vm| vm.power = Power::Stopped);
    k8s.set_ready(NODE, Ready::Unknown).await;
    k8s.out_of_service(NODE).await;
    sim.edit(|pve| pve.vm(101).reboot());
    k8s.set_ready(NODE, Ready::True).await;
    shell.run_with(&take_back, VARIABLES).await;
    k8s.until(NODE, "no taint", |node| node.taints.is_empty()).await;

    let [drain, delete, wait] = commands("replace-vm");
    shell.run_with(&drain, VARIABLES).await;
    shell.run_with(&delete, VARIABLES).await;
    // What Terraform does, and then the new VM's kubelet.
    sim.edit(|pve| {
        pve.vms.remove(&101);
        pve.vms.insert(102, kubemoor_sim::proxmox::Vm { name: NODE.into(), ..vm(102) });
    });
    let successor = bare_node(101).system_uuid(uuid(102)).uninitialized().provided_node_ip("192.0.2.102");
    tokio::join!(shell.run_with(&wait, VARIABLES), k8s.add(successor));
    assert_eq!(k8s.synced(NODE).await.provider_id, "proxmox://lab/102");
}
