//! Copies that a token makes, by cloning a VM that names the disk.

use kubemoor_csi::proto::Volume;
use kubemoor_csi::proto::volume_content_source::{SnapshotSource, Type};
use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{Acl, Content, TaskFault};

use super::copies::{clone, copy_of};
use super::*;

impl Fixture {
    async fn with_token(class: &str) -> (Self, Volume) {
        let fixture = Self::start().await;
        fixture.sim.edit(|pve| pve.set_acl(Acl::csi_with_copies()));
        let volume = fixture.volume("pvc-1", class).await;
        fixture.write(&volume, "monday");
        (fixture, volume)
    }

    fn write(&self, volume: &Volume, data: &str) {
        self.sim.edit(|pve| _ = pve.volume_mut("pve-1", &disk(volume)).unwrap().write(data));
    }

    fn has_monday(&self, handle: &str) -> bool {
        let host = handle.split('/').nth(1).filter(|host| !host.is_empty()).unwrap_or("pve-1");
        self.sim.read(|pve| {
            pve.volume(host, &disk(&bare(handle))).unwrap().content == Content::Data("monday".into())
        })
    }

    /// Of the VMs that copies have made.
    fn helpers(&self) -> Vec<String> {
        self.sim.read(|pve| pve.vms.range(10_000..).map(|(_, vm)| vm.name.clone()).collect())
    }
}

#[tokio::test]
async fn snapshots_restores_and_clones_work_and_leave_nothing_behind() {
    for class in ["storage=local-lvm", "storage=ceph", "storage=files", "storage=files storageFormat=qcow2"] {
        let (fixture, source) = Fixture::with_token(class).await;
        let snapshot = fixture.snapshot("snapshot-1", &source, "").await.unwrap();
        assert!(
            snapshot.ready_to_use && snapshot.snapshot_id.contains("vm-548031182-disk-0"),
            "{snapshot:?}"
        );
        assert_eq!(fixture.snapshot("snapshot-1", &source, "").await.unwrap(), snapshot);
        assert_eq!(fixture.helpers(), ["kubemoor-copy-snapshot-1"]);

        let from = Type::Snapshot(SnapshotSource { snapshot_id: snapshot.snapshot_id.clone() });
        let restored = fixture.create(copy_of(from, "pvc-restored", class, "pve-1")).await.unwrap();
        let cloned = fixture.create(clone(&source, class)).await.unwrap();
        assert_eq!(fixture.create(clone(&source, class)).await.unwrap(), cloned);
        assert!(
            [&snapshot.snapshot_id, &restored.volume_id, &cloned.volume_id]
                .iter()
                .all(|id| fixture.has_monday(id))
        );

        fixture.publish(&cloned, "vm-103").await.unwrap();
        assert_eq!(fixture.expand(&cloned, 2 * GIB).await.unwrap(), 2 * GIB);
        refused(fixture.delete(&cloned).await, Code::FailedPrecondition, &["VM 103"]);
        fixture.unpublish(&cloned, "vm-103").await.unwrap();
        for _ in 0..2 {
            fixture.delete_snapshot(&snapshot.snapshot_id).await.unwrap();
            fixture.delete(&restored).await.unwrap();
            fixture.delete(&cloned).await.unwrap();
        }
        assert_eq!((fixture.disks(), fixture.helpers()), (vec![disk(&source)], vec![]), "{class}");
    }
}

#[tokio::test]
async fn a_volume_in_use_is_copied_as_of_one_instant_where_the_storage_can_and_else_refused() {
    for class in ["storage=local-lvm", "storage=ceph"] {
        let (mut fixture, source) = Fixture::with_token(class).await;
        fixture.publish(&source, "vm-101").await.unwrap();
        fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("qmclone")));
        refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Aborted, &["being copied"]);
        fixture.write(&source, "friday");
        fixture.restart().await;
        fixture.publish(&source, "vm-101").await.unwrap();
        fixture.sim.edit(|pve| pve.release_tasks());
        assert!(
            fixture.has_monday(&fixture.snapshot("snapshot-1", &source, "").await.unwrap().snapshot_id),
            "{class}"
        );
        assert_eq!(fixture.guests(&source), [101]);
    }

    let (fixture, source) = Fixture::with_token("storage=files storageFormat=qcow2").await;
    fixture.publish(&source, "vm-101").await.unwrap();
    refused(
        fixture.snapshot("snapshot-1", &source, "").await,
        Code::FailedPrecondition,
        &["in use by VM 101"],
    );
    assert_eq!(fixture.helpers(), [""; 0]);
}

