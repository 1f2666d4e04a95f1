//! What the controller tells the node plugin of a disk, in the publish context.

use kube::api::Patch;
use serde_json::json;

use super::*;

impl Rig {
    async fn boot(&self, node: &str, id: &str) {
        let status = Patch::Merge(json!({ "status": { "nodeInfo": { "bootID": id } } }));
        self.bed.nodes.patch_status(node, &Default::default(), &status).await.unwrap();
    }
}

#[tokio::test]
async fn a_disk_that_a_copy_could_pass_for_is_checked_again_after_each_boot() {
    let rig = Rig::start().await;
    rig.register("vm-101").await;
    rig.boot("vm-101", "first").await;
    let (from_go, backed_up) =
        (bare("lab//ceph/vm-9999-old"), rig.provision("saved", "storage=ceph backup=true").await);
    rig.sim.edit(|pve| {
        pve.add_volume("pve-1", &disk(&from_go), 1 << 30);
        pve.attach(101, 1, &format!("{},backup=0,wwn=0x5056432d49443031", disk(&from_go)));
    });
    rig.add_record("old", &from_go, "Bound", json!({})).await;
    rig.set_attachment("old", "vm-101", &map("lun=1")).await;
    assert_eq!(rig.listed_on(&from_go).await, [""; 0], "the Go driver's context vouches for no boot");

    let plain = rig.provision("plain", "storage=ceph").await;
    let volumes = [&from_go, &backed_up, &plain];
    for (volume, boot) in volumes.into_iter().zip([Some("first"), Some("first"), None]) {
        let context = rig.publish(volume, "vm-101").await.unwrap();
        assert_eq!(context.get("bootID").map(String::as_str), boot);
        rig.set_attachment(record_name(volume), "vm-101", &context).await;
        assert_eq!(rig.listed_on(volume).await, ["vm-101"]);
    }

    rig.boot("vm-101", "second").await;
    for (volume, nodes) in volumes.into_iter().zip([0, 0, 1]) {
        assert_eq!(rig.listed_on(volume).await.len(), nodes, "{}", volume.volume_id);
    }
    assert_eq!(rig.publish(&backed_up, "vm-101").await.unwrap()["bootID"], "second");

    // A restore has put a copy in the slot, with the same serial and WWN.
    let drive = rig.drive(101, &backed_up).to_string().replace(&disk(&backed_up), "ceph:vm-101-disk-1");
    rig.sim.edit(|pve| {
        pve.add_volume("pve-1", "ceph:vm-101-disk-1", 1 << 30);
        pve.attach(101, 2, &drive);
    });
    refused(
        rig.publish(&backed_up, "vm-101").await,
        Code::FailedPrecondition,
        &["ceph:vm-101-disk-1", "restore"],
    );
}

#[tokio::test]
async fn only_the_first_attachment_of_a_new_disk_on_thick_lvm_is_called_unused() {
    let mut rig = Rig::start().await;
    rig.sim.edit(|pve| pve.storages.insert("san".into(), kubemoor_sim::proxmox::Storage::images("lvm")));
    let is_unused =
        async |rig: &Rig, volume, node| rig.publish(volume, node).await.unwrap().contains_key("neverUsed");
    let (thick, thin) =
        (rig.provision("thick", "storage=san").await, rig.provision("thin", "storage=local-lvm").await);
    assert!(is_unused(&rig, &thick, "vm-101").await && !is_unused(&rig, &thin, "vm-101").await);
    rig.restart().await;
    assert!(is_unused(&rig, &thick, "vm-101").await, "the first answer may have been lost");
    rig.unpublish(&thick, "vm-101").await.unwrap();
    assert!(!is_unused(&rig, &thick, "vm-101").await);

    // A PersistentVolume from a backup may be older than the disk's use.
    let restored = rig.volume("pvc-restored", "storage=san").await;
    rig.add_record("pvc-restored", &restored, "Bound", json!({})).await;
    assert!(!is_unused(&rig, &restored, "vm-101").await);
}
