//! CPU and cloud calls at rest.
//!
//! The peers' slowest loop takes five minutes, so all runs of a figure are measured at once. The entrants
//! share a cluster and its heartbeats; each has its own Lease and its own copy of the cloud.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use kubemoor_testbed::fixtures::{self, Ready};
use kubemoor_testbed::{ControlPlane, Process};
use tokio::time::{interval, sleep};

use super::entrant::{Course, Entrant, Track};
use super::standings::{Measure, Standings};
use crate::bench::Args;
use crate::bench::cloud::Cloud;
use crate::bench::fixture::{Fixture, KUBELET_CONCURRENCY, supervise_for};
use crate::bench::fleet::Fleet;
use crate::output::note;

/// The default `--node-status-update-frequency`.
const WINDOW: Duration = Duration::from_secs(300);
/// How many of Kubemoor's periods that is.
const PERIODS: u32 = 10;
/// Kubemoor's listings that count as its start.
const WARM_UP: u32 = 2;
/// What a peer logs at the end of each round of that loop.
const ROUND_LINE: &str = "nodes status took";
/// Five times as often as a kubelet by default.
const HEARTBEAT_PERIOD: Duration = Duration::from_secs(60);
/// Some of Kubemoor's caches last for over an hour, and would cost nothing in a window. So where calls
/// are counted, its periods are this many times shorter.
const HASTE: u32 = 60;
const SMALL_CLUSTER: u16 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    Cpu,
    Calls { not_ready: usize },
}

struct Arena<'a> {
    case: Case,
    cloud: Cloud,
    track: Track<'a>,
    names: Vec<String>,
}

struct Runner {
    entrant: Entrant,
    /// How many times faster than by default it works.
    haste: u32,
    process: Process,
    fleet: Fleet,
}

/// Each for an hour.
struct Sample {
    cpu_seconds: f64,
    calls: f64,
}

pub async fn measure(args: &Args, standings: &mut Standings) -> Result<()> {
    measure_together(&[Case::Cpu], args, standings).await?;
    measure_together(&[Case::Calls { not_ready: 3 }, Case::Calls { not_ready: 0 }], args, standings).await
}

async fn measure_together(cases: &[Case], args: &Args, standings: &mut Standings) -> Result<()> {
    let mut arenas = Vec::new();
    for &case in cases {
        for course in args.courses() {
            arenas.push(Arena::prepare(case, course, args.nodes).await?);
        }
    }
    note(format!("At rest: measuring {} clusters, for two of the peers' rounds", arenas.len()));
    let results = try_join_all(arenas.iter().map(|arena| arena.run(args.runs))).await?;
    for (Arena { case, cloud, .. }, samples) in arenas.iter().zip(results) {
        let figure = |sample: &Sample| if *case == Case::Cpu { sample.cpu_seconds } else { sample.calls };
        standings.add(case.measure(*cloud), &cloud.to_string(), &samples, figure);
    }
    Ok(())
}

impl Case {
    fn measure(self, cloud: Cloud) -> Measure {
        let (name, digits, limit) = match self {
            Self::Cpu => ("CPU at rest, s an hour", 1, Some(0.5)),
            Self::Calls { not_ready: 0 } => ("Cloud calls an hour, all Ready", 0, None),
            Self::Calls { .. } => (
                "Cloud calls an hour, three NotReady",
                0,
                Some(if cloud == Cloud::Hcloud { 1.0 } else { 0.1 }),
            ),
        };
        Measure { name, digits, limit, tuned_limit: None }
    }
}

impl<'a> Arena<'a> {
    async fn prepare(case: Case, course: Course<'a>, nodes: u16) -> Result<Self> {
        let (nodes, not_ready) = match case {
            Case::Cpu => (nodes, 0),
            Case::Calls { not_ready } => (SMALL_CLUSTER, not_ready),
        };
        let mut fixture = Fixture::start(ControlPlane::builder().audit(), course.cloud, nodes).await?;
        fixture.fleet.edit_nodes(|index, node| {
            node.ready(if index < not_ready { Ready::Unknown } else { Ready::True })
        });
        fixture.create_nodes().await?;
        fixture.settle(&[]).await?;
        let names = fixture.verified_nodes().await?.iter().map(ResourceExt::name_any).collect();
        Ok(Self { case, cloud: course.cloud, names, track: Track::new(course, fixture).await? })
    }

