use k8s_openapi::api::core::v1::PersistentVolume;
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{Acl, HaGroup, HaRule};
use serde_json::json;

use super::*;
use crate::harness::{TYPE, ZONE};

const HOST: &str = "kubemoor.dev/host";

fn migrate(sim: &ProxmoxSim, vmid: u32, host: &str) {
    edit_vm(sim, vmid, |vm| vm.host = host.into());
}

async fn add_volume(k8s: &TestCluster, name: &str, zone: &str) -> Api<PersistentVolume> {
    let terms = json!([{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]);
    let volume = serde_json::from_value(json!({
        "metadata": {"name": name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": "shop", "name": "data"},
            "csi": {"driver": "csi.proxmox.sinextra.dev", "volumeHandle": format!("lab/{zone}/lvm/{name}")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
        },
    }));
    let volumes = Api::all(k8s.control_plane.client());
    volumes.create(&PostParams::default(), &volume.unwrap()).await.unwrap();
    volumes
}

#[tokio::test]
async fn a_node_untainted_long_ago_gets_its_labels_and_they_follow_a_migration_and_a_resize() {
    let (k8s, sim) = (start_cluster().await, sim([6061]).await);
    k8s.add(in_service(6061).label("topology.proxmox.sinextra.dev/node", "pve-1")).await;
    let kubemoor = run(&k8s, &sim, "");
    assert_eq!(k8s.synced("vm-6061").await.topology(), ["lab", "pve-1", "4VCPU-8GB"]);
    assert!(k8s.event("vm-6061", "LabelsUpdated").await.contains("topology.kubernetes.io/zone=pve-1"));

    migrate(&sim, 6061, "pve-2");
    let node = k8s.labelled("vm-6061", ZONE, "pve-2").await;
    assert_eq!(node.topology()[1], "pve-2");
    assert_eq!([HOST, "topology.proxmox.sinextra.dev/node"].map(|key| node.label(key)), [Some("pve-2"); 2]);

    edit_vm(&sim, 6061, |vm| vm.pending_mut().memory_mib = 16384);
    kubemoor.periods(3).await;
    assert_eq!(k8s.node("vm-6061").await.topology()[2], "4VCPU-8GB");
    edit_vm(&sim, 6061, Vm::reboot);
    assert_eq!(k8s.labelled("vm-6061", TYPE, "4VCPU-16GB").await.topology(), ["lab", "pve-2", "4VCPU-16GB"]);
}

#[tokio::test]
async fn a_zone_that_would_strand_a_volume_is_held_until_another_node_can_use_it() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101, 102]).await);
    let volumes = add_volume(&k8s, "pv-a", "pve-1").await;
    for vmid in [100, 101] {
        k8s.add(in_service(vmid)).await;
    }
    let _kubemoor = run(&k8s, &sim, "");
    for name in ["vm-100", "vm-101"] {
        k8s.synced(name).await;
    }

    sim.edit(|pve| [100, 101].map(|vmid| pve.vms.get_mut(&vmid).unwrap().host = "pve-2".into()));
    for name in ["vm-100", "vm-101"] {
        k8s.finding(name, "LabelHeldForVolume", &["pv-a", "shop/data", "no other Node"]).await;
        assert_eq!(k8s.labelled(name, HOST, "pve-2").await.topology()[1], "pve-1");
    }

    let in_use = json!({"status": {"volumesInUse": ["kubernetes.io/csi/csi.proxmox.sinextra.dev^lab/pve-1/lvm/pv-a"]}});
    k8s.nodes.patch_status("vm-101", &PatchParams::default(), &Patch::Merge(in_use)).await.unwrap();
    k8s.add(joining(102)).await;
    k8s.labelled("vm-100", ZONE, "pve-2").await;
    assert_eq!(k8s.finding("vm-101", "LabelHeldForVolume", &["attached here"]).await.topology()[1], "pve-1");

    volumes.delete("pv-a", &DeleteParams::default()).await.unwrap();
    k8s.labelled("vm-101", ZONE, "pve-2").await;

    k8s.synced("vm-101").await;
}

#[tokio::test]
async fn under_the_go_role_a_change_is_held_until_volumes_may_be_read() {
    let (k8s, sim) = (TestCluster::start(rbac::proxmox_ccm()).await, sim([100]).await);
    k8s.add(in_service(100).label(ZONE, "pve-3")).await;
    let _kubemoor = run(&k8s, &sim, "");
    k8s.finding("vm-100", "VolumesUnreadable", &["list and watch persistentvolumes"]).await;
    assert_eq!(k8s.labelled("vm-100", TYPE, "4VCPU-8GB").await.topology(), ["lab", "pve-3", "4VCPU-8GB"]);

    k8s.control_plane.set_rules(&k8s.user, with_volumes(rbac::proxmox_ccm())).await.unwrap();
    k8s.labelled("vm-100", ZONE, "pve-1").await;
}

#[tokio::test]
async fn a_zone_that_a_person_chose_is_held_and_the_annotation_accepts_it() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    k8s.add(joining(100).label(ZONE, "rack-a")).await;
    let _kubemoor = run(&k8s, &sim, "");
    k8s.finding("vm-100", "LabelChosenByHand", &["\"rack-a\"", "pve-1, pve-2, pve-3"]).await;
    let node = k8s.until("vm-100", "initialised", |node| !node.is_uninitialized()).await;
    assert_eq!(node.topology(), ["lab", "rack-a", "4VCPU-8GB"]);

    let annotate = |value| json!({"metadata": {"annotations": {"kubemoor.dev/topology-labels": value}}});
    k8s.edit("vm-100", annotate("keep")).await;
    k8s.finding("vm-100", "AnnotationInvalid", &["\"keep\""]).await;
    k8s.edit("vm-100", annotate("fill")).await;
    let node = k8s.finding("vm-100", "LabelNotFollowed", &[]).await;
    assert!(node.is_synced && node.topology()[1] == "rack-a");
}

