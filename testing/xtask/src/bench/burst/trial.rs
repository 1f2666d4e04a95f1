//! One timed burst.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join;
use kubemoor_sim::Calls;
use kubemoor_testbed::{ControlPlane, Program};

use crate::bench::cloud::Cloud;
use crate::bench::fixture::{Fixture, LEADER_LINE, supervise};
use crate::bench::floor;
use crate::bench::observer::Observer;
use crate::bench::report::mebibytes;
use crate::bench::script::{self, Script};
use crate::output::note;

#[derive(Clone, Copy)]
pub enum Arrival {
    /// The Nodes are there first. Timed from the start of the process to the last Event.
    Waiting,
    /// The process is there first. Timed from the first creation to the last initialised Node.
    Joining,
}

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Kubemoor,
    Floor { script: &'a Script, concurrency: usize },
}

#[derive(Clone, Copy)]
pub struct Trial {
    pub cloud: Cloud,
    pub arrival: Arrival,
    pub nodes: u16,
}

/// All but the time cover the whole life of the process.
pub struct Sample {
    pub time: Duration,
    pub cpu_time: Duration,
    pub peak_mib: f64,
    pub calls: Calls,
}

impl Trial {
    /// Returns the figures, and the writes that were made.
    pub async fn run(self, contender: Contender<'_>) -> Result<(Sample, Script)> {
        let (sample, script) =
            self.measure(contender).await.with_context(|| format!("{self}: {contender}"))?;
        note(format!("{self}: {contender} took {:.2?}", sample.time));
        Ok((sample, script))
    }

    async fn measure(self, contender: Contender<'_>) -> Result<(Sample, Script)> {
        let fixture = Fixture::start(ControlPlane::builder(), self.cloud, self.nodes).await?;
        let program = contender.program(&fixture)?;
        let (process, time, observed) = match self.arrival {
            Arrival::Waiting => {
                fixture.create_nodes().await?;
                let observer = Observer::start(fixture.cluster.client()).await?;
                let start = Instant::now();
                let process = fixture.spawn(program)?;
                let observed = supervise(&process, observer.finish(self.nodes.into())).await?;
                (process, observed.all_initialised.max(observed.all_announced) - start, observed)
            }
            Arrival::Joining => {
                let process = fixture.spawn(program)?;
                fixture.wait_until_idle(&process, contender.ready_line()).await?;
                let observer = Observer::start(fixture.cluster.client()).await?;
                let start = Instant::now();
                let burst = try_join(fixture.create_nodes(), observer.finish(self.nodes.into()));
                let ((), observed) = supervise(&process, burst).await?;
                (process, observed.all_initialised - start, observed)
            }
        };
        let sample = Sample {
            time,
            cpu_time: process.cpu_time()?,
            peak_mib: mebibytes(process.peak_memory()?),
            calls: fixture.fleet.calls(),
        };
        // Whatever is verified must have been done by now.
        process.kill();
        Ok((
            sample,
            script::record(&fixture.fleet.nodes, &fixture.verified_nodes().await?, &observed.events)?,
        ))
    }
}

impl Contender<'_> {
    fn program(self, fixture: &Fixture) -> Result<Program> {
        match self {
            Self::Kubemoor => fixture.kubemoor(),
            Self::Floor { script, concurrency } => floor::program(fixture, script, concurrency),
        }
    }

    fn ready_line(self) -> &'static str {
        match self {
            Self::Kubemoor => LEADER_LINE,
            Self::Floor { .. } => floor::READY_LINE,
        }
    }
}

impl fmt::Display for Contender<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubemoor => f.write_str("Kubemoor"),
            Self::Floor { concurrency, .. } => write!(f, "the floor ({concurrency} at once)"),
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arrival = match self.arrival {
            Arrival::Waiting => "waiting",
            Arrival::Joining => "joining",
        };
        write!(f, "{}, {arrival}", self.cloud)
    }
}
