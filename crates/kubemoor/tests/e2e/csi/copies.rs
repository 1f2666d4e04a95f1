//! Copies that `root@pam` makes, with no VM.

use kubemoor_csi::proto::volume_content_source::{SnapshotSource, Type, VolumeSource};
use kubemoor_csi::proto::*;
use kubemoor_sim::proxmox::{Content, Storage, TaskFault};
use serde_json::json;

use super::*;

impl Fixture {
    async fn with_source() -> (Self, Volume) {
        let fixture = Self::on(cluster(), root_config).await;
        let volume = fixture.volume("pvc-1", "storage=files").await;
        fixture.sim.edit(|pve| _ = pve.volume_mut("pve-1", &disk(&volume)).unwrap().write("ledger"));
        (fixture, volume)
    }

    pub async fn snapshot(&self, name: &str, source: &Volume, class: &str) -> Result<Snapshot> {
        let (name, source_volume_id) = (name.to_owned(), source.volume_id.clone());
        let request =
            CreateSnapshotRequest { name, source_volume_id, parameters: map(class), ..Default::default() };
        Ok(self.client().create_snapshot(request).await?.into_inner().snapshot.unwrap())
    }

    pub async fn delete_snapshot(&self, id: &str) -> Result<()> {
        let request = DeleteSnapshotRequest { snapshot_id: id.to_owned(), ..Default::default() };
        self.client().delete_snapshot(request).await.map(drop)
    }

    pub fn is_whole(&self, handle: &str) -> bool {
        let (host, id) = (handle.split('/').nth(1).unwrap(), disk(&bare(handle)));
        self.sim.read(|pve| pve.volume(host, &id).unwrap().content == Content::Data("ledger".into()))
    }
}

pub fn copy_of(source: Type, name: &str, class: &str, zone: &str) -> CreateVolumeRequest {
    CreateVolumeRequest {
        volume_content_source: Some(VolumeContentSource { r#type: Some(source) }),
        ..order(name, class, zone)
    }
}

pub fn restore(snapshot_id: &str) -> CreateVolumeRequest {
    copy_of(
        Type::Snapshot(SnapshotSource { snapshot_id: snapshot_id.to_owned() }),
        "pvc-restored",
        "storage=files",
        "pve-1",
    )
}

pub fn clone(source: &Volume, class: &str) -> CreateVolumeRequest {
    copy_of(Type::Volume(VolumeSource { volume_id: source.volume_id.clone() }), "pvc-clone", class, "pve-2")
}

#[tokio::test]
async fn snapshots_restores_and_clones_are_whole_copies() {
    let (fixture, source) = Fixture::with_source().await;
    let snapshot = fixture.snapshot("snapshot-1", &source, "zone=pve-3").await.unwrap();
    assert_eq!(
        (&*snapshot.snapshot_id, snapshot.ready_to_use),
        ("lab/pve-3/files/9999/vm-9999-snapshot-1.raw", true)
    );
    assert_eq!(fixture.snapshot("snapshot-1", &source, "zone=pve-3").await.unwrap(), snapshot);
    let restored = fixture.create(restore(&snapshot.snapshot_id)).await.unwrap();
    refused(fixture.snapshot("snapshot-1", &restored, "").await, Code::AlreadyExists, &[]);

    let mut larger = clone(&source, "storage=files");
    larger.capacity_range.as_mut().unwrap().required_bytes = 2 * GIB;
    let cloned = fixture.create(larger).await.unwrap();
    assert_eq!(fixture.publish(&cloned, "vm-103").await.unwrap()["resizeRequired"], "true");
    assert_eq!((cloned.capacity_bytes, fixture.size_on("pve-2", &cloned)), (2 * GIB, 2 * GIB));
    assert!(
        [&snapshot.snapshot_id, &restored.volume_id, &cloned.volume_id]
            .iter()
            .all(|copy| fixture.is_whole(copy))
    );

    fixture.add_record("pvc-1", &source, "Released", json!({})).await;
    refused(
        fixture.delete_snapshot(&source.volume_id).await,
        Code::FailedPrecondition,
        &["PersistentVolume pvc-1"],
    );
    fixture.delete_snapshot(&snapshot.snapshot_id).await.unwrap();
    refused(fixture.create(restore(&snapshot.snapshot_id)).await, Code::NotFound, &[]);
    assert_eq!(fixture.disks(), [&source, &restored, &cloned].map(disk));
}

#[tokio::test]
async fn a_copy_that_fails_half_way_is_never_ready_even_across_a_restart() {
    let (mut fixture, source) = Fixture::with_source().await;
    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::kill("imgcopy").times(2)));
    refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Internal, &["failed", "untouched"]);
    refused(fixture.create(clone(&source, "storage=files")).await, Code::Internal, &["failed"]);
    assert_eq!(fixture.disks(), [disk(&source)]);

    fixture
        .sim
        .edit(|pve| pve.task_faults = vec![TaskFault::hold("imgcopy"), TaskFault::kill("imgcopy").times(1)]);
    let id = "lab/pve-1/files/9999/vm-9999-snapshot-1.raw";
    refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Aborted, &["being copied"]);
    refused(fixture.delete(&source).await, Code::Aborted, &["being copied"]);
    fixture.restart().await;
    refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Aborted, &["being copied"]);
    refused(fixture.delete_snapshot(id).await, Code::Aborted, &[]);

    // It dies with nobody watching, and leaves a disk of full size.
    fixture.sim.edit(|pve| pve.release_tasks());
    assert!(!fixture.is_whole(id));
    refused(fixture.create(restore(id)).await, Code::Aborted, &["not finished"]);
    let snapshot = fixture.snapshot("snapshot-1", &source, "").await.unwrap();
    assert_eq!((&*snapshot.snapshot_id, snapshot.ready_to_use), (id, true));
    assert!(fixture.is_whole(id) && fixture.is_whole(&source.volume_id));
    assert_eq!(fixture.disks().len(), 2);
}

