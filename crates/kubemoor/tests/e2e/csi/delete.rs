use kube::api::Patch;
use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{Acl, TaskFault};
use kubemoor_testbed::rbac;
use serde_json::json;

use super::*;
use crate::bed::{Bed, Proxy};

#[tokio::test]
async fn a_disk_stays_while_it_is_attached_kept_or_bound() {
    let rig = Rig::start().await;
    let volume = rig.volume("pvc-1", "storage=zfs").await;
    rig.publish(&volume, "vm-101").await.unwrap();
    refused(rig.delete(&volume).await, Code::FailedPrecondition, &["attached to VM 101"]);
    rig.unpublish(&volume, "vm-101").await.unwrap();
    // Behind the driver's back, and so past its notes.
    rig.sim.edit(|pve| pve.attach(102, 5, &disk(&volume)));
    refused(rig.delete(&volume).await, Code::FailedPrecondition, &["attached to VM 102"]);

    let kept = rig.volume("pvc-2", "storage=zfs").await;
    rig.add_record("renamed", &kept, "Released", json!({ "csi.proxmox.sinextra.dev/lifecycle": "keep" }))
        .await;
    rig.delete(&kept).await.unwrap();

    let twice = rig.volume("pvc-3", "storage=ceph").await;
    rig.add_record("pvc-3", &twice, "Released", json!({})).await;
    rig.add_record("static", &bare("lab/pve-2/ceph/vm-9999-pvc-3"), "Bound", json!({})).await;
    refused(rig.delete(&twice).await, Code::FailedPrecondition, &["PersistentVolume static"]);

    let unknown = rig.volume("pvc-4", "storage=zfs").await;
    rig.bed.cluster.set_rules(&rig.bed.user, []).await.unwrap();
    refused(rig.delete(&unknown).await, Code::Unavailable, &["list persistentvolumes"]);
    assert_eq!(rig.disks().len(), 4);
}

#[tokio::test]
async fn only_the_named_disk_goes_and_only_proof_counts_as_gone() {
    let rig = Rig::start().await;
    let volume = bare("lab/pve-1/zfs/vm-100-disk-1");
    rig.sim.edit(|pve| {
        for (host, id) in
            [("pve-1", "zfs:vm-100-disk-1"), ("pve-1", "zfs:vm-100-disk-10"), ("pve-2", "zfs:vm-100-disk-1")]
        {
            pve.add_volume(host, id, 1 << 30);
        }
        pve.attach(101, 1, "zfs:vm-100-disk-10");
        pve.attach(103, 1, "zfs:vm-100-disk-1");
    });
    rig.add_record("elsewhere", &bare("lab/pve-2/zfs/vm-100-disk-1"), "Bound", json!({})).await;

    rig.sim.edit(|pve| pve.task_faults.push(TaskFault::fail("imgdel", "dataset is busy").times(1)));
    refused(rig.delete(&volume).await, Code::Unavailable, &["dataset is busy"]);
    rig.sim.inject(Fault::status(500).path("/content").times(1));
    refused(rig.delete(&volume).await, Code::Unavailable, &[]);
    refused(rig.delete(&bare("lab/pve-9/zfs/vm-100-disk-1")).await, Code::FailedPrecondition, &["pve-9"]);
    refused(
        rig.delete(&bare("lab/pve-1/renamed/vm-100-disk-1")).await,
        Code::FailedPrecondition,
        &["does not exist"],
    );
    refused(
        rig.delete(&bare("other/pve-1/zfs/vm-100-disk-1")).await,
        Code::FailedPrecondition,
        &["region \"other\""],
    );
    assert_eq!(rig.disks().len(), 3);

    rig.delete(&volume).await.unwrap();
    rig.delete(&volume).await.unwrap();
    assert_eq!(rig.disks(), ["zfs:vm-100-disk-10", "zfs:vm-100-disk-1"]);
    assert!(rig.sim.read(|pve| pve.volume("pve-1", "zfs:vm-100-disk-1").is_none()));
}

#[tokio::test]
async fn a_disk_that_the_token_cannot_list_is_neither_deleted_nor_detached() {
    let rig = Rig::start().await;
    let (loose, held) = (rig.volume("pvc-1", "storage=zfs").await, rig.volume("pvc-2", "storage=zfs").await);
    rig.publish(&held, "vm-101").await.unwrap();
    rig.sim.edit(|pve| pve.set_acl(Acl::csi().without("Datastore.Allocate").without("VM.Config.Disk")));
    refused(
        rig.delete(&loose).await,
        Code::PermissionDenied,
        &["Datastore.Allocate on /storage/zfs", "pveum acl modify"],
    );
    refused(rig.unpublish(&held, "vm-101").await, Code::PermissionDenied, &["VM.Config.Disk"]);
    refused(rig.expand(&held, 2 * GIB).await, Code::PermissionDenied, &["Datastore.Allocate"]);
    refused(
        rig.create(order("pvc-1", "storage=zfs", "pve-1")).await,
        Code::Unavailable,
        &["Datastore.Allocate"],
    );

    rig.sim.edit(|pve| {
        pve.set_acl(Acl::csi());
        pve.storages.get_mut("zfs").unwrap().content = vec!["rootdir".into()];
    });
    refused(rig.delete(&loose).await, Code::FailedPrecondition, &["images"]);
    assert_eq!((rig.disks().len(), rig.guests(&held)), (2, vec![101]));
}

