//! A large cluster, and one of a tenth of its size. Each Service selects a pool of ten Nodes, so the work
//! is ten times as much too.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kubemoor_testbed::ControlPlane;

use super::Args;
use super::cloud::Cloud;
use super::fixture::{Fixture, KUBELET_CONCURRENCY, LEADER_LINE, STEP_TIMEOUT, supervise, until};
use super::observer::Labelled;
use super::report::{Report, Verdict, mebibytes};
use super::spread::Spread;
use crate::output::note;
use crate::service;
use crate::table::Table;

const POOL: usize = 10;
const GROWTH: u16 = 10;
const MEMORY_LIMIT_MIB: f64 = 64.0;

struct Sample {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

struct Series {
    cloud: Cloud,
    nodes: u16,
    samples: Vec<Sample>,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let small = (args.nodes / 20).max(1) * POOL as u16;
    let mut rows = Vec::new();
    for cloud in args.clouds() {
        let mut pair = [small, small * GROWTH].map(|nodes| Series { cloud, nodes, samples: Vec::new() });
        for _ in 0..args.runs {
            for Series { nodes, samples, .. } in &mut pair {
                samples.push(run(cloud, *nodes).await.with_context(|| format!("{cloud}, {nodes} Nodes"))?);
            }
        }
        rows.extend(pair.iter().map(Series::row));
        report.add_verdicts(verdicts(&pair));
    }
    let heading = ["Cloud", "Nodes", "Services", "Time, s", "CPU, s", "Peak MiB"];
    report.add_table(
        &format!("A large cluster from nothing (runs: {})", args.runs),
        &Table::new(heading, rows),
    );
    Ok(())
}

fn services(cloud: Cloud, nodes: u16) -> usize {
    if cloud.has_balancers() { usize::from(nodes) / POOL } else { 0 }
}

/// Timed from the start of the process until every Node is initialised and every balancer has its targets.
async fn run(cloud: Cloud, nodes: u16) -> Result<Sample> {
    let mut fixture = Fixture::start(ControlPlane::builder(), cloud, nodes).await?.with_ready_nodes();
    fixture.fleet.edit_nodes(|index, node| node.label("pool", (index / POOL).to_string()));
    fixture.fleet.allow_balancers();
    fixture.fleet.lift_rate_limit();
    fixture.create_nodes().await?;
    let (client, services) = (fixture.cluster.client(), services(cloud, nodes));
    let name = |pool| format!("web-{pool}");
    let create = async |pool| service::create_for(&client, &name(pool), Some(&format!("pool={pool}"))).await;
    stream::iter(0..services).map(create).buffer_unordered(KUBELET_CONCURRENCY).try_collect::<()>().await?;

    let initialised = Labelled::initialised(client.clone()).await?;
    let start = Instant::now();
    let kubemoor = fixture.spawn(fixture.kubemoor()?)?;
    supervise(&kubemoor, initialised.finish(nodes.into())).await?;
    let is_served = async || {
        let served = fixture.fleet.targets().into_iter().filter(|&targets| targets == POOL).count();
        ensure!(served == services, "{served} balancers have their targets");
        Ok(())
    };
    kubemoor.wait_until("the balancers", STEP_TIMEOUT, is_served).await?;
    let seconds = start.elapsed().as_secs_f64();
    for name in (0..services).map(name) {
        kubemoor.wait_until(&name, STEP_TIMEOUT, async || service::address(&client, &name).await).await?;
    }
    let cpu_seconds = kubemoor.cpu_time()?.as_secs_f64();
    // The peak may come later, when a new listing stands beside the last.
    let listings = fixture.fleet.listings();
    supervise(&kubemoor, until(|| fixture.fleet.listings() > listings)).await?;
    fixture.wait_until_idle(&kubemoor, LEADER_LINE).await?;
    let peak_mib = mebibytes(kubemoor.peak_memory()?);
    let calls = fixture.fleet.calls().by_route;
    note(format!(
        "{cloud}, {nodes} Nodes and {services} Services: {seconds:.1} s, {cpu_seconds:.1} s of CPU, {peak_mib:.1} MiB, {calls:?}"
    ));
    Ok(Sample { seconds, cpu_seconds, peak_mib })
}

impl Series {
    fn spread(&self, figure: fn(&Sample) -> f64) -> Spread {
        Spread::of(self.samples.iter().map(figure))
    }

    fn row(&self) -> [String; 6] {
        [
            self.cloud.to_string(),
            self.nodes.to_string(),
            services(self.cloud, self.nodes).to_string(),
            format!("{:.1}", self.spread(|sample| sample.seconds)),
            format!("{:.1}", self.spread(|sample| sample.cpu_seconds)),
            format!("{:.1}", self.spread(|sample| sample.peak_mib)),
        ]
    }
}

fn verdicts([small, large]: &[Series; 2]) -> [Verdict; 3] {
    let case = format!("{}, {} Nodes", large.cloud, large.nodes);
    let growth = |what: &str, figure| {
        let growth = large.spread(figure).median / small.spread(figure).median;
        Verdict {
            target: format!("At most {GROWTH} times the {what} of a tenth"),
            case: case.clone(),
            measured: format!("{growth:.1} times"),
            is_met: growth <= f64::from(GROWTH),
        }
    };
    [
        growth("time", |sample| sample.seconds),
        growth("memory", |sample| sample.peak_mib),
        Verdict::on_memory_under(MEMORY_LIMIT_MIB, case.clone(), large.spread(|sample| sample.peak_mib).most),
    ]
}
