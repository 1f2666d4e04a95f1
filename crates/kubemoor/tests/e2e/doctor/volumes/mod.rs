//! Claims, disks and attachments, on a real API server.

mod audit;
mod claims;
mod disks;
mod nodes;

use kubemoor_sim::proxmox::{Acl, Storage};
use kubemoor_testbed::User;

use super::*;
use crate::harness::TestCluster;

const DRIVER: &str = "csi.proxmox.sinextra.dev";
const STORAGE_API: &str = "storage.k8s.io/v1";
const GIB: u64 = 1 << 30;

/// The Nodes `vm-100` and `vm-101` on `pve-1`, the class `proxmox-data`, and credentials with the driver's role.
struct Environment {
    k8s: TestCluster,
    pve: ProxmoxSim,
    user: User,
}

impl Environment {
    async fn start() -> Self {
        let (k8s, pve) = (crate::proxmox::start_cluster().await, crate::proxmox::sim([100, 101]).await);
        pve.edit(|pve| {
            pve.set_acl(Acl::administrator());
            pve.storages.insert("ceph".into(), Storage::images("rbd"));
        });
        for vmid in [100, 101] {
            k8s.add(go_node(vmid)).await;
        }
        k8s.create([storage::class("local-lvm")]).await;
        let user = live::reader(&k8s).await;
        Self { k8s, pve, user }
    }

    fn ask(&self) -> Ask {
        Ask::by(&self.user).proxmox(&self.pve)
    }

    /// With no cloud, about what kubectl dumps.
    async fn ask_dump(&self) -> Ask {
        let words: Vec<_> =
            kubemoor_doctor::DUMP_COMMAND.split(' ').skip(1).take_while(|word| *word != "|").collect();
        Ask { dump: self.k8s.kubectl(&words, "").await.ok(), ..Ask::dump([]) }
    }

    /// A bound claim `name`, with its disk on `pve-1`. Returns the disk's volume ID.
    async fn volume(&self, name: &str, storage: &str) -> String {
        let host = if storage == "ceph" { "" } else { "pve-1" };
        self.k8s.create(bound(name, &format!("lab/{host}/{storage}/vm-9999-pvc-{name}"))).await;
        self.pve.edit(|pve| pve.add_volume("pve-1", &format!("{storage}:vm-9999-pvc-{name}"), GIB).id.clone())
    }

    /// A VolumeAttachment called `csi-<name>`.
    async fn attachment(&self, name: &str, node: &str, status: Value) {
        let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": format!("pvc-{name}")}});
        let rest =
            json!({"metadata": {"finalizers": ["external-attacher/csi-proxmox-sinextra-dev"]}, "spec": spec});
        self.k8s.create([object(STORAGE_API, "VolumeAttachment", &format!("csi-{name}"), rest)]).await;
        self.set_status(&format!("volumeattachment/csi-{name}"), status).await;
    }

    async fn set_status(&self, object: &str, status: Value) {
        self.k8s.set_status("default", object, status).await;
    }

    /// A volume that is attached to `vm-100` in every view.
    async fn attached(&self, name: &str, storage: &str, slot: u8) -> String {
        let disk = self.volume(name, storage).await;
        self.pve.edit(|pve| pve.attach(100, slot, &format!("{disk},backup=0")));
        self.attachment(name, "vm-100", json!({"attached": true})).await;
        disk
    }
}

fn claim(name: &str, spec: Value) -> Value {
    let usual = json!({"storageClassName": "proxmox-data", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", &format!("default/{name}"), json!({"spec": with(usual, spec)}))
}

/// The claim `name` and its volume `pvc-<name>`.
fn bound(name: &str, handle: &str) -> [Value; 2] {
    let volume = format!("pvc-{name}");
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": "default", "name": name},
        "csi": {"driver": DRIVER, "volumeHandle": handle},
    });
    [
        claim(name, json!({"volumeName": volume})),
        object("v1", "PersistentVolume", &volume, json!({"spec": spec})),
    ]
}

impl Ask {
    /// As [`findings`](Self::findings), sorted, and less the one that no cloud controller runs here.
    async fn storage_findings(&self) -> Vec<String> {
        let mut findings = self.findings().await;
        findings.retain(|finding| !finding.starts_with("[ControllerDown]"));
        findings.sort();
        findings
    }

    /// Nothing is then too young to be at fault.
    pub fn impatient(self) -> Self {
        self.flag("--cloud-sync-period=1s")
    }

    async fn told(&self, topic: &str) -> String {
        findings_of(&self.run(&["explain", topic]).await.out).to_owned()
    }
}
