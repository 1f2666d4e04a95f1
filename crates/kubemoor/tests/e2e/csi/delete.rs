use kube::api::Patch;
use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{Acl, TaskFault};
use kubemoor_testbed::rbac;
use serde_json::json;

use super::*;
use crate::harness::{Proxy, TestCluster};

#[tokio::test]
async fn a_disk_stays_while_it_is_attached_kept_or_bound() {
    let fixture = Fixture::start().await;
    let volume = fixture.volume("pvc-1", "storage=zfs").await;
    fixture.publish(&volume, "vm-101").await.unwrap();
    refused(fixture.delete(&volume).await, Code::FailedPrecondition, &["attached to VM 101"]);
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    // Behind the driver's back, and so past its notes.
    fixture.sim.edit(|pve| pve.attach(102, 5, &disk(&volume)));
    refused(fixture.delete(&volume).await, Code::FailedPrecondition, &["attached to VM 102"]);

    let kept = fixture.volume("pvc-2", "storage=zfs").await;
    fixture
        .add_record("renamed", &kept, "Released", json!({ "csi.proxmox.sinextra.dev/lifecycle": "keep" }))
        .await;
    fixture.delete(&kept).await.unwrap();

    let twice = fixture.volume("pvc-3", "storage=ceph").await;
    fixture.add_record("pvc-3", &twice, "Released", json!({})).await;
    fixture.add_record("static", &bare("lab/pve-2/ceph/vm-9999-pvc-3"), "Bound", json!({})).await;
    refused(fixture.delete(&twice).await, Code::FailedPrecondition, &["PersistentVolume static"]);

    let unknown = fixture.volume("pvc-4", "storage=zfs").await;
    fixture.k8s.control_plane.set_rules(&fixture.k8s.user, []).await.unwrap();
    refused(fixture.delete(&unknown).await, Code::Unavailable, &["list persistentvolumes"]);
    assert_eq!(fixture.disks().len(), 4);
}

#[tokio::test]
async fn only_the_named_disk_goes_and_only_proof_counts_as_gone() {
    let fixture = Fixture::start().await;
    let volume = bare("lab/pve-1/zfs/vm-100-disk-1");
    fixture.sim.edit(|pve| {
        for (host, id) in
            [("pve-1", "zfs:vm-100-disk-1"), ("pve-1", "zfs:vm-100-disk-10"), ("pve-2", "zfs:vm-100-disk-1")]
        {
            pve.add_volume(host, id, 1 << 30);
        }
        pve.attach(101, 1, "zfs:vm-100-disk-10");
        pve.attach(103, 1, "zfs:vm-100-disk-1");
    });
    fixture.add_record("elsewhere", &bare("lab/pve-2/zfs/vm-100-disk-1"), "Bound", json!({})).await;

    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::fail("imgdel", "dataset is busy").times(1)));
    refused(fixture.delete(&volume).await, Code::Unavailable, &["dataset is busy"]);
    fixture.sim.inject(Fault::status(500).path("/content").times(1));
    refused(fixture.delete(&volume).await, Code::Unavailable, &[]);
    refused(fixture.delete(&bare("lab/pve-9/zfs/vm-100-disk-1")).await, Code::FailedPrecondition, &["pve-9"]);
    refused(
        fixture.delete(&bare("lab/pve-1/renamed/vm-100-disk-1")).await,
        Code::FailedPrecondition,
        &["does not exist"],
    );
    refused(
        fixture.delete(&bare("other/pve-1/zfs/vm-100-disk-1")).await,
        Code::FailedPrecondition,
        &["region \"other\""],
    );
    assert_eq!(fixture.disks().len(), 3);

    fixture.delete(&volume).await.unwrap();
    fixture.delete(&volume).await.unwrap();
    assert_eq!(fixture.disks(), ["zfs:vm-100-disk-10", "zfs:vm-100-disk-1"]);
    assert!(fixture.sim.read(|pve| pve.volume("pve-1", "zfs:vm-100-disk-1").is_none()));
}

#[tokio::test]
async fn a_disk_that_the_token_cannot_list_is_neither_deleted_nor_detached() {
    let fixture = Fixture::start().await;
    let (loose, held) =
        (fixture.volume("pvc-1", "storage=zfs").await, fixture.volume("pvc-2", "storage=zfs").await);
    fixture.publish(&held, "vm-101").await.unwrap();
    fixture.sim.edit(|pve| pve.set_acl(Acl::csi().without("Datastore.Allocate").without("VM.Config.Disk")));
    refused(
        fixture.delete(&loose).await,
        Code::PermissionDenied,
        &["Datastore.Allocate on /storage/zfs", "pveum acl modify"],
    );
    refused(fixture.unpublish(&held, "vm-101").await, Code::PermissionDenied, &["VM.Config.Disk"]);
    refused(fixture.expand(&held, 2 * GIB).await, Code::PermissionDenied, &["Datastore.Allocate"]);
    refused(
        fixture.create(order("pvc-1", "storage=zfs", "pve-1")).await,
        Code::Unavailable,
        &["Datastore.Allocate"],
    );

    fixture.sim.edit(|pve| {
        pve.set_acl(Acl::csi());
        pve.storages.get_mut("zfs").unwrap().content = vec!["rootdir".into()];
    });
    refused(fixture.delete(&loose).await, Code::FailedPrecondition, &["images"]);
    assert_eq!((fixture.disks().len(), fixture.guests(&held)), (2, vec![101]));
}

