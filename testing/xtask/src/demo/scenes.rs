//! What the demo shows. Every result that it tells is read back from the API server.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use kubemoor_core::Code;
use kubemoor_core::keys::{self, Topology};
use kubemoor_sim::proxmox::Vm;
use kubemoor_testbed::fixtures::{NodeBuilder, PodBuilder};

use super::narrator::Style;
use super::stage::{SYNC_PERIOD, Stage};
use super::{balancer, failover, finding, servers};
use crate::controller::{condition, ensure_initialised, provider_id, taints, topology};
use crate::group;
use crate::table::Table;

pub struct Scene {
    pub title: &'static str,
    pub play: fn(&mut Stage) -> LocalBoxFuture<'_, Result<()>>,
}

/// Each scene begins where the one before it ended.
pub const SCENES: &[Scene] = &[
    Scene { title: "Nodes join and are initialised", play: |stage| Box::pin(nodes_join(stage)) },
    Scene { title: "A VM migrates, and its zone follows", play: |stage| Box::pin(vm_migrates(stage)) },
    Scene { title: "A NodeGroup's labels and taint arrive", play: |stage| Box::pin(group_arrives(stage)) },
    Scene {
        title: "A VM stops, and its StatefulSet moves on",
        play: |stage| Box::pin(failover::play(stage)),
    },
    Scene { title: "A Node that matches no VM is explained", play: |stage| Box::pin(stranger_joins(stage)) },
    Scene { title: "A NodeGroup makes its own VMs", play: |stage| Box::pin(servers::play(stage)) },
    Scene { title: "A deleted load balancer target returns", play: |stage| Box::pin(balancer::play(stage)) },
];

struct Machine {
    vmid: u32,
    name: &'static str,
    host: &'static str,
    ip: &'static str,
    cores: u32,
    memory_gib: u64,
}

const MACHINES: [Machine; 3] = [
    Machine { vmid: 101, name: "worker-1", host: "pve-1", ip: "192.0.2.11", cores: 4, memory_gib: 8 },
    Machine { vmid: 102, name: "worker-2", host: "pve-2", ip: "192.0.2.12", cores: 4, memory_gib: 8 },
    Machine { vmid: 103, name: "worker-3", host: "pve-3", ip: "192.0.2.13", cores: 8, memory_gib: 32 },
];
const GROUP: &str = "db";
const GROUP_SPEC: [&str; 3] = [
    "selector: {tags: [db]}",
    r#"labels: {node-role.kubernetes.io/db: ""}"#,
    "taints: [{key: dedicated, value: db, effect: NoSchedule}]",
];
const POD: &str = "web";
/// The Node that has no VM.
pub const STRANGER: &str = "stray";

pub async fn introduce(stage: &Stage) -> Result<()> {
    let version = stage.cluster.client().apiserver_version().await?;
    let (name, hosts) = stage.cloud.read(|cloud| (cloud.name.clone(), cloud.hosts.len()));
    stage.narrator.title("Kubemoor");
    stage.narrator.say(&format!(
        "A real Kubernetes {}.{} control plane, and a simulated Proxmox VE cluster {name:?} of {hosts} hosts.",
        version.major, version.minor
    ));
    Ok(())
}

async fn nodes_join(stage: &mut Stage) -> Result<()> {
    for machine in &MACHINES {
        boot(stage, machine).await?;
    }
    stage.narrator.say("VMs boot and register. Kubernetes does not know what or where they are:");
    stage.narrator.table(&node_table(&stage.nodes().list(&ListParams::default()).await?.items));

    let pods = Api::<Pod>::default_namespaced(stage.cluster.client());
    PodBuilder::new(POD).create(&stage.cluster.client()).await?;
    let refusal = stage.until("the scheduler to refuse the pod", async || refusal(pods.get(POD).await?));
    stage.narrator.say(&format!("Pod {POD} is Pending: {}", refusal.await?));
    stage.narrator.pause().await;

    stage.start_kubemoor()?;
    let start = Instant::now();
    let nodes = stage.until("the Nodes to be initialised", async || {
        let nodes = stage.nodes().list(&ListParams::default()).await?.items;
        nodes.iter().try_for_each(ensure_initialised)?;
        Ok(nodes)
    });
    let nodes = nodes.await?;
    stage.narrator.gap();
    stage.narrator.say(&format!("Kubemoor starts. {:.1} s later:", start.elapsed().as_secs_f64()));
    stage.narrator.table(&node_table(&nodes));

    let home = stage.until("the pod to be scheduled", async || {
        pods.get(POD).await?.spec.and_then(|spec| spec.node_name).context("it has no Node")
    });
    stage.narrator.confirm(&format!("Pod {POD} is scheduled on {}.", home.await?));
    Ok(())
}

async fn vm_migrates(stage: &Stage) -> Result<()> {
    let [Machine { vmid, name, host: source, .. }, _, Machine { host: target, .. }] = MACHINES;
    let migrated = stage.cloud.edit(|cloud| cloud.vms.get_mut(&vmid).map(|vm| vm.host = target.into()));
    migrated.with_context(|| format!("there is no VM {vmid}"))?;
    stage.narrator.say(&format!(
        "VM {vmid} moves from {source} to {target}. Kubemoor lists the cloud every {} s in this demo.",
        SYNC_PERIOD.as_secs()
    ));

    let start = Instant::now();
    let node = stage.until("the zone to follow", async || {
        let node = stage.nodes().get(name).await?;
        let zone = topology(&node, Topology::Zone);
        ensure!(zone == Some(target), "it is {zone:?}");
        Ok(node)
    });
    stage.narrator.table(&node_table(&[node.await?]));
    let took = start.elapsed().as_secs_f64();
    let event = stage.event(name, "LabelsUpdated").await?;
    stage.narrator.confirm(&format!("The zone followed in {took:.1} s, and an Event says so:"));
    stage.narrator.hang("  ", Style::Dim, &event);
    Ok(())
}

