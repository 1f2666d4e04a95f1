//! The two CSI controllers, called as the sidecars call them. The differences are those from release v0.15.1.

use std::path::Path;

use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::{
    CapacityRange, ControllerExpandVolumeRequest, ControllerGetCapabilitiesRequest, CreateVolumeRequest,
    Volume,
};
use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Cluster, Vm};
use kubemoor_testbed::{Peer, eventually, host};
use serde_json::json;

use super::facts::{Documented, Facts, Surprises};
use crate::csi::{Code, Fixture, GIB, capability, cluster, map, order};
use crate::harness::PATIENCE;

/// Each volume's name and class.
const VOLUMES: [(&str, &str); 7] = [
    ("pvc-plain", "storage=local-lvm"),
    ("pvc-tuned", "storage=zfs ssd=true cache=writeback aio=threads"),
    ("pvc-qcow", "storage=files storageFormat=qcow2 backup=true"),
    ("pvc-file", "storage=files iothread=false blockSize=4096 inodeSize=512"),
    ("pvc-ceph", "storage=ceph diskIOPS=500 diskMBps=100"),
    ("pvc-nfs", "storage=nfs ssd=false"),
    ("pvc-copied", "storage=zfs replicate=true replicateZones=pve-1,pve-2 replicateSchedule=*/30"),
];

async fn start() -> Fixture {
    let mut pve = cluster();
    pve.set_acl(Acl::csi_with_replication());
    pve.vms.insert(9999, Vm::new("kubemoor-volumes").stopped().with("protection", "1"));
    Fixture::on(pve, ProxmoxSim::cloud_config).await
}

/// On the same socket, to which the client connects again.
async fn switch_to_go(fixture: &mut Fixture, binary: &Path) {
    fixture.process.kill();
    std::fs::remove_file(&fixture.socket).unwrap();
    let directory = fixture.k8s.control_plane.dir().path();
    let program = (Peer::ProxmoxCsi.program(binary, &fixture.k8s.user).unwrap())
        .flag("--csi-address", format!("unix://{}", fixture.socket.display()))
        .flag("--cloud-config", directory.join("config"));
    fixture.process = program.spawn(directory.join("go.log")).unwrap();
    let answers = async || {
        Ok(fixture.client().controller_get_capabilities(ControllerGetCapabilitiesRequest {}).await?)
    };
    eventually("the Go driver to listen", PATIENCE, answers).await;
}

fn describe(pve: &Cluster, facts: &mut Facts) {
    for volume in &pve.volumes {
        facts.add(&format!("disk {} on {}", volume.id, volume.host.as_deref().unwrap_or("all")), volume);
    }
    for (id, vm) in &pve.vms {
        let drives = vm.drives();
        for (key, value) in
            vm.config.iter().filter(|(key, _)| !drives.keys().any(|slot| **key == format!("scsi{slot}")))
        {
            facts.add(&format!("vm {id} setting"), &format!("{key}={value}"));
        }
        facts.add(&format!("vm {id}"), &(&vm.name, &vm.host, &vm.tags));
        facts.add(&format!("vm {id} scsi"), &drives);
        facts.add(&format!("vm {id} pending"), &vm.pending_config);
    }
    for (id, job) in &pve.replication {
        let subject = format!("job {} to {}", job.guest, job.target);
        facts.add(&format!("{subject} id"), id);
        facts.add(&subject, job);
    }
}

async fn create(fixture: &Fixture, is_go: bool) -> Vec<Volume> {
    let mut volumes = Vec::new();
    for (name, class) in VOLUMES {
        let request =
            CreateVolumeRequest { capacity_range: at_least(GIB + 1), ..order(name, class, "pve-1") };
        let mut volume = match fixture.create(request.clone()).await {
            // v0.15.1 makes the disk and then refuses, so that only the provisioner's second try succeeds.
            Err(status) if is_go && status.code() == Code::AlreadyExists => {
                fixture.create(request).await.unwrap()
            }
            outcome => outcome.unwrap(),
        };
        if is_go {
            // It also leaves out this key, without which it refuses to attach its own volume.
            volume.volume_context.extend(map(class).remove_entry("replicateZones"));
        }
        fixture.add_record(name, &volume, "Released", json!({})).await;
        volumes.push(volume);
    }
    volumes
}

fn at_least(required_bytes: i64) -> Option<CapacityRange> {
    Some(CapacityRange { required_bytes, limit_bytes: 0 })
}

/// To VM 101. The attacher may repeat this at any time.
async fn attach(fixture: &Fixture, volumes: &[Volume]) -> Facts {
    let mut facts = Facts::default();
    for ((name, _), volume) in VOLUMES.iter().zip(volumes) {
        facts.add(name, volume);
        facts.add(&format!("{name} published"), &fixture.publish(volume, "vm-101").await.unwrap());
    }
    fixture.sim.read(|pve| describe(pve, &mut facts));
    facts
}

/// Grows each volume, limits it, and moves it to another VM: on another host, where it can go there.
async fn change(fixture: &Fixture, volumes: &[Volume]) {
    for volume in volumes {
        let request = ControllerExpandVolumeRequest {
            volume_id: volume.volume_id.clone(),
            capacity_range: at_least(3 * GIB),
            volume_capability: Some(capability(Mode::SingleNodeWriter)),
            ..Default::default()
        };
        fixture.client().controller_expand_volume(request).await.unwrap();
        assert_eq!(fixture.size_on("pve-1", volume), 3 * GIB, "{volume:?}");

        let mut expected = fixture.drive(101, volume);
        expected.options.extend(map("iops_rd=900 iops_wr=900 backup=1"));
        fixture.modify(volume, "diskIOPS=900 backup=true").await.unwrap();
        assert_eq!(fixture.drive(101, volume), expected);

        fixture.unpublish(volume, "vm-101").await.unwrap();
        let vmid = if volume.volume_id.starts_with("lab//") { 103 } else { 102 };
        fixture.publish(volume, &format!("vm-{vmid}")).await.unwrap();
        assert_eq!(fixture.guests(volume), [vmid]);
    }
}

