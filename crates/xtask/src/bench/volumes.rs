//! The CSI driver: what creating and attaching cost, and the node plugin's memory.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use kubemoor_csi::proto::controller_client::ControllerClient;
use kubemoor_csi::proto::node_client::NodeClient;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::volume_capability::{AccessMode, AccessType, MountVolume};
use kubemoor_csi::proto::*;
use kubemoor_proxmox::volumes::{REGION_KEY, ZONE_KEY};
use kubemoor_sim::proxmox::{Acl, Cluster, Version};
use kubemoor_sim::{Options, ProxmoxSim};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{ControlPlane, Process, Program, rbac};
use tonic::transport::{Channel, Endpoint};

use super::Args;
use super::cloud::LATENCY;
use super::report::{Report, Verdict, mebibytes};
use super::rig::STEP_TIMEOUT;
use super::spread::Spread;
use crate::cargo;
use crate::output::note;
use crate::table::Table;

const VMS: u16 = 30;
const VOLUMES: usize = 20;
/// Half of what the Go driver's source shows at the least.
const CALLS_AN_ATTACH: f64 = 6.0;
const NODE_PLUGIN_MIB: f64 = 10.0;
/// The first two are on `pve-1`.
const NODES: [(&str, u32); 2] = [("node-1", 100), ("node-4", 103)];
const CASES: [&str; 4] = [
    "The first attach after a start",
    "A later attach",
    "Twenty creates at once",
    "Twenty attaches to one VM at once",
];

/// Seconds, and Proxmox calls a volume.
type Cost = (f64, f64);

struct Run {
    costs: [Cost; 4],
    node_plugin_mib: f64,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let mut runs = Vec::new();
    for run in 1..=args.runs {
        note(format!("Volumes, run {run}"));
        runs.push(one_run().await?);
    }
    let calls = |case: usize| Spread::of(runs.iter().map(|run| run.costs[case].1)).most;
    let rows = CASES.iter().enumerate().map(|(case, name)| {
        let time = Spread::of(runs.iter().map(|run| run.costs[case].0));
        [(*name).to_owned(), time.to_string(), format!("{:.2}", calls(case))]
    });
    report.add_table(
        &format!("Volumes, among {VMS} VMs"),
        &Table::new(["Case", "Time, s", "Calls a volume"], rows),
    );
    report.add_verdicts([1, 3].map(|case| Verdict {
        target: format!("At most {CALLS_AN_ATTACH} calls an attach"),
        case: CASES[case].to_owned(),
        measured: format!("{:.2}", calls(case)),
        is_met: calls(case) <= CALLS_AN_ATTACH,
    }));
    let memory = Spread::of(runs.iter().map(|run| run.node_plugin_mib)).most;
    report.add_verdicts([Verdict {
        target: format!("Under {NODE_PLUGIN_MIB} MiB"),
        case: "CSI node plugin, at rest".to_owned(),
        measured: format!("{memory:.1} MiB"),
        is_met: memory < NODE_PLUGIN_MIB,
    }]);
    Ok(())
}

