//! Storage that keeps a file for each disk, whose list Proxmox cannot always give.

use kubemoor_sim::proxmox::Content;

use super::*;

const CLASS: &str = "storage=files storageFormat=qcow2";

async fn live_and_die(rig: &Rig, name: &str) {
    let before = rig.disks();
    let volume = rig.volume(name, CLASS).await;
    assert_eq!(rig.volume(name, CLASS).await, volume);
    rig.publish(&volume, "vm-101").await.unwrap();
    assert_eq!(rig.expand(&volume, 2 * GIB).await.unwrap(), rig.size_on("pve-1", &volume));
    rig.unpublish(&volume, "vm-101").await.unwrap();
    rig.delete(&volume).await.unwrap();
    assert_eq!(rig.disks(), before);
}

#[tokio::test]
async fn a_damaged_file_or_a_great_many_hold_up_no_other_volume() {
    let rig = Rig::start().await;
    let damaged = rig.volume("pvc-damaged", CLASS).await;
    rig.sim.edit(|pve| pve.volume_mut("pve-1", &disk(&damaged)).unwrap().content = Content::Damaged);
    live_and_die(&rig, "pvc-1").await;
    let words = ["is damaged", "qemu-img check"];
    refused(rig.publish(&damaged, "vm-101").await, Code::FailedPrecondition, &words);
    refused(rig.expand(&damaged, 2 * GIB).await, Code::FailedPrecondition, &words);
    rig.delete(&damaged).await.unwrap();
    assert_eq!(rig.disks(), [""; 0]);

    rig.sim.edit(|pve| {
        for n in 0..800 {
            pve.add_volume("pve-1", &format!("files:9999/vm-9999-{n}.qcow2"), 1 << 20);
        }
    });
    live_and_die(&rig, "pvc-2").await;
}

#[tokio::test]
async fn a_storage_that_is_not_mounted_proves_no_file_gone() {
    let rig = Rig::start().await;
    let volume = rig.volume("pvc-1", CLASS).await;
    rig.sim.edit(|pve| pve.storages.get_mut("files").unwrap().activates = false);
    refused(rig.delete(&volume).await, Code::Unavailable, &["not active", "pvesm status"]);
    assert_eq!(rig.disks().len(), 1);
}
