//! The CSI driver: what creating and attaching cost, and the node plugin's memory.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kubemoor_csi::proto::NodeGetInfoRequest;
use kubemoor_csi::proto::node_client::NodeClient;
use kubemoor_sim::ProxmoxSim;

use super::Args;
use super::driver::{NODES, Site, VMS, VOLUMES, attach, create};
use super::report::{Report, Verdict, mebibytes};
use super::spread::Spread;
use crate::output::note;
use crate::table::Table;

/// Half of what the Go driver's source shows at the least.
const CALLS_AN_ATTACH: f64 = 6.0;
const NODE_PLUGIN_MIB: f64 = 10.0;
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
    report.add_verdicts([Verdict::on_memory_under(
        NODE_PLUGIN_MIB,
        "CSI node plugin, at rest".to_owned(),
        memory,
    )]);
    Ok(())
}

async fn one_run() -> Result<Run> {
    let site = Site::start().await?;
    let (_controller, client) = site.controller(site.kubemoor("controller").await?).await?;
    let (sim, [(alone, _), (crowded, _), ..]) = (&site.sim, NODES);

    let singles = [create(&client, VOLUMES).await?, create(&client, VOLUMES + 1).await?];
    let (first, _) = cost(sim, singles[..1].iter().map(|volume| attach(&client, volume, alone))).await?;
    let (later, _) = cost(sim, singles[1..].iter().map(|volume| attach(&client, volume, alone))).await?;
    let (creates, volumes) = cost(sim, (0..VOLUMES).map(|number| create(&client, number))).await?;
    let (attaches, slots) = cost(sim, volumes.iter().map(|volume| attach(&client, volume, crowded))).await?;
    ensure!(
        BTreeSet::from_iter(slots).len() == VOLUMES && site.plugged() == VOLUMES + 2,
        "the attaches shared slots"
    );

    let (node_plugin, channel) =
        site.serve("node", site.kubemoor("node").await?.flag("--node-id", alone)).await?;
    NodeClient::new(channel).node_get_info(NodeGetInfoRequest {}).await?;
    Ok(Run {
        costs: [first, later, creates, attaches],
        node_plugin_mib: mebibytes(node_plugin.peak_memory()?),
    })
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
