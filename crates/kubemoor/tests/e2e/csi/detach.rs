use kubemoor_sim::proxmox::Acl;
use kubemoor_testbed::fixtures::NodeBuilder;

use super::*;
use crate::proxmox::{uuid, vm};

#[tokio::test]
async fn until_qemu_lets_go_every_detach_fails_and_no_other_vm_gets_the_disk() {
    let mut fixture = Fixture::start().await;
    let volume = fixture.attached("pvc-1", "vm-101").await;
    fixture.sim.edit(|pve| pve.vm(101).hotplug.is_stuck = true);
    for _ in 0..2 {
        refused(
            fixture.unpublish(&volume, "vm-101").await,
            Code::Unavailable,
            &["got timeout", "stop the VM"],
        );
        refused(
            fixture.publish(&volume, "vm-103").await,
            Code::FailedPrecondition,
            &["VM 101", "not let go"],
        );
        refused(fixture.delete(&volume).await, Code::FailedPrecondition, &["VM 101"]);
        refused(fixture.publish(&volume, "vm-101").await, Code::Unavailable, &["is giving up"]);
        fixture.restart().await;
    }
    fixture.sim.edit(|pve| pve.vm(101).hotplug.is_stuck = false);
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.publish(&volume, "vm-103").await.unwrap();

    // With hot-plug off, Proxmox reports success and the guest keeps the disk.
    fixture.sim.edit(|pve| pve.vm(103).config.insert("hotplug".into(), "0".into()));
    refused(fixture.unpublish(&volume, "vm-103").await, Code::FailedPrecondition, &["--hotplug"]);
    refused(fixture.publish(&volume, "vm-101").await, Code::FailedPrecondition, &["VM 103"]);
    fixture.publish(&volume, "vm-103").await.unwrap();
    fixture.sim.edit(|pve| pve.vm(103).reboot());
    assert_eq!(fixture.guests(&volume), [103]);
}

#[tokio::test]
async fn a_locked_vm_is_waited_for_a_moved_one_is_found_and_a_missing_one_needs_proof() {
    let mut fixture = Fixture::start().await;
    let (volume, other) =
        (fixture.attached("pvc-1", "vm-101").await, fixture.volume("pvc-2", "storage=ceph").await);
    fixture.sim.edit(|pve| pve.vm(101).lock = Some("backup".into()));
    refused(fixture.unpublish(&volume, "vm-101").await, Code::Unavailable, &["locked (backup)"]);
    refused(fixture.publish(&other, "vm-101").await, Code::Unavailable, &["locked (backup)"]);
    fixture.sim.edit(|pve| {
        pve.vm(101).lock = None;
        pve.migrate_vm(101, "pve-3").unwrap();
    });
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    assert_eq!(fixture.guests(&volume), [0; 0]);

    fixture.publish(&volume, "vm-101").await.unwrap();
    // The VM that has the disk drops out of the list.
    fixture.sim.edit(|pve| {
        let privileges = ["VM.Audit", "VM.Config.Disk"];
        let acl = Acl::none().grant("/vms/102", &privileges).grant("/vms/9999", &privileges);
        pve.set_acl(
            acl.grant("/storage", &["Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit"]),
        );
    });
    refused(fixture.publish(&volume, "vm-102").await, Code::PermissionDenied, &["VM.Audit on /vms"]);
    refused(fixture.delete(&volume).await, Code::PermissionDenied, &["is kept", "/vms/101"]);

    fixture.restart().await;
    let storage = ["Datastore.Allocate", "Datastore.Audit"];
    fixture.sim.edit(|pve| pve.set_acl(Acl::only_vms([102]).grant("/storage", &storage)));
    refused(fixture.unpublish(&volume, "vm-101").await, Code::PermissionDenied, &["VM.Audit on /vms/101"]);
    fixture.sim.edit(|pve| {
        pve.destroy_vm(101);
        pve.vm_list_available = false;
    });
    refused(fixture.unpublish(&volume, "vm-101").await, Code::Unavailable, &["no VM at all"]);
    fixture.sim.edit(|pve| pve.vm_list_available = true);
    fixture.unpublish(&volume, "vm-101").await.unwrap();
}

#[tokio::test]
async fn the_disk_of_a_deleted_node_is_found_and_detached_but_not_from_another_node() {
    let mut pve = cluster();
    pve.vms.extend([110, 111].map(|vmid| (vmid, vm(vmid))));
    let mut fixture = Fixture::on(pve, kubemoor_sim::ProxmoxSim::cloud_config).await;
    fixture.k8s.add(NodeBuilder::new("unlike-its-vm").system_uuid(uuid(110))).await;
    let volume = fixture.attached("pvc-1", "unlike-its-vm").await;
    fixture.k8s.nodes.delete("unlike-its-vm", &Default::default()).await.unwrap();
    fixture.restart().await;
    fixture.sim.edit(|pve| pve.vm(110).hotplug.is_stuck = true);
    refused(fixture.unpublish(&volume, "unlike-its-vm").await, Code::Unavailable, &["VM 110"]);
    fixture.sim.edit(|pve| pve.vm(110).hotplug.is_stuck = false);
    fixture.unpublish(&volume, "unlike-its-vm").await.unwrap();
    assert_eq!(fixture.guests(&volume), [0; 0]);

    fixture.publish(&volume, "vm-101").await.unwrap();
    for stale in ["unlike-its-vm", "unlike-its-vm/101", "vm-102"] {
        fixture.unpublish(&volume, stale).await.unwrap();
        assert_eq!(fixture.guests(&volume), [101], "{stale}");
    }

    // The Node is made anew on another VM, while the old one lives on.
    fixture.k8s.nodes.delete("vm-101", &Default::default()).await.unwrap();
    fixture.k8s.add(NodeBuilder::new("vm-101").system_uuid(uuid(111))).await;
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    assert_eq!(fixture.guests(&volume), [0; 0]);

    fixture.publish(&volume, "vm-103").await.unwrap();
    fixture.unpublish(&volume, "").await.unwrap();
    assert_eq!(fixture.guests(&volume), [0; 0]);
}
