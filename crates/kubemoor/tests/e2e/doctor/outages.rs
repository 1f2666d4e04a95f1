//! Nodes that are down, or whose machine was replaced.

use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::rbac;

use super::*;
use crate::harness::{SHUTDOWN, TestCluster, ZONE, with_failover, with_volumes};
use crate::proxmox::{self, bare_node, edit_vm, in_service, joining, sim, uuid, vm};

fn database(node: &str) -> Value {
    let owner =
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "1", "controller": true});
    with(
        pod("kube-system/db-0", json!({"nodeName": node})),
        json!({"metadata": {"ownerReferences": [owner]}}),
    )
}

#[tokio::test]
async fn the_way_out_for_a_pod_on_a_silent_node_depends_on_what_is_known_of_its_machine() {
    let pve = sim([100]).await;
    let silent = go_node(100).ready(Ready::Unknown);
    let alive = with(database("vm-100"), json!({"status": {"phase": "Running"}}));
    let ending = with(alive.clone(), json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}));
    let set = workload("StatefulSet", "db", &json!({}));

    let off = Ask::dump([node(silent.clone().taint(SHUTDOWN, "", "NoSchedule")), ending.clone(), set]);
    assert_snapshot!("stranded", findings_of(&off.text(&["explain", "sts/kube-system/db"], 1).await));
    assert!(!off.text(&["explain", "pod/kube-system/db-0"], 1).await.contains("Running"));
    let unknown = || Ask::dump([node(silent.clone()), ending.clone()]);
    unknown().finding("PodStranded", &["make sure that it is off, and only then"]).await;
    unknown()
        .proxmox(&pve)
        .finding("PodStranded", &["though its instance runs", "restart its kubelet"])
        .await;

    let early = Ask::dump([node(silent), alive]);
    assert_eq!(early.findings().await, ["[NodeNotReady] vm-100"]);
    assert!(!early.text(&["explain", "pod/kube-system/db-0"], 1).await.contains("Running"));
    let ready = json!({"type": "Ready", "status": "False", "message": "reason:NetworkPluginNotReady"});
    let without_cni = with(node(go_node(100)), json!({"status": {"conditions": [ready]}}));
    Ask::dump([without_cni]).finding("NodeNotReady", &["install a network plugin"]).await;
}

#[tokio::test]
async fn the_printed_taint_frees_a_pod_that_is_stranded() {
    let k8s = TestCluster::with_workloads().await;
    let ask = Ask::by(&live::reader(&k8s).await).flag("--cloud-sync-period=10ms");
    k8s.add(go_node(100).ready(Ready::Unknown).taint(SHUTDOWN, "", "NoSchedule")).await;
    k8s.create([pod("default/db", json!({"nodeName": "vm-100"}))]).await;
    k8s.kubectl(&["delete", "pod/db", "--wait=false", "--grace-period=1"], "").await.ok();
    let is_stranded = async || {
        anyhow::ensure!(ask.findings().await.contains(&"[PodStranded] db".to_owned()), "not yet");
        Ok(())
    };
    kubemoor_testbed::eventually("the pod's deadline", crate::harness::PATIENCE, is_stranded).await;

    k8s.follow(&ask.finding("PodStranded", &["Node vm-100 is switched off"]).await, 0).await;
    k8s.kubectl(&["wait", "pod/db", "--for=delete", "--timeout=50s"], "").await.ok();
    ask.assert_cleared("PodStranded").await;
}

#[tokio::test]
async fn a_node_whose_vm_was_made_anew_is_told_to_register_again() {
    let (k8s, pve) = (proxmox::start_cluster().await, sim([101]).await);
    pve.edit(|pve| pve.vms.insert(200, vm(100).uuid(&uuid(200))));
    k8s.add(in_service(101)).await;
    k8s.add(in_service(100).system_uuid(uuid(200))).await;
    let _kubemoor = proxmox::run(&k8s, &pve, "");
    k8s.finding("vm-100", "InstanceReplaced", &["is now VM 200 (vm-100)"]).await;

    let ask = Ask::by(&live::reader(&k8s).await).proxmox(&pve);
    k8s.follow(&ask.finding("InstanceReplaced", &["register the Node again"]).await, 0).await;
    k8s.add(joining(100).system_uuid(uuid(200))).await;
    k8s.synced("vm-100").await;
    ask.assert_healthy().await;

    // A kubelet that reports another UUID is on some other machine, which may be hidden from the credentials.
    let namesake = Ask::dump([node(bare_node(100).provider_id("proxmox://lab/100"))]).proxmox(&pve);
    assert_eq!(namesake.findings().await, ["[InstanceMissing] vm-100"]);
}

