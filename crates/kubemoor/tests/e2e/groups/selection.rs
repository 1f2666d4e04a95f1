use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{Hetzner, Server};
use kubemoor_testbed::fixtures::NodeBuilder;

use super::*;
use crate::harness::ZONE;
use crate::proxmox::{edit_vm, in_service, run, sim};

#[tokio::test]
async fn the_schema_refuses_what_could_not_be_written_and_takes_all_that_could() {
    let k8s = k8s(Vec::new()).await;
    let all = json!({"names": ["*"]});
    let taint = |key: &str, value: &str, effect: &str| json!({"key": key, "value": value, "effect": effect});
    let long_name = format!("a/{}", "b".repeat(64));
    for (field, value, complaint) in [
        ("labels", json!({"a/b/c": ""}), "each key must be"),
        ("labels", json!({"Example.com/a": ""}), "each key must be"),
        ("labels", json!({long_name: ""}), "each key must be"),
        ("labels", json!({"a": "b c"}), "spec.labels.a"),
        ("annotations", json!({"a b": ""}), "each key must be"),
        ("annotations", json!({"kubemoor.dev/managed": ""}), "own records"),
        ("taints", json!([taint("a", "", "NoScedule")]), "supported values"),
        ("taints", json!([taint("a:b", "", "NoSchedule")]), "must be a name"),
        ("taints", json!([taint("a", "b:c", "NoSchedule")]), "taints[0].value"),
        ("taints", json!([taint("a", "1", "NoSchedule"), taint("a", "2", "NoSchedule")]), "Duplicate"),
        (
            "taints",
            json!([taint("node.cloudprovider.kubernetes.io/shutdown", "", "NoSchedule")]),
            "controller's own",
        ),
        ("selector", json!({}), "at least 1"),
        ("selector", json!({"tags": []}), "at least 1"),
        ("selector", json!({"tag": ["a"]}), "unknown field"),
    ] {
        let mut spec = json!({"selector": all});
        spec[field] = value;
        let ran = k8s.kubectl(&["apply", "-f", "-"], &manifest("bad", spec)).await;
        assert!(ran.code != 0 && ran.err.contains(complaint), "{complaint}: {ran:#?}");
    }

    let key = |n: usize| format!("{}.io/{n:063}", "a.".repeat(124) + "bc");
    let labels: Value = (0..kubemoor_core::groups::limits::LABELS).map(|n| (key(n), "A_b.c-d")).collect();
    let taints: Value =
        (0..kubemoor_core::groups::limits::TAINTS).map(|n| taint(&key(n), "", "NoExecute")).collect();
    k8s.group("large", json!({"selector": all, "labels": labels, "taints": taints})).await;
}

#[tokio::test]
async fn each_selector_goes_by_the_cloud_and_not_by_what_the_kubelet_claims() {
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, sim([100, 101]).await);
    sim.edit(|pve| {
        let vm = crate::proxmox::vm(100).tag("a").tag("b").in_pool("db").on("pve-2").size(2, 4);
        pve.vms.insert(100, vm);
        for token in pve.tokens.values_mut() {
            token.acl = token.acl.clone().grant("/pool", &["Pool.Audit"]);
        }
    });
    edit_vm(&sim, 101, |vm| vm.tags.push("a".into()));
    k8s.add(in_service(100)).await;
    k8s.add(in_service(101).label(ZONE, "pve-2").annotation("kubemoor.dev/topology-labels", "fill")).await;
    let _kubemoor = run(&k8s, &sim, "");

    for (name, selector, members) in [
        ("tags", json!({"tags": ["a", "b"]}), json!(["vm-100"])),
        ("pool", json!({"pool": "db"}), json!(["vm-100"])),
        ("names", json!({"names": ["x", "VM-?*1"]}), json!(["vm-101"])),
        ("types", json!({"instanceTypes": ["2VCPU-4GB"]}), json!(["vm-100"])),
        ("zones", json!({"zones": ["pve-2", "pve-3"]}), json!(["vm-100"])),
        ("regions", json!({"regions": ["lab"]}), json!(["vm-100", "vm-101"])),
        ("both", json!({"regions": ["elsewhere"], "tags": ["a"]}), json!([])),
    ] {
        k8s.group(name, json!({"selector": selector})).await;
        k8s.group_status(name, json!({"members": members})).await;
    }
    k8s.group_status("both", json!({"reason": "NodeGroupEmpty"})).await;
}

