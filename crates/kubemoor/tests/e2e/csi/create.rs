use std::time::Duration;

use futures::future::join_all;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::{GetCapacityRequest, Volume};
use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{Acl, Storage, Vm};
use serde_json::json;

use super::*;
use crate::harness::{REGION, ZONE};
use crate::proxmox::in_service;

/// Each term's values but the region's.
fn terms(volume: &Volume) -> Vec<String> {
    let term = |segments: &Map| {
        assert_eq!(segments[REGION], "lab");
        let rest = segments.iter().filter(|(key, _)| *key != REGION);
        rest.map(|(key, value)| format!("{}={value}", key.rsplit('/').next().unwrap())).collect()
    };
    volume.accessible_topology.iter().map(|topology| term(&topology.segments)).collect()
}

#[tokio::test]
async fn each_kind_of_storage_gives_the_go_driver_s_handle_and_affinity_however_often_it_is_asked() {
    let fixture = Fixture::start().await;
    fixture.sim.edit(|pve| {
        pve.storages.insert("san".into(), Storage::images("lvm").shared().on(&["pve-1", "pve-2"]))
    });
    let cases: [(_, _, _, &[&str]); 6] = [
        (
            "storage=local-lvm storageFormat=qcow2",
            "pve-2",
            "lab/pve-2/local-lvm/vm-9999-pvc-0",
            &["zone=pve-2"],
        ),
        ("storage=files", "pve-1", "lab/pve-1/files/9999/vm-9999-pvc-1.raw", &["zone=pve-1"]),
        ("storage=nfs storageFormat=qcow2", "pve-1", "lab//nfs/9999/vm-9999-pvc-2.qcow2", &[""]),
        ("storage=ceph", "", "lab//ceph/vm-9999-pvc-3", &[""]),
        ("storage=ceph", "some-ha-group", "lab//ceph/vm-9999-pvc-4", &[""]),
        ("storage=san", "pve-2", "lab//san/vm-9999-pvc-5", &["zone=pve-1", "zone=pve-2"]),
    ];
    for (number, (class, zone, handle, affinity)) in cases.into_iter().enumerate() {
        let request = order(&format!("pvc-{number}"), class, zone);
        let volume = fixture.create(request.clone()).await.unwrap();
        assert_eq!((&*volume.volume_id, volume.capacity_bytes), (handle, GIB));
        assert_eq!(terms(&volume), affinity);
        assert_eq!(fixture.create(request).await.unwrap(), volume);
    }
    assert_eq!(fixture.disks().len(), 6);

    let mut larger = order("pvc-3", "storage=ceph", "");
    larger.capacity_range.as_mut().unwrap().required_bytes += 1;
    refused(fixture.create(larger).await, Code::AlreadyExists, &["exists already"]);

    fixture.sim.inject(Fault::lost_answer().method("POST").times(1));
    refused(fixture.create(order("pvc-lost", "storage=zfs", "pve-1")).await, Code::Unavailable, &[]);
    // A final code would send Kubernetes to another host, and leave that disk behind.
    fixture.sim.edit(|pve| pve.storages.get_mut("zfs").unwrap().activates = false);
    refused(
        fixture.create(order("pvc-lost", "storage=zfs", "pve-1")).await,
        Code::Unavailable,
        &["inactive"],
    );
    fixture.sim.edit(|pve| pve.storages.get_mut("zfs").unwrap().activates = true);
    fixture.volume("pvc-lost", "storage=zfs").await;
    assert_eq!(fixture.disks().len(), 7);

    fixture
        .k8s
        .write("config", &format!("{}features:\n  controllerVmID: 7000\n", fixture.sim.cloud_config()));
    assert_eq!(disk(&fixture.volume("pvc-owned", "storage=zfs").await), "zfs:vm-7000-pvc-owned");
    fixture.k8s.write("config", "clusters: [");
    assert_eq!(disk(&fixture.volume("pvc-owned", "storage=zfs").await), "zfs:vm-7000-pvc-owned");
}

#[tokio::test]
async fn a_storage_that_does_not_exist_is_an_error_and_an_event_that_lists_those_that_do() {
    let fixture = Fixture::start().await;
    fixture.add_class("proxmox-data", "storage=data").await;
    fixture.add_class("sound", "storage=zfs").await;
    fixture.add_claim("db", "proxmox-data", json!({})).await;
    fixture.add_claim("other", "sound", json!({})).await;
    let words = ["storage \"data\" does not exist", "ceph, files, local-lvm, nfs, zfs"];
    refused(fixture.create(order("pvc-1", "storage=data", "pve-1")).await, Code::InvalidArgument, &words);
    for zone in ["pve-1", "pve-2"] {
        refused(fixture.capacity("storage=data", zone).await, Code::InvalidArgument, &words);
    }
    for (object, count) in [("proxmox-data", 1), ("db", 1), ("sound", 0), ("other", 0)] {
        let events = fixture.k8s.events(object, "StorageNotFound").await;
        assert_eq!(
            events.iter().filter(|event| event.contains(words[1])).count(),
            count,
            "{object}: {events:?}"
        );
    }
}