#[tokio::test]
async fn under_the_go_role_a_zone_that_is_held_back_is_blamed_on_the_missing_permission() {
    let (k8s, pve) = (TestCluster::start(rbac::proxmox_ccm()).await, sim([100]).await);
    let args = ["run", "--cloud-provider=proxmox"];
    let spec = json!({"serviceAccountName": "ccm", "containers": [{"name": "a", "image": "example/kubemoor", "args": args}]});
    k8s.create(granted(rbac::proxmox_ccm()).into_iter().chain([workload("Deployment", "ccm", &spec)])).await;
    k8s.set_status("kube-system", "deployment/ccm", json!({"replicas": 1, "readyReplicas": 1})).await;
    k8s.add(joining(100)).await;
    let _kubemoor = proxmox::run(&k8s, &pve, "");
    k8s.synced("vm-100").await;
    edit_vm(&pve, 100, |vm| vm.host = "pve-2".into());
    k8s.finding("vm-100", "VolumesUnreadable", &[]).await;

    let ask = Ask::by(&live::reader(&k8s).await).proxmox(&pve);
    assert_eq!(ask.findings().await, ["[PermissionMissing] ccm", "[VolumesUnreadable] vm-100"]);
    assert!(!ask.text(&["doctor"], 1).await.contains("Go controller"));
    k8s.follow(&ask.finding("PermissionMissing", &["list, watch on persistentvolumes"]).await, 0).await;
    ask.assert_cleared("PermissionMissing").await;
    k8s.control_plane.set_rules(&k8s.user, with_volumes(rbac::proxmox_ccm())).await.unwrap();
    k8s.labelled("vm-100", ZONE, "pve-2").await;
    k8s.synced("vm-100").await;
    ask.assert_healthy().await;
}

#[tokio::test]
async fn under_the_go_role_a_failover_waits_for_the_permissions_that_doctor_prints() {
    let (k8s, pve) = (proxmox::start_cluster().await, sim([100]).await);
    let args = ["run", "--cloud-provider=proxmox"];
    let spec = json!({"serviceAccountName": "ccm", "containers": [{"name": "a", "image": "example/kubemoor", "args": args}]});
    k8s.create(granted(rbac::proxmox_ccm()).into_iter().chain([workload("Deployment", "ccm", &spec)])).await;
    k8s.set_status("kube-system", "deployment/ccm", json!({"replicas": 1, "readyReplicas": 1})).await;
    k8s.add(joining(100).ready(Ready::Unknown)).await;
    let _kubemoor = proxmox::run(&k8s, &pve, "");
    k8s.synced("vm-100").await;
    pve.edit(|pve| pve.vms.insert(100, vm(100).stopped()));
    k8s.finding("vm-100", "FailoverForbidden", &["list pods and volumeattachments"]).await;
    assert_eq!(k8s.node("vm-100").await.taints, [SHUTDOWN]);

    let ask = Ask::by(&live::reader(&k8s).await).proxmox(&pve);
    assert_eq!(ask.findings().await, ["[PermissionMissing] ccm", "[FailoverForbidden] vm-100"]);
    let missing = ask.finding("PermissionMissing", &["list on pods", "list on volumeattachments"]).await;
    for command in 0..2 {
        k8s.follow(&missing, command).await;
    }
    ask.assert_cleared("PermissionMissing").await;
    k8s.control_plane.set_rules(&k8s.user, with_failover(rbac::proxmox_ccm())).await.unwrap();
    k8s.out_of_service("vm-100").await;
    assert_eq!(ask.findings().await, ["[NodeOutOfService] vm-100"]);
}

#[tokio::test]
async fn a_host_with_most_of_the_control_plane_is_named_until_one_has_migrated() {
    let pve = sim([100, 101, 102]).await;
    edit_vm(&pve, 102, |vm| vm.host = "pve-3".into());
    let ask = |hosts: [&str; 3]| {
        let member = |(vmid, host)| {
            node(
                placed(go_node(vmid), ["lab", host, "4VCPU-8GB"])
                    .label("node-role.kubernetes.io/control-plane", ""),
            )
        };
        Ask::dump((100..).zip(hosts).map(member)).proxmox(&pve)
    };
    ask(["pve-1", "pve-1", "pve-3"]).finding("ControlPlaneOnOneHost", &["host pve-1 runs 2 of the 3"]).await;
    edit_vm(&pve, 101, |vm| vm.host = "pve-2".into());
    ask(["pve-1", "pve-2", "pve-3"]).assert_cleared("ControlPlaneOnOneHost").await;
}