async fn remove(fixture: &Fixture, volumes: &[Volume]) {
    for volume in volumes {
        fixture.unpublish(volume, &format!("vm-{}", fixture.guests(volume)[0])).await.unwrap();
        eventually(&volume.volume_id, PATIENCE, async || Ok(fixture.delete(volume).await?)).await;
    }
    assert_eq!(fixture.disks(), [""; 0]);
    assert_eq!(fixture.sim.read(|pve| (pve.vms.len(), pve.replication.len())), (4, 0));
}

const MADE: &[Documented] = &[
    Documented {
        at: "proxmox-volumes.md has a serial",
        lines: &[
            "+ pvc-* published serial km*",
            "+ vm * options serial km*",
            "+ pvc-qcow published bootID *",
        ],
    },
    Documented {
        at: "proxmox-volumes.md stores a disk's origin",
        lines: &["+ pvc-* volume_context kubemoor.dev/origin zeros"],
    },
    Documented {
        at: "proxmox-volumes.md has the class in the context, where v0.15 has disk options",
        lines: &[
            "+ pvc-* volume_context storage *",
            "+ pvc-* volume_context replicate 0",
            "+ pvc-qcow volume_context storageFormat qcow2",
            "+ pvc-file volume_context blockSize 4096",
            "+ pvc-file volume_context inodeSize 512",
            "+ pvc-ceph volume_context diskIOPS 500",
            "+ pvc-ceph volume_context diskMBps 100",
            "- pvc-ceph volume_context iops_* 500",
            "- pvc-ceph volume_context mbps_* 100",
            "- pvc-tuned volume_context discard on",
            "+ pvc-copied volume_context replicateSchedule */30",
        ],
    },
    Documented {
        at: "proxmox-volumes.md has v0.15 lose the limits, `discard` and `iothread: false`",
        lines: &[
            "+ vm 101 scsi 2 options discard on",
            "+ vm 101 scsi 5 options iops_* 500",
            "+ vm 101 scsi 5 options mbps_* 100",
            "- pvc-file volume_context iothread 1",
            "+ pvc-file volume_context iothread 0",
            "- vm 101 scsi 4 options iothread 1",
            "+ vm 101 scsi 4 options iothread 0",
        ],
    },
    Documented {
        at: "proxmox-volumes.md has `replicate=0`",
        lines: &["+ vm 101 scsi * options replicate 0"],
    },
    Documented { at: "proxmox-volumes.md leaves out `ssd=0`", lines: &["- vm 101 scsi 6 options ssd 0"] },
    Documented {
        at: "proxmox-volumes.md has the holder and its job",
        lines: &[
            "- vm 10000 setting boot=order=scsi0",
            "- vm 10000 setting machine=pc",
            "- vm 10000 scsi 1 options backup 0",
            "+ vm 10000 scsi 1 options backup 1",
            "- job 10000 to pve-2 id 10000-0",
            "+ job 10000 to pve-2 id 10000-1",
            "- job 10000 to pve-2 comment *",
        ],
    },
];

#[tokio::test]
#[ignore = "needs the program in KUBEMOOR_PEER_PROXMOX_CSI"]
async fn both_make_the_same_disks_and_each_carries_on_with_those_of_the_other() {
    let binary = host::required_path(&Peer::ProxmoxCsi.variable()).unwrap();
    let mut surprises = Surprises::default();

    let mut fixture = start().await;
    switch_to_go(&mut fixture, &binary).await;
    let volumes = create(&fixture, true).await;
    let by_go = attach(&fixture, &volumes).await;
    surprises.all_served("Go begins", &fixture.sim.calls());
    fixture.restart().await;
    fixture.sim.reset_calls();
    let vouched = Documented {
        at: "csi-node.md vouches for a disk with no serial",
        lines: &["+ pvc-* published bootID *"],
    };
    surprises.compare("Kubemoor takes over", [&by_go, &attach(&fixture, &volumes).await], &[vouched]);
    surprises.writes("Kubemoor takes over", &fixture.sim.calls(), &[]);
    change(&fixture, &volumes).await;
    switch_to_go(&mut fixture, &binary).await;
    remove(&fixture, &volumes).await;

    let mut fixture = start().await;
    let volumes = create(&fixture, false).await;
    let by_kubemoor = attach(&fixture, &volumes).await;
    surprises.compare("same inputs", [&by_go, &by_kubemoor], MADE);
    switch_to_go(&mut fixture, &binary).await;
    fixture.sim.reset_calls();
    let ignored = Documented {
        at: "proxmox-volumes.md has the Go driver ignore serials",
        lines: &["+ pvc-* published serial km*", "+ pvc-qcow published bootID *"],
    };
    surprises.compare("Go takes over", [&attach(&fixture, &volumes).await, &by_kubemoor], &[ignored]);
    surprises.writes("Go takes over", &fixture.sim.calls(), &[]);
    change(&fixture, &volumes).await;
    surprises.all_served("Go takes over", &fixture.sim.calls());
    fixture.restart().await;
    remove(&fixture, &volumes).await;
}
