//! Disks that are missing, stuck, or in the wrong VM.

use std::time::Duration;

use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{HostState, Pending};
use kubemoor_testbed::eventually;

use super::*;
use crate::proxmox::vm;

#[tokio::test]
async fn a_disk_is_called_missing_only_on_proof() {
    let environment = Environment::start().await;
    let disk = environment.volume("data", "local-lvm").await;
    environment.k8s.create(bound("far", "elsewhere/pve-1/local-lvm/vm-9999-pvc-far")).await;
    let ask = environment.ask();
    assert_eq!(ask.storage_findings().await, [""; 0]);

    // To these the list is empty, and only the second are a driver's.
    environment.pve.edit(|pve| pve.set_acl(Acl::controller().grant("/storage", &["Datastore.Audit"])));
    assert_eq!(ask.storage_findings().await, [""; 0]);
    let unchecked = ask.json(&["doctor"]).await["unchecked"].to_string();
    assert!(unchecked.contains("Datastore.Allocate") && unchecked.contains("default/far"), "{unchecked}");
    environment.pve.edit(|pve| {
        pve.set_acl(Acl::controller().grant("/storage", &["Datastore.Audit", "Datastore.AllocateSpace"]))
    });
    assert_eq!(ask.storage_findings().await, ["[DiskUnlisted] data"]);

    environment.pve.edit(|pve| {
        pve.set_acl(Acl::administrator());
        pve.remove_volume("pve-1", &disk);
        pve.add_volume("pve-2", &disk, GIB);
    });
    assert_eq!(ask.storage_findings().await, ["[DiskMissing] data"]);
    ask.finding("DiskMissing", &["a disk of that name is on pve-2"]).await;
    environment.pve.inject(Fault::status(500).path("/content"));
    assert_eq!(ask.storage_findings().await, ["[DiskUnlisted] data"]);
    environment.pve.clear_faults();
    environment
        .pve
        .edit(|pve| pve.storages.insert("local-lvm".into(), Storage::new("lvmthin", &["rootdir"])));
    assert_eq!(ask.storage_findings().await, ["[DiskUnlisted] data", "[StorageUnusable] proxmox-data"]);

    environment.pve.edit(|pve| {
        pve.storages.insert("local-lvm".into(), Storage::images("lvmthin"));
        pve.remove_volume("pve-2", &disk);
        pve.add_volume("pve-1", &disk, GIB);
    });
    assert_eq!(ask.storage_findings().await, [""; 0]);
    assert_eq!(environment.pve.calls().writes, 0);
}

#[tokio::test]
async fn shared_and_replicated_disks_are_found_wherever_they_are() {
    let environment = Environment::start().await;
    let handles = [("old", "lab/gone/ceph/vm-9999-pvc-old"), ("copy", "lab//zfs/vm-10000-pvc-copy")];
    environment.k8s.create(handles.into_iter().flat_map(|(name, handle)| bound(name, handle))).await;
    environment.pve.edit(|pve| {
        pve.storages.insert("zfs".into(), Storage::images("zfspool"));
        pve.vms.insert(10000, kubemoor_sim::proxmox::Vm::new("pvc-copy").stopped());
        for (slot, disk) in [(1, "ceph:vm-9999-pvc-old"), (2, "zfs:vm-10000-pvc-copy")] {
            pve.add_volume("pve-1", disk, GIB);
            pve.attach(100, slot, disk);
        }
        pve.attach(10000, 1, "zfs:vm-10000-pvc-copy");
        pve.hosts.get_mut("pve-3").unwrap().state = HostState::offline();
    });
    for (name, _) in handles {
        environment.attachment(name, "vm-100", json!({"attached": true})).await;
    }
    assert_eq!(environment.ask().storage_findings().await, ["[MigrationBlocked] vm-100"]);
    let note = environment.ask().json(&["explain", "node/vm-100"]).await["findings"].to_string();
    assert!(note.contains("default/copy") && !note.contains("default/old"), "{note}");

    // Its carrier takes the disk along, but the host that is offline may have a copy.
    environment.pve.edit(|pve| pve.destroy_vm(10000));
    assert_eq!(
        environment.ask().storage_findings().await,
        ["[DiskUnlisted] copy", "[MigrationBlocked] vm-100"]
    );
}

