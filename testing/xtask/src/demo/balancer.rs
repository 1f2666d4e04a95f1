//! The scene in which a load balancer is repaired.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kubemoor_sim::hetzner::{Project, TargetKind};
use kubemoor_testbed::fixtures::NodeBuilder;

use super::narrator::Style;
use super::stage::Stage;
use crate::service;

const SERVICE: &str = "shop";

pub async fn play(stage: &mut Stage) -> Result<()> {
    let client = stage.cluster.client();
    let servers = stage.hetzner.edit(|hetzner| hetzner.project().servers.clone());
    for (id, server) in &servers {
        NodeBuilder::new(&server.name).provider_id(format!("hcloud://{id}")).create(&client).await?;
    }
    stage.start_for_services()?;
    service::create(&client, SERVICE).await?;
    stage.narrator.say("Proxmox has no load balancers, so two servers of a simulated Hetzner project join.");
    let address =
        stage.until("the Service's address", async || service::address(&client, SERVICE).await).await?;
    let targets = || stage.hetzner.edit(|hetzner| target_names(hetzner.project()));
    let whole = targets();
    stage.narrator.say(&format!("Service {SERVICE} gets {address}, with the targets {whole}."));

    let (&id, server) = servers.first_key_value().context("there is no server")?;
    let left = stage.hetzner.edit(|hetzner| {
        let project = hetzner.project();
        for balancer in project.load_balancers.values_mut() {
            balancer.remove_target(&TargetKind::Server(id));
        }
        target_names(project)
    });
    stage.narrator.say(&format!("Someone removes {} at Hetzner, which leaves {left}.", server.name));

    let start = Instant::now();
    let is_whole = async || {
        ensure!(targets() == whole, "the targets are {}", targets());
        Ok(())
    };
    stage.until("the target to return", is_whole).await?;
    let took = start.elapsed().as_secs_f64();
    let event = stage.event(SERVICE, "UpdatedLoadBalancer").await?;
    stage
        .narrator
        .confirm(&format!("It is back in {took:.1} s, with no change in the cluster to prompt it:"));
    stage.narrator.hang("  ", Style::Dim, &event);
    Ok(())
}

fn target_names(project: &Project) -> String {
    let ids = project.load_balancers.values().flat_map(|balancer| balancer.server_targets());
    let names: Vec<_> =
        ids.filter_map(|id| project.servers.get(&id)).map(|server| server.name.as_str()).collect();
    names.join(" and ")
}
