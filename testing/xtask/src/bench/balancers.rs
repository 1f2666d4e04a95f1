//! The scenario of 100 servers, ten load balancers and routes on Hetzner: one Node joins, and then all rests.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use kubemoor_sim::hetzner::{LoadBalancer, NETWORK_ID, Project, Route, Target};
use kubemoor_sim::{Calls, HetznerSim};
use kubemoor_testbed::{ControlPlane, Process};
use serde_json::json;

use super::Args;
use super::cloud::Cloud;
use super::fixture::{Fixture, LEADER_LINE, STEP_TIMEOUT, stop, supervise, until};
use super::report::{Report, Verdict};
use super::spread::Spread;
use crate::output::note;
use crate::service;
use crate::table::Table;

const SERVERS: u16 = 100;
const SERVICES: u64 = 10;
/// How long the cloud takes to add a target.
const ACTION_TIME: Duration = Duration::from_millis(500);
/// Enough for the slowest cache to expire twice.
const REST_PERIODS: u64 = 40;
const REST_PERIOD: Duration = Duration::from_millis(500);
/// At the default `--cloud-sync-period`.
const PERIODS_AN_HOUR: f64 = 120.0;
const HOURLY_BUDGET: f64 = 3600.0;

struct Join {
    /// From the Node's creation until it is a target of all, less the cloud's own time.
    delay: Duration,
    calls: Calls,
}

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    if args.clouds().all(|cloud| cloud != Cloud::Hcloud) {
        return Ok(());
    }
    let (mut joins, mut rest) = (Vec::new(), Calls::default());
    for run in 1..=args.runs {
        let fixture =
            Fixture::start(ControlPlane::builder(), Cloud::Hcloud, SERVERS).await?.with_ready_nodes();
        let join = join(&fixture).await.context("a Node joins ten load balancers")?;
        note(format!("Hetzner, a Node joins: {:.2?} and {:?}", join.delay, join.calls.by_route));
        joins.push(join);
        if run == args.runs {
            rest = calls_at_rest(&fixture).await.context("load balancers at rest")?;
            note(format!("Hetzner, load balancers at rest: {:?}", rest.by_route));
        }
    }

    let spread = |figure: fn(&Join) -> f64| Spread::of(joins.iter().map(figure));
    let (delay, calls) = (spread(|join| join.delay.as_secs_f64()), spread(|join| join.calls.total as f64));
    let writes = spread(|join| join.calls.writes as f64);
    let share = 100.0 * rest.total as f64 / REST_PERIODS as f64 * PERIODS_AN_HOUR / HOURLY_BUDGET;
    let range = |spread: &Spread| format!("{} ({}–{})", spread.median, spread.least, spread.most);
    let heading = ["Join, s", "Calls", "Writes", "Hourly budget at rest", "Writes at rest"];
    let row =
        [delay.to_string(), range(&calls), range(&writes), format!("{share:.1}%"), rest.writes.to_string()];
    report.add_table("100 servers, ten load balancers and routes on Hetzner", &Table::new(heading, [row]));

    let is_one_each = writes.least == SERVICES as f64 && writes.most == SERVICES as f64;
    let verdicts = [
        (
            "Within 1 s of the cloud's own time",
            "a Node joins",
            format!("{:.2} s", delay.most),
            delay.most <= 1.0,
        ),
        (
            "Ten writes and at most 30 calls",
            "a Node joins",
            format!("{} writes, {} calls", writes.most, calls.most),
            is_one_each && calls.most <= 30.0,
        ),
        ("At most 15% of the budget", "balancers at rest", format!("{share:.1}%"), share <= 15.0),
        ("No cloud writes", "balancers at rest", rest.writes.to_string(), rest.writes == 0),
    ];
    report.add_verdicts(verdicts.map(|(target, case, measured, is_met)| Verdict {
        target: target.to_owned(),
        case: format!("Hetzner, {case}"),
        measured,
        is_met,
    }));
    Ok(())
}

fn service_names() -> impl Iterator<Item = String> {
    (1..=SERVICES).map(|n| format!("web-{n}"))
}

