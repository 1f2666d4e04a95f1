use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{Acl, HostState};
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::harness::SHUTDOWN;

/// Nodes in service for each VM, of which `vm-100` stays Ready.
async fn running(vmids: &[u32]) -> (TestCluster, ProxmoxSim, Controller) {
    let (k8s, sim) = (start_cluster().await, sim(vmids.iter().copied()).await);
    let kubemoor = run(&k8s, &sim, "");
    for &vmid in vmids {
        k8s.add(in_service(vmid)).await;
        k8s.synced(&format!("vm-{vmid}")).await;
        k8s.set_ready(&format!("vm-{vmid}"), if vmid == 100 { Ready::True } else { Ready::Unknown }).await;
    }
    (k8s, sim, kubemoor)
}

#[tokio::test]
async fn a_node_goes_when_its_vm_is_destroyed_or_its_vmid_is_another_machine_s() {
    let (k8s, sim, _kubemoor) = running(&[100, 101, 102, 103]).await;
    sim.edit(|pve| {
        pve.destroy_vm(101);
        pve.vms.get_mut(&102).unwrap().hardware.smbios.uuid = Some(uuid(999));
        pve.vms.insert(103, Vm::container("other"));
    });
    for (name, evidence) in
        [("vm-101", "VMID 101 is free"), ("vm-102", "now has UUID"), ("vm-103", "now a container")]
    {
        k8s.gone(name).await;
        assert!(k8s.event(name, "DeletingNode").await.contains(evidence));
    }
}

#[tokio::test]
async fn nothing_goes_while_it_is_ready_or_before_the_grace_has_passed() {
    let (k8s, sim) = (start_cluster().await, sim([100, 102, 103]).await);
    edit_vm(&sim, 103, |vm| vm.hardware.smbios.uuid = Some(uuid(999)));
    k8s.add(in_service(100)).await;
    k8s.add(in_service(101)).await;
    k8s.add(joining(102).system_uuid(uuid(998)).provider_id("proxmox://lab/102").ready(Ready::False)).await;
    k8s.add(in_service(103)).await;
    let kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--node-deletion-grace=1h").start();
    k8s.finding("vm-101", "InstanceMissing", &["not among the 3 VMs"]).await;
    k8s.finding("vm-102", "InstanceMismatch", &[&uuid(998), &uuid(102)]).await;
    assert_eq!(k8s.finding("vm-103", "InstanceMismatch", &[]).await.topology(), [""; 3]);

    k8s.set_ready("vm-101", Ready::Unknown).await;
    k8s.finding("vm-101", "InstanceGone", &["VMID 101 is free"]).await;
    let reads = sim.calls().to("GET /cluster/nextid");
    kubemoor.periods(10).await;
    assert_eq!(
        (&*k8s.node("vm-101").await.reason, sim.calls().to("GET /cluster/nextid")),
        ("InstanceGone", reads)
    );

    k8s.follow_in(&k8s.node("vm-102").await.message, "delete node vm-102").await;
    k8s.add(joining(102)).await;
    k8s.synced("vm-102").await;
}

#[tokio::test]
async fn a_vm_that_the_token_cannot_see_keeps_its_node() {
    let (k8s, sim, kubemoor) = running(&[100, 101]).await;
    sim.edit(|pve| pve.set_acl(Acl::only_vms([100])));
    k8s.finding("vm-101", "InstanceHidden", &["VMID 101 is in use", "pveum acl modify /vms"]).await;
    kubemoor.periods(10).await;

    sim.edit(|pve| pve.set_acl(Acl::none()));
    k8s.finding("vm-101", "InstanceHidden", &[]).await;
    sim.edit(|pve| pve.destroy_vm(101));
    k8s.finding("vm-101", "DeletionUnproven", &["no other Node"]).await;
    kubemoor.periods(10).await;

    sim.edit(|pve| pve.set_acl(Acl::only_vms([100])));
    k8s.gone("vm-101").await;
}

#[tokio::test]
async fn no_failure_of_the_api_deletes_a_node_even_one_whose_vm_is_gone() {
    let (k8s, sim, kubemoor) = running(&[100, 101]).await;
    sim.inject(Fault::status(500));
    sim.edit(|pve| pve.destroy_vm(101));
    for (fault, code, cause) in [
        (Fault::status(500), "CloudBadAnswer", "answered 500"),
        (Fault::html(200), "CloudBadAnswer", "HTML page"),
        (Fault::status(403), "CloudForbidden", "answered 403"),
        (Fault::truncated_body(), "CloudUnreachable", "127.0.0.1"),
        (Fault::empty_list(), "DeletionUnproven", "the 0 VMs"),
        (Fault::html(404).path("nextid"), "CloudBadAnswer", "nextid answered 404"),
    ] {
        sim.clear_faults();
        sim.inject(fault);
        k8s.finding("vm-101", code, &[cause]).await;
        kubemoor.periods(5).await;
    }

    sim.edit(|pve| pve.quorate = false);
    sim.clear_faults();
    k8s.finding("vm-101", "CloudBadAnswer", &["no quorum"]).await;
    sim.edit(|pve| (pve.quorate, pve.vm_list_available) = (true, false));
    k8s.until("vm-101", "doubt of another kind", |node| !node.message.contains("no quorum")).await;
    kubemoor.periods(10).await;

    sim.edit(|pve| pve.vm_list_available = true);
    k8s.gone("vm-101").await;
}

#[tokio::test]
async fn the_shutdown_taint_follows_the_power_and_a_dead_host_is_no_shutdown() {
    let (k8s, sim, _kubemoor) = running(&[100, 101]).await;
    sim.edit(|pve| pve.vms.extend([(100, vm(100).stopped()), (101, vm(101).stopped())]));
    k8s.until("vm-101", "the shutdown taint", |node| node.has_taint(SHUTDOWN)).await;
    assert!(!k8s.node("vm-100").await.has_taint(SHUTDOWN));

    sim.edit(|pve| pve.vms.insert(101, vm(101).on("pve-2")));
    k8s.until("vm-101", "no shutdown taint", |node| !node.has_taint(SHUTDOWN)).await;
    sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = HostState::long_offline());
    assert!(!k8s.finding("vm-101", "InstanceStateUnknown", &[]).await.has_taint(SHUTDOWN));

    sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = HostState::Online);
    k8s.synced("vm-101").await;
}

#[tokio::test]
async fn either_node_controller_works_alone() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101, 103]).await);
    sim.edit(|pve| pve.vms.insert(101, vm(101).stopped()));
    k8s.add(joining(100)).await;
    for vmid in [101, 102] {
        k8s.add(in_service(vmid).ready(Ready::Unknown)).await;
    }
    let launch = |controllers| {
        k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").arg(controllers).start()
    };

    let lifecycle = launch("--controllers=cloud-node-lifecycle");
    assert_eq!(
        k8s.until("vm-101", "the shutdown taint", |node| node.has_taint(SHUTDOWN)).await.topology(),
        [""; 3]
    );
    k8s.gone("vm-102").await;
    assert!(k8s.node("vm-100").await.is_uninitialized());
    drop(lifecycle);

    k8s.add(in_service(104).ready(Ready::Unknown)).await;
    let describer = launch("--controllers=*,-cloud-node-lifecycle");
    k8s.synced("vm-100").await;
    describer.periods(10).await;
    assert_eq!(k8s.node("vm-104").await.reason, "InstanceMissing");
}