#[tokio::test]
async fn a_capacity_of_zero_has_an_event_unless_the_storage_is_meant_for_other_hosts() {
    let fixture = Fixture::start().await;
    fixture.add_class("fast", "storage=zfs").await;
    let edit =
        |change: fn(&mut Storage)| fixture.sim.edit(|pve| change(pve.storages.get_mut("zfs").unwrap()));
    edit(|zfs| (zfs.total_bytes, zfs.used_bytes, zfs.hosts) = (10 << 30, 0, vec!["pve-1".into()]));
    assert_eq!(fixture.capacity("storage=zfs", "pve-1").await.unwrap(), 10 * GIB);
    assert_eq!(fixture.capacity("storage=zfs", "pve-2").await.unwrap(), 0);
    for (mode, bytes) in [(Mode::Unknown, 10 * GIB), (Mode::MultiNodeMultiWriter, 0)] {
        let request = GetCapacityRequest {
            parameters: map("storage=zfs"),
            accessible_topology: Some(topology("pve-1")),
            volume_capabilities: vec![capability(mode)],
        };
        assert_eq!(
            fixture.client().get_capacity(request).await.unwrap().into_inner().available_capacity,
            bytes
        );
    }
    refused(
        fixture.create(order("pvc-1", "storage=zfs", "pve-2")).await,
        Code::ResourceExhausted,
        &["pve-1"],
    );
    assert_eq!(fixture.k8s.events("fast", "StorageUnusable").await, [""; 0]);

    let faults: [(fn(&mut Storage), _, _); 3] = [
        (|zfs| zfs.used_bytes = zfs.total_bytes, "StorageFull", "it is full"),
        (|zfs| zfs.activates = false, "StorageUnusable", "inactive"),
        (|zfs| zfs.disabled = true, "StorageUnusable", "disabled"),
    ];
    for (fault, reason, word) in faults {
        edit(fault);
        assert_eq!(fixture.capacity("storage=zfs", "pve-1").await.unwrap(), 0);
        assert!(fixture.k8s.events("fast", reason).await.iter().any(|event| event.contains(word)), "{word}");
        refused(
            fixture.create(order("pvc-1", "storage=zfs", "pve-1")).await,
            Code::ResourceExhausted,
            &["Fix: "],
        );
    }
    fixture.sim.edit(|pve| pve.set_acl(Acl::controller()));
    refused(fixture.capacity("storage=zfs", "pve-1").await, Code::PermissionDenied, &["Datastore.Audit"]);
    fixture.k8s.event("fast", "StorageForbidden").await;
}

#[tokio::test]
async fn what_cannot_work_is_refused_before_a_disk_exists() {
    let fixture = Fixture::start().await;
    fixture.sim.edit(|pve| {
        pve.storages
            .extend([("smb".into(), Storage::images("cifs")), ("san".into(), Storage::images("lvm"))]);
    });
    for (class, word) in [
        ("storage=zfs sdd=true", "did you mean \"ssd\""),
        ("storage=zfs cache=none,file=/dev/sda", "writeback"),
        ("storage=../zfs", "storage ID"),
        ("storage=smb", "cifs"),
        ("storage=san storageFormat=qcow2", "no qcow2 disk on LVM"),
        ("storage=ceph replicate=true replicateZones=pve-1,pve-2", "only ZFS"),
        ("storage=zfs replicate=true replicateZones=pve-1,pve-9", "pve-9"),
    ] {
        refused(fixture.create(order("pvc-1", class, "pve-1")).await, Code::InvalidArgument, &[word]);
    }
    refused(
        fixture.create(order("pvc-1", "storage=local", "pve-1")).await,
        Code::FailedPrecondition,
        &["images"],
    );
    let mut shared = order("pvc-1", "storage=ceph", "pve-1");
    shared.volume_capabilities.push(capability(Mode::MultiNodeMultiWriter));
    refused(fixture.create(shared).await, Code::InvalidArgument, &["ReadWriteOnce"]);
    assert_eq!(fixture.sim.calls().writes, 0);
}

#[tokio::test]
async fn no_disk_is_made_for_an_owner_that_could_be_destroyed_with_it() {
    let fixture = Fixture::start().await;
    let before = fixture.volume("pvc-1", "storage=ceph").await;
    for guest in [Vm::container("dns"), Vm::new("placeholder").stopped()] {
        fixture.sim.edit(|pve| pve.vms.insert(9999, guest));
        let outcome = fixture.create(order("pvc-2", "storage=ceph", "pve-1")).await;
        refused(outcome, Code::FailedPrecondition, &["qm set 9999 --protection 1"]);
    }
    assert_eq!(fixture.volume("pvc-1", "storage=ceph").await, before);

    fixture.sim.edit(|pve| pve.vm(9999).config.insert("protection".into(), "1".into()));
    let volume = fixture.volume("pvc-2", "storage=ceph").await;
    fixture.publish(&volume, "vm-101").await.unwrap();
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.delete(&volume).await.unwrap();
    assert_eq!(fixture.disks(), [disk(&before)]);
}

