//! Services that have every Node behind them, as they do unless a selector says otherwise.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kubemoor_sim::Calls;
use kubemoor_testbed::{ControlPlane, Process};

use super::Args;
use super::cloud::Cloud;
use super::fixture::{Fixture, LEADER_LINE, STEP_TIMEOUT, stop, supervise, until};
use super::report::{Report, Verdict, mebibytes};
use super::spread::Spread;
use crate::output::note;
use crate::service;
use crate::table::Table;

const FEW_SERVICES: usize = 50;
const MANY_SERVICES: usize = 200;
const MEMORY_LIMIT_MIB: f64 = 48.0;
const REST_PERIODS: u64 = 10;
const MOST_CALLS_A_PERIOD: f64 = 20.0;
/// With this period, no listing falls due during a measurement.
const NEVER: &str = "--cloud-sync-period=1h";

struct LargeCluster {
    seconds: f64,
    peak_mib: f64,
    calls_a_period: f64,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    if args.clouds().any(|cloud| cloud == Cloud::Openstack) {
        let mut calls = Vec::new();
        for _ in 0..args.runs {
            calls.push(node_joins_ten_services().await.context("a Node joins ten Services")?.total as f64);
        }
        report.add_verdicts([at_most(
            60.0,
            "calls",
            "OpenStack, a Node joins ten Services",
            &Spread::of(calls),
        )]);
        large_clusters(args, report).await?;
    }
    if args.clouds().any(|cloud| cloud == Cloud::Hcloud) {
        let mut calls = Vec::new();
        for _ in 0..args.runs {
            calls.push(new_balancer().await.context("a new balancer")?.total as f64);
        }
        report.add_verdicts([at_most(
            9.0,
            "calls",
            "Hetzner, a new balancer with 100 targets",
            &Spread::of(calls),
        )]);
    }
    Ok(())
}

fn at_most(limit: f64, unit: &str, case: &str, spread: &Spread) -> Verdict {
    Verdict {
        target: format!("At most {limit} {unit}"),
        case: case.to_owned(),
        measured: format!("{spread:.1}"),
        is_met: spread.most <= limit,
    }
}

async fn large_clusters(args: &Args, report: &mut Report) -> Result<()> {
    let mut rows = Vec::new();
    for (services, limit) in [(FEW_SERVICES, MEMORY_LIMIT_MIB), (MANY_SERVICES, 2.0 * MEMORY_LIMIT_MIB)] {
        let case = format!("OpenStack, {} Nodes behind {services} Services", args.nodes);
        let mut samples = Vec::new();
        for _ in 0..args.runs {
            samples.push(large_cluster(args.nodes, services).await.with_context(|| case.clone())?);
        }
        let spread = |figure: fn(&LargeCluster) -> f64| Spread::of(samples.iter().map(figure));
        let (peak, calls) = (spread(|one| one.peak_mib), spread(|one| one.calls_a_period));
        let seconds = spread(|one| one.seconds);
        rows.push([
            services.to_string(),
            format!("{seconds:.1}"),
            format!("{peak:.1}"),
            format!("{calls:.1}"),
        ]);
        report.add_verdicts(
            (services == FEW_SERVICES).then(|| at_most(MOST_CALLS_A_PERIOD, "calls a period", &case, &calls)),
        );
        report.add_verdicts([Verdict::on_memory_under(limit, case, peak.most)]);
    }
    let title = format!("{} Nodes behind each Service, on OpenStack (runs: {})", args.nodes, args.runs);
    report
        .add_table(&title, &Table::new(["Services", "Time, s", "Peak MiB", "Calls a period at rest"], rows));
    Ok(())
}

async fn create_services(fixture: &Fixture, count: usize) -> Result<Vec<String>> {
    let names: Vec<_> = (1..=count).map(|n| format!("web-{n}")).collect();
    for name in &names {
        service::create(&fixture.cluster.client(), name).await?;
    }
    Ok(names)
}

async fn wait_until_served(
    fixture: &Fixture,
    kubemoor: &Process,
    names: &[String],
    targets: usize,
) -> Result<()> {
    let has_targets = async || {
        let served = fixture.fleet.targets().into_iter().filter(|&count| count == targets).count();
        ensure!(served == names.len(), "{served} balancers have their targets");
        Ok(())
    };
    kubemoor.wait_until("the balancers", STEP_TIMEOUT, has_targets).await?;
    for name in names {
        kubemoor
            .wait_until(name, STEP_TIMEOUT, async || service::address(&fixture.cluster.client(), name).await)
            .await?;
    }
    Ok(())
}