#[tokio::test]
async fn a_failed_attach_is_traced_from_the_pod_to_the_vm_s_setting() {
    let environment = Environment::start().await;
    let disk = environment.volume("data", "ceph").await;
    environment.pve.edit(|pve| {
        pve.vms.insert(100, vm(100).with("hotplug", "network"));
        pve.attach(100, 1, &disk);
    });
    environment.attachment("data", "vm-100", json!({"attachError": {"message": "hot-plug is off"}})).await;
    let spec = json!({"nodeName": "vm-100", "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]});
    environment.k8s.create([pod("default/db", spec)]).await;

    assert_eq!(
        environment.ask().storage_findings().await,
        [
            "[AttachFailed] data",
            "[DiskChangePending] data",
            "[InstanceUnfitForDisks] vm-100",
            "[PodWaitsForVolume] db"
        ]
    );
    assert_snapshot!("failed_attach", environment.ask().told("pod/db").await);
    assert_eq!(
        environment.ask_dump().await.storage_findings().await,
        ["[AttachFailed] data", "[PodWaitsForVolume] db"]
    );

    environment.pve.edit(|pve| {
        pve.vms.insert(100, vm(100).with("hotplug", "network,disk,usb"));
        pve.attach(100, 1, &disk);
    });
    environment.set_status("volumeattachment/csi-data", json!({"attached": true, "attachError": null})).await;
    assert_eq!(environment.ask().storage_findings().await, [""; 0]);
}

#[tokio::test]
async fn an_attachment_that_nobody_answers_is_a_fault_once_it_is_old() {
    let environment = Environment::start().await;
    environment.volume("data", "ceph").await;
    environment.attachment("data", "vm-100", json!({"attached": false})).await;
    assert_eq!(environment.ask().flag("--cloud-sync-period=1h").storage_findings().await, [""; 0]);
    eventually("the attachment to be overdue", Duration::from_secs(60), async || {
        let findings = environment.ask().impatient().storage_findings().await;
        anyhow::ensure!(findings == ["[AttachFailed] data"], "{findings:?}");
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_guest_that_holds_on_while_a_second_vm_has_the_disk_is_named() {
    let environment = Environment::start().await;
    let disk = environment.attached("data", "ceph", 1).await;
    environment.k8s.kubectl(&["delete", "volumeattachment/csi-data", "--wait=false"], "").await.ok();
    environment
        .set_status("volumeattachment/csi-data", json!({"detachError": {"message": "still busy in guest?"}}))
        .await;
    environment.pve.edit(|pve| {
        pve.vm(100).pending_config.insert("scsi1".into(), Pending::Delete { force: false });
        pve.vms.insert(200, vm(200).on("pve-2"));
        pve.attach(200, 4, &disk);
    });
    assert_eq!(
        environment.ask().storage_findings().await,
        ["[DetachFailed] data", "[DiskAttachedTwice] data", "[DiskChangePending] data"]
    );
    assert_snapshot!("held_twice", environment.ask().told("pvc/data").await);
    assert_eq!(environment.ask_dump().await.storage_findings().await, ["[DetachFailed] data"]);

    environment.pve.edit(|pve| pve.vms.extend([(100, vm(100)), (200, vm(200))]));
    let release =
        r#"kubectl patch volumeattachment/csi-data --type=merge -p '{"metadata":{"finalizers":null}}'"#;
    environment.k8s.shell(release).await.ok();
    assert_eq!(environment.ask().storage_findings().await, [""; 0]);
}

#[tokio::test]
async fn a_disk_that_a_restore_dropped_is_noticed_unless_the_vm_cannot_be_read() {
    let environment = Environment::start().await;
    environment.attached("data", "ceph", 1).await;
    environment.pve.edit(|pve| {
        pve.restore_from_backup(100);
        pve.set_acl(Acl::controller());
    });
    assert_eq!(environment.ask().storage_findings().await, ["[DiskDropped] data"]);
    environment.pve.inject(Fault::status(500).path("/100/pending"));
    assert_eq!(environment.ask().storage_findings().await, [""; 0]);
}

#[tokio::test]
async fn a_guest_with_the_owner_s_vmid_is_a_risk_even_if_it_is_hidden() {
    let environment = Environment::start().await;
    environment.pve.edit(|pve| pve.vms.insert(9999, kubemoor_sim::proxmox::Vm::template("base")));
    assert_eq!(environment.ask().storage_findings().await, ["[DiskOwnerExists] cluster"]);
    environment.pve.edit(|pve| pve.vm(9999).config.insert("protection".into(), "1".into()));
    assert_eq!(environment.ask().storage_findings().await, [""; 0]);
    environment.pve.edit(|pve| pve.set_acl(Acl::administrator().grant("/vms/9999", &[])));
    assert_eq!(environment.ask().storage_findings().await, ["[DiskOwnerExists] cluster"]);

    // The volumes show that the driver uses another owner than this config says.
    environment.k8s.create(bound("data", "lab//ceph/vm-8888-pvc-data")).await;
    environment.pve.edit(|pve| pve.add_volume("pve-1", "ceph:vm-8888-pvc-data", GIB).owner);
    assert_eq!(environment.ask().storage_findings().await, [""; 0]);
}
