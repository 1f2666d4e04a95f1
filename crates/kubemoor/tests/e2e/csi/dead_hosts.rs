//! Disks in VMs whose host is down. VM 103 is alone on `pve-2`.

use anyhow::ensure;
use kubemoor_csi::proto::Volume;
use kubemoor_sim::proxmox::{HostState, Power};
use kubemoor_testbed::eventually;
use serde_json::json;

use super::*;
use crate::bed::PATIENCE;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

impl Rig {
    fn set_host(&self, state: HostState) {
        self.sim.edit(|pve| pve.hosts.get_mut("pve-2").unwrap().state = state);
    }

    async fn declare_off(&self) {
        self.sim.edit(|pve| pve.vm(103).power = Power::Stopped);
        let taint = json!({ "key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute" });
        self.bed.edit("vm-103", json!({ "spec": { "taints": [taint] } })).await;
    }

    fn is_in_config(&self, volume: &Volume) -> bool {
        self.sim.read(|pve| pve.vms[&103].drives().values().any(|drive| drive.volume == disk(volume)))
    }

    async fn recorded(&self, name: &str) -> String {
        let annotations = self.volumes().get(name).await.unwrap().metadata.annotations;
        annotations.unwrap_or_default().remove("kubemoor.dev/attachments").unwrap_or_default()
    }
}

#[tokio::test]
async fn the_disk_moves_on_only_on_the_operator_s_word_and_leaves_the_old_vm_when_its_host_returns() {
    let mut rig = Rig::start().await;
    let (volume, idle) =
        (rig.provision("data", "storage=ceph").await, rig.provision("idle", "storage=ceph").await);
    rig.publish(&volume, "vm-103").await.unwrap();
    rig.set_host(HostState::offline());
    let words = ["VM 103", "pve-2 is offline", "kubectl taint node vm-103", OUT_OF_SERVICE];
    for _ in 0..2 {
        refused(rig.publish(&volume, "vm-101").await, Code::Unavailable, &words);
        refused(rig.unpublish(&volume, "vm-103").await, Code::Unavailable, &words);
        // A dead host holds up no volume that it never had.
        rig.publish(&idle, "vm-101").await.unwrap();
        rig.restart().await;
        rig.set_host(HostState::long_offline());
    }

    rig.declare_off().await;
    rig.unpublish(&volume, "vm-103").await.unwrap();
    rig.bed.nodes.delete("vm-103", &Default::default()).await.unwrap();
    rig.restart().await;
    rig.publish(&volume, "vm-101").await.unwrap();
    let name = record_name(&volume);
    assert_eq!(
        rig.recorded(name).await,
        r#"[{"node":"vm-103","stale":true,"vmid":103},{"node":"vm-101","vmid":101}]"#
    );

    rig.restart().await;
    assert!(rig.is_in_config(&volume));
    rig.set_host(HostState::Online);
    let is_removed = async || {
        ensure!(rig.recorded(name).await == r#"[{"node":"vm-101","vmid":101}]"#);
        Ok(())
    };
    eventually("the stale entry to go", PATIENCE, is_removed).await;
    rig.sim.edit(|pve| pve.vm(103).reboot());
    assert_eq!(rig.guests(&volume), [101]);
}

#[tokio::test]
async fn a_volume_that_is_wanted_on_the_old_node_again_is_not_taken_from_it() {
    let rig = Rig::start().await;
    let volume = rig.provision("data", "storage=ceph").await;
    let context = rig.publish(&volume, "vm-103").await.unwrap();
    rig.set_host(HostState::offline());
    rig.declare_off().await;
    rig.unpublish(&volume, "vm-103").await.unwrap();
    rig.set_attachment(record_name(&volume), "vm-103", &context).await;
    rig.set_host(HostState::Online);
    let is_revived = async || {
        ensure!(rig.recorded(record_name(&volume)).await == r#"[{"node":"vm-103","vmid":103}]"#);
        Ok(())
    };
    eventually("the entry to count again", PATIENCE, is_revived).await;
    assert!(rig.is_in_config(&volume));
}

/// The Go driver and Kubemoor's first release stored such volumes.
#[tokio::test]
async fn a_volume_with_no_record_of_its_vms_is_in_doubt_until_it_has_been_listed() {
    let mut rig = Rig::start().await;
    rig.register("vm-103").await;
    let [held, idle] = ["held", "idle"].map(|name| bare(&format!("lab//ceph/vm-9999-{name}")));
    for (name, volume) in [("held", &held), ("idle", &idle)] {
        rig.sim.edit(|pve| _ = pve.add_volume("pve-1", &disk(volume), 1 << 30));
        rig.add_record(name, volume, "Bound", json!({})).await;
    }
    rig.sim.edit(|pve| pve.attach(103, 1, &format!("{},backup=0,wwn=0x5056432d49443031", disk(&held))));
    rig.set_host(HostState::offline());
    for volume in [&held, &idle] {
        refused(rig.publish(volume, "vm-101").await, Code::Unavailable, &["VM 103", "may have the disk"]);
    }

    rig.set_host(HostState::Online);
    assert_eq!(rig.listed_on(&held).await, ["vm-103"]);
    assert_eq!(
        [rig.recorded("held").await, rig.recorded("idle").await],
        [r#"[{"node":"vm-103","vmid":103}]"#, "[]"]
    );
    rig.set_host(HostState::offline());
    rig.restart().await;
    rig.publish(&idle, "vm-101").await.unwrap();
    refused(rig.publish(&held, "vm-101").await, Code::Unavailable, &["VM 103"]);
    rig.declare_off().await;
    rig.publish(&held, "vm-101").await.unwrap();
}
