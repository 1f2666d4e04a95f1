use kubemoor_sim::proxmox::{Acl, Content, HostState};
use kubemoor_sim::{Fault, ProxmoxSim};
use serde_json::json;

use super::*;

const CLASS: &str = "storage=zfs replicate=true replicateZones=pve-1,pve-2 replicateSchedule=*/5";

async fn fixture() -> Fixture {
    let mut pve = cluster();
    pve.set_acl(Acl::csi_with_replication());
    (pve.replication_paused, pve.new_vms_have_statistics) = (true, false);
    pve.vms.insert(10000, crate::proxmox::vm(10000));
    Fixture::on(pve, ProxmoxSim::cloud_config).await
}

#[tokio::test]
async fn a_replicated_volume_follows_its_pod_with_its_latest_data_and_leaves_nothing_behind() {
    let fixture = fixture().await;
    let volume = fixture.volume("pvc-1", CLASS).await;
    assert_eq!(volume.volume_id, "lab//zfs/vm-10001-pvc-1");
    assert_eq!(volume.accessible_topology, ["pve-1", "pve-2"].map(topology));
    fixture.add_record("pvc-1", &volume, "Released", json!({})).await;
    let held = fixture.drive(10001, &volume);
    assert_eq!((held.option("backup"), held.option("replicate")), (Some("1"), Some("1")));
    fixture.modify(&volume, "replicateSchedule=*/30 replicateZones=pve-2,pve-1").await.unwrap();
    refused(fixture.modify(&volume, "replicateZones=pve-3").await, Code::InvalidArgument, &["cannot change"]);
    let job = fixture.sim.read(|pve| pve.replication["10001-1"].clone());
    assert_eq!((&*job.target, job.schedule.as_deref()), ("pve-2", Some("*/30")));

    fixture.publish(&volume, "vm-101").await.unwrap();
    fixture.sim.edit(|pve| {
        pve.replicate();
        pve.volume_mut("pve-1", &disk(&volume)).unwrap().write("after the last replica");
    });
    refused(fixture.publish(&volume, "vm-103").await, Code::FailedPrecondition, &["VM 101"]);
    fixture.unpublish(&volume, "vm-101").await.unwrap();
    let set_host = |state| fixture.sim.edit(|pve| pve.hosts.get_mut("pve-1").unwrap().state = state);
    set_host(HostState::offline());
    refused(fixture.publish(&volume, "vm-103").await, Code::Unavailable, &["offline", "loses later writes"]);
    set_host(HostState::Online);
    fixture.publish(&volume, "vm-103").await.unwrap();
    let content = fixture.sim.read(|pve| pve.volume("pve-2", &disk(&volume)).unwrap().content.clone());
    assert_eq!(content, Content::Data("after the last replica".into()));

    refused(fixture.delete(&volume).await, Code::FailedPrecondition, &["VM 103"]);
    fixture.unpublish(&volume, "vm-103").await.unwrap();
    refused(fixture.delete(&volume).await, Code::Aborted, &["replicas"]);
    fixture.sim.edit(|pve| pve.replicate());
    fixture.delete(&volume).await.unwrap();
    fixture.delete(&volume).await.unwrap();
    assert_eq!(fixture.disks(), [""; 0]);
    fixture.sim.read(|pve| assert!(pve.replication.is_empty() && pve.vms.keys().eq(&[101, 102, 103, 10000])));
}

#[tokio::test]
async fn a_replicated_volume_is_made_once_whichever_answer_is_lost() {
    let mut fixture = fixture().await;
    for lost in 0..3 {
        let name = format!("pvc-{lost}");
        fixture.sim.inject(Fault::lost_answer().method("POST").after(lost).times(1));
        refused(fixture.create(order(&name, CLASS, "pve-1")).await, Code::Unavailable, &[]);
        fixture.restart().await;
        assert_eq!(disk(&fixture.volume(&name, CLASS).await), format!("zfs:vm-{}-{name}", 10001 + lost));
    }
    assert_eq!(
        fixture.sim.read(|pve| (pve.vms.len(), pve.volumes.len(), pve.replication.len())),
        (4 + 3, 3, 3)
    );
}
