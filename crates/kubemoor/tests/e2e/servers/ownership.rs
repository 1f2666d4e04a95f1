//! What is never destroyed.

use std::sync::atomic::Ordering;

use kube::api::Patch;
use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::Vm;
use kubemoor_testbed::fixtures::Ready;
use serde_json::{Value, json};

use super::cloud::{BASE, Cloud};
use super::{GROUP, Kind, Rig, on_each};

on_each! {
    async fn a_copy_a_selected_server_and_one_without_its_mark_stay(kind) {
        let rig = Rig::start(kind).await;
        let mut spec = rig.spec(Some(2), 4);
        spec["selector"] = json!({"names": [BASE[0]]});
        rig.k8s.group(GROUP, spec).await;
        let [copied, unmarked] = <[_; 2]>::try_from(rig.settled(2).await.machines).unwrap();
        rig.k8s.labelled(BASE[0], "role", "games").await;
        rig.cloud.copy(&copied.id, "a-copy");
        rig.cloud.edit(&unmarked.id, |server| server.labels.clear(), |server| server.metadata.clear(), |vm| drop(vm.config.remove("description")));
        rig.scale(0).await;
        assert!(rig.k8s.event(GROUP, "ServerLeftAlone").await.contains("lacks this group's mark"));
        rig.until("the record to be empty", |view| view.status["servers"]["count"] == 0).await;
        rig.keeps(&["a-copy".to_owned(), unmarked.name]).await;
        assert_eq!(rig.cloud.machines().await.len(), BASE.len() + 2);
        assert!(rig.look().await.unwrap().machines.iter().any(|machine| machine.id == unmarked.id && machine.user_data == unmarked.user_data));
        let told = rig.ask(&["doctor"]).await;
        assert!(told.contains("ServerOrphaned") && told.contains("(a-copy)") && told.contains("3.99 a month") == (kind == Kind::Hetzner), "{told}");
    }
}

on_each! {
    async fn an_empty_listing_a_deleted_group_and_a_deleted_crd_destroy_nothing(kind) {
        let rig = Rig::start(kind).await;
        let names = rig.with_servers(2, 2).await.names();
        rig.cloud.inject(Fault::empty_list().path(if kind == Kind::Proxmox { "/cluster/resources" } else { "/servers" }));
        rig.keeps(&names).await;
        rig.cloud.clear_faults();
        assert_eq!(rig.settled(2).await.names(), names);

        rig.k8s.kubectl(&["delete", "nodegroup", GROUP], "").await.ok();
        rig.controller.metric_until("kubemoor_faults{code=\"ServerOrphaned\"}", |count| count == 2.0).await;
        // The orphans count against the limit of a new group of the same name.
        rig.k8s.group(GROUP, rig.spec(Some(2), 2)).await;
        rig.finding("ServersHeld", "2 servers on no record count against servers.max").await;
        let all = rig.look().await.unwrap();
        rig.k8s.kubectl(&["delete", "crd", "nodegroups.kubemoor.dev"], "").await.ok();
        rig.keeps(&all.names()).await;
        assert_eq!(rig.peak.load(Ordering::Relaxed), 3);
        for machine in all.machines {
            rig.cloud.delete(&machine.id).await;
        }
        rig.k8s.install_crds().await;
        rig.controller.metric_until("kubemoor_faults{code=\"ServerOrphaned\"}", |count| count == 0.0).await;
    }
}

on_each! {
    async fn a_protected_server_stays_until_a_person_allows_it(kind) {
        let rig = Rig::start(kind).await;
        let view = rig.with_servers(1, 1).await;
        let protect = |is_on: bool| {
            let on_proxmox = |vm: &mut Vm| drop(vm.config.insert("protection".into(), u8::from(is_on).to_string()));
            rig.cloud.edit(&view.machines[0].id, |server| server.is_protected = is_on, |server| server.is_locked = is_on, on_proxmox);
        };
        protect(true);
        rig.scale(0).await;
        rig.finding("ServerNotDestroyed", if kind == Kind::Nova { "unlock the server" } else { "protection" }).await;
        assert!(rig.look().await.unwrap().machines[0].is_running);
        protect(false);
        rig.settled(0).await;
    }
}

