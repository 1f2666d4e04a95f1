use kubemoor_sim::proxmox::{Acl, Storage};

use super::*;
use crate::harness::ZONE;
use crate::proxmox::{sim, vm};

pub fn class(storage: &str) -> Value {
    let rest = json!({"provisioner": "csi.proxmox.sinextra.dev", "parameters": {"storage": storage}, "volumeBindingMode": "WaitForFirstConsumer"});
    object("storage.k8s.io/v1", "StorageClass", "proxmox-data", rest)
}

pub fn capacity(zone: &str, capacity: &str) -> Value {
    let rest = json!({"storageClassName": "proxmox-data", "nodeTopology": {"matchLabels": {ZONE: zone}}, "capacity": capacity});
    object("storage.k8s.io/v1", "CSIStorageCapacity", &format!("kube-system/csisc-{zone}"), rest)
}

/// A pod, its claim and its class, with this capacity in two zones.
fn dump(storage: &str, published: &str) -> Ask {
    Ask::dump(objects(storage, published))
}

fn objects(storage: &str, published: &str) -> Vec<Value> {
    let claim =
        json!({"spec": {"storageClassName": "proxmox-data", "resources": {"requests": {"storage": "8Gi"}}}});
    Vec::from([
        node(go_node(100)),
        class(storage),
        capacity("pve-1", published),
        capacity("pve-2", published),
        object("v1", "PersistentVolumeClaim", "default/data", claim),
        pod(
            "default/db",
            json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}),
        ),
    ])
}

pub async fn seeing_storage() -> ProxmoxSim {
    let pve = sim([100]).await;
    pve.edit(|pve| pve.set_acl(Acl::controller().grant("/storage", &["Datastore.Audit"])));
    pve
}

#[tokio::test]
async fn a_class_that_names_no_storage_is_the_root_of_a_pending_pod() {
    let pve = seeing_storage().await;
    let ask = dump("data", "0").proxmox(&pve);
    assert_snapshot!("storage_not_found", findings_of(&ask.text(&["doctor"], 1).await));
    assert_snapshot!("storage_pod", findings_of(&ask.text(&["explain", "pod/db"], 1).await));
    assert_snapshot!("storage_class", findings_of(&ask.text(&["explain", "sc/proxmox-data"], 1).await));
    assert_snapshot!("storage_claim", findings_of(&ask.text(&["explain", "pvc/data"], 1).await));
    assert_snapshot!("storage_from_a_dump", findings_of(&dump("data", "0").text(&["doctor"], 1).await));
    assert_eq!(pve.calls().writes, 0);

    dump("local-lvm", "500Gi").proxmox(&pve).assert_healthy().await;
}

#[tokio::test]
async fn each_other_cause_of_no_capacity_is_told_apart() {
    let pve = seeing_storage().await;
    let good = Storage::new("zfspool", &["images"]);
    let mut told = String::new();
    for storage in [
        Storage { disabled: true, ..good.clone() },
        Storage { hosts: vec!["pve-3".into()], ..good.clone() },
        Storage { activates: false, ..good.clone() },
        Storage { used_bytes: good.total_bytes - 4096, ..good.clone() },
        Storage::new("dir", &["iso"]),
        good,
    ] {
        pve.edit(|pve| pve.storages.insert("data".into(), storage));
        told +=
            dump("data", "0").proxmox(&pve).text(&["doctor"], 1).await.split("Not checked").next().unwrap();
    }
    pve.edit(|pve| pve.set_acl(Acl::controller()));
    told += findings_of(&dump("data", "0").proxmox(&pve).text(&["doctor"], 1).await);
    assert_snapshot!("storage_causes", told);

    // The last storage was sound, so this and the driver's next report are all that is lacking.
    pve.edit(|pve| pve.set_acl(Acl::controller().grant("/storage", &["Datastore.Audit"])));
    dump("data", "500Gi").proxmox(&pve).assert_healthy().await;
}

#[tokio::test]
async fn a_class_with_room_is_no_fault_even_to_credentials_that_cannot_see_it() {
    let (seeing, blind) = (seeing_storage().await, sim([100]).await);
    dump("local-lvm", "500Gi").assert_healthy().await;
    dump("local-lvm", "500Gi").proxmox(&seeing).assert_healthy().await;
    let text = dump("local-lvm", "500Gi").proxmox(&blind).text(&["doctor"], 0).await;
    assert!(text.split("Not checked").nth(1).unwrap().contains("pveum acl modify /storage"), "{text}");
}

#[tokio::test]
async fn the_readme_and_the_manual_show_what_is_really_printed() {
    let pve = seeing_storage().await;
    pve.edit(|pve| pve.vms.extend([101, 102].map(|vmid| (vmid, vm(vmid)))));
    let unzoned =
        [101, 102].map(|vmid| with(node(go_node(vmid)), json!({"metadata": {"labels": {ZONE: null}}})));
    let text =
        Ask::dump(objects("data", "0").into_iter().chain(unzoned)).proxmox(&pve).text(&["doctor"], 1).await;
    assert!(include_str!("../../../../../README.md").contains(findings_of(&text)), "{text}");
    assert!(include_str!("../../../../../docs/reference/doctor.md").contains(kubemoor_doctor::DUMP_COMMAND));
}