/// One process builds everything from nothing. A second one finds it there, and rests with a short period.
async fn large_cluster(nodes: u16, services: usize) -> Result<LargeCluster> {
    let fixture = Fixture::start(ControlPlane::builder(), Cloud::Openstack, nodes).await?.with_ready_nodes();
    fixture.fleet.allow_balancers();
    fixture.create_nodes().await?;
    let names = create_services(&fixture, services).await?;

    let (start, first) = (Instant::now(), fixture.spawn(fixture.kubemoor()?)?);
    wait_until_served(&fixture, &first, &names, nodes.into()).await?;
    let seconds = start.elapsed().as_secs_f64();
    fixture.wait_until_idle(&first, LEADER_LINE).await?;
    let first_peak = mebibytes(first.peak_memory()?);
    stop(&first).await?;

    // The period must leave the simulator time to answer.
    let period = format!("{}s", services / 25);
    let second = fixture.spawn(fixture.kubemoor()?.flag("--cloud-sync-period", period))?;
    let after_periods = async |count| {
        let listings = fixture.fleet.listings() + count;
        supervise(&second, until(|| fixture.fleet.listings() >= listings))
            .await
            .map(|()| fixture.fleet.calls())
    };
    let before = after_periods(3).await?;
    let after = after_periods(REST_PERIODS).await?;
    ensure!(after.writes == before.writes, "it writes at rest");
    let second_peak = mebibytes(second.peak_memory()?);
    let calls = since(&before, &after);
    note(format!(
        "{services} Services: {seconds:.1} s, {first_peak:.1} and {second_peak:.1} MiB, at rest {:?}",
        calls.by_route
    ));
    let calls_a_period = calls.total as f64 / REST_PERIODS as f64;
    Ok(LargeCluster { seconds, peak_mib: first_peak.max(second_peak), calls_a_period })
}

fn since(before: &Calls, after: &Calls) -> Calls {
    let mut calls =
        Calls { total: after.total - before.total, writes: after.writes - before.writes, ..after.clone() };
    calls.by_route.retain(|route, count| {
        *count -= before.to(route);
        *count > 0
    });
    calls
}

/// As in the race against the Go controller.
async fn node_joins_ten_services() -> Result<Calls> {
    const NODES: u16 = 20;
    let fixture = Fixture::start(ControlPlane::builder(), Cloud::Openstack, NODES).await?.with_ready_nodes();
    fixture.fleet.allow_balancers();
    let (restore_last, client) = (fixture.fleet.withhold_last()?, fixture.cluster.client());
    let (last, others) = fixture.fleet.nodes.split_last().context("there is no Node")?;
    for node in others {
        node.create(&client).await?;
    }
    let names = create_services(&fixture, 10).await?;
    fixture.settle(&names).await?;
    let kubemoor = fixture.spawn(fixture.kubemoor()?)?;
    fixture.wait_until_quiet(&kubemoor, LEADER_LINE).await?;

    restore_last();
    fixture.fleet.set_change_time(Duration::from_millis(500));
    let (before, start) = (fixture.fleet.calls(), Instant::now());
    last.create(&client).await?;
    wait_until_served(&fixture, &kubemoor, &names, NODES.into()).await?;
    let time = start.elapsed();
    fixture.wait_until_quiet(&kubemoor, LEADER_LINE).await?;
    let calls = since(&before, &fixture.fleet.calls());
    note(format!("OpenStack, a Node joins: {time:.2?} and {:?}", calls.by_route));
    Ok(calls)
}

async fn new_balancer() -> Result<Calls> {
    const NODES: u16 = 100;
    let fixture = Fixture::start(ControlPlane::builder(), Cloud::Hcloud, NODES).await?.with_ready_nodes();
    fixture.create_nodes().await?;
    fixture.fleet.set_change_time(Duration::from_millis(500));
    let kubemoor = fixture.spawn(fixture.kubemoor()?.arg(NEVER).env("HCLOUD_LOAD_BALANCERS_TYPE", "lb31"))?;
    fixture.wait_until_idle(&kubemoor, LEADER_LINE).await?;
    let before = fixture.fleet.calls();
    let names = create_services(&fixture, 1).await?;
    wait_until_served(&fixture, &kubemoor, &names, NODES.into()).await?;
    fixture.wait_until_quiet(&kubemoor, LEADER_LINE).await?;
    let calls = since(&before, &fixture.fleet.calls());
    note(format!("Hetzner, a new balancer: {:?}", calls.by_route));
    Ok(calls)
}
