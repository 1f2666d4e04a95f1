//! Other writers, and an API server that refuses or goes away.

use kube::api::{Patch, PatchParams};
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::rbac;
use serde_json::json;

use crate::harness::{TestCluster, ZONE, with_volumes};
use crate::proxmox::{in_service, joining, run, sim, start_cluster};

#[tokio::test]
async fn a_label_that_keeps_being_reverted_is_yielded_and_its_writer_named() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    k8s.add(in_service(100)).await;
    let kubemoor = run(&k8s, &sim, "");
    for _ in 0..4 {
        k8s.labelled("vm-100", ZONE, "pve-1").await;
        k8s.edit("vm-100", json!({"metadata": {"labels": {ZONE: "pve-3"}}})).await;
    }
    k8s.finding(
        "vm-100",
        "FieldContested",
        &["\"kubectl-edit\" keeps reverting label topology.kubernetes.io/zone"],
    )
    .await;
    kubemoor.periods(5).await;
    assert_eq!(k8s.node("vm-100").await.label(ZONE), Some("pve-3"));

    // The other writer is made to agree.
    k8s.edit("vm-100", json!({"metadata": {"labels": {ZONE: "pve-1"}}})).await;
    k8s.synced("vm-100").await;
}

#[tokio::test]
async fn addresses_are_yielded_to_a_kubelet_that_manages_them_itself() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    k8s.add(joining(100)).await;
    let kubemoor = run(&k8s, &sim, "");
    let as_kubelet = PatchParams { field_manager: Some("kubelet".into()), ..PatchParams::default() };
    for _ in 0..4 {
        k8s.until("vm-100", "its address", |node| node.addresses[0] == "InternalIP 192.0.2.100").await;
        kubemoor.periods(2).await;
        let own = json!({"status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.7"}]}});
        k8s.nodes.patch_status("vm-100", &as_kubelet, &Patch::Merge(own)).await.unwrap();
    }
    k8s.finding(
        "vm-100",
        "FieldContested",
        &["\"kubelet\" keeps reverting the addresses", "--cloud-provider=external"],
    )
    .await;
}

#[tokio::test]
async fn a_role_without_delete_is_named_and_granting_it_needs_no_restart() {
    let mut rules = with_volumes(rbac::proxmox_ccm());
    rules[0].verbs.retain(|verb| verb != "delete");
    let (k8s, sim) = (TestCluster::start(rules).await, sim([100]).await);
    k8s.add(in_service(100)).await;
    k8s.add(in_service(101).ready(Ready::Unknown)).await;
    let _kubemoor = run(&k8s, &sim, "");
    k8s.finding("vm-101", "WriteFailed", &["cannot delete resource \"nodes\""]).await;
    k8s.control_plane.set_rules(&k8s.user, rbac::proxmox_ccm()).await.unwrap();
    k8s.gone("vm-101").await;
}

#[tokio::test]
async fn an_api_server_that_goes_away_shows_in_readiness_and_is_caught_up_with() {
    let (mut k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    k8s.add(joining(100)).await;
    let kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").start();
    k8s.synced("vm-100").await;

    k8s.control_plane.stop_api_server();
    kubemoor.answers("/readyz", None, 503).await;
    kubemoor.logs("ClusterUnreadable").await;
    kubemoor.answers("/healthz", None, 200).await;
    k8s.control_plane.restart_api_server().await.unwrap();
    k8s.add(joining(101)).await;
    k8s.synced("vm-101").await;
    kubemoor.answers("/readyz", None, 200).await;
}
