//! Guests that eject a disk after Proxmox has stopped waiting for them.

use super::*;

#[tokio::test]
async fn a_slot_whose_unplug_failed_is_not_used_again_even_after_a_restart() {
    let mut fixture = Fixture::start().await;
    let first = fixture.attached("pvc-1", "vm-101").await;
    fixture.sim.edit(|pve| pve.vm(101).pause());
    refused(fixture.unpublish(&first, "vm-101").await, Code::Unavailable, &["virtioscsi1"]);
    fixture.unpublish(&first, "vm-101").await.unwrap();

    let second = fixture.volume("pvc-2", "storage=ceph").await;
    assert_eq!(fixture.publish(&second, "vm-101").await.unwrap()["lun"], "2");
    fixture.restart().await;
    assert_eq!(fixture.publish(&first, "vm-101").await.unwrap()["lun"], "3");
    fixture.sim.edit(|pve| pve.vm(101).resume());
    assert_eq!([&first, &second].map(|volume| fixture.guests(volume)), [[101]; 2]);
}

#[tokio::test]
async fn a_disk_that_qemu_has_lost_is_not_listed_and_is_attached_again() {
    let mut fixture = Fixture::start().await;
    fixture.register("vm-101").await;
    let volume = fixture.provision("data", "storage=ceph").await;
    fixture.publish(&volume, "vm-101").await.unwrap();

    // A QEMU that does not answer shows no disk either, and must keep them.
    fixture.sim.edit(|pve| pve.vm(101).hotplug.is_stuck = true);
    assert_eq!(fixture.listed_on(&volume).await, ["vm-101"]);
    assert_eq!(fixture.publish(&volume, "vm-101").await.unwrap()["lun"], "1");
    assert_eq!(fixture.k8s.events("data", "DiskDropped").await, [""; 0]);

    fixture.sim.edit(|pve| {
        pve.vm(101).hotplug.is_stuck = false;
        pve.vm(101).eject(1);
    });
    fixture.restart().await;
    assert_eq!(fixture.listed_on(&volume).await, [""; 0]);
    assert!(fixture.k8s.event("data", "DiskDropped").await.contains("VM 101 has lost"));
    assert_eq!(fixture.publish(&volume, "vm-101").await.unwrap()["lun"], "2");
    assert_eq!(
        (fixture.guests(&volume), fixture.listed_on(&volume).await),
        (vec![101], vec!["vm-101".to_owned()])
    );
}
