//! Nodes that cannot take volumes, or cannot migrate with them.

use std::time::Duration;

use kubemoor_sim::proxmox::HaGroup;
use kubemoor_testbed::eventually;

use super::*;
use crate::harness::{REGION, ZONE};
use crate::proxmox::{bare_node, in_service, vm};

fn csi_node(vmid: u32, is_registered: bool) -> Value {
    let drivers =
        Vec::from_iter(is_registered.then(|| json!({"name": DRIVER, "nodeID": format!("vm-{vmid}/{vmid}")})));
    object(STORAGE_API, "CSINode", &format!("vm-{vmid}"), json!({"spec": {"drivers": drivers}}))
}

#[tokio::test]
async fn local_claims_are_a_note_and_each_story_reaches_the_slot() {
    let environment = Environment::start().await;
    environment.attached("local", "local-lvm", 1).await;
    environment.attached("shared", "ceph", 2).await;
    environment.k8s.create([csi_node(100, true)]).await;
    assert!(environment.pve.edit(|pve| pve.migrate_vm(100, "pve-2")).unwrap_err().contains("pvc-local"));

    for ask in [environment.ask(), environment.ask_dump().await] {
        assert_eq!(ask.storage_findings().await, ["[MigrationBlocked] vm-100"]);
        let story = ask.text(&["explain", "node/vm-100"], 0).await;
        let blocking: Vec<_> = story.lines().filter(|line| line.contains("blocks it")).collect();
        assert!(matches!(blocking[..], [line] if line.contains("default/local")), "{story}");
    }
    assert_snapshot!("node_with_volumes", environment.ask().told("node/vm-100").await);
    assert_snapshot!("bound_claim", environment.ask().told("pvc/local").await);
    assert_snapshot!("class_with_volumes", environment.ask().told("storageclass/proxmox-data").await);
}

#[tokio::test]
async fn settings_that_rule_disks_out_matter_only_where_the_driver_runs() {
    let environment = Environment::start().await;
    environment.k8s.create([csi_node(100, true), csi_node(101, false)]).await;
    for (key, value) in [("scsihw", "lsi"), ("hotplug", "0"), ("protection", "1")] {
        environment.pve.edit(|pve| pve.vms.extend([100, 101].map(|vmid| (vmid, vm(vmid).with(key, value)))));
        assert_eq!(environment.ask().storage_findings().await, ["[InstanceUnfitForDisks] vm-100"]);
        assert!(environment.ask().told("node/vm-100").await.contains(&format!("qm set 100 --{key}")));
    }
}

#[tokio::test]
async fn each_reason_for_an_unregistered_driver_is_told_apart() {
    let environment = Environment::start().await;
    let tainted = go_node(105).taint("node-role.kubernetes.io/control-plane", "", "NoSchedule");
    for node in [go_node(102), bare_node(103), go_node(104), tainted] {
        environment.k8s.add(node).await;
    }
    let spec = json!({"containers": [{"name": "plugin", "image": "registry.example/kubemoor:v1", "args": ["csi", "node"]}]});
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "csi-node", "uid": "1"});
    let plugin = |vmid: u32| {
        let pod = pod(
            &format!("default/csi-node-{vmid}"),
            with(spec.clone(), json!({"nodeName": format!("vm-{vmid}")})),
        );
        with(pod, json!({"metadata": {"ownerReferences": [owner]}}))
    };
    let set = with(workload("DaemonSet", "csi-node", &spec), json!({"metadata": {"namespace": "default"}}));
    let registrations = (100..=105).map(|vmid| csi_node(vmid, vmid == 100));
    environment.k8s.create(registrations.chain([101, 102, 103].map(plugin)).chain([set])).await;
    environment.set_status("pod/csi-node-101", json!({"phase": "Running"})).await;

    let causes = async || {
        let report = Ask::by(&environment.user).impatient().json(&["doctor"]).await;
        let findings =
            report["findings"].as_array().unwrap().iter().filter(|one| one["code"] == "DriverNotRegistered");
        findings
            .map(|one| format!("{} {}", one["object"]["name"], one["evidence"][0]["observation"]))
            .collect::<Vec<_>>()
    };
    let told = eventually("the Nodes to be old enough", Duration::from_secs(60), async || {
        let told = causes().await;
        anyhow::ensure!(told.len() == 4, "{told:?}");
        Ok(told)
    });
    assert_snapshot!("unregistered", told.await.join("\n"));

    // A Node that the DaemonSet leaves out matters once a volume is meant for it.
    environment.volume("data", "ceph").await;
    environment.attachment("data", "vm-105", json!({"attached": false})).await;
    assert!(causes().await[4].contains("leaves the Node out: the taint"));

    for vmid in 101..=105 {
        environment.k8s.kubectl(&["delete", &format!("csinode/vm-{vmid}")], "").await.ok();
    }
    environment.k8s.create((101..=105).map(|vmid| csi_node(vmid, true))).await;
    assert_eq!(causes().await, [""; 0]);
}

#[tokio::test]
async fn zones_that_are_ha_groups_or_absent_raise_no_alarm() {
    let environment = Environment::start().await;
    environment.attached("data", "ceph", 1).await;
    let shared = with(storage::class("ceph"), json!({"metadata": {"name": "shared"}}));
    let regional =
        json!({"storageClassName": "shared", "nodeTopology": {"matchLabels": {ZONE: null, REGION: "lab"}}});
    let capacities = [storage::capacity("rack", "500Gi"), with(storage::capacity("none", "500Gi"), regional)];
    environment
        .k8s
        .create([shared, csi_node(100, true), csi_node(101, true)].into_iter().chain(capacities))
        .await;

    environment.pve.edit(|pve| pve.ha_groups.insert("rack".into(), HaGroup::new(&["pve-1", "pve-2"])));
    environment
        .k8s
        .kubectl(&["label", "nodes", "--all", "--overwrite", &format!("{ZONE}=rack")], "")
        .await
        .ok();
    let config = environment.pve.cloud_config() + "features:\n  ha_group: true\n";
    assert_eq!(
        Ask::by(&environment.user).cloud("proxmox", &config).impatient().storage_findings().await,
        [""; 0]
    );
    assert_eq!(environment.ask_dump().await.storage_findings().await, [""; 0]);

    environment.k8s.kubectl(&["label", "nodes", "--all", &format!("{ZONE}-")], "").await.ok();
    environment.k8s.add(in_service(102).label(REGION, "lab")).await;
    assert_eq!(Ask::by(&environment.user).impatient().storage_findings().await, [""; 0]);
}

#[tokio::test]
async fn a_host_s_story_migrates_the_nodes_that_can_and_drains_the_others() {
    let environment = Environment::start().await;
    environment.attached("local", "local-lvm", 1).await;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "local"}}]);
    let db = pod("default/db", json!({"nodeName": "vm-100", "volumes": volumes}));
    environment.k8s.create([csi_node(100, true), csi_node(101, true), db]).await;
    assert_snapshot!("host", findings_of(&environment.ask().text(&["explain", "host/pve-1"], 0).await));
}
