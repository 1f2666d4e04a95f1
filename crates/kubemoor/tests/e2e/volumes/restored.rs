//! A cluster that was restored from an etcd snapshot onto other machines, on all three clouds.

use anyhow::Context;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kubemoor_sim::proxmox::Power;
use kubemoor_testbed::fixtures::{NodeBuilder, Ready};
use kubemoor_testbed::{eventually, rbac};
use serde_json::json;
use tonic::Code;

use super::{Kind, Rig, SIZE, on_both};
use crate::csi::{Fixture, GIB, order, refused};
use crate::harness::{PATIENCE, TestCluster};
use crate::proxmox::vm;

const REFUSAL: [&str; 2] = ["may be a restored copy", "kubectl -n default delete lease kubemoor-witnesses-"];

fn leases(k8s: &TestCluster) -> Api<Lease> {
    Api::default_namespaced(k8s.control_plane.client())
}

async fn record(k8s: &TestCluster) -> Lease {
    let written = async || leases(k8s).list(&ListParams::default()).await?.items.pop().context("no Lease");
    eventually("the witnesses to be recorded", PATIENCE, written).await
}

/// The first Node falls silent, a machine of the same name takes over the second, and the others are deleted.
async fn become_copy(k8s: &TestCluster) {
    record(k8s).await;
    let nodes = k8s.nodes.list(&ListParams::default()).await.unwrap();
    let names: Vec<_> = nodes.into_iter().map(|node| node.metadata.name.unwrap()).collect();
    k8s.set_ready(&names[0], Ready::Unknown).await;
    let other = json!({"status": {"nodeInfo": {"systemUUID": "5f0c1e2a-0000-4000-8000-00000000c0b1"}}});
    k8s.nodes.patch_status(&names[1], &PatchParams::default(), &Patch::Merge(other)).await.unwrap();
    for name in &names[2..] {
        k8s.nodes.delete(name, &DeleteParams::default()).await.unwrap();
    }
    k8s.add(NodeBuilder::new("newcomer")).await;
}

/// The first process starts before there are Nodes, so it takes a second to record them at once.
async fn recorded(kind: Kind) -> Rig {
    let mut rig = Rig::start(kind).await;
    rig.restart(&[]).await;
    record(&rig.k8s).await;
    rig
}

on_both! {
    async fn a_copy_changes_no_volume_until_the_original_s_servers_are_off(kind) {
        let mut rig = recorded(kind).await;
        let ([a, b], used, idle) = (rig.servers.clone(), rig.attached("1").await, rig.provision("2", "").await);
        become_copy(&rig.k8s).await;
        let (before, writes) = (record(&rig.k8s).await, rig.cloud.calls().writes);
        rig.cloud.stop_server(&b);
        rig.restart(&[]).await;

        refused(rig.unpublish(&used, &a).await, Code::FailedPrecondition, &REFUSAL);
        refused(rig.publish(&idle, &b).await, Code::FailedPrecondition, &REFUSAL);
        refused(rig.expand(&idle, 2 * SIZE).await, Code::FailedPrecondition, &REFUSAL);
        refused(rig.delete(&idle).await, Code::FailedPrecondition, &REFUSAL);
        refused(rig.delete_snapshot("1").await, Code::FailedPrecondition, &REFUSAL);
        refused(rig.create("pvc-3", "").await, Code::FailedPrecondition, &["Node a is still running"]);
        assert_eq!((record(&rig.k8s).await, rig.cloud.calls().writes), (before, writes));

        rig.cloud.stop_server(&a);
        eventually("the detach", PATIENCE, async || Ok(rig.unpublish(&used, &a).await?)).await;
        assert!(rig.holders(&used).is_empty());
    }
}

