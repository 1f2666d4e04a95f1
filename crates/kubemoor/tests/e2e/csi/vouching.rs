//! What the controller tells the node plugin of a disk, in the publish context.

use kube::api::Patch;
use serde_json::json;

use super::*;

impl Fixture {
    async fn boot(&self, node: &str, id: &str) {
        let status = Patch::Merge(json!({ "status": { "nodeInfo": { "bootID": id } } }));
        self.k8s.nodes.patch_status(node, &Default::default(), &status).await.unwrap();
    }
}

#[tokio::test]
async fn a_disk_that_a_copy_could_pass_for_is_checked_again_after_each_boot() {
    let fixture = Fixture::start().await;
    fixture.register("vm-101").await;
    fixture.boot("vm-101", "first").await;
    let (from_go, backed_up) =
        (bare("lab//ceph/vm-9999-old"), fixture.provision("saved", "storage=ceph backup=true").await);
    fixture.sim.edit(|pve| {
        pve.add_volume("pve-1", &disk(&from_go), 1 << 30);
        pve.attach(101, 1, &format!("{},backup=0,wwn=0x5056432d49443031", disk(&from_go)));
    });
    fixture.add_record("old", &from_go, "Bound", json!({})).await;
    fixture.set_attachment("old", "vm-101", &map("lun=1")).await;
    assert_eq!(fixture.listed_on(&from_go).await, [""; 0], "the Go driver's context vouches for no boot");

    let plain = fixture.provision("plain", "storage=ceph").await;
    let volumes = [&from_go, &backed_up, &plain];
    for (volume, boot) in volumes.into_iter().zip([Some("first"), Some("first"), None]) {
        let context = fixture.publish(volume, "vm-101").await.unwrap();
        assert_eq!(context.get("bootID").map(String::as_str), boot);
        fixture.set_attachment(record_name(volume), "vm-101", &context).await;
        assert_eq!(fixture.listed_on(volume).await, ["vm-101"]);
    }

    fixture.boot("vm-101", "second").await;
    for (volume, nodes) in volumes.into_iter().zip([0, 0, 1]) {
        assert_eq!(fixture.listed_on(volume).await.len(), nodes, "{}", volume.volume_id);
    }
    assert_eq!(fixture.publish(&backed_up, "vm-101").await.unwrap()["bootID"], "second");

    // A restore has put a copy in the slot, with the same serial and WWN.
    let drive = fixture.drive(101, &backed_up).to_string().replace(&disk(&backed_up), "ceph:vm-101-disk-1");
    fixture.sim.edit(|pve| {
        pve.add_volume("pve-1", "ceph:vm-101-disk-1", 1 << 30);
        pve.attach(101, 2, &drive);
    });
    refused(
        fixture.publish(&backed_up, "vm-101").await,
        Code::FailedPrecondition,
        &["ceph:vm-101-disk-1", "restore"],
    );
}

#[tokio::test]
async fn only_the_first_attachment_of_a_new_disk_on_thick_lvm_is_called_unused() {
    let mut fixture = Fixture::start().await;
    fixture.sim.edit(|pve| pve.storages.insert("san".into(), kubemoor_sim::proxmox::Storage::images("lvm")));
    let is_unused = async |fixture: &Fixture, volume, node| {
        fixture.publish(volume, node).await.unwrap().contains_key("neverUsed")
    };
    let (thick, thin) = (
        fixture.provision("thick", "storage=san").await,
        fixture.provision("thin", "storage=local-lvm").await,
    );
    assert!(is_unused(&fixture, &thick, "vm-101").await && !is_unused(&fixture, &thin, "vm-101").await);
    fixture.restart().await;
    assert!(is_unused(&fixture, &thick, "vm-101").await, "the first answer may have been lost");
    fixture.unpublish(&thick, "vm-101").await.unwrap();
    assert!(!is_unused(&fixture, &thick, "vm-101").await);

    // A PersistentVolume from a backup may be older than the disk's use.
    let restored = fixture.volume("pvc-restored", "storage=san").await;
    fixture.add_record("pvc-restored", &restored, "Bound", json!({})).await;
    assert!(!is_unused(&fixture, &restored, "vm-101").await);
}
