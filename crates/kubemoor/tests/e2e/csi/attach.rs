use std::collections::BTreeSet;

use futures::future::join_all;
use kubemoor_sim::Fault;
use kubemoor_sim::proxmox::{HostState, Power};
use kubemoor_testbed::fixtures::NodeBuilder;
use serde_json::json;

use super::*;
use crate::proxmox::{uuid, vm};

fn is_settled(fixture: &Fixture, vmid: u32) -> bool {
    fixture.sim.read(|pve| pve.vms[&vmid].pending_config.is_empty())
}

#[tokio::test]
async fn a_new_attachment_has_a_serial_and_the_go_driver_s_is_left_as_it_is() {
    let fixture = Fixture::start().await;
    let old = bare("lab/pve-1/zfs/vm-9999-pvc-old");
    fixture.sim.edit(|pve| {
        pve.add_volume("pve-1", &disk(&old), 1 << 30);
        pve.attach(101, 1, &format!("{},backup=0,iothread=1,replicate=0,wwn=0x5056432d49443031", disk(&old)));
    });
    let mut context = fixture.publish(&old, "vm-101/101").await.unwrap();
    assert!(context.remove("bootID").is_some());
    assert_eq!(context, map("DevicePath=/dev/disk/by-id/wwn-0x5056432d49443031 lun=1"));
    assert_eq!(fixture.sim.calls().writes, 0);
    fixture.modify(&old, "diskIOPS=100").await.unwrap();
    assert_eq!(
        (fixture.drive(101, &old).option("iops_rd"), fixture.drive(101, &old).option("serial")),
        (Some("100"), None)
    );

    let new = fixture.volume("pvc-new", "storage=zfs ssd=true cache=none diskMBps=50").await;
    let context = fixture.publish(&new, "vm-101").await.unwrap();
    assert_eq!(fixture.publish(&new, "vm-101").await.unwrap(), context);
    assert_eq!((&*context["lun"], context["serial"].len(), fixture.guests(&new)), ("2", 20, vec![101]));
    let options = "backup=0 cache=none discard=on iothread=1 mbps_rd=50 mbps_wr=50 replicate=0 size=1G ssd=1";
    let identity = format!("serial={} wwn=0x5056432d49443032", context["serial"]);
    assert_eq!(fixture.drive(101, &new).options, map(&format!("{options} {identity}")));

    refused(fixture.publish(&new, "vm-102").await, Code::FailedPrecondition, &["still attached to VM 101"]);
    refused(
        fixture.publish(&new, "vm-103").await,
        Code::FailedPrecondition,
        &["host pve-1", "kubemoor volume migrate"],
    );
    refused(fixture.publish(&new, "vm-999").await, Code::NotFound, &["Node vm-999"]);
    refused(
        fixture.publish(&bare("lab/pve-1/zfs/vm-9999-pvc-ne"), "vm-101").await,
        Code::NotFound,
        &["does not exist"],
    );
}

#[tokio::test]
async fn twenty_attaches_at_once_get_distinct_slots_in_few_calls() {
    let fixture = Fixture::start().await;
    let volumes =
        join_all((0..20).map(async |n| fixture.volume(&format!("pvc-{n}"), "storage=ceph").await)).await;
    fixture.sim.reset_calls();
    let contexts = join_all(volumes.iter().map(|volume| fixture.publish(volume, "vm-101"))).await;
    let luns: BTreeSet<u8> =
        contexts.into_iter().map(|context| context.unwrap()["lun"].parse().unwrap()).collect();
    assert_eq!(luns, (1..=20).collect());
    assert!(volumes.iter().all(|volume| fixture.guests(volume) == [101]));
    assert!(fixture.sim.calls().total <= 20 * 6, "{:?}", fixture.sim.calls());
}

#[tokio::test]
async fn a_hot_plug_that_fails_or_is_off_is_an_error_and_leaves_nothing_pending() {
    let fixture = Fixture::start().await;
    let volume = fixture.volume("pvc-1", "storage=ceph").await;
    fixture.sim.edit(|pve| pve.vm(102).config.insert("hotplug".into(), "network".into()));
    refused(fixture.publish(&volume, "vm-102").await, Code::FailedPrecondition, &["qm set 102 --hotplug"]);
    assert!(is_settled(&fixture, 102));

    fixture.sim.edit(|pve| pve.vm(101).fail_hotplug_in(1));
    refused(fixture.publish(&volume, "vm-101").await, Code::Internal, &["hotplug problem", "Fix: "]);
    assert!(is_settled(&fixture, 101) && fixture.guests(&volume).is_empty());
    assert_eq!(fixture.publish(&volume, "vm-101").await.unwrap()["lun"], "2");
    assert_eq!(fixture.guests(&volume), [101]);
}