#[tokio::test]
async fn a_copy_with_no_snapshot_holds_up_an_attach_across_a_restart_and_is_dropped_if_torn() {
    let (mut fixture, source) = Fixture::with_token("storage=files").await;
    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("qmclone")));
    refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Aborted, &["being copied"]);
    fixture.restart().await;
    refused(fixture.publish(&source, "vm-101").await, Code::Aborted, &["would tear the copy"]);
    refused(fixture.delete(&source).await, Code::Aborted, &["being copied"]);
    fixture.sim.edit(|pve| {
        pve.attach(102, 1, &disk(&source));
        pve.release_tasks();
    });
    refused(
        fixture.snapshot("snapshot-1", &source, "").await,
        Code::FailedPrecondition,
        &["in use by VM 102"],
    );
    assert_eq!((fixture.disks(), fixture.helpers()), (vec![disk(&source)], vec![]));
}

#[tokio::test]
async fn a_copy_is_made_once_whichever_answer_is_lost_and_one_that_fails_leaves_nothing() {
    let (mut fixture, source) = Fixture::with_token("storage=ceph").await;
    for (method, spared) in
        [("POST", 0), ("POST", 1), ("POST", 2), ("PUT", 0), ("PUT", 1), ("DELETE", 0), ("DELETE", 1)]
    {
        fixture.sim.inject(Fault::lost_answer().method(method).after(spared).times(1));
        refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Unavailable, &[]);
        fixture.restart().await;
        let id = fixture.snapshot("snapshot-1", &source, "").await.unwrap().snapshot_id;
        assert!(
            fixture.has_monday(&id) && fixture.disks().len() == 2 && fixture.helpers().len() == 1,
            "{method} {spared}"
        );
        fixture.delete_snapshot(&id).await.unwrap();
    }
    for task in ["qmsnapshot", "qmclone"] {
        fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::fail(task, "it broke").times(1)));
        refused(
            fixture.snapshot("snapshot-1", &source, "").await,
            Code::Internal,
            &["it broke", "untouched"],
        );
        assert_eq!((fixture.disks(), fixture.helpers()), (vec![disk(&source)], vec![]), "{task}");
    }
}

#[tokio::test]
async fn a_copy_on_btrfs_is_raw_and_one_under_an_unforeseen_name_is_not_made_again_and_again() {
    let (fixture, source) = Fixture::with_token("storage=files storageFormat=qcow2").await;
    let set_kind =
        |kind: &str| fixture.sim.edit(|pve| pve.storages.get_mut("files").unwrap().kind = kind.into());
    set_kind("btrfs");
    let class = "storage=files storageFormat=qcow2";
    refused(fixture.create(clone(&source, class)).await, Code::InvalidArgument, &["only raw copies"]);
    let id = fixture.snapshot("snapshot-1", &source, "").await.unwrap().snapshot_id;
    assert!(id.ends_with(".raw") && fixture.has_monday(&id), "{id}");
    fixture.delete_snapshot(&id).await.unwrap();

    // The driver is told of another kind than the one that makes the copy.
    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::hold("qmclone")));
    refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Aborted, &["being copied"]);
    set_kind("dir");
    fixture.sim.edit(|pve| pve.release_tasks());
    refused(fixture.snapshot("snapshot-1", &source, "").await, Code::Internal, &["did not call the disk"]);
    assert_eq!((fixture.disks(), fixture.helpers()), (vec![disk(&source)], vec![]));
}

#[tokio::test]
async fn a_stranger_s_vm_with_the_copy_s_id_is_left_alone() {
    let (fixture, source) = Fixture::with_token("storage=ceph").await;
    fixture.sim.edit(|pve| pve.vms.insert(548_031_182, kubemoor_sim::proxmox::Vm::new("theirs").stopped()));
    refused(
        fixture.snapshot("snapshot-1", &source, "").await,
        Code::AlreadyExists,
        &["theirs", "another name"],
    );
    fixture.delete_snapshot("lab//ceph/vm-548031182-disk-0").await.unwrap();
    assert_eq!(fixture.helpers(), ["theirs"]);
}