async fn group_arrives(stage: &Stage) -> Result<()> {
    let [.., Machine { vmid, name, .. }] = MACHINES;
    let tagged = stage.cloud.edit(|cloud| cloud.vms.get_mut(&vmid).map(|vm| vm.tags.push(GROUP.into())));
    tagged.with_context(|| format!("there is no VM {vmid}"))?;
    stage.narrator.say(&format!("VM {vmid} gets the Proxmox tag {GROUP:?}, and this is applied:"));
    stage.narrator.gap();
    for line in group::manifest(GROUP, &GROUP_SPEC).lines() {
        stage.narrator.command(line);
    }
    let client = stage.cluster.client();
    group::apply(&client, GROUP, &GROUP_SPEC).await?;

    let nodes = stage.until("the group to reach its Node", async || {
        let members = group::status(&client, GROUP).await?.members;
        ensure!(members == [name], "its members are {members:?}");
        let nodes = stage.nodes().list(&ListParams::default()).await?.items;
        ensure!(nodes.iter().any(|node| role(node).is_some()), "no Node has the role");
        Ok(nodes)
    });
    stage.narrator.table(&role_table(&nodes.await?));
    stage.narrator.confirm("The running Node has a role, which no kubelet may give itself.");
    Ok(())
}

async fn stranger_joins(stage: &Stage) -> Result<()> {
    let stranger = NodeBuilder::new(STRANGER).uninitialized().provided_node_ip("192.0.2.99");
    stranger.create(&stage.cluster.client()).await?;
    stage.narrator.say(&format!("Node {STRANGER} registers. Its {} condition says:", keys::CONDITION));

    let code = Code::InstanceNotFound.as_str();
    let message = stage.until("the Node to be explained", async || {
        let node = stage.nodes().get(STRANGER).await?;
        let condition = condition(&node).context("it has no condition")?;
        ensure!(condition.reason.as_deref() == Some(code), "its condition is {condition:?}");
        condition.message.clone().context("its condition has no message")
    });
    stage.narrator.gap();
    finding::show(&stage.narrator, code, &message.await?);
    stage.narrator.gap();

    stage.event(STRANGER, code).await?;
    ensure!(!taints(&stage.nodes().get(STRANGER).await?).is_empty(), "the Node has lost its taint");
    stage.narrator.confirm("The Node is kept, still tainted, and an Event says the same.");
    Ok(())
}

/// Creates the VM, and registers its Node as a kubelet would.
async fn boot(stage: &Stage, machine: &Machine) -> Result<()> {
    let vm = Vm::new(machine.name).on(machine.host).ip(machine.ip).size(machine.cores, machine.memory_gib);
    let uuid = vm.hardware.smbios.uuid.clone().context("the VM has no UUID")?;
    stage.cloud.edit(|cloud| cloud.vms.insert(machine.vmid, vm));
    let node = NodeBuilder::new(machine.name).uninitialized().system_uuid(uuid).provided_node_ip(machine.ip);
    node.create(&stage.cluster.client()).await.map(drop)
}

/// The first sentence of the scheduler's complaint, once that is about taints.
fn refusal(pod: Pod) -> Result<String> {
    let conditions = pod.status.and_then(|status| status.conditions).unwrap_or_default();
    let scheduled = conditions.into_iter().find(|condition| condition.type_ == "PodScheduled");
    let message = scheduled.and_then(|condition| condition.message).context("it has said nothing")?;
    ensure!(message.contains("taint"), "it says: {message}");
    Ok(message.split_inclusive(". ").next().unwrap_or(&message).to_owned())
}

fn role(node: &Node) -> Option<&str> {
    node.labels().keys().find_map(|key| key.strip_prefix("node-role.kubernetes.io/"))
}

fn role_table(nodes: &[Node]) -> Table<3> {
    let rows = nodes.iter().map(|node| {
        let taint = taints(node).first().map(|taint| {
            format!("{}={}:{}", taint.key, taint.value.as_deref().unwrap_or_default(), taint.effect)
        });
        [node.metadata.name.as_deref(), role(node), taint.as_deref()]
            .map(|cell| cell.unwrap_or("-").to_owned())
    });
    Table::new(["NODE", "ROLE", "TAINT"], rows)
}

fn node_table(nodes: &[Node]) -> Table<7> {
    let rows = nodes.iter().map(|node| {
        let addresses = node.status.as_ref().and_then(|status| status.addresses.as_deref());
        let internal_ip = addresses.unwrap_or_default().iter().find(|address| address.type_ == "InternalIP");
        [
            node.metadata.name.as_deref(),
            provider_id(node),
            topology(node, Topology::Region),
            topology(node, Topology::Zone),
            topology(node, Topology::InstanceType),
            internal_ip.map(|address| address.address.as_str()),
            taints(node).first().and_then(|taint| taint.key.rsplit('/').next()),
        ]
        .map(|cell| cell.unwrap_or("-").to_owned())
    });
    Table::new(["NODE", "PROVIDER ID", "REGION", "ZONE", "TYPE", "INTERNAL IP", "TAINT"], rows)
}
