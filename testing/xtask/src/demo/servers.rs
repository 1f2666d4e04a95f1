//! A NodeGroup clones its own VMs.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kubemoor_sim::proxmox::{Acl, Vm};
use kubemoor_testbed::fixtures::NodeBuilder;

use super::stage::Stage;
use crate::group;
use crate::table::Table;

const GROUP: &str = "games";

fn spec(replicas: &str) -> [&str; 8] {
    [
        replicas,
        "labels: {role: games}",
        "servers:",
        "  max: 5",
        "  type: 2VCPU-4GB",
        "  image: worker",
        "  zone: pve-1",
        "  proxmox: {vmids: {first: 2000, last: 2099}}",
    ]
}

pub async fn play(stage: &Stage) -> Result<()> {
    stage.cloud.edit(|cloud| {
        cloud.set_acl(Acl::administrator());
        cloud.vms.insert(9000, Vm::template("worker"));
    });
    stage.narrator.say("There is a template called worker, and this is applied:");
    stage.narrator.gap();
    for line in group::manifest(GROUP, &spec("replicas: 1")).lines() {
        stage.narrator.command(line);
    }
    grow(stage, 1).await?;
    stage.narrator.gap();
    stage.narrator.say("It is scaled to 3.");
    let start = Instant::now();
    grow(stage, 3).await?;
    let took = start.elapsed().as_secs_f64();
    let list = group::ledger(&stage.cluster.client(), GROUP).await?.list;
    let rows = list
        .into_iter()
        .map(|record| [record.name.clone(), record.provider_id.clone().unwrap_or_default(), record.state()]);
    stage.narrator.table(&Table::new(["NODE", "PROVIDER ID", "STATE"], rows));
    stage.narrator.confirm(&format!(
        "{took:.1} s later, two more VMs are cloned and started, and their Nodes are Ready."
    ));
    Ok(())
}

/// Plays the kubelet of each VM that starts.
async fn grow(stage: &Stage, replicas: u32) -> Result<()> {
    let client = stage.cluster.client();
    group::apply(&client, GROUP, &spec(&format!("replicas: {replicas}"))).await?;
    let is_grown = async || {
        let ledger = group::ledger(&client, GROUP).await?;
        for record in ledger.list.iter().filter(|record| record.provider_id.is_some()) {
            if stage.nodes().get_opt(&record.name).await?.is_none() {
                let node = NodeBuilder::new(&record.name)
                    .uninitialized()
                    .provided_node_ip(format!("192.0.2.{}", 100 + record.serial));
                node.system_uuid(record.uuid.as_ref().context("it has no UUID")?).create(&client).await?;
            }
        }
        ensure!(ledger.up_to_date == replicas, "{} have joined", ledger.up_to_date);
        Ok(())
    };
    stage.until("the group to grow", is_grown).await
}