#[tokio::test]
async fn conflicts_go_by_priority_then_name_and_the_cloud_s_own_labels_beat_all() {
    let (k8s, sim) = (k8s(rbac::proxmox_ccm()).await, sim([100]).await);
    let group =
        |priority: i32, labels| json!({"selector": {"names": ["*"]}, "priority": priority, "labels": labels});
    k8s.group("a", group(0, json!({"tier": "a", "same": "1"}))).await;
    k8s.group("b", group(0, json!({"tier": "b", "same": "1"}))).await;
    k8s.add(in_service(100)).await;
    let _kubemoor = run(&k8s, &sim, "");

    k8s.labelled("vm-100", "tier", "a").await;
    assert!(
        !k8s.finding("vm-100", "NodeGroupConflict", &["label tier", "wins by name over b"]).await.is_synced
    );
    let conflicts = json!([{"field": "label tier", "winner": "a", "loser": "b", "nodes": 1}]);
    k8s.group_status("a", json!({"conflicts": conflicts, "reason": "Synced"})).await;
    k8s.group_status("b", json!({"conflicts": conflicts, "reason": "NodeGroupConflict"})).await;

    k8s.group("b", group(1, json!({"tier": "b"}))).await;
    assert!(k8s.labelled("vm-100", "tier", "b").await.is_synced);
    k8s.group("b", group(1, json!({ZONE: "mine"}))).await;
    let node = k8s.finding("vm-100", "NodeGroupConflict", &["the cloud says \"pve-1\""]).await;
    assert_eq!(node.label(ZONE), Some("pve-1"));
}

#[tokio::test]
async fn hetzner_labels_and_placement_groups_select_and_allowed_labels_are_copied() {
    let (k8s, sim) = (k8s(rbac::hcloud_ccm()).await, HetznerSim::start(Hetzner::seeded(1)).await.unwrap());
    let server =
        ["team", "example.com/rack", "secret", "node-role.kubernetes.io/db", "node-role.kubernetes.io/dba"]
            .into_iter()
            .fold(Server::new("db").ipv4("203.0.113.7"), |server, key| server.label(key, "x"));
    sim.edit(|cloud| {
        cloud.project().servers.insert(7, server);
        cloud.project().place(7, "spread");
    });
    k8s.group("spread", json!({"selector": {"placementGroup": "spread", "cloudLabels": {"team": "x"}}}))
        .await;
    k8s.add(NodeBuilder::new("db").uninitialized()).await;
    k8s.add(NodeBuilder::new("node-1").uninitialized()).await;
    let launch = crate::hetzner::launch(&k8s, &sim).arg("--copy-cloud-labels=team, example.com/,node-role");
    let _kubemoor = launch.arg("--copy-cloud-labels=node-role.kubernetes.io/db").start();

    let copied: Vec<_> =
        k8s.synced("db").await.labels.into_iter().filter(|(_, value)| value == "x").collect();
    let keys: Vec<_> = copied.iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["example.com/rack", "node-role.kubernetes.io/db", "team"]);
    k8s.group_status("spread", json!({"members": ["db"]})).await;

    sim.edit(|cloud| cloud.project().servers.get_mut(&7).unwrap().labels.remove("team"));
    k8s.unlabelled("db", "team").await;
    k8s.group_status("spread", json!({"members": []})).await;
}

#[tokio::test]
async fn proxmox_tags_are_copied_and_pruned_with_no_crd_and_a_bad_one_is_a_finding() {
    let (k8s, sim) = (TestCluster::start(rbac::proxmox_ccm()).await, sim([100]).await);
    edit_vm(&sim, 100, |vm| vm.tags = ["k8s-gpu", "k8s-c++", "backup"].map(String::from).into());
    k8s.add(in_service(100)).await;
    let _kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--copy-cloud-labels=k8s-").start();

    assert_eq!(k8s.labelled("vm-100", "k8s-gpu", "").await.label("backup"), None);
    k8s.finding("vm-100", "LabelInvalid", &["k8s-c++"]).await;
    edit_vm(&sim, 100, |vm| vm.tags.clear());
    assert!(k8s.unlabelled("vm-100", "k8s-gpu").await.is_synced);
}
