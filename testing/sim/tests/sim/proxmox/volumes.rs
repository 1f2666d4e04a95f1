//! Storages and their volumes.

use kubemoor_sim::proxmox::{Acl, Content, Storage, TaskFault};
use serde_json::{Value, json};

use super::{GIB, as_root, run, start_with_storages, task};
use crate::client::{Answer, Api};

fn content(storage: &str) -> String {
    format!("/nodes/pve-1/storage/{storage}/content")
}

async fn allocate(api: &Api, storage: &str, filename: &str, size: &str) -> Answer {
    // The Go driver repeats the parts of the path in the body.
    let body = json!({"node": "pve-1", "storage": storage, "vmid": 9999, "filename": filename, "size": size});
    api.post(&content(storage), &body).await
}

async fn listed(api: &Api, host: &str, storage: &str) -> Value {
    api.get(&format!("/nodes/{host}/storage/{storage}/content")).await.column("data", "volid")
}

#[tokio::test]
async fn each_storage_names_refuses_and_deletes_in_its_own_way() {
    let (sim, api) = start_with_storages().await;
    for (storage, filename, name, repeat, is_shared, second_delete_works) in [
        ("lvmthin", "vm-9999-a", "vm-9999-a", "already exists in volume group", false, true),
        ("lvm", "vm-9999-a", "vm-9999-a", "already exists in volume group", false, false),
        ("zfspool", "vm-9999-a", "vm-9999-a", "dataset already exists", false, true),
        ("rbd", "vm-9999-a", "vm-9999-a", "File exists", true, false),
        ("dir", "a.raw", "9999/a.raw", "a.raw' already exists", false, true),
        ("nfs", "a.qcow2", "9999/a.qcow2", "a.qcow2' already exists", true, true),
    ] {
        let id = format!("{storage}:{name}");
        assert_eq!(allocate(&api, storage, filename, "1048576").await.json["data"], id);
        assert!(allocate(&api, storage, filename, "1G").await.reason.contains(repeat), "{storage}");
        assert_eq!(listed(&api, "pve-1", storage).await, json!([id]));
        assert_eq!(listed(&api, "pve-2", storage).await == json!([id]), is_shared);
        let path = format!("{}/{name}", content(storage));
        assert_eq!(api.get(&path).await.json["data"]["size"], GIB);
        assert_eq!(
            api.get(&format!("/nodes/pve-1/storage/{storage}/status")).await.json["data"]["used"],
            GIB
        );

        sim.edit(|pve| pve.attach(100, 1, &id));
        assert_eq!(run(&api, "DELETE", &path, json!({})).await, "OK", "use is not checked");
        assert_eq!(run(&api, "DELETE", &path, json!({})).await == "OK", second_delete_works);
        assert_eq!(api.get(&path).await.status, 500);
    }
    assert_eq!(sim.read(|pve| pve.volume_ids()), [""; 0]);
}

#[tokio::test]
async fn an_allocation_is_refused_in_the_storages_words() {
    let (sim, api) = start_with_storages().await;
    sim.edit(|pve| pve.storages.insert("far".into(), Storage::images("lvm").on(&["pve-2"])));
    for (storage, filename, size, reason) in [
        ("dir", "vm-9999-a", "1G", "unable to parse volume filename 'vm-9999-a'"),
        ("dir", "../a.raw", "1G", "unable to parse volume filename '../a.raw'"),
        ("lvmthin", "vm-100-a", "1G", "illegal name 'vm-100-a' - should be 'vm-9999-*'"),
        ("lvmthin", "vm-9999-a.qcow2", "1G", "unsupported format 'qcow2'"),
        ("zfspool", "vm-9999-a", "501G", "zfs error: cannot create 'rpool/data/vm-9999-a': out of space"),
        ("pbs", "vm-9999-a", "1G", "can't allocate space in pbs storage"),
        ("far", "vm-9999-a", "1G", "storage 'far' is not available on node 'pve-1'"),
        ("data", "vm-9999-a", "1G", "storage 'data' does not exist"),
        ("lvm", "vm-9999-a", "1T", "Parameter verification failed."),
    ] {
        assert_eq!(allocate(&api, storage, filename, size).await.reason, reason);
    }
}

