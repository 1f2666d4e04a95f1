//! One Node joins ten Services.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kubemoor_testbed::ControlPlane;

use super::entrant::{Course, Entrant, Track};
use super::standings::{Measure, Standings};
use crate::bench::Args;
use crate::bench::fixture::{Fixture, supervise, until};
use crate::output::note;
use crate::service;

const TIME: Measure =
    Measure { name: "A Node joins ten Services, s", digits: 2, limit: Some(0.2), tuned_limit: None };
const CALLS: Measure =
    Measure { name: "Cloud calls meanwhile", digits: 0, limit: Some(0.2), tuned_limit: None };
/// Hetzner's smallest balancer holds 25.
const NODES: u16 = 20;
const SERVICES: usize = 10;
/// How long the cloud takes over one change to a balancer.
const CHANGE_TIME: Duration = Duration::from_millis(500);

struct Sample {
    time: Duration,
    calls: u64,
}

pub async fn measure(args: &Args, standings: &mut Standings) -> Result<()> {
    for course in args.courses().filter(|course| course.cloud.has_balancers()) {
        let mut samples = Vec::new();
        for entrant in Entrant::turns(args.runs) {
            let sample = run(course, entrant).await;
            samples.push((
                entrant,
                sample.with_context(|| format!("{}, a Node joins: {entrant}", course.cloud))?,
            ));
        }
        standings.add(TIME, &course.cloud.to_string(), &samples, |sample| sample.time.as_secs_f64());
        standings.add(CALLS, &course.cloud.to_string(), &samples, |sample| sample.calls as f64);
    }
    Ok(())
}

async fn run(course: Course<'_>, entrant: Entrant) -> Result<Sample> {
    let fixture = Fixture::start(ControlPlane::builder(), course.cloud, NODES).await?.with_ready_nodes();
    let track = Track::new(course, fixture).await?;
    let (fixture, client) = (&track.fixture, track.fixture.cluster.client());
    fixture.fleet.allow_balancers();
    let restore_last = fixture.fleet.withhold_last()?;
    let (last, others) = fixture.fleet.nodes.split_last().context("there is no Node")?;
    for node in others {
        node.create(&client).await?;
    }
    let services: Vec<_> = (1..=SERVICES).map(|n| format!("web-{n}")).collect();
    for name in &services {
        service::create(&client, name).await?;
    }
    // A peer would take minutes to make the balancers.
    fixture.settle(&services).await?;
    let process = fixture.spawn(track.program(entrant, &fixture.fleet)?)?;
    fixture.wait_until_quiet(&process, entrant.ready_line()).await?;
    ensure!(fixture.fleet.targets() == [others.len(); SERVICES], "it has changed the targets");

    restore_last();
    fixture.fleet.set_change_time(CHANGE_TIME);
    let (before, start) = (fixture.fleet.calls(), Instant::now());
    last.create(&client).await?;
    supervise(&process, until(|| fixture.fleet.targets() == [usize::from(NODES); SERVICES])).await?;
    let time = start.elapsed();
    fixture.wait_until_quiet(&process, entrant.ready_line()).await?;

    let after = fixture.fleet.calls();
    let routes = after.by_route.iter().map(|(route, count)| (route, count - before.to(route)));
    let routes: Vec<_> = routes.filter(|(_, count)| *count > 0).collect();
    note(format!("{}, a Node joins: {entrant} took {time:.2?} and {routes:?}", course.cloud));
    Ok(Sample { time, calls: after.total - before.total })
}
