use kubemoor_sim::Fault;
use kubemoor_sim::openstack::{PROJECT_NAME, USER_ID};
use kubemoor_testbed::fixtures::Ready;

use super::*;
use crate::bed::SHUTDOWN;

/// A Ready Node, and a silent one called `lost` in `cell2`, whose server's ID is returned.
async fn running() -> (Bed, OpenStackSim, Controller, String) {
    let (bed, sim) = start().await;
    join(&bed, &sim, server("witness")).await;
    let id = join(&bed, &sim, server("lost").cell("cell2")).await;
    let kubemoor = run(&bed, &sim, "");
    for name in ["witness", "lost"] {
        bed.synced(name).await;
    }
    bed.set_ready("lost", Ready::Unknown).await;
    (bed, sim, kubemoor, id)
}

#[tokio::test]
async fn a_down_cell_keeps_its_nodes_with_or_without_stubs() {
    let (bed, sim, kubemoor, id) = running().await;
    sim.edit(|cloud| cloud.region().down_cells.insert("cell2".into()));
    bed.finding("lost", "InstanceUnreadable", &["its cell is down"]).await;
    kubemoor.periods(10).await;

    sim.edit(|cloud| cloud.region().max_microversion = 60);
    bed.finding("lost", "CloudBadAnswer", &[&format!("/servers/{id} answered 500")]).await;
    kubemoor.periods(10).await;

    sim.edit(|cloud| {
        (
            cloud.region().down_cells.clear(),
            cloud.region().servers.get_mut(&id).unwrap().status = "SHUTOFF".into(),
        )
    });
    bed.until("lost", "the shutdown taint", |node| node.has_taint(SHUTDOWN)).await;
}

#[tokio::test]
async fn another_project_an_empty_list_or_a_proxy_s_404_keeps_the_node_and_nova_s_own_deletes_it() {
    let (bed, sim, kubemoor, id) = running().await;
    sim.edit(|cloud| {
        let other = cloud.identity.add_project("other");
        cloud.identity.users.get_mut(USER_ID).unwrap().roles_on.insert(other);
    });
    bed.write(
        "config",
        &sim.cloud_config().replace(&format!("tenant-name = {PROJECT_NAME}"), "tenant-name = other"),
    );
    bed.finding(
        "lost",
        "DeletionUnproven",
        &["project \"other\"", "the Node was found in account openstack/RegionOne/"],
    )
    .await;
    kubemoor.periods(10).await;

    sim.nova().inject(Fault::empty_list());
    bed.write("config", &sim.cloud_config());
    bed.finding("lost", "InstanceMissing", &["asked for directly, it exists"]).await;
    kubemoor.periods(10).await;

    sim.clear_faults();
    sim.nova().inject(Fault::html(404).path(&id));
    sim.edit(|cloud| cloud.region().remove_server(&id));
    bed.finding("lost", "CloudBadAnswer", &["HTML page"]).await;
    kubemoor.periods(10).await;
    sim.clear_faults();
    bed.gone("lost").await;
}