#[tokio::test]
async fn a_copy_changes_no_disk_on_proxmox_until_the_original_s_vms_are_off_or_replaced() {
    let mut driver = Fixture::start().await;
    driver.restart().await;
    let (used, idle) =
        (driver.attached("pvc-1", "vm-101").await, driver.volume("pvc-2", "storage=ceph").await);
    become_copy(&driver.k8s).await;
    driver.sim.edit(|pve| [101, 102].map(|vmid| pve.vm(vmid).power = Power::Stopped));
    driver.restart().await;

    refused(driver.unpublish(&used, "vm-101").await, Code::FailedPrecondition, &REFUSAL);
    refused(driver.expand(&idle, 2 * GIB).await, Code::FailedPrecondition, &REFUSAL);
    refused(driver.delete(&idle).await, Code::FailedPrecondition, &["Node vm-103 is still running"]);
    assert_eq!(driver.disks().len(), 2);

    // Another VM now runs under that VMID.
    driver
        .sim
        .edit(|pve| pve.vm(103).hardware.smbios.uuid = Some("5f0c1e2a-0000-4000-8000-00000000c0b2".into()));
    let new = order("pvc-3", "storage=ceph", "pve-1");
    eventually("a new volume", PATIENCE, async || Ok(driver.create(new.clone()).await?)).await;
}

#[tokio::test]
async fn a_vm_that_was_restored_with_its_uuid_does_not_pass_for_the_original() {
    let mut driver = Fixture::start().await;
    driver.restart().await;
    let used = driver.attached("pvc-1", "vm-102").await;
    record(&driver.k8s).await;
    driver.sim.edit(|pve| pve.vms.insert(201, vm(101)));

    // The original goes on, as its other Nodes report to it.
    driver.restart().await;
    driver.volume("pvc-2", "storage=ceph").await;

    for name in ["vm-102", "vm-103"] {
        driver.k8s.set_ready(name, Ready::Unknown).await;
    }
    driver.restart().await;
    let twins = ["two running servers have the system UUID of Node vm-101", REFUSAL[1]];
    refused(driver.unpublish(&used, "vm-102").await, Code::FailedPrecondition, &twins);

    driver.sim.edit(|pve| pve.vm(101).power = Power::Stopped);
    eventually("the detach", PATIENCE, async || Ok(driver.unpublish(&used, "vm-102").await?)).await;
}

#[tokio::test]
async fn deleting_the_record_gives_a_copy_the_volumes() {
    let mut rig = recorded(Kind::Hetzner).await;
    let volume = rig.provision("1", "").await;
    become_copy(&rig.k8s).await;
    rig.restart(&[]).await;

    let refusal = rig.delete(&volume).await.unwrap_err();
    let lease = refusal.message().trim_end_matches('.').rsplit(' ').next().unwrap();
    leases(&rig.k8s).delete(lease, &DeleteParams::default()).await.unwrap();
    eventually("the deletion", PATIENCE, async || Ok(rig.delete(&volume).await?)).await;
    assert!(rig.cloud.names().is_empty());
}

#[tokio::test]
async fn one_witness_is_enough_once_its_heartbeat_shows_that_it_reports_here() {
    let mut rig = recorded(Kind::Hetzner).await;
    rig.k8s.set_ready("a", Ready::Unknown).await;
    let stale =
        json!({"status": {"conditions": [{"type": "Ready", "lastHeartbeatTime": "2026-01-01T00:00:00Z"}]}});
    rig.k8s.nodes.patch_status("b", &PatchParams::default(), &Patch::Strategic(stale)).await.unwrap();
    rig.restart(&[]).await;
    refused(rig.create("pvc-1", "").await, Code::Aborted, &["have yet to show that they report"]);

    rig.k8s.set_ready("b", Ready::True).await;
    eventually("a new volume", PATIENCE, async || Ok(rig.create("pvc-1", "").await?)).await;
}

#[tokio::test]
async fn a_role_without_leases_is_served_and_the_log_says_what_it_loses() {
    let mut rules = rbac::csi_sidecars();
    rules.retain(|rule| rule.resources != Some(vec!["leases".into()]));
    let mut rig = Rig::without_nodes(Kind::Hetzner, TestCluster::start(rules).await).await;
    rig.k8s.add(NodeBuilder::new("a")).await;
    rig.restart(&[]).await;

    rig.create("pvc-1", "").await.unwrap();
    let warns = async || rig.process.log().find("would not be kept from its volumes").context("no warning");
    eventually("a warning", PATIENCE, warns).await;
}