async fn one_run() -> Result<Run> {
    let (cluster, mut pve) = (ControlPlane::start().await?, Cluster::seeded(Version::Pve9, VMS));
    pve.set_acl(Acl::csi());
    for (name, vmid) in NODES {
        let uuid = pve.vm(vmid).hardware.smbios.uuid.clone().context("a VM has no UUID")?;
        let node = NodeBuilder::new(name).system_uuid(uuid).provider_id(format!("proxmox://lab/{vmid}"));
        node.label(REGION_KEY, "lab").label(ZONE_KEY, "pve-1").create(&cluster.client()).await?;
    }
    let sim = ProxmoxSim::start_with(pve, Options { latency: LATENCY, ..Options::default() }).await?;
    let config = cluster.dir().write("config.yaml", sim.cloud_config())?;
    let (_controller, channel) =
        plugin(&cluster, "controller", &format!("--cloud-config={}", config.display())).await?;
    let client = ControllerClient::new(channel);
    let [(alone, _), (crowded, _)] = NODES;

    let singles = [create(&client, VOLUMES).await?, create(&client, VOLUMES + 1).await?];
    let (first, _) = cost(&sim, singles[..1].iter().map(|volume| attach(&client, volume, alone))).await?;
    let (later, _) = cost(&sim, singles[1..].iter().map(|volume| attach(&client, volume, alone))).await?;
    let (creates, volumes) = cost(&sim, (0..VOLUMES).map(|number| create(&client, number))).await?;
    let (attaches, slots) = cost(&sim, volumes.iter().map(|volume| attach(&client, volume, crowded))).await?;
    let plugged = sim.read(|pve| pve.vms.values().map(|vm| vm.plugged().len()).sum::<usize>());
    ensure!(
        BTreeSet::from_iter(slots).len() == VOLUMES && plugged == VOLUMES + 2,
        "the attaches shared slots"
    );

    let (node_plugin, channel) = plugin(&cluster, "node", &format!("--node-id={alone}")).await?;
    NodeClient::new(channel).node_get_info(NodeGetInfoRequest {}).await?;
    Ok(Run {
        costs: [first, later, creates, attaches],
        node_plugin_mib: mebibytes(node_plugin.peak_memory()?),
    })
}

async fn plugin(cluster: &ControlPlane, name: &str, flag: &str) -> Result<(Process, Channel)> {
    let user = cluster.user(name, rbac::proxmox_csi_controller()).await?;
    let address = format!("unix://{}", cluster.dir().path().join(format!("{name}.sock")).display());
    let program = Program::new(cargo::built("release", "kubemoor")?).args(["csi", name, flag]);
    let program = program.flag("--csi-address", &address).flag("--kubeconfig", user.kubeconfig());
    let process = program.spawn(cluster.dir().path().join(format!("{name}.log")))?;
    let endpoint = Endpoint::from_shared(address)?.timeout(STEP_TIMEOUT);
    let channel =
        process.wait_until("its socket", STEP_TIMEOUT, async || Ok(endpoint.connect().await?)).await?;
    Ok((process, channel))
}

/// Makes the calls at once.
async fn cost<T>(
    sim: &ProxmoxSim,
    calls: impl Iterator<Item: Future<Output = Result<T>>>,
) -> Result<(Cost, Vec<T>)> {
    sim.reset_calls();
    let began = Instant::now();
    let answers = try_join_all(calls).await?;
    Ok(((began.elapsed().as_secs_f64(), sim.calls().total as f64 / answers.len() as f64), answers))
}

fn capability() -> VolumeCapability {
    VolumeCapability {
        access_type: Some(AccessType::Mount(MountVolume::default())),
        access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
    }
}

async fn create(client: &ControllerClient<Channel>, number: usize) -> Result<Volume> {
    let segments =
        [(REGION_KEY, "lab"), (ZONE_KEY, "pve-1")].map(|(key, value)| (key.to_owned(), value.to_owned()));
    let requisite = vec![Topology { segments: segments.into() }];
    let request = CreateVolumeRequest {
        name: format!("pvc-{number}"),
        capacity_range: Some(CapacityRange { required_bytes: 1 << 30, limit_bytes: 0 }),
        volume_capabilities: vec![capability()],
        parameters: [("storage".to_owned(), "local-lvm".to_owned())].into(),
        accessibility_requirements: Some(TopologyRequirement { requisite, preferred: Vec::new() }),
        ..Default::default()
    };
    client.clone().create_volume(request).await?.into_inner().volume.context("the answer has no volume")
}

/// Returns the slot.
async fn attach(client: &ControllerClient<Channel>, volume: &Volume, node: &str) -> Result<String> {
    let request = ControllerPublishVolumeRequest {
        volume_id: volume.volume_id.clone(),
        node_id: node.to_owned(),
        volume_capability: Some(capability()),
        volume_context: volume.volume_context.clone(),
        ..Default::default()
    };
    let mut context = client.clone().controller_publish_volume(request).await?.into_inner().publish_context;
    context.remove("lun").context("the answer has no slot")
}