#[tokio::test]
async fn fill_only_adds_what_is_missing_unless_a_node_asks_to_follow() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    k8s.add(in_service(100).label(ZONE, "pve-3")).await;
    k8s.add(in_service(101).label(ZONE, "pve-3").annotation("kubemoor.dev/topology-labels", "follow")).await;
    let _kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--topology-labels=fill").start();
    assert_eq!(k8s.labelled("vm-100", HOST, "pve-1").await.topology(), ["lab", "pve-3", "4VCPU-8GB"]);
    assert_eq!(k8s.synced("vm-101").await.topology()[1], "pve-1");
}

#[tokio::test]
async fn ha_zones_survive_the_upgrade_from_groups_to_rules() {
    const GROUP: &str = "group.topology.proxmox.sinextra.dev/west";
    let (k8s, sim) =
        (start_cluster().await, ProxmoxSim::start(cluster(Version::Pve8Early, [100, 101])).await.unwrap());
    sim.edit(|pve| {
        pve.ha_groups.extend([
            ("west".into(), HaGroup::new(&["pve-1"])),
            ("east".into(), HaGroup::new(&["pve-1:2", "pve-2"])),
        ]);
    });
    migrate(&sim, 101, "pve-3");
    k8s.add(joining(100)).await;
    k8s.add(joining(101)).await;
    let _kubemoor = run(&k8s, &sim, "features:\n  ha_group: true\n");

    let node = k8s.synced("vm-100").await;
    assert_eq!([ZONE, HOST, GROUP].map(|key| node.label(key)), [Some("east"), Some("pve-1"), Some("")]);
    assert!(k8s.finding("vm-101", "ZoneUnknown", &["host pve-3 is in none"]).await.is_uninitialized());

    sim.edit(|pve| {
        (pve.version, pve.ha_groups) = (Version::Pve9, Default::default());
        pve.ha_rules.insert("ha-group-east".into(), HaRule::node_affinity(&["pve-1:2", "pve-3"], &[100]));
        pve.ha_rules.insert("away".into(), HaRule::avoid(&["pve-1", "pve-3"], &[102]));
        pve.ha_rules.insert("apart".into(), HaRule::keep_apart(&[100, 101]));
        pve.ha_rules.insert(
            "anywhere".into(),
            HaRule { disabled: true, ..HaRule::node_affinity(&["pve-1"], &[101]) },
        );
    });
    assert_eq!(k8s.synced("vm-101").await.topology()[1], "east");
    assert_eq!(
        k8s.until("vm-100", "its old group gone", |node| node.label(GROUP).is_none()).await.topology()[1],
        "east"
    );
}

#[tokio::test]
async fn a_token_with_only_vm_audit_suffices_and_the_sku_is_the_instance_type() {
    let (k8s, sim) = (start_cluster().await, ProxmoxSim::start(cluster(Version::Pve8, [])).await.unwrap());
    sim.edit(|pve| {
        pve.set_acl(Acl::vm_audit_only());
        pve.vms.extend([(100, vm(100).sku("c1.large")), (101, vm(101).sku("big box"))]);
    });
    k8s.add(joining(100)).await;
    k8s.add(joining(101)).await;
    let kubemoor = run(&k8s, &sim, "");
    assert_eq!(k8s.synced("vm-100").await.topology()[2], "c1.large");
    assert_eq!(k8s.synced("vm-101").await.topology()[2], "4VCPU-8GB");
    kubemoor.logs("InventoryIncomplete").await;

    // Unlike a missing privilege, a failure may pass, so it is not kept for ten periods.
    let failure = Fault::status(500).path("/cluster/ha");
    sim.inject(failure.clone());
    kubemoor.periods(20).await;
    assert!(failure.hits() >= 5, "HA groups were asked for {} times", failure.hits());

    sim.clear_faults();
    sim.edit(|pve| pve.set_acl(Acl::controller()));
    kubemoor.metric_until("kubemoor_findings{code=\"InventoryIncomplete\"}", |count| count == 0.0).await;
}

#[tokio::test]
async fn a_new_node_gets_the_labels_of_v0_11_only_in_a_cluster_that_has_them() {
    let old = ["topology.proxmox.sinextra.dev/node", "topology.proxmox.sinextra.dev/ha-group"];
    let (k8s, sim) =
        (start_cluster().await, ProxmoxSim::start(cluster(Version::Pve8, [100, 101, 102])).await.unwrap());
    sim.edit(|pve| pve.ha_groups.insert("east".into(), HaGroup::new(&["pve-1", "pve-2"])));
    migrate(&sim, 102, "pve-2");
    let _kubemoor = run(&k8s, &sim, "");
    k8s.add(joining(100)).await;
    let node = k8s.synced("vm-100").await;
    assert_eq!(old.map(|key| node.label(key)), [None; 2]);

    k8s.add(in_service(101).label(old[0], "pve-1").label(old[1], "east")).await;
    k8s.add(joining(102)).await;
    let node = k8s.synced("vm-102").await;
    assert_eq!(old.map(|key| node.label(key)), [Some("pve-2"), Some("east")]);
}