#[tokio::test]
async fn a_token_that_cannot_audit_deletes_and_attaches_nothing_and_is_told_what_it_lacks() {
    let mut rig = Rig::start().await;
    let volume = rig.volume("pvc-1", "storage=ceph").await;
    rig.sim.edit(|pve| pve.attach(103, 1, &disk(&volume)));
    let blind = Acl::csi().without("VM.Audit");
    let cases = [
        (blind.clone(), "VM.Audit on /vms"),
        (blind.grant("/vms/102", &["VM.Audit"]), "VM.Audit on /vms"),
        (Acl::csi().without("Datastore.Audit"), "Datastore.Audit on /storage/ceph"),
    ];
    for (acl, lacking) in cases {
        rig.sim.edit(|pve| pve.set_acl(acl));
        rig.restart().await;
        refused(rig.delete(&volume).await, Code::PermissionDenied, &[lacking, "pveum acl modify"]);
        refused(rig.publish(&volume, "vm-101").await, Code::PermissionDenied, &[lacking]);
    }
    rig.sim.edit(|pve| {
        pve.set_acl(Acl::csi());
        pve.vm_list_available = false;
    });
    refused(rig.delete(&volume).await, Code::Unavailable, &["no VM at all"]);
    rig.sim.edit(|pve| pve.vm_list_available = true);
    assert_eq!((rig.disks().len(), rig.guests(&volume)), (1, vec![103]));
}

#[tokio::test]
async fn a_disk_that_a_vm_s_snapshot_names_is_kept_and_its_claim_is_warned() {
    let rig = Rig::start().await;
    let (volume, other) =
        (rig.provision("data", "storage=ceph").await, rig.volume("pvc-2", "storage=ceph").await);
    rig.sim.edit(|pve| pve.vm(101).snapshot("empty"));
    rig.publish(&volume, "vm-101").await.unwrap();
    rig.listed_on(&volume).await;
    assert_eq!(rig.bed.events("data", "DiskInVmSnapshot").await, [""; 0]);

    rig.sim.edit(|pve| pve.vm(101).snapshot("monday"));
    rig.unpublish(&volume, "vm-101").await.unwrap();
    rig.listed_on(&volume).await;
    rig.sim.reset_calls();
    rig.listed_on(&volume).await;
    assert_eq!(rig.sim.calls().to("GET /nodes/{node}/qemu/{vmid}/snapshot"), 0, "no VM has changed");
    let events = rig.bed.events("data", "DiskInVmSnapshot").await;
    assert!(matches!(&events[..], [only] if only.contains("qm delsnapshot 101 monday")), "{events:?}");

    let released = Patch::Merge(json!({ "status": { "phase": "Released" } }));
    rig.volumes().patch_status(record_name(&volume), &Default::default(), &released).await.unwrap();
    refused(rig.delete(&volume).await, Code::FailedPrecondition, &["snapshot \"monday\" of VM 101"]);
    rig.delete(&other).await.unwrap();
    rig.sim.edit(|pve| pve.vm(101).snapshots.remove("monday"));
    rig.sim.inject(Fault::status(500).path("101/snapshot"));
    refused(rig.delete(&volume).await, Code::Unavailable, &["snapshots of VM 101"]);
    rig.sim.clear_faults();
    rig.delete(&volume).await.unwrap();
    assert_eq!(rig.disks(), [""; 0]);
}

#[tokio::test]
async fn a_delete_lists_only_a_few_persistent_volumes_and_still_sees_one_that_is_new() {
    let bed = Bed::start(rbac::proxmox_csi_controller()).await;
    let proxy = Proxy::before(&bed).await;
    let rig = Rig::without_nodes(bed, cluster(), kubemoor_sim::ProxmoxSim::cloud_config).await;
    for n in 0..20 {
        rig.add_record(&format!("other-{n}"), &bare(&format!("lab//ceph/vm-9999-{n}")), "Bound", json!({}))
            .await;
    }
    rig.delete(&rig.volume("pvc-1", "storage=ceph").await).await.unwrap();

    let whole_lists = || proxy.seen(&["/persistentvolumes?", "continue="]).len();
    let (before, volume) = (whole_lists(), rig.volume("pvc-2", "storage=ceph").await);
    rig.add_record("twin", &volume, "Bound", json!({})).await;
    refused(rig.delete(&volume).await, Code::FailedPrecondition, &["PersistentVolume twin"]);
    rig.volumes().delete("twin", &Default::default()).await.unwrap();
    rig.delete(&volume).await.unwrap();
    assert_eq!((before, whole_lists(), rig.disks().len()), (1, 1, 0));
}
