//! The CSI driver: what creating and attaching cost, and the node plugin's memory.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use kubemoor_csi::proto::NodeGetInfoRequest;
use kubemoor_csi::proto::node_client::NodeClient;
use kubemoor_sim::ProxmoxSim;

use super::Args;
use super::driver::{Environment, NODES, SHARED, VOLUMES};
use super::report::{Report, Verdict, mebibytes};
use super::spread::Spread;
use crate::output::note;
use crate::sidecars;
use crate::table::Table;

const SIZES: [u16; 2] = [30, 300];
/// Besides the reading of every VM. Half of what the Go driver's source shows at the least.
const CALLS_AN_ATTACH: f64 = 6.0;
const NODE_PLUGIN_MIB: f64 = 4.0;
/// Each with how many readings of every VM a volume may cost, if it has a target.
const CASES: [(&str, Option<f64>); 3] = [
    ("One attach", Some(1.0)),
    ("Twenty creates at once", None),
    // One that begins during a reading must wait for the next.
    ("Twenty attaches to one VM at once", Some(3.0 / VOLUMES as f64)),
];

/// Seconds, and Proxmox calls a volume.
type Cost = (f64, f64);

struct Run {
    costs: [Cost; 3],
    node_plugin_mib: f64,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let (mut rows, mut memory) = (Vec::new(), Vec::new());
    for vms in SIZES {
        let mut runs = Vec::new();
        for run in 1..=args.runs {
            note(format!("Volumes among {vms} VMs, run {run}"));
            runs.push(one_run(vms).await?);
        }
        for (case, (name, readings)) in CASES.into_iter().enumerate() {
            let time = Spread::of(runs.iter().map(|run| run.costs[case].0));
            let calls = Spread::of(runs.iter().map(|run| run.costs[case].1)).most;
            rows.push([name.to_owned(), vms.to_string(), time.to_string(), format!("{calls:.2}")]);
            report.add_verdicts(readings.map(|share| share * f64::from(vms) + CALLS_AN_ATTACH).map(|most| {
                Verdict {
                    target: format!("At most {most:.1} calls an attach"),
                    case: format!("{name}, among {vms} VMs"),
                    measured: format!("{calls:.2}"),
                    is_met: calls <= most,
                }
            }));
        }
        memory.extend(runs.iter().map(|run| run.node_plugin_mib));
    }
    report.add_table(
        "Volumes on shared storage",
        &Table::new(["Case", "VMs", "Time, s", "Calls a volume"], rows),
    );
    let case = "CSI node plugin, private memory at rest".to_owned();
    report.add_verdicts([Verdict::on_memory_under(NODE_PLUGIN_MIB, case, Spread::of(memory).most)]);
    Ok(())
}

async fn one_run(vms: u16) -> Result<Run> {
    let environment = Environment::start(vms).await?;
    let url = environment.cluster.url();
    let (_controller, client) =
        environment.controller(environment.kubemoor("controller", &url).await?).await?;
    let (sim, [(alone, _), (crowded, _), ..]) = (&environment.sim, NODES);

    let single = environment.provision(&client, SHARED, VOLUMES).await?;
    let (one, _) = cost(sim, [client.attach(&single, alone)]).await?;
    let (creates, volumes) =
        cost(sim, (0..VOLUMES).map(|number| environment.provision(&client, SHARED, number))).await?;
    let (attaches, slots) = cost(sim, volumes.iter().map(|volume| client.attach(volume, crowded))).await?;
    ensure!(
        BTreeSet::from_iter(slots).len() == VOLUMES && environment.plugged() == VOLUMES + 1,
        "the attaches shared slots"
    );

    let program = environment.kubemoor("node", &url).await?.flag("--node-id", alone);
    let (node_plugin, channel) = sidecars::serve(environment.cluster.dir().path(), "node", program).await?;
    NodeClient::new(channel).node_get_info(NodeGetInfoRequest {}).await?;
    Ok(Run { costs: [one, creates, attaches], node_plugin_mib: mebibytes(node_plugin.private_memory()?) })
}

/// Makes the calls at once.
async fn cost<T>(
    sim: &ProxmoxSim,
    calls: impl IntoIterator<Item: Future<Output = Result<T>>>,
) -> Result<(Cost, Vec<T>)> {
    sim.reset_calls();
    let began = Instant::now();
    let answers = try_join_all(calls).await?;
    Ok(((began.elapsed().as_secs_f64(), sim.calls().total as f64 / answers.len() as f64), answers))
}
