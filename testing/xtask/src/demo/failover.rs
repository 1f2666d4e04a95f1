//! A StatefulSet's pod leaves a VM that has stopped.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kubemoor_core::keys::OUT_OF_SERVICE_TAINT;
use kubemoor_sim::proxmox::{Power, Vm};
use kubemoor_testbed::fixtures::{self, FAILOVER_CONTROLLERS, Ready};

use super::narrator::Style;
use super::stage::Stage;
use crate::controller::taints;

const SET: &str = "queue";
const POD: &str = "queue-0";

pub async fn play(stage: &Stage) -> Result<()> {
    let client = stage.cluster.client();
    let _controllers = stage.cluster.run_controllers(FAILOVER_CONTROLLERS)?;
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let home = async || pods.get(POD).await?.spec.and_then(|spec| spec.node_name).context("it has no Node");
    fixtures::create_stateful_set(&client, SET, None).await?;
    let first = stage.until("the StatefulSet's pod to be scheduled", &home).await?;
    let edit_vm = |edit: fn(&mut Vm)| {
        stage.cloud.edit(|cloud| cloud.vms.values_mut().filter(|vm| vm.name == first).for_each(edit))
    };

    edit_vm(|vm| vm.power = Power::Stopped);
    fixtures::set_ready(&client, &first, Ready::Unknown).await?;
    stage.narrator.say(&format!(
        "The StatefulSet pod {POD} is on {first}, whose VM now loses its power. Kubernetes alone would wait for it for ever."
    ));
    let start = Instant::now();
    stage.narrator.hang("  ", Style::Dim, &stage.event(&first, "FailingOver").await?);
    let second = stage.until("the pod to move", async || {
        let node = home().await?;
        ensure!(node != first, "it is still on {node}");
        Ok(node)
    });
    let (second, took) = (second.await?, start.elapsed().as_secs_f64());
    stage.narrator.confirm(&format!("{took:.0} s later, {POD} is scheduled on {second}."));

    edit_vm(Vm::reboot);
    fixtures::set_ready(&client, &first, Ready::True).await?;
    let untainted = stage.until("the taint to go", async || {
        let node = stage.nodes().get(&first).await?;
        ensure!(taints(&node).iter().all(|taint| taint.key != OUT_OF_SERVICE_TAINT), "it is there");
        Ok(())
    });
    untainted.await?;
    stage.narrator.confirm(&format!("The VM starts again, and {first} loses the taint."));
    Ok(())
}
