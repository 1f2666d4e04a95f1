//! Cluster-wide lists, hosts and HA.

use std::time::Duration;

use kubemoor_sim::proxmox::{Acl, HaGroup, HaRule, HostState, Version, Vm};
use serde_json::json;

use super::{VM, edit_vm, start, with_token};
use crate::client::eventually;

const VMS: &str = "/cluster/resources?type=vm";

#[tokio::test]
async fn templates_and_containers_are_listed_as_vms() {
    let (sim, api) = start(Version::Pve9).await;
    sim.edit(|pve| pve.vms = [(100, Vm::container("dns")), (9000, Vm::template("base"))].into());
    let list = api.get(VMS).await;
    assert_eq!(list.column("data", "id"), json!(["lxc/100", "qemu/9000"]));
    assert_eq!(list.column("data", "template"), json!([0, 1]));
    assert_eq!(api.get(&format!("{VM}/config")).await.status, 500);
}

#[tokio::test]
async fn a_vm_without_statistics_keeps_only_its_place_lock_and_tags() {
    let (sim, api) = start(Version::Pve9).await;
    let vm = Vm { has_statistics: false, lock: Some("create".into()), ..Vm::new("new").tag("a+b").tag("_c") };
    sim.edit(|pve| pve.vms.insert(100, vm));
    assert_eq!(
        api.get(VMS).await.json["data"][0],
        json!({"id": "qemu/100", "vmid": 100, "type": "qemu", "node": "pve-1", "status": "unknown",
               "lock": "create", "tags": "a+b;_c"})
    );
}

#[tokio::test]
async fn the_pool_shows_only_with_pool_audit() {
    let (sim, api) = start(Version::Pve9).await;
    edit_vm(&sim, |vm| vm.pool = Some("k8s".into()));
    assert_eq!(api.get(VMS).await.json["data"][0].get("pool"), None);
    sim.edit(|pve| pve.set_acl(Acl::controller().grant("/pool/k8s", &["Pool.Audit"])));
    assert_eq!(api.get(VMS).await.json["data"][0]["pool"], "k8s");
}

#[tokio::test]
async fn uptime_advances_and_restarts_at_a_reboot() {
    let (sim, api) = start(Version::Pve9).await;
    let uptime = async || api.get(VMS).await.json["data"][0]["uptime"].as_u64().unwrap();
    let before = uptime().await;
    eventually("the uptime advances", async || uptime().await > before).await;
    edit_vm(&sim, Vm::reboot);
    assert!(uptime().await < 60);

    sim.edit(|pve| {
        pve.statistics_period = Duration::from_secs(1000);
        pve.vms.insert(100, Vm::new("again").up_for(Duration::from_secs(1500)));
    });
    assert_eq!(uptime().await, 1000);
}

#[tokio::test]
async fn vms_on_a_dead_host_look_running_until_their_statistics_expire() {
    let (sim, api) = start(Version::Pve9).await;
    for (state, host_status, vm_status, relay_status) in [
        (HostState::offline(), "offline", "running", 595),
        (HostState::long_offline(), "offline", "unknown", 595),
        (HostState::Silent, "unknown", "unknown", 200),
    ] {
        sim.edit(|pve| pve.hosts.get_mut("pve-1").unwrap().state = state);
        assert_eq!(api.get("/cluster/resources?type=node").await.json["data"][0]["status"], host_status);
        assert_eq!(api.get(VMS).await.json["data"][0]["status"], vm_status);
        assert_eq!(api.get(&format!("{VM}/config")).await.status, relay_status);
    }
    assert!(
        api.get("/nodes/rack-1/qemu/100/config").await.reason.starts_with("hostname lookup 'rack-1' failed")
    );
}

#[tokio::test]
async fn nextid_sees_hidden_vms_unless_the_list_is_unavailable() {
    let (sim, api) = start(Version::Pve9).await;
    sim.edit(|pve| pve.set_acl(Acl::none()));
    let taken = api.get("/cluster/nextid?vmid=100").await;
    assert_eq!((taken.status, &taken.json["errors"]), (400, &json!({"vmid": "VM 100 already exists"})));
    assert_eq!(api.get("/cluster/nextid").await.json["data"], "103");

    sim.edit(|pve| pve.vm_list_available = false);
    assert_eq!(api.get("/cluster/nextid?vmid=100").await.json["data"], "100");
}

#[tokio::test]
async fn each_url_is_a_host_of_one_cluster_and_goes_down_alone() {
    let (mut sim, first) = start(Version::Pve9).await;
    let second = with_token(sim.add_endpoint().unwrap().url());
    sim.endpoints()[0].go_down().await.unwrap();
    sim.edit(|pve| pve.quorate = false);

    assert!(first.try_get("/version").await.unwrap_err().is_connect());
    let status = second.get("/cluster/status").await;
    assert_eq!(status.json["data"][0]["quorate"], 0);
    assert_eq!(status.column("data", "local"), json!([null, 0, 1, 0]));
    assert_eq!((sim.endpoints()[0].calls().total, sim.endpoints()[1].calls().total), (0, 1));
}

#[tokio::test]
async fn pve_8_has_groups_and_no_rules() {
    let (sim, api) = start(Version::Pve8).await;
    assert_eq!(api.get("/cluster/ha/groups").await.json["data"], json!([]));
    sim.edit(|pve| pve.ha_groups.insert("rack-a".into(), HaGroup::new(&["pve-1:2", "pve-2"])));
    assert_eq!(api.get("/cluster/ha/groups").await.column("data", "nodes"), json!(["pve-1:2,pve-2"]));
    assert_eq!(api.get("/cluster/ha/rules").await.status, 501);
}

#[tokio::test]
async fn pve_9_has_rules_and_refuses_to_list_no_groups() {
    let (sim, api) = start(Version::Pve9).await;
    let groups = api.get("/cluster/ha/groups").await;
    assert_eq!(
        (groups.status, &*groups.reason),
        (500, "cannot index groups: ha groups have been migrated to rules")
    );

    sim.edit(|pve| {
        pve.ha_rules.insert("apart".into(), HaRule { disabled: true, ..HaRule::keep_apart(&[100, 101]) });
        pve.ha_rules.insert("ha-group-a".into(), HaRule::node_affinity(&["pve-1"], &[100]));
    });
    let rules = api.get("/cluster/ha/rules").await;
    assert_eq!(rules.column("data", "nodes"), json!([null, "pve-1"]));
    assert_eq!(rules.column("data", "disable"), json!([1, null]));
    assert_eq!(
        api.get("/cluster/ha/rules?type=node-affinity").await.column("data", "resources"),
        json!(["vm:100"])
    );
    assert_eq!(api.get("/cluster/ha/rules?resource=vm:101").await.column("data", "rule"), json!(["apart"]));
}
