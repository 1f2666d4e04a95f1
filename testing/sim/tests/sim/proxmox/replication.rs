//! The life of a VM that holds a replicated volume, and migration.

use kubemoor_sim::proxmox::{Acl, Content, Version};
use serde_json::json;

use super::{GIB, VM, run, start_with_storages, task};

const DISK: &str = "zfspool:vm-10000-a";

#[tokio::test]
async fn a_holder_is_created_replicated_migrated_and_destroyed() {
    let (sim, api) = start_with_storages().await;
    let content = |host| sim.read(|pve| pve.volume(host, DISK).map(|volume| volume.content.clone()));
    let holder = json!({"vmid": 10000, "name": "a", "boot": "order=scsi0", "agent": "0", "machine": "pc", "cores": "1", "memory": "512", "scsihw": "virtio-scsi-single"});
    assert_eq!(run(&api, "POST", "/nodes/pve-1/qemu", holder.clone()).await, "OK");
    let again = api.post("/nodes/pve-2/qemu", &holder).await;
    assert_eq!(again.reason, "unable to create VM 10000 - VM 10000 already exists on node 'pve-1'");

    let job =
        json!({"id": "10000-1", "type": "local", "target": "pve-2", "disable": "0", "schedule": "*/15"});
    assert_eq!(api.post("/cluster/replication", &job).await.reason, "No replicatable volumes found");
    sim.edit(|pve| {
        pve.add_volume("pve-1", DISK, GIB);
        pve.attach(10000, 1, DISK);
    });
    assert_eq!(api.post("/cluster/replication", &job).await.status, 200);
    assert_eq!(content("pve-2"), Some(Content::Blank));

    sim.edit(|pve| pve.volume_mut("pve-1", DISK).unwrap().write("newer").owner);
    assert_eq!(run(&api, "POST", "/nodes/pve-1/qemu/10000/migrate", json!({"target": "pve-2"})).await, "OK");
    assert_eq!([content("pve-1"), content("pve-2")], [(); 2].map(|()| Some(Content::Data("newer".into()))));
    assert_eq!(
        api.get("/nodes/pve-2/replication?guest=10000").await.column("data", "target"),
        json!(["pve-1"])
    );
    assert_eq!(api.get("/nodes/pve-1/replication").await.json["data"], json!([]));

    sim.edit(|pve| pve.replication_paused = true);
    api.form("DELETE", "/cluster/replication/10000-1", &json!({})).await;
    let early = api.form("DELETE", "/nodes/pve-2/qemu/10000", &json!({})).await;
    assert!(early.reason.starts_with("There is a replication job '10000-1'"), "{early:?}");
    sim.edit(|pve| pve.replicate());
    assert_eq!(run(&api, "DELETE", "/nodes/pve-2/qemu/10000", json!({})).await, "OK");
    assert_eq!(sim.read(|pve| (pve.volume_ids().len(), pve.vms.contains_key(&10000))), (0, false));
}

#[tokio::test]
async fn each_version_asks_for_its_own_privilege() {
    let (sim, api) = start_with_storages().await;
    let job = json!({"id": "100-0", "type": "local", "target": "pve-2"});
    for (version, missing) in
        [(Version::Pve8, "/storage, Datastore.Allocate"), (Version::Pve9, "/vms/100, VM.Replicate")]
    {
        sim.edit(|pve| {
            pve.version = version;
            pve.set_acl(Acl::vm_audit_only());
        });
        assert_eq!(
            api.post("/cluster/replication", &job).await.reason,
            format!("Permission check failed ({missing})")
        );
    }
}

#[tokio::test]
async fn a_local_disk_of_another_owner_blocks_migration_and_a_shared_one_does_not() {
    let (sim, api) = start_with_storages().await;
    sim.edit(|pve| {
        for (slot, id) in [(1, "lvm:vm-9999-a"), (2, "rbd:vm-9999-b")] {
            pve.add_volume("pve-1", id, GIB);
            pve.attach(100, slot, id);
        }
    });
    let (path, online) = (format!("{VM}/migrate"), json!({"target": "pve-2", "online": 1}));
    assert_eq!(
        api.post(&path, &json!({"target": "pve-2"})).await.reason,
        "can't migrate running VM without --online"
    );
    let started = api.post(&path, &online).await;
    assert_eq!(task(&api, &started, "status").await["exitstatus"], "migration aborted");
    assert_eq!(
        task(&api, &started, "log").await[0]["t"],
        "can't migrate local disk 'lvm:vm-9999-a': owned by other VM (owner = VM 9999)"
    );
    api.form("PUT", &format!("{VM}/config"), &json!({"delete": "scsi1"})).await;
    assert_eq!(run(&api, "POST", &path, online).await, "OK");
    assert_eq!(
        sim.read(|pve| (pve.vms[&100].host.clone(), pve.vms[&100].lock.clone())),
        ("pve-2".into(), None)
    );
}
