//! Who sees a task, and when.

use std::time::Duration;

use kubemoor_sim::proxmox::{Acl, TaskFault};
use serde_json::json;

use super::{VM, as_root, run, start_with_storages, task};

#[tokio::test]
async fn running_tasks_are_listed_only_on_request_and_others_tasks_only_to_an_auditor() {
    let (sim, api) = start_with_storages().await;
    let (config, change) = (format!("{VM}/config"), json!({"description": "a"}));
    let kinds = async |query| api.get(&format!("/nodes/pve-1/tasks{query}")).await.column("data", "type");
    run(&api, "DELETE", "/nodes/pve-1/storage/lvmthin/content/vm-9999-a", json!({})).await;
    sim.edit(|pve| pve.task_duration = Duration::MAX);
    let own = api.post(&config, &change).await;
    let roots = as_root(&sim).await.post(&config, &change).await;

    assert_eq!(kinds("").await, json!(["imgdel"]));
    assert_eq!(kinds("?source=active").await, json!(["qmconfig"]));
    assert_eq!(kinds("?source=all&typefilter=imgdel").await, json!(["imgdel"]));
    assert_eq!(task(&api, &roots, "status").await, json!(null));
    let elsewhere = format!("/nodes/pve-2/tasks/{}/status", own.json["data"].as_str().unwrap());
    assert_eq!(api.get(&elsewhere).await.json["errors"]["upid"], "no such task");

    sim.edit(|pve| pve.set_acl(Acl::administrator()));
    assert_eq!(kinds("?source=active").await, json!(["qmconfig", "qmconfig"]));
    sim.edit(|pve| pve.task_duration = Duration::ZERO);
    assert_eq!(task(&api, &own, "status").await["exitstatus"], "OK");
}

#[tokio::test]
async fn a_fault_ends_after_its_count_and_a_task_checks_the_digest_again() {
    let (sim, api) = start_with_storages().await;
    let config = format!("{VM}/config");
    sim.edit(|pve| pve.task_faults.push(TaskFault::fail("qmconfig", "got timeout").times(1)));
    for expected in ["got timeout", "OK"] {
        assert_eq!(run(&api, "POST", &config, json!({"description": "a"})).await, expected);
    }

    sim.edit(|pve| pve.task_faults.push(TaskFault::hold("qmconfig")));
    let digest = api.get(&config).await.json["data"]["digest"].clone();
    let started = api.post(&config, &json!({"description": "b", "digest": digest})).await;
    api.form("PUT", &config, &json!({"description": "c"})).await;
    sim.edit(|pve| pve.release_tasks());
    assert_eq!(
        task(&api, &started, "status").await["exitstatus"],
        "checksum mismatch (file change by other user?)"
    );
}
