use kubemoor_csi::proto::ListVolumesRequest;
use kubemoor_sim::proxmox::TaskFault;
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_volume_grows_at_once_if_attached_and_else_at_its_next_attach() {
    let mut fixture = Fixture::start().await;
    let volume = fixture.volume("pvc-1", "storage=local-lvm").await;
    fixture.add_record("pvc-1", &volume, "Bound", json!({})).await;
    assert!(!fixture.publish(&volume, "vm-101").await.unwrap().contains_key("resizeRequired"));
    fixture.sim.edit(|pve| pve.task_faults.push(TaskFault::fail("resize", "out of space").times(1)));
    refused(fixture.expand(&volume, 2 * GIB).await, Code::ResourceExhausted, &["out of space"]);
    for wanted in [2 * GIB - 1, 2 * GIB, GIB] {
        assert_eq!(
            (fixture.expand(&volume, wanted).await.unwrap(), fixture.size_on("pve-1", &volume)),
            (2 * GIB, 2 * GIB)
        );
    }

    fixture.unpublish(&volume, "vm-101").await.unwrap();
    assert_eq!(fixture.expand(&volume, 3 * GIB).await.unwrap(), 3 * GIB);
    refused(
        fixture.expand(&volume, 5000 * GIB).await,
        Code::ResourceExhausted,
        &["bytes more", "free space"],
    );
    fixture.restart().await;
    assert_eq!(fixture.publish(&volume, "vm-102").await.unwrap()["resizeRequired"], "true");
    assert_eq!(fixture.size_on("pve-1", &volume), 3 * GIB);
    refused(fixture.expand(&bare("lab/pve-1/local-lvm/vm-9999-none"), GIB).await, Code::NotFound, &[]);
}

#[tokio::test]
async fn a_volume_whose_room_has_gone_since_it_was_grown_is_attached_at_its_old_size() {
    let fixture = Fixture::start().await;
    let volume = fixture.provision("data", "storage=zfs").await;
    fixture.expand(&volume, 3 * GIB).await.unwrap();
    let set_used = |used| fixture.sim.edit(|pve| pve.storages.get_mut("zfs").unwrap().used_bytes = used);
    set_used(499 << 30);
    fixture.publish(&volume, "vm-101").await.unwrap();
    assert_eq!((fixture.guests(&volume), fixture.size_on("pve-1", &volume)), (vec![101], GIB));
    assert!(fixture.k8s.event("data", "StorageFull").await.contains("at its old size"));
    set_used(0);
    fixture.publish(&volume, "vm-101").await.unwrap();
    assert_eq!(fixture.size_on("pve-1", &volume), 3 * GIB);
}

#[tokio::test]
async fn attributes_apply_to_the_running_guest_and_survive_a_new_attach() {
    let mut fixture = Fixture::start().await;
    let mut request = order("pvc-1", "storage=ceph diskMBps=10", "pve-1");
    request.mutable_parameters = map("diskIOPS=100");
    let volume = fixture.create(request).await.unwrap();
    fixture.add_record("a-static-name", &volume, "Bound", json!({})).await;
    let options = |fixture: &Fixture, vmid| {
        let drive = fixture.drive(vmid, &volume);
        ["backup", "iops_wr", "mbps_rd"].map(|key| drive.option(key).unwrap_or("-")).join(" ")
    };
    fixture.publish(&volume, "vm-101").await.unwrap();
    assert_eq!(options(&fixture, 101), "0 100 10");
    fixture.modify(&volume, "diskIOPS=500 diskMBps=0").await.unwrap();
    assert_eq!(options(&fixture, 101), "0 500 -");
    refused(fixture.modify(&volume, "ssd=true").await, Code::InvalidArgument, &["\"ssd\""]);

    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.modify(&volume, "backup=true").await.unwrap();
    fixture.restart().await;
    fixture.publish(&volume, "vm-103").await.unwrap();
    assert_eq!(options(&fixture, 103), "1 500 -");
}

#[tokio::test]
async fn volumes_are_listed_in_pages_under_the_handles_that_kubernetes_has() {
    let fixture = Fixture::start().await;
    fixture.sim.edit(|pve| _ = pve.add_volume("pve-1", "ceph:vm-9999-of-another-cluster", 1 << 30));
    fixture.add_record("old", &bare("lab/pve-0/ceph/vm-9999-old"), "Bound", json!({})).await;
    let (recorded, new) =
        (fixture.volume("pvc-1", "storage=ceph").await, fixture.volume("pvc-2", "storage=ceph").await);
    fixture.add_record("pvc-1", &recorded, "Bound", json!({})).await;
    let (mut ids, mut starting_token) = (Vec::new(), String::new());
    for expected in [2, 1] {
        let page = fixture
            .client()
            .list_volumes(ListVolumesRequest { max_entries: 2, starting_token })
            .await
            .unwrap()
            .into_inner();
        assert_eq!(page.entries.len(), expected);
        ids.extend(page.entries.into_iter().map(|entry| entry.volume.unwrap().volume_id));
        starting_token = page.next_token;
    }
    assert_eq!(ids, [&*recorded.volume_id, &new.volume_id, "lab/pve-0/ceph/vm-9999-old"]);
    assert_eq!(starting_token, "");
}
