use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{PROJECT_NAME, USER_ID};
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::harness::SHUTDOWN;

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

    k8s.synced("lost").await;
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