#[tokio::test]
async fn credentials_that_may_reserve_the_owner_s_id_do_so_once() {
    let fixture = Fixture::start().await;
    fixture.sim.edit(|pve| pve.set_acl(Acl::csi_with_copies()));
    join_all((0..5).map(async |n| fixture.volume(&format!("pvc-{n}"), "storage=ceph").await)).await;
    let placeholder = fixture.sim.read(|pve| pve.vms[&9999].clone());
    assert_eq!((&*placeholder.name, &*placeholder.config["protection"]), ("kubemoor-volumes", "1"));
    assert_eq!(fixture.sim.calls().to("POST /nodes/{node}/qemu"), 1);
}

#[tokio::test]
async fn no_name_or_handle_reaches_another_disk_path_or_option() {
    let fixture = Fixture::start().await;
    fixture.sim.edit(|pve| _ = pve.add_volume("pve-1", "files:100/vm-100-disk-0.raw", 1 << 30));
    for handle in [
        "lab/pve-1/files/9999/../100/vm-100-disk-0.raw",
        "lab/pve-1/zfs/../../files/content/100/vm-100-disk-0.raw",
        "lab/pve-1/files/100/vm-100-disk-0.raw,backup=1",
        "lab/pve-1/files/100/vm-100-disk-0.raw ",
        "lab/../files/100%2Fvm-100-disk-0.raw",
    ] {
        refused(fixture.publish(&bare(handle), "vm-101").await, Code::NotFound, &["no volume handle"]);
        fixture.delete(&bare(handle)).await.unwrap();
    }
    assert_eq!(fixture.sim.calls().total, 0);

    for name in ["../100/vm-100-disk-0", "a,backup=1", "a b", &"n".repeat(128)] {
        let mut volume = fixture.volume(name, "storage=files").await;
        assert!(disk(&volume).starts_with("files:9999/vm-9999-x"), "{volume:?}");
        volume.volume_context.extend(map("cache=none,ro=1 diskIOPS=1,ro=1"));
        fixture.publish(&volume, "vm-101").await.unwrap();
        assert_eq!(fixture.drive(101, &volume).option("ro"), None);
    }
    assert_eq!(fixture.disks().len(), 5);
}

#[tokio::test]
async fn in_an_ha_group_a_local_volume_is_made_on_the_chosen_node_s_host_and_tied_to_it() {
    let k8s = crate::harness::TestCluster::start(kubemoor_testbed::rbac::proxmox_csi_controller()).await;
    let fixture = Fixture::without_nodes(k8s, cluster(), |sim| {
        format!("{}features:\n  ha_group: true\n", sim.cloud_config())
    })
    .await;
    fixture.k8s.add(node(101).label(ZONE, "rack-a")).await;
    fixture.k8s.add(node(103).label(ZONE, "rack-a")).await;
    fixture.k8s.add(in_service(102).label(REGION, "lab").label(ZONE, "rack-b")).await;

    let uid =
        fixture.add_claim("db", "fast", json!({ "volume.kubernetes.io/selected-node": "vm-103" })).await;
    let volume = fixture.create(order(&format!("pvc-{uid}"), "storage=zfs", "rack-a")).await.unwrap();
    assert_eq!(
        (terms(&volume), volume.volume_id.split('/').nth(1)),
        (vec!["host=pve-2".into()], Some("pve-2"))
    );
    fixture.publish(&volume, "vm-103").await.unwrap();
    assert!(fixture.capacity("storage=zfs", "rack-a").await.unwrap() > 0);

    // With no Node chosen it goes where there is most room, and is found there again.
    let unplaced = fixture.create(order("pvc-any", "storage=zfs", "rack-a")).await.unwrap();
    fixture.sim.edit(|pve| _ = pve.add_volume("pve-1", "zfs:vm-100-disk-0", 8 << 30));
    assert_eq!(fixture.create(order("pvc-any", "storage=zfs", "rack-a")).await.unwrap(), unplaced);
    assert_eq!(terms(&unplaced), ["host=pve-1"]);

    refused(
        fixture.create(order("pvc-b", "storage=zfs", "rack-b")).await,
        Code::FailedPrecondition,
        &["kubemoor.dev/host"],
    );
}

#[tokio::test]
async fn volumes_that_are_made_at_once_share_lists_and_a_repeat_still_finds_its_disk() {
    const LIST: &str = "GET /nodes/{node}/storage/{storage}/content";
    let fixture = Fixture::start().await;
    fixture.sim.inject(Fault::delay(Duration::from_millis(200)).method("GET").path("/content"));
    let create_all =
        || join_all((0..20).map(async |n| fixture.volume(&format!("pvc-{n}"), "storage=zfs").await));
    let volumes = create_all().await;
    assert!((1..10).contains(&fixture.sim.calls().to(LIST)), "{:?}", fixture.sim.calls());
    assert_eq!((create_all().await, fixture.disks().len()), (volumes, 20));
}
