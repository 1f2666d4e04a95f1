//! Guests that eject a disk after Proxmox has stopped waiting for them.

use super::*;

#[tokio::test]
async fn a_slot_whose_unplug_failed_is_not_used_again_even_after_a_restart() {
    let mut rig = Rig::start().await;
    let first = rig.attached("pvc-1", "vm-101").await;
    rig.sim.edit(|pve| pve.vm(101).pause());
    refused(rig.unpublish(&first, "vm-101").await, Code::Unavailable, &["virtioscsi1"]);
    rig.unpublish(&first, "vm-101").await.unwrap();

    let second = rig.volume("pvc-2", "storage=ceph").await;
    assert_eq!(rig.publish(&second, "vm-101").await.unwrap()["lun"], "2");
    rig.restart().await;
    assert_eq!(rig.publish(&first, "vm-101").await.unwrap()["lun"], "3");
    rig.sim.edit(|pve| pve.vm(101).resume());
    assert_eq!([&first, &second].map(|volume| rig.guests(volume)), [[101]; 2]);
}

#[tokio::test]
async fn a_disk_that_qemu_has_lost_is_not_listed_and_is_attached_again() {
    let mut rig = Rig::start().await;
    rig.register("vm-101").await;
    let volume = rig.provision("data", "storage=ceph").await;
    rig.publish(&volume, "vm-101").await.unwrap();

    // A QEMU that does not answer shows no disk either, and must keep them.
    rig.sim.edit(|pve| pve.vm(101).hotplug.is_stuck = true);
    assert_eq!(rig.listed_on(&volume).await, ["vm-101"]);
    assert_eq!(rig.publish(&volume, "vm-101").await.unwrap()["lun"], "1");
    assert_eq!(rig.bed.events("data", "DiskDropped").await, [""; 0]);

    rig.sim.edit(|pve| {
        pve.vm(101).hotplug.is_stuck = false;
        pve.vm(101).eject(1);
    });
    rig.restart().await;
    assert_eq!(rig.listed_on(&volume).await, [""; 0]);
    assert!(rig.bed.event("data", "DiskDropped").await.contains("VM 101 has lost"));
    assert_eq!(rig.publish(&volume, "vm-101").await.unwrap()["lun"], "2");
    assert_eq!((rig.guests(&volume), rig.listed_on(&volume).await), (vec![101], vec!["vm-101".to_owned()]));
}
