use kubemoor_sim::Fault;
use kubemoor_testbed::fixtures::PodBuilder;

use super::*;
use crate::proxmox::{edit_vm, in_service, joining, run, sim};

fn games(more: Value) -> Value {
    let mut spec = json!({"selector": {"tags": ["games"]}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

async fn tagged(vmids: impl IntoIterator<Item = u32>) -> kubemoor_sim::ProxmoxSim {
    let sim = sim(vmids).await;
    sim.edit(|pve| pve.vms.values_mut().for_each(|vm| vm.tags.push("games".into())));
    sim
}

fn everything() -> Value {
    games(json!({
        "labels": {"node-role.kubernetes.io/games": "", "tier": "gold"},
        "annotations": {"example.com/owner": "Team \"Ä\": games"},
        "taints": [{"key": "app", "value": "games", "effect": "NoSchedule"}],
    }))
}

#[tokio::test]
async fn a_pod_without_the_toleration_never_lands_on_a_new_member() {
    let (k8s, sim) =
        (TestCluster::with_scheduler(with_groups(rbac::proxmox_ccm())).await, sim([100, 101]).await);
    k8s.install_crds().await;
    k8s.group("games", everything()).await;
    PodBuilder::new("web").create(&k8s.control_plane.client()).await.unwrap();
    let launch = k8s.launch("proxmox", &sim.cloud_config()).arg("--cloud-sync-period=1h");
    let kubemoor = launch.start();
    kubemoor.metric_until("kubemoor_cloud_up", |up| up == 1.0).await;

    // The inventory shows the VM without its tag, and the next is an hour away.
    edit_vm(&sim, 100, |vm| vm.tags.push("Games".into()));
    k8s.add(joining(100)).await;
    assert_eq!(k8s.synced("vm-100").await.whole_taints, ["app=games:NoSchedule"]);
    assert_eq!(k8s.writes().iter().filter(|write| *write == "patch nodes").count(), 1);
    k8s.unschedulable("web", "taint").await;

    k8s.add(joining(101)).await;
    assert_eq!(k8s.scheduled("web").await, "vm-101");
}

#[tokio::test]
async fn running_nodes_follow_an_edit_a_departure_and_a_deletion_across_a_restart() {
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, tagged([100, 101]).await);
    k8s.add(in_service(100).label("own", "1").taint("own", "1", "NoSchedule")).await;
    k8s.add(in_service(101)).await;
    let kubemoor = run(&k8s, &sim, "");
    let before = k8s.synced("vm-100").await;

    k8s.group("games", everything()).await;
    let node = k8s.labelled("vm-100", "node-role.kubernetes.io/games", "").await;
    assert_eq!(node.whole_taints, ["own=1:NoSchedule", "app=games:NoSchedule"]);
    assert_eq!(node.annotations["example.com/owner"], "Team \"Ä\": games");
    k8s.group_status("games", json!({"members": ["vm-100", "vm-101"], "reason": "Synced"})).await;
    let table = k8s.kubectl(&["get", "nodegroups"], "").await.ok();
    let words: Vec<_> = table.split_whitespace().take(14).collect();
    assert_eq!(
        words.join(" "),
        "NAME PRIORITY MEMBERS CONFLICTS WANTED READY UP-TO-DATE STATUS AGE games 0 2 0 Synced"
    );

    edit_vm(&sim, 101, |vm| vm.tags.clear());
    assert!(k8s.unlabelled("vm-101", "tier").await.taints.is_empty());
    k8s.group_status("games", json!({"members": ["vm-100"]})).await;

    let mut edited = everything();
    edited["labels"] = json!({"tier": "silver"});
    edited["taints"][0]["value"] = "chess".into();
    k8s.group("games", edited).await;
    let node = k8s.labelled("vm-100", "tier", "silver").await;
    assert_eq!(node.label("node-role.kubernetes.io/games"), None);
    assert_eq!(node.whole_taints, ["own=1:NoSchedule", "app=chess:NoSchedule"]);

    kubemoor.process.kill();
    k8s.delete_group("games").await;
    let _restarted = k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").start();
    assert_eq!(k8s.unlabelled("vm-100", "tier").await, before);
}

#[tokio::test]
async fn what_a_person_had_set_is_there_again_when_the_group_lets_go() {
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, tagged([100]).await);
    let own = in_service(100).label("node-role.kubernetes.io/games", "").label("tier", "mine");
    k8s.add(own.annotation("example.com/owner", "me").taint("app", "games", "NoSchedule")).await;
    let _kubemoor = run(&k8s, &sim, "");
    let before = k8s.synced("vm-100").await;

    k8s.group("games", everything()).await;
    k8s.labelled("vm-100", "tier", "gold").await;
    k8s.delete_group("games").await;
    assert_eq!(k8s.labelled("vm-100", "tier", "mine").await, before);
}

#[tokio::test]
async fn nothing_is_pruned_while_the_groups_or_the_cloud_cannot_be_read() {
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, tagged([100, 101]).await);
    k8s.group("games", everything()).await;
    k8s.add(in_service(100)).await;
    let first = run(&k8s, &sim, "");
    let member = k8s.labelled("vm-100", "tier", "gold").await;
    let is_whole =
        |node: &crate::harness::Seen| (&node.labels, &node.taints) == (&member.labels, &member.taints);

    first.process.kill();
    k8s.control_plane.set_rules(&k8s.user, rbac::proxmox_ccm()).await.unwrap();
    let kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--leader-elect=false").start();
    assert!(is_whole(&k8s.finding("vm-100", "NodeGroupsUnreadable", &["forbidden", "label tier"]).await));
    k8s.add(joining(101)).await;
    k8s.synced("vm-101").await;
    k8s.control_plane.set_rules(&k8s.user, with_groups(rbac::proxmox_ccm())).await.unwrap();
    k8s.labelled("vm-101", "tier", "gold").await;

    sim.inject(Fault::empty_list());
    kubemoor.periods(5).await;
    assert!(is_whole(&k8s.node("vm-100").await));
    sim.clear_faults();
    k8s.synced("vm-100").await;

    sim.inject(Fault::status(500));
    kubemoor.metric_until("kubemoor_cloud_up", |up| up == 0.0).await;
    k8s.delete_group("games").await;
    assert!(is_whole(&k8s.finding("vm-100", "CloudBadAnswer", &[]).await));
    sim.clear_faults();
    k8s.unlabelled("vm-100", "tier").await;
}