#[tokio::test]
async fn the_list_omits_disks_without_a_word() {
    let (sim, api) = start_with_storages().await;
    sim.edit(|pve| ["lvm:vm-9999-a", "lvm:vm-100-b"].map(|id| pve.add_volume("pve-1", id, GIB).owner));
    let filtered = api.get(&format!("{}?vmid=100&content=images", content("lvm"))).await;
    assert_eq!(filtered.column("data", "volid"), json!(["lvm:vm-100-b"]));

    let narrow = Acl::none().grant("/storage", &["Datastore.Audit"]).grant("/vms/100", &["VM.Config.Disk"]);
    sim.edit(|pve| pve.set_acl(narrow));
    assert_eq!(listed(&api, "pve-1", "lvm").await, json!(["lvm:vm-100-b"]));
    let direct = api.get(&format!("{}/lvm:vm-9999-a", content("lvm"))).await;
    assert_eq!(direct.reason, "Permission check failed (/vms/9999, VM.Config.Disk)");
    assert_eq!(api.get("/storage/lvm").await.status, 403);

    sim.edit(|pve| pve.storages.insert("lvm".into(), Storage::new("lvm", &["rootdir"])));
    assert_eq!(listed(&api, "pve-1", "lvm").await, json!([]));
}

#[tokio::test]
async fn the_cluster_lists_a_storage_for_each_host_that_has_it() {
    let (sim, api) = start_with_storages().await;
    for (id, path) in [("nfs", json!("/mnt/pve/nfs")), ("zfspool", Value::Null)] {
        assert_eq!(api.get(&format!("/storage/{id}")).await.json["data"]["path"], path);
    }
    sim.edit(|pve| pve.storages = [("ceph".into(), Storage::images("rbd").on(&["pve-1", "pve-3"]))].into());
    let rows = api.get("/cluster/resources?type=storage").await;
    assert_eq!(rows.column("data", "id"), json!(["storage/pve-1/ceph", "storage/pve-3/ceph"]));
    assert_eq!(rows.column("data", "shared"), json!([1, 1]));
    assert!(api.get("/cluster/resources").await.text.contains("storage/pve-3/ceph"));
    assert_eq!(api.get("/storage/ceph").await.json["data"]["nodes"], "pve-1,pve-3");

    sim.edit(|pve| pve.set_acl(Acl::csi().without("Datastore.Audit")));
    assert_eq!(api.get("/cluster/resources?type=storage").await.json["data"], json!([]));
    assert_eq!(api.get("/storage").await.column("data", "storage"), json!(["ceph"]));
}

#[tokio::test]
async fn only_root_copies_and_on_shared_storage_nothing_happens() {
    let (sim, api) = start_with_storages().await;
    sim.edit(|pve| pve.add_volume("pve-1", "rbd:vm-9999-a", GIB).owner);
    let (path, target) = (format!("{}/vm-9999-a", content("rbd")), json!({"target": "vm-9999-b"}));
    assert_eq!(api.post(&path, &target).await.reason, "Permission check failed (user != root@pam)");
    let root = as_root(&sim).await;
    assert_eq!(root.with("csrfpreventiontoken", "stale").post(&path, &target).await.status, 401);
    assert_eq!(run(&root, "POST", &path, target).await, "OK");
    assert_eq!(sim.read(|pve| pve.volume_ids()), ["rbd:vm-9999-a"]);
}

#[tokio::test]
async fn a_copy_has_its_full_size_before_it_is_whole() {
    let data = Content::Data("ledger".into());
    for (fault, exit_status, left) in [
        (None, "OK", Some(data.clone())),
        (Some(TaskFault::warn("imgcopy")), "WARNINGS: 1", Some(data.clone())),
        (Some(TaskFault::fail("imgcopy", "broken pipe")), "broken pipe", None),
        (Some(TaskFault::kill("imgcopy")), "unexpected status", Some(Content::Partial)),
    ] {
        let (sim, _) = start_with_storages().await;
        let root = as_root(&sim).await;
        sim.edit(|pve| {
            pve.add_volume("pve-1", "dir:9999/a.raw", GIB).write("ledger");
            pve.task_faults.extend(fault.into_iter().chain([TaskFault::hold("imgcopy")]));
        });
        let held = |host, id| sim.read(|pve| pve.volume(host, id).map(|volume| volume.content.clone()));
        let (path, target) = (
            format!("{}/9999/a.raw", content("dir")),
            json!({"target": "9999/b.raw", "target_node": "pve-2"}),
        );
        let started = root.post(&path, &target).await;
        assert_eq!(task(&root, &started, "status").await["status"], "running");
        assert_eq!(root.get("/nodes/pve-2/storage/dir/content").await.column("data", "size"), json!([GIB]));
        assert_eq!(held("pve-2", "dir:9999/b.raw"), Some(Content::Partial));

        sim.edit(|pve| pve.release_tasks());
        assert_eq!(task(&root, &started, "status").await["exitstatus"], exit_status);
        assert_eq!(
            (held("pve-1", "dir:9999/a.raw"), held("pve-2", "dir:9999/b.raw")),
            (Some(data.clone()), left.clone())
        );
        if left.is_some() {
            sim.edit(|pve| pve.task_faults.clear());
            assert_ne!(run(&root, "POST", &path, target).await, "OK", "the target exists");
            assert_eq!(held("pve-2", "dir:9999/b.raw"), left);
        }
    }
}