#[tokio::test]
async fn lost_answers_and_other_writers_cost_no_disk_and_no_second_slot() {
    let mut fixture = Fixture::start().await;
    let [first, second, third] = [1, 2, 3].map(|n| bare(&format!("lab//ceph/vm-9999-pvc-{n}")));
    for volume in [&first, &second, &third] {
        fixture.sim.edit(|pve| _ = pve.add_volume("pve-1", &disk(volume), 1 << 30));
    }
    fixture.sim.inject(Fault::lost_answer().method("PUT").times(1));
    assert_eq!(fixture.publish(&first, "vm-101").await.unwrap()["lun"], "1");

    // Someone takes the free slot between the driver's read and its write.
    fixture.sim.reset_calls();
    fixture.sim.inject(Fault::delay(std::time::Duration::from_secs(2)).path("101/pending").times(1));
    let rival = async {
        let was_read = async || {
            anyhow::ensure!(fixture.sim.calls().by_route.keys().any(|route| route.ends_with("/pending")));
            Ok(())
        };
        kubemoor_testbed::eventually("the driver's read", crate::harness::PATIENCE, was_read).await;
        fixture.sim.edit(|pve| {
            let free = (1..).find(|slot| !pve.vm(101).drives().contains_key(slot)).unwrap();
            pve.attach(101, free, &disk(&third));
        });
    };
    tokio::join!(fixture.publish(&second, "vm-101"), rival).0.unwrap();
    assert_eq!([&first, &second, &third].map(|volume| fixture.guests(volume)), [[101]; 3]);

    // The driver dies between a hot-plug that failed and its revert.
    fixture.unpublish(&first, "vm-101").await.unwrap();
    fixture.sim.edit(|pve| pve.vm(102).fail_hotplug());
    fixture.sim.inject(Fault::dropped_connection().method("PUT").after(1));
    refused(fixture.publish(&first, "vm-102").await, Code::Unavailable, &["revert"]);
    fixture.restart().await;
    fixture.sim.clear_faults();
    refused(fixture.publish(&first, "vm-103").await, Code::FailedPrecondition, &["VM 102"]);
    fixture.unpublish(&first, "vm-102").await.unwrap();
    assert!(is_settled(&fixture, 102));
    fixture.publish(&first, "vm-103").await.unwrap();
}

#[tokio::test]
async fn the_vm_is_found_by_uuid_whatever_the_provider_id_and_the_node_id_say() {
    let mut pve = cluster();
    pve.vms.extend([110, 111, 112].map(|vmid| (vmid, vm(vmid))));
    pve.vms.insert(113, vm(113).uuid(&uuid(112)));
    let fixture = Fixture::on(pve, kubemoor_sim::ProxmoxSim::cloud_config).await;
    let named = |name: &str, vmid| NodeBuilder::new(name).system_uuid(uuid(vmid).to_uppercase());
    fixture.k8s.add(named("k3s", 110).provider_id("k3s://k3s")).await;
    fixture.k8s.add(named("clone", 111)).await;
    fixture.k8s.add(named("restored", 112).provider_id("proxmox://lab/500")).await;
    fixture.k8s.add(named("far", 101).provider_id("proxmox://other/101")).await;

    let volume = fixture.volume("pvc-1", "storage=ceph").await;
    refused(fixture.publish(&volume, "far").await, Code::NotFound, &["is not in Proxmox cluster \"lab\""]);
    refused(fixture.publish(&volume, "restored").await, Code::FailedPrecondition, &["112, 113"]);
    fixture.sim.edit(|pve| pve.vm(113).power = Power::Stopped);
    for (node_id, vmid) in [("k3s", 110), ("clone/101", 111), ("restored", 112)] {
        fixture.publish(&volume, node_id).await.unwrap();
        assert_eq!(fixture.guests(&volume), [vmid]);
        fixture.unpublish(&volume, node_id).await.unwrap();
        assert_eq!(fixture.guests(&volume), [0; 0]);
    }

    // The ID passes to another VM.
    fixture.sim.edit(|pve| pve.vms.insert(102, vm(102).uuid(&uuid(900))));
    refused(fixture.publish(&volume, "vm-102").await, Code::NotFound, &[&uuid(102)]);
    assert_eq!(fixture.guests(&volume), [0; 0]);
}