#[tokio::test]
async fn a_token_that_cannot_audit_deletes_and_attaches_nothing_and_is_told_what_it_lacks() {
    let mut fixture = Fixture::start().await;
    let volume = fixture.volume("pvc-1", "storage=ceph").await;
    fixture.sim.edit(|pve| pve.attach(103, 1, &disk(&volume)));
    let blind = Acl::csi().without("VM.Audit");
    let cases = [
        (blind.clone(), "VM.Audit on /vms"),
        (blind.grant("/vms/102", &["VM.Audit"]), "VM.Audit on /vms"),
        (Acl::csi().without("Datastore.Audit"), "Datastore.Audit on /storage/ceph"),
    ];
    for (acl, lacking) in cases {
        fixture.sim.edit(|pve| pve.set_acl(acl));
        fixture.restart().await;
        refused(fixture.delete(&volume).await, Code::PermissionDenied, &[lacking, "pveum acl modify"]);
        refused(fixture.publish(&volume, "vm-101").await, Code::PermissionDenied, &[lacking]);
    }
    fixture.sim.edit(|pve| {
        pve.set_acl(Acl::csi());
        pve.vm_list_available = false;
    });
    refused(fixture.delete(&volume).await, Code::Unavailable, &["no VM at all"]);
    fixture.sim.edit(|pve| pve.vm_list_available = true);
    assert_eq!((fixture.disks().len(), fixture.guests(&volume)), (1, vec![103]));
}

#[tokio::test]
async fn a_disk_that_a_vm_s_snapshot_names_is_kept_and_its_claim_is_warned() {
    let fixture = Fixture::start().await;
    let (volume, other) =
        (fixture.provision("data", "storage=ceph").await, fixture.volume("pvc-2", "storage=ceph").await);
    fixture.sim.edit(|pve| pve.vm(101).snapshot("empty"));
    fixture.publish(&volume, "vm-101").await.unwrap();
    fixture.listed_on(&volume).await;
    assert_eq!(fixture.k8s.events("data", "DiskInVmSnapshot").await, [""; 0]);

    fixture.sim.edit(|pve| pve.vm(101).snapshot("monday"));
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.listed_on(&volume).await;
    fixture.sim.reset_calls();
    fixture.listed_on(&volume).await;
    assert_eq!(fixture.sim.calls().to("GET /nodes/{node}/qemu/{vmid}/snapshot"), 0, "no VM has changed");
    let events = fixture.k8s.events("data", "DiskInVmSnapshot").await;
    assert!(matches!(&events[..], [only] if only.contains("qm delsnapshot 101 monday")), "{events:?}");

    let released = Patch::Merge(json!({ "status": { "phase": "Released" } }));
    fixture.volumes().patch_status(record_name(&volume), &Default::default(), &released).await.unwrap();
    refused(fixture.delete(&volume).await, Code::FailedPrecondition, &["snapshot \"monday\" of VM 101"]);
    fixture.delete(&other).await.unwrap();
    fixture.sim.edit(|pve| pve.vm(101).snapshots.remove("monday"));
    fixture.sim.inject(Fault::status(500).path("101/snapshot"));
    refused(fixture.delete(&volume).await, Code::Unavailable, &["snapshots of VM 101"]);
    fixture.sim.clear_faults();
    fixture.delete(&volume).await.unwrap();
    assert_eq!(fixture.disks(), [""; 0]);
}

#[tokio::test]
async fn a_delete_lists_only_a_few_persistent_volumes_and_still_sees_one_that_is_new() {
    let k8s = TestCluster::start(rbac::proxmox_csi_controller()).await;
    let proxy = Proxy::before(&k8s).await;
    let fixture = Fixture::without_nodes(k8s, cluster(), kubemoor_sim::ProxmoxSim::cloud_config).await;
    for n in 0..20 {
        fixture
            .add_record(&format!("other-{n}"), &bare(&format!("lab//ceph/vm-9999-{n}")), "Bound", json!({}))
            .await;
    }
    fixture.delete(&fixture.volume("pvc-1", "storage=ceph").await).await.unwrap();

    let whole_lists = || proxy.seen(&["/persistentvolumes?", "continue="]).len();
    let (before, volume) = (whole_lists(), fixture.volume("pvc-2", "storage=ceph").await);
    fixture.add_record("twin", &volume, "Bound", json!({})).await;
    refused(fixture.delete(&volume).await, Code::FailedPrecondition, &["PersistentVolume twin"]);
    fixture.volumes().delete("twin", &Default::default()).await.unwrap();
    fixture.delete(&volume).await.unwrap();
    // There was no whole list at all if the driver first looked while the volumes still fitted in one page.
    assert!(before <= 1);
    assert_eq!((whole_lists(), fixture.disks().len()), (before, 0));
}
