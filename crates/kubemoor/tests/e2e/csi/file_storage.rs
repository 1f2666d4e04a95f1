//! Storage that keeps a file for each disk, whose list Proxmox cannot always give.

use kubemoor_sim::proxmox::Content;

use super::*;

const CLASS: &str = "storage=files storageFormat=qcow2";

async fn live_and_die(fixture: &Fixture, name: &str) {
    let before = fixture.disks();
    let volume = fixture.volume(name, CLASS).await;
    assert_eq!(fixture.volume(name, CLASS).await, volume);
    fixture.publish(&volume, "vm-101").await.unwrap();
    assert_eq!(fixture.expand(&volume, 2 * GIB).await.unwrap(), fixture.size_on("pve-1", &volume));
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.delete(&volume).await.unwrap();
    assert_eq!(fixture.disks(), before);
}

#[tokio::test]
async fn a_damaged_file_or_a_great_many_hold_up_no_other_volume() {
    let fixture = Fixture::start().await;
    let damaged = fixture.volume("pvc-damaged", CLASS).await;
    fixture.sim.edit(|pve| pve.volume_mut("pve-1", &disk(&damaged)).unwrap().content = Content::Damaged);
    live_and_die(&fixture, "pvc-1").await;
    let words = ["is damaged", "qemu-img check"];
    refused(fixture.publish(&damaged, "vm-101").await, Code::FailedPrecondition, &words);
    refused(fixture.expand(&damaged, 2 * GIB).await, Code::FailedPrecondition, &words);
    fixture.delete(&damaged).await.unwrap();
    assert_eq!(fixture.disks(), [""; 0]);

    fixture.sim.edit(|pve| {
        for n in 0..800 {
            pve.add_volume("pve-1", &format!("files:9999/vm-9999-{n}.qcow2"), 1 << 20);
        }
    });
    live_and_die(&fixture, "pvc-2").await;
}

#[tokio::test]
async fn a_storage_that_is_not_mounted_proves_no_file_gone() {
    let fixture = Fixture::start().await;
    let volume = fixture.volume("pvc-1", CLASS).await;
    fixture.sim.edit(|pve| pve.storages.get_mut("files").unwrap().activates = false);
    refused(fixture.delete(&volume).await, Code::Unavailable, &["not active", "pvesm status"]);
    assert_eq!(fixture.disks().len(), 1);
}