    async fn run(&self, runs: u16) -> Result<Vec<(Entrant, Sample)>> {
        let fixture = &self.track.fixture;
        let (writes, mut runners) = (fixture.writes()?, Vec::new());
        for (number, entrant) in Entrant::turns(runs).enumerate() {
            runners.push(self.start(entrant, number).await?);
        }
        let samples = tokio::select! {
            samples = try_join_all(runners.iter().map(Runner::sample)) => samples,
            Err(error) = self.beat(), if self.case == Case::Cpu => Err(error),
        };
        let samples = samples.with_context(|| format!("{}, at rest", self.cloud))?;
        // Entrants that disagreed about a Node would have kept each other busy.
        let writes = fixture.writes()?.since(&writes).except("events");
        ensure!(writes.is_empty(), "{}: Kubemoor was not at rest: {:?}", self.cloud, writes.iter().next());
        Ok(samples)
    }

    async fn start(&self, entrant: Entrant, number: usize) -> Result<Runner> {
        let fleet = self.track.fixture.fleet.twin().await?;
        let program = self.track.program(entrant, &fleet)?;
        let program = program.flag("--leader-elect-resource-name", format!("runner-{number}"));
        let (program, haste) = match (entrant, self.case) {
            (Entrant::Kubemoor, Case::Cpu) => (program, 1),
            (Entrant::Kubemoor, Case::Calls { .. }) => {
                fleet.lift_rate_limit();
                let program = program
                    .flag("--cloud-sync-period", format!("{:?}", WINDOW / PERIODS / HASTE))
                    .flag("--node-status-update-frequency", format!("{:?}", WINDOW / HASTE));
                (program, HASTE)
            }
            _ => (program.arg("--v=2"), 1),
        };
        Ok(Runner { entrant, haste, process: self.track.fixture.spawn(program)?, fleet })
    }

    /// Spreads the Nodes' heartbeats evenly. It ends only with an error, or after an hour.
    async fn beat(&self) -> Result<()> {
        let client = self.track.fixture.cluster.client();
        let mut ticks = interval(HEARTBEAT_PERIOD / u32::try_from(self.names.len())?);
        let ticks = stream::poll_fn(|context| ticks.poll_tick(context).map(Some));
        let turns = ticks.zip(stream::iter(self.names.iter().cycle().take(60 * self.names.len())));
        let beats = turns.map(|(_, name)| fixtures::heartbeat(&client, name));
        beats.buffer_unordered(KUBELET_CONCURRENCY).try_for_each(async |_| Ok(())).await
    }
}

impl Runner {
    /// One whole cycle, which leaves out the start.
    async fn sample(&self) -> Result<(Entrant, Sample)> {
        let reading = || {
            anyhow::Ok((
                Instant::now(),
                self.process.cpu_time()?,
                self.fleet.calls().total,
                self.fleet.listings(),
            ))
        };
        let cycle = async {
            self.reach_round(1).await;
            let (began, cpu_before, calls_before, listings_before) = reading()?;
            self.reach_round(2).await;
            let (ended, cpu_time, calls, listings) = reading()?;
            // Short periods run late on a busy machine, so they are counted and not timed.
            let span = match self.haste {
                1 => ended - began,
                _ => WINDOW / PERIODS * u32::try_from(listings - listings_before)?,
            };
            let hours = span.as_secs_f64() / 3600.0;
            let cpu_seconds = (cpu_time - cpu_before).as_secs_f64() / hours;
            Ok(Sample { cpu_seconds, calls: (calls - calls_before) as f64 / hours })
        };
        let sample = supervise_for(WINDOW * 6, &self.process, cycle).await;
        Ok((self.entrant, sample.with_context(|| self.entrant.to_string())?))
    }

    /// A round of Kubemoor's is as many listings as fit in the window.
    async fn reach_round(&self, round: u32) {
        let has_reached = || match self.entrant {
            Entrant::Kubemoor => {
                self.fleet.listings() >= u64::from(WARM_UP + self.haste * (round - 1) * PERIODS)
            }
            _ => self.process.log().matches(ROUND_LINE).count() >= round as usize,
        };
        while !has_reached() {
            sleep(Duration::from_secs(1)).await;
        }
    }
}