fn pod_cidr(index: usize) -> String {
    format!("10.244.{index}.0/24")
}

fn edit<T>(sim: &HetznerSim, change: impl FnOnce(&mut Project) -> T) -> T {
    sim.edit(|hetzner| change(hetzner.project()))
}

fn start(fixture: &Fixture, period: Duration) -> Result<Process> {
    let program = fixture.kubemoor()?.args(["--cluster-cidr=10.244.0.0/16"]);
    fixture.spawn(program.flag("--cloud-sync-period", format!("{period:?}")))
}

async fn join(fixture: &Fixture) -> Result<Join> {
    let (sim, client) = (fixture.fleet.hetzner()?, fixture.cluster.client());
    let restore_last = fixture.fleet.withhold_last()?;
    let (last_node, others) = fixture.fleet.nodes.split_last().context("there is no Node")?;
    for (index, node) in others.iter().enumerate() {
        node.clone().pod_cidr(pod_cidr(index)).create(&client).await?;
    }
    let mut uids = Vec::new();
    for name in service_names() {
        service::create(&client, &name).await?;
        let created = Api::<Service>::default_namespaced(client.clone()).get(&name).await?;
        uids.push(created.uid().context("a Service has no UID")?);
    }
    edit(sim, |project| serve_all(project, &uids));
    // No listing falls due, so any call is the join's.
    let kubemoor = start(fixture, Duration::from_secs(3600))?;
    for name in service_names() {
        kubemoor
            .wait_until("the Services", STEP_TIMEOUT, async || service::address(&client, &name).await)
            .await?;
    }
    fixture.wait_until_idle(&kubemoor, LEADER_LINE).await?;

    restore_last();
    fixture.fleet.set_change_time(ACTION_TIME);
    sim.reset_calls();
    let began = Instant::now();
    let last_name = last_node.create(&client).await?.name_any();
    let is_target = || fixture.fleet.targets().iter().all(|&targets| targets == usize::from(SERVERS));
    supervise(&kubemoor, until(is_target)).await?;
    let delay = began.elapsed().saturating_sub(ACTION_TIME);
    fixture.wait_until_idle(&kubemoor, LEADER_LINE).await?;
    let calls = sim.calls();

    // Its route is no part of the join that is measured, but it is of the rest.
    let cidr = pod_cidr(others.len());
    let patch = Patch::Merge(json!({"spec": {"podCIDR": cidr, "podCIDRs": [cidr]}}));
    Api::<Node>::all(client).patch(&last_name, &PatchParams::default(), &patch).await?;
    let is_routed =
        |project: &mut Project| project.networks.values().any(|one| one.routes.len() == usize::from(SERVERS));
    supervise(&kubemoor, until(|| edit(sim, is_routed))).await?;
    stop(&kubemoor).await?;
    Ok(Join { delay, calls })
}

/// Balancers and routes for the servers that exist, as the Go controller left them.
fn serve_all(project: &mut Project, service_uids: &[String]) {
    let targets: Vec<_> = project.servers.keys().map(|&id| Target::server(id)).collect();
    for uid in service_uids {
        project.add_load_balancer(LoadBalancer {
            targets: targets.clone(),
            ..LoadBalancer::of_go_controller(uid).of_type("lb31")
        });
    }
    let hops = project.servers.values().flat_map(|server| &server.private_nets);
    let routes = hops.enumerate().map(|(index, net)| Route::new(&pod_cidr(index), &net.ip)).collect();
    project.networks.entry(NETWORK_ID).and_modify(|network| network.routes = routes);
}

async fn calls_at_rest(fixture: &Fixture) -> Result<Calls> {
    let (sim, kubemoor) = (fixture.fleet.hetzner()?, start(fixture, REST_PERIOD)?);
    for periods in [4, REST_PERIODS] {
        sim.reset_calls();
        supervise(&kubemoor, until(|| fixture.fleet.listings() >= periods)).await?;
    }
    Ok(sim.calls())
}