#[tokio::test]
async fn a_volume_in_use_is_copied_only_on_zfs_or_for_a_class_that_opts_in() {
    let (fixture, source) = Fixture::with_source().await;
    fixture.publish(&source, "vm-101").await.unwrap();
    let words = ["in use by VM 101", "copyInUse"];
    refused(fixture.snapshot("snapshot-1", &source, "").await, Code::FailedPrecondition, &words);
    refused(fixture.create(clone(&source, "storage=files")).await, Code::FailedPrecondition, &words);
    refused(
        fixture.snapshot("snapshot-1", &source, "copyInUse=yes").await,
        Code::InvalidArgument,
        &["true or"],
    );
    assert_eq!(fixture.disks(), [disk(&source)]);

    fixture.snapshot("snapshot-1", &source, "copyInUse=true").await.unwrap();
    fixture.create(clone(&source, "storage=files copyInUse=true")).await.unwrap();
    let on_zfs = fixture.volume("pvc-2", "storage=zfs").await;
    fixture.publish(&on_zfs, "vm-101").await.unwrap();
    fixture.snapshot("snapshot-2", &on_zfs, "").await.unwrap();
    assert_eq!(fixture.disks().len(), 5);
}

#[tokio::test]
async fn a_copy_holds_up_an_attach_and_is_dropped_if_a_vm_gets_the_disk_all_the_same() {
    let (fixture, source) = Fixture::with_source().await;
    let begin = async |name| {
        fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("imgcopy")));
        refused(fixture.snapshot(name, &source, "").await, Code::Aborted, &["being copied"]);
    };
    begin("snapshot-1").await;
    refused(fixture.publish(&source, "vm-101").await, Code::Aborted, &["would tear the copy"]);
    fixture.sim.edit(|pve| pve.release_tasks());
    fixture.publish(&source, "vm-101").await.unwrap();
    let snapshot = fixture.snapshot("snapshot-1", &source, "").await.unwrap();
    assert!(fixture.is_whole(&snapshot.snapshot_id));

    fixture.unpublish(&source, "vm-101").await.unwrap();
    begin("snapshot-2").await;
    fixture.sim.edit(|pve| {
        pve.attach(102, 1, &disk(&source));
        pve.release_tasks();
    });
    refused(
        fixture.snapshot("snapshot-2", &source, "").await,
        Code::FailedPrecondition,
        &["in use by VM 102"],
    );
    assert_eq!(fixture.disks(), [disk(&source), disk(&bare(&snapshot.snapshot_id))]);
}

#[tokio::test]
async fn a_reload_of_the_config_does_not_make_a_clone_again() {
    let (fixture, source) = Fixture::with_source().await;
    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("imgcopy")));
    refused(fixture.create(clone(&source, "storage=files")).await, Code::Aborted, &["being copied"]);
    fixture.k8s.write("config", &format!("{}# edited\n", root_config(&fixture.sim)));
    fixture.sim.edit(|pve| pve.release_tasks());
    fixture.sim.reset_calls();
    assert!(fixture.is_whole(&fixture.create(clone(&source, "storage=files")).await.unwrap().volume_id));
    let calls = fixture.sim.calls();
    assert_eq!((calls.logins, calls.to("POST /nodes/{node}/storage/{storage}/content/{volume}")), (1, 0));
}

#[tokio::test]
async fn a_copy_that_proxmox_cannot_make_is_refused_before_it_begins() {
    let (fixture, source) = Fixture::with_source().await;
    fixture.sim.edit(|pve| pve.storages.insert("gluster".into(), Storage::images("glusterfs").shared()));
    let (shared, on_zfs) =
        (fixture.volume("pvc-2", "storage=gluster").await, fixture.volume("pvc-3", "storage=zfs").await);
    refused(fixture.snapshot("snapshot-1", &shared, "").await, Code::InvalidArgument, &["not shared"]);
    refused(fixture.create(clone(&shared, "storage=gluster")).await, Code::InvalidArgument, &["not shared"]);
    refused(
        fixture.create(clone(&source, "storage=zfs")).await,
        Code::InvalidArgument,
        &["source's storage"],
    );
    refused(
        fixture.snapshot("snapshot-1", &source, "zone=../x").await,
        Code::InvalidArgument,
        &["pve-1, pve-2"],
    );
    refused(fixture.snapshot("snapshot-1", &source, "zoen=pve-1").await, Code::InvalidArgument, &["zoen"]);
    fixture.k8s.write("config", &fixture.sim.cloud_config());
    refused(fixture.snapshot("snapshot-1", &on_zfs, "").await, Code::PermissionDenied, &["root@pam"]);
    refused(
        fixture.snapshot("snapshot-1", &source, "").await,
        Code::PermissionDenied,
        &["VM.Allocate, VM.Clone"],
    );
    assert_eq!(fixture.disks().len(), 3);
}