#[tokio::test]
async fn a_vm_that_took_over_the_vmid_is_not_stopped_even_with_the_same_name_and_mark() {
    let rig = Rig::start(Kind::Proxmox).await;
    let machine = rig.with_servers(1, 1).await.machines.remove(0);
    rig.boots.store(false, Ordering::Relaxed);
    rig.cloud.edit(&machine.id, |_| {}, |_| {}, |vm| drop(vm.config.insert("protection".into(), "1".into())));
    rig.scale(0).await;
    rig.finding("ServerNotDestroyed", "protected").await;
    rig.cloud.edit(
        &machine.id,
        |_| {},
        |_| {},
        |vm| {
            vm.config.remove("protection");
            *vm = Vm { config: vm.config.clone(), ..Vm::new(&vm.name) };
        },
    );
    assert!(rig.k8s.event(GROUP, "ServerLeftAlone").await.contains("is not the machine on record"));
    rig.keeps(&[machine.name]).await;
    assert!(rig.look().await.unwrap().machines[0].is_running);
}

#[tokio::test]
async fn a_persistent_volume_that_is_named_for_the_vm_keeps_it() {
    let rig = Rig::start(Kind::Proxmox).await;
    rig.with_servers(1, 1).await;
    let Cloud::Proxmox(sim) = &rig.cloud else { unreachable!() };
    sim.edit(|cluster| cluster.vm(2000).config.insert("unused0".into(), "local-lvm:vm-2000-pvc-1".into()));
    rig.scale(0).await;
    rig.finding("ServerNotDestroyed", "unused0 of VM 2000 is a PersistentVolume").await;
}

#[tokio::test]
async fn a_partition_or_a_restored_copy_of_the_cluster_makes_and_destroys_nothing() {
    let rig = Rig::start(Kind::Hetzner).await;
    let names = rig.with_servers(2, 5).await.names();
    for name in &names {
        rig.k8s.set_ready(name, Ready::Unknown).await;
    }
    rig.finding("ServersHeld", "do not report to this cluster").await;
    for replicas in [5, 0] {
        rig.scale(replicas).await;
        rig.keeps(&names).await;
    }
    rig.scale(2).await;
    for name in &names {
        rig.k8s.set_ready(name, Ready::True).await;
    }
    assert_eq!(rig.settled(2).await.names(), names);

    // As Velero restores it: with its annotations, and without its UID and status.
    let backup = rig.groups().get(GROUP).await.unwrap();
    rig.groups().delete(GROUP, &Default::default()).await.unwrap();
    let metadata = json!({"name": GROUP, "annotations": backup.metadata.annotations});
    rig.k8s.apply(&json!({"apiVersion": "kubemoor.dev/v1alpha1", "kind": "NodeGroup", "metadata": metadata, "spec": backup.data["spec"]}).to_string()).await;
    let told = rig.finding("ServersHeld", "it is a restored copy").await;
    rig.keeps(&names).await;
    rig.k8s.follow_in(&told, "annotate nodegroup work kubemoor.dev/uid-").await;
    rig.until("servers of its own", |view| view.status["servers"]["ready"] == 2 && view.machines.len() == 4)
        .await;
}

#[tokio::test]
async fn an_old_record_from_a_backup_of_etcd_destroys_nothing() {
    let mut rig = Rig::start(Kind::Nova).await;
    let mut backup: Value = rig.with_servers(1, 3).await.status["servers"].clone();
    let first = backup["list"][0]["name"].as_str().unwrap().to_owned();
    rig.scale(2).await;
    let names = rig.settled(2).await.names();
    rig.controller.process.kill();
    // The backup was taken long ago, before the first server had joined.
    (backup["list"][0]["phase"], backup["list"][0]["requested"]) =
        (json!("Joining"), json!("2020-01-01T00:00:00Z"));
    rig.k8s.nodes.delete(&first, &Default::default()).await.unwrap();
    rig.scale(1).await;
    rig.groups()
        .patch_status(GROUP, &Default::default(), &Patch::Merge(json!({"status": {"servers": backup}})))
        .await
        .unwrap();
    rig.change(json!({"joinTimeoutSeconds": 1})).await;
    rig.restart();
    rig.finding("ServerNotJoined", "may come from a backup").await;
    rig.controller.logs("ServerOrphaned").await;
    rig.keeps(&names).await;
}