#[tokio::test]
async fn the_crd_may_come_and_go_with_no_restart() {
    let (k8s, sim) = (TestCluster::start(with_groups(rbac::proxmox_ccm())).await, tagged([100]).await);
    k8s.add(joining(100)).await;
    let kubemoor = run(&k8s, &sim, "");
    let before = k8s.synced("vm-100").await;
    kubemoor.logs("kubemoor crds | kubectl apply").await;

    k8s.install_crds().await;
    k8s.group("games", everything()).await;
    k8s.labelled("vm-100", "tier", "gold").await;
    k8s.kubectl(&["delete", "crd", "nodegroups.kubemoor.dev"], "").await.ok();
    assert_eq!(k8s.unlabelled("vm-100", "tier").await, before);
}

#[tokio::test]
async fn a_no_execute_taint_reaches_a_running_node_only_if_the_group_allows_eviction() {
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, tagged([100, 101]).await);
    let mut spec =
        games(json!({"labels": {"tier": "gold"}, "taints": [{"key": "app", "effect": "NoExecute"}]}));
    k8s.group("games", spec.clone()).await;
    k8s.add(in_service(100)).await;
    k8s.add(joining(101)).await;
    let _kubemoor = run(&k8s, &sim, "");

    assert_eq!(k8s.synced("vm-101").await.whole_taints, ["app=:NoExecute"]);
    k8s.labelled("vm-100", "tier", "gold").await;
    assert!(k8s.finding("vm-100", "EvictionNotAllowed", &["allowEviction"]).await.taints.is_empty());
    k8s.group_status("games", json!({"reason": "EvictionNotAllowed"})).await;
    assert!(k8s.event("games", "EvictionNotAllowed").await.contains("vm-100"));

    spec["allowEviction"] = true.into();
    k8s.group("games", spec).await;
    k8s.until("vm-100", "the taint", |node| node.has_taint("app") && node.is_synced).await;
}

#[tokio::test]
async fn an_edit_costs_one_write_a_node_and_no_cloud_call() {
    const VMIDS: std::ops::Range<u32> = 100..140;
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, tagged(VMIDS).await);
    k8s.group("games", everything()).await;
    for vmid in VMIDS {
        k8s.add(in_service(vmid)).await;
    }
    let kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--cloud-sync-period=1h").start();
    k8s.group_status("games", json!({"memberCount": 40})).await;
    kubemoor.metric_until("kubemoor_kubernetes_writes_total{kind=\"event\"", |events| events == 40.0).await;
    let (writes, calls) = (k8s.writes().len(), sim.calls().total);

    k8s.group("games", games(json!({"labels": {"tier": "silver"}}))).await;
    for vmid in VMIDS {
        k8s.labelled(&format!("vm-{vmid}"), "tier", "silver").await;
    }
    k8s.group_status("games", json!({"memberCount": 40})).await;
    let to_nodes = k8s.writes().split_off(writes).into_iter().filter(|write| !write.contains("nodegroups"));
    assert_eq!(to_nodes.collect::<Vec<_>>(), ["patch nodes"; 40]);
    assert_eq!(sim.calls().total, calls);
}

#[tokio::test]
async fn a_k3s_node_gets_a_group_s_labels_and_nothing_else() {
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, tagged([100]).await);
    k8s.group("games", everything()).await;
    k8s.add(crate::proxmox::bare_node(100).provider_id("k3s://vm-100")).await;
    let _kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--label-foreign-nodes").start();
    let node = k8s.labelled("vm-100", "tier", "gold").await;
    assert!(node.taints.is_empty() && !node.annotations.contains_key("example.com/owner"), "{node:#?}");
}
