//! Failover and the host label, against real Nova.

use kubemoor_testbed::OpenStack;
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::openstack::{Project, Server};
use serde_json::json;

use super::*;
use crate::harness::with_failover;
use crate::power_off::powering_off;

/// Returns the server of the Node `db`, which is one of three.
async fn cluster(cloud: &OpenStack, name: &str) -> (TestCluster, Project, Server) {
    let k8s = TestCluster::start(with_failover(rbac::openstack_ccm())).await;
    let project = cloud.create_project(name).await.unwrap();
    let servers = ["db", "web-1", "web-2"].map(|name| project.server(name).create());
    let mut servers = futures::future::try_join_all(servers).await.unwrap();
    for server in &servers {
        k8s.add(NodeBuilder::new(&server.name).uninitialized().system_uuid(&server.id)).await;
    }
    (k8s, project, servers.swap_remove(0))
}

fn launch(k8s: &TestCluster, project: &Project) -> crate::harness::Launch {
    k8s.launch("openstack", &std::fs::read_to_string(project.cloud_conf()).unwrap())
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_paused_suspended_or_locked_server_stays_and_a_hung_one_is_restarted() {
    let cloud = OpenStack::shared().await.unwrap();
    let (k8s, project, db) = cluster(&cloud, "power").await;
    let kubemoor = powering_off(launch(&k8s, &project));
    k8s.synced("db").await;
    project.act(&db, json!({"lock": null}), "ACTIVE").await.unwrap();
    k8s.set_ready("db", Ready::Unknown).await;
    k8s.finding("db", "PowerSwitchFailed", &["is locked", "unlock the server"]).await;
    k8s.set_ready("db", Ready::True).await;
    k8s.synced("db").await;
    project.act(&db, json!({"unlock": null}), "ACTIVE").await.unwrap();

    for (action, status, undo) in [("pause", "PAUSED", "unpause"), ("suspend", "SUSPENDED", "resume")] {
        project.act(&db, json!({action: null}), status).await.unwrap();
        k8s.set_ready("db", Ready::Unknown).await;
        k8s.withheld(&kubemoor, "db", "neither running nor off").await;
        k8s.set_ready("db", Ready::True).await;
        k8s.synced("db").await;
        project.act(&db, json!({undo: null}), "ACTIVE").await.unwrap();
    }
    k8s.set_ready("db", Ready::Unknown).await;
    k8s.power_cycled("db").await;
    assert_eq!(project.show_server(&db.id).await.unwrap().unwrap()["status"], "ACTIVE");

    k8s.set_ready("web-1", Ready::False).await;
    project.act(&db, json!({"shelve": null}), "SHELVED_OFFLOADED").await.unwrap();
    k8s.set_ready("db", Ready::Unknown).await;
    k8s.out_of_service("db").await;
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn the_host_label_follows_a_live_migration_and_a_forced_down_host_is_proof_to_those_who_see_it() {
    let cloud = OpenStack::shared().await.unwrap();
    let (k8s, project, db) = cluster(&cloud, "hosts").await;
    let member = launch(&k8s, &project).arg("--leader-elect=false").start();
    let first = k8s.synced("db").await.labels[HOST_ID].clone();
    let spare = cloud.spare_host().await;
    spare.take(&project, &db).await.unwrap();
    let second = project.show_server(&db.id).await.unwrap().unwrap()["hostId"].take();
    assert_ne!(second, first);
    k8s.labelled("db", HOST_ID, second.as_str().unwrap()).await;
    assert_eq!(k8s.synced("web-1").await.labels[HOST_ID], first);

    spare.force_down(true).await.unwrap();
    k8s.set_ready("db", Ready::Unknown).await;
    k8s.withheld(&member, "db", &format!("openstack server evacuate {}", db.id)).await;
    drop(member);
    project.grant("admin").await.unwrap();
    let _administrator = launch(&k8s, &project).arg("--leader-elect=false").start();
    k8s.finding("db", "NodeOutOfService", &["openstack server evacuate"]).await;
    assert!(k8s.event("db", "FailingOver").await.contains("forced its compute host down"));
    spare.force_down(false).await.unwrap();
}
