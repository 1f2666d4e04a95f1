//! Disks in VMs whose host is down. VM 103 is alone on `pve-2`.

use anyhow::ensure;
use kubemoor_csi::proto::Volume;
use kubemoor_sim::proxmox::{HostState, Power};
use kubemoor_testbed::eventually;
use serde_json::json;

use super::*;
use crate::harness::{OUT_OF_SERVICE, PATIENCE};

pub const RECORD: &str = "kubemoor.dev/attachments";

impl Fixture {
    fn set_host(&self, state: HostState) {
        self.sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = state);
    }

    async fn declare_off(&self) {
        self.sim.edit(|pve| pve.vm(103).power = Power::Stopped);
        let taint = json!({ "key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute" });
        self.k8s.edit("vm-103", json!({ "spec": { "taints": [taint] } })).await;
    }

    fn is_in_config(&self, volume: &Volume) -> bool {
        self.sim.read(|pve| pve.vms[&103].drives().values().any(|drive| drive.volume == disk(volume)))
    }

    async fn recorded(&self, name: &str) -> String {
        let annotations = self.volumes().get(name).await.unwrap().metadata.annotations;
        let text = annotations.unwrap_or_default().remove(RECORD).unwrap_or_default();
        serde_json::from_str::<serde_json::Value>(&text).unwrap_or_default()["vms"].to_string()
    }
}

#[tokio::test]
async fn the_disk_moves_on_only_on_the_operator_s_word_and_leaves_the_old_vm_when_its_host_returns() {
    let mut fixture = Fixture::start().await;
    let (volume, idle) =
        (fixture.provision("data", "storage=ceph").await, fixture.provision("idle", "storage=ceph").await);
    fixture.publish(&volume, "vm-103").await.unwrap();
    fixture.set_host(HostState::offline());
    let words = ["VM 103", "pve-2 is offline", "kubectl taint node vm-103", OUT_OF_SERVICE];
    for _ in 0..2 {
        refused(fixture.publish(&volume, "vm-101").await, Code::Unavailable, &words);
        refused(fixture.unpublish(&volume, "vm-103").await, Code::Unavailable, &words);
        // A dead host holds up no volume that it never had.
        fixture.publish(&idle, "vm-101").await.unwrap();
        fixture.restart().await;
        fixture.set_host(HostState::long_offline());
    }

    fixture.declare_off().await;
    fixture.unpublish(&volume, "vm-103").await.unwrap();
    fixture.k8s.nodes.delete("vm-103", &Default::default()).await.unwrap();
    fixture.restart().await;
    fixture.publish(&volume, "vm-101").await.unwrap();
    let name = record_name(&volume);
    assert_eq!(
        fixture.recorded(name).await,
        r#"[{"node":"vm-103","stale":true,"vmid":103},{"node":"vm-101","vmid":101}]"#
    );

    fixture.restart().await;
    assert!(fixture.is_in_config(&volume));
    fixture.set_host(HostState::Online);
    let is_removed = async || {
        ensure!(fixture.recorded(name).await == r#"[{"node":"vm-101","vmid":101}]"#);
        Ok(())
    };
    eventually("the stale entry to go", PATIENCE, is_removed).await;
    fixture.sim.edit(|pve| pve.vm(103).reboot());
    assert_eq!(fixture.guests(&volume), [101]);
}

#[tokio::test]
async fn kubemoor_s_own_taint_is_not_the_operator_s_word_until_the_printed_command_replaces_it() {
    let fixture = Fixture::start().await;
    let volume = fixture.provision("data", "storage=ceph").await;
    fixture.publish(&volume, "vm-103").await.unwrap();
    let since = "2026-01-01T00:00:00Z";
    let taint =
        json!({ "key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute", "timeAdded": since });
    let marks = json!({ "kubemoor.dev/managed": json!({ "outOfService": since }).to_string() });
    fixture
        .k8s
        .edit("vm-103", json!({ "metadata": { "annotations": marks }, "spec": { "taints": [taint] } }))
        .await;
    fixture.set_host(HostState::offline());

    let refusal = fixture.unpublish(&volume, "vm-103").await.unwrap_err();
    let command = format!("taint node vm-103 {OUT_OF_SERVICE}=nodeshutdown:NoExecute --overwrite");
    fixture.k8s.follow_in(refusal.message(), &command).await;
    fixture.unpublish(&volume, "vm-103").await.unwrap();
}

#[tokio::test]
async fn a_volume_that_is_wanted_on_the_old_node_again_is_not_taken_from_it() {
    let fixture = Fixture::start().await;
    let volume = fixture.provision("data", "storage=ceph").await;
    let context = fixture.publish(&volume, "vm-103").await.unwrap();
    fixture.set_host(HostState::offline());
    fixture.declare_off().await;
    fixture.unpublish(&volume, "vm-103").await.unwrap();
    fixture.set_attachment(record_name(&volume), "vm-103", &context).await;
    fixture.set_host(HostState::Online);
    let is_revived = async || {
        ensure!(fixture.recorded(record_name(&volume)).await == r#"[{"node":"vm-103","vmid":103}]"#);
        Ok(())
    };
    eventually("the entry to count again", PATIENCE, is_revived).await;
    assert!(fixture.is_in_config(&volume));
}

/// The Go driver and Kubemoor's first release stored such volumes.
#[tokio::test]
async fn a_volume_with_no_record_of_its_vms_is_in_doubt_until_it_has_been_listed() {
    let mut fixture = Fixture::start().await;
    fixture.register("vm-103").await;
    let [held, idle] = ["held", "idle"].map(|name| bare(&format!("lab//ceph/vm-9999-{name}")));
    for (name, volume) in [("held", &held), ("idle", &idle)] {
        fixture.sim.edit(|pve| _ = pve.add_volume("pve-1", &disk(volume), 1 << 30));
        fixture.add_record(name, volume, "Bound", json!({})).await;
    }
    fixture.sim.edit(|pve| pve.attach(103, 1, &format!("{},backup=0,wwn=0x5056432d49443031", disk(&held))));
    fixture.set_host(HostState::offline());
    for volume in [&held, &idle] {
        refused(fixture.publish(volume, "vm-101").await, Code::Unavailable, &["VM 103", "may have the disk"]);
    }

    fixture.set_host(HostState::Online);
    assert_eq!(fixture.listed_on(&held).await, ["vm-103"]);
    assert_eq!(
        [fixture.recorded("held").await, fixture.recorded("idle").await],
        [r#"[{"node":"vm-103","vmid":103}]"#, "[]"]
    );
    fixture.set_host(HostState::offline());
    fixture.restart().await;
    fixture.publish(&idle, "vm-101").await.unwrap();
    refused(fixture.publish(&held, "vm-101").await, Code::Unavailable, &["VM 103"]);
    fixture.declare_off().await;
    fixture.publish(&held, "vm-101").await.unwrap();
}

#[tokio::test]
async fn the_record_on_a_restored_persistent_volume_is_not_believed() {
    let mut fixture = Fixture::start().await;
    let volume = fixture.attached("pvc-1", "vm-103").await;
    // The backup was taken before the attach.
    let record = json!({ "uid": "of the original", "vms": [] }).to_string();
    fixture.add_record("pvc-1", &volume, "Bound", json!({ RECORD: record })).await;
    fixture.set_host(HostState::long_offline());
    fixture.restart().await;
    refused(fixture.publish(&volume, "vm-101").await, Code::Unavailable, &["VM 103", "may have the disk"]);
}