#[tokio::test]
async fn a_disk_that_a_restore_dropped_is_no_longer_listed_and_is_attached_again() {
    let fixture = Fixture::start().await;
    fixture.register("vm-101/101").await;
    let volume = fixture.volume("pvc-1", "storage=zfs").await;
    fixture.add_record("pvc-1", &volume, "Bound", json!({})).await;
    fixture.publish(&volume, "vm-101/101").await.unwrap();
    assert_eq!(fixture.listed_on(&volume).await, ["vm-101/101"]);
    fixture.sim.edit(|pve| pve.restore_from_backup(101));
    assert_eq!(fixture.listed_on(&volume).await, [""; 0]);
    let serial = fixture.publish(&volume, "vm-101/101").await.unwrap().remove("serial").unwrap();
    assert_eq!(fixture.guests(&volume), [101]);

    // With the volume in the backup, a restore brings a copy that has its serial.
    fixture.sim.edit(|pve| {
        pve.restore_from_backup(101);
        pve.add_volume("pve-1", "zfs:vm-101-disk-1", 1 << 30);
        pve.attach(101, 1, &format!("zfs:vm-101-disk-1,serial={serial}"));
    });
    refused(
        fixture.publish(&volume, "vm-101").await,
        Code::FailedPrecondition,
        &["zfs:vm-101-disk-1 in scsi1"],
    );
}

#[tokio::test]
async fn any_live_host_serves_a_shared_volume_whatever_its_handle_names() {
    let fixture = Fixture::start().await;
    let volume = bare("lab/pve-0/nfs/9999/vm-9999-pvc-1.raw");
    fixture.add_record("pvc-1", &volume, "Released", json!({})).await;
    let record = json!({ "uid": fixture.volumes().get("pvc-1").await.unwrap().metadata.uid, "vms": [] });
    let annotation = format!("{}={record}", super::dead_hosts::RECORD);
    fixture.k8s.kubectl(&["annotate", "pv", "pvc-1", &annotation], "").await.ok();
    fixture.sim.edit(|pve| {
        pve.add_volume("pve-1", &disk(&volume), 1 << 30);
        pve.hosts.get_mut("pve-1").unwrap().state = HostState::offline();
    });
    fixture.publish(&volume, "vm-103").await.unwrap();
    assert_eq!(fixture.expand(&volume, 2 * GIB).await.unwrap(), 2 * GIB);
    fixture.unpublish(&volume, "vm-103").await.unwrap();
    refused(fixture.delete(&volume).await, Code::Unavailable, &["VM 101", "offline"]);
    fixture.sim.edit(|pve| {
        pve.hosts.remove("pve-1");
        pve.vms.retain(|_, vm| vm.host != "pve-1");
    });
    fixture.delete(&volume).await.unwrap();
    assert_eq!(fixture.disks(), [""; 0]);
}

#[tokio::test]
async fn a_vm_that_got_the_disk_a_moment_ago_is_seen_and_attaches_at_once_share_the_reading() {
    const READ: &str = "GET /nodes/{node}/qemu/{vmid}/pending";
    let mut pve = cluster();
    pve.vms.extend((200..230).map(|vmid| (vmid, vm(vmid))));
    let fixture = Fixture::on(pve, kubemoor_sim::ProxmoxSim::cloud_config).await;
    let volume = fixture.attached("pvc-1", "vm-101").await;
    fixture.sim.edit(|pve| pve.take_snapshot(101, "monday")).unwrap();
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.sim.edit(|pve| pve.roll_back(101, "monday")).unwrap();
    refused(
        fixture.publish(&volume, "vm-103").await,
        Code::FailedPrecondition,
        &["still attached to VM 101"],
    );
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    fixture.sim.edit(|pve| pve.attach(229, 4, &disk(&volume)));
    refused(fixture.publish(&volume, "vm-103").await, Code::FailedPrecondition, &["VM 229", "scsi4"]);

    let volumes =
        join_all((2..12).map(async |n| fixture.volume(&format!("pvc-{n}"), "storage=ceph").await)).await;
    fixture.sim.reset_calls();
    fixture
        .sim
        .inject(Fault::delay(std::time::Duration::from_millis(500)).path("/cluster/resources").times(1));
    for outcome in join_all(volumes.iter().map(|volume| fixture.publish(volume, "vm-102"))).await {
        outcome.unwrap();
    }
    assert!((33..33 * 4).contains(&fixture.sim.calls().to(READ)), "{:?}", fixture.sim.calls());
}

#[tokio::test]
async fn a_list_that_lacks_a_node_s_vm_lets_nothing_be_attached_or_deleted_even_after_a_restart() {
    let mut fixture = Fixture::start().await;
    let volume = fixture.volume("pvc-1", "storage=ceph").await;
    fixture.sim.edit(|pve| pve.attach(102, 4, &disk(&volume)));
    fixture.restart().await;
    fixture.sim.inject(Fault::partial_list(2).path("/cluster/resources"));
    let outcomes = [fixture.publish(&volume, "vm-101").await.map(drop), fixture.delete(&volume).await];
    for outcome in outcomes {
        assert!(outcome.unwrap_err().message().contains("VM 102 exists and cannot be read"));
    }
    assert_eq!(fixture.guests(&volume), [102]);
}
