use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{PROJECT_NAME, USER_ID};
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::harness::{SHUTDOWN, with_failover};

/// A Ready Node, and a silent one called `lost` in `cell2`, whose server's ID is returned.
async fn running() -> (TestCluster, OpenStackSim, Controller, String) {
    let (k8s, sim) = start().await;
    join(&k8s, &sim, server("witness")).await;
    let id = join(&k8s, &sim, server("lost").cell("cell2")).await;
    let kubemoor = run(&k8s, &sim, "");
    for name in ["witness", "lost"] {
        k8s.synced(name).await;
    }
    k8s.set_ready("lost", Ready::Unknown).await;
    (k8s, sim, kubemoor, id)
}

#[tokio::test]
async fn a_down_cell_keeps_its_nodes_with_or_without_stubs() {
    let (k8s, sim, kubemoor, id) = running().await;
    sim.edit(|cloud| cloud.region().down_cells.insert("cell2".into()));
    k8s.finding("lost", "InstanceUnreadable", &["its cell is down"]).await;
    kubemoor.periods(10).await;

    sim.edit(|cloud| cloud.region().max_microversion = 60);
    k8s.finding("lost", "CloudBadAnswer", &[&format!("/servers/{id} answered 500")]).await;
    kubemoor.periods(10).await;

    sim.edit(|cloud| {
        (
            cloud.region().down_cells.clear(),
            cloud.region().servers.get_mut(&id).unwrap().status = "SHUTOFF".into(),
        )
    });
    k8s.until("lost", "the shutdown taint", |node| node.has_taint(SHUTDOWN)).await;
    k8s.finding("lost", "FailoverForbidden", &[]).await;
}

#[tokio::test]
async fn a_node_fails_over_once_its_server_is_stopped_or_shelved_with_no_task() {
    let (k8s, sim) = start().await;
    k8s.control_plane.set_rules(&k8s.user, with_failover(rbac::openstack_ccm())).await.unwrap();
    let id = join(&k8s, &sim, server("lost")).await;
    let kubemoor = run(&k8s, &sim, "");
    let set = |status: &str, task: Option<&str>| {
        sim.edit(|cloud| {
            let server = cloud.region().servers.get_mut(&id).unwrap();
            (server.status, server.task_state) = (status.into(), task.map(Into::into));
        })
    };
    for off in ["SHUTOFF", "SHELVED_OFFLOADED"] {
        k8s.synced("lost").await;
        k8s.set_ready("lost", Ready::Unknown).await;
        set("SUSPENDED", None);
        k8s.withheld(&kubemoor, "lost", "neither running nor off").await;
        set(off, Some("powering-on"));
        k8s.withheld(&kubemoor, "lost", "the task \"powering-on\"").await;
        set(off, None);
        k8s.out_of_service("lost").await;
        set("ACTIVE", None);
        k8s.set_ready("lost", Ready::True).await;
        k8s.until("lost", "no taint", |node| node.taints.is_empty()).await;
    }
}

#[tokio::test]
async fn another_project_an_empty_list_or_a_proxy_s_404_keeps_the_node_and_nova_s_own_deletes_it() {
    let (k8s, sim, kubemoor, id) = running().await;
    sim.edit(|cloud| {
        let other = cloud.identity.add_project("other");
        cloud.identity.users.get_mut(USER_ID).unwrap().roles_on.insert(other);
    });
    k8s.write(
        "config",
        &sim.cloud_config().replace(&format!("tenant-name = {PROJECT_NAME}"), "tenant-name = other"),
    );
    k8s.finding(
        "lost",
        "DeletionUnproven",
        &["project \"other\"", "the Node was found in account openstack/RegionOne/"],
    )
    .await;
    kubemoor.periods(10).await;

    sim.nova().inject(Fault::empty_list());
    k8s.write("config", &sim.cloud_config());
    k8s.finding("lost", "InstanceMissing", &["asked for directly, it exists"]).await;
    kubemoor.periods(10).await;

    sim.clear_faults();
    sim.nova().inject(Fault::html(404).path(&id));
    sim.edit(|cloud| cloud.region().remove_server(&id));
    k8s.finding("lost", "CloudBadAnswer", &["HTML page"]).await;
    kubemoor.periods(10).await;
    sim.clear_faults();
    k8s.gone("lost").await;
}
