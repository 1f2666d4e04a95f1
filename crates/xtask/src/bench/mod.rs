//! `cargo xtask bench`
//!
//! A scenario is a module whose `measure` adds its figures and verdicts to the [`Report`].

mod additions;
mod balancers;
mod burst;
mod cloud;
mod dump;
pub mod floor;
mod group_edit;
mod observer;
mod report;
mod rest;
mod rig;
mod script;
mod spread;
mod volumes;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use kubemoor_testbed::tools::{self, Tool};

use self::cloud::Cloud;
use self::report::Report;
use crate::interrupt::or_interrupt;
use crate::output::{note, print};
use crate::{cargo, isolation};

#[derive(clap::Args)]
pub struct Args {
    /// How many Nodes the cluster has
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u16).range(1..=5000))]
    nodes: u16,

    /// How often each time is taken
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..=100))]
    runs: u16,

    /// Measure only on this cloud (may be repeated)
    #[arg(long = "cloud", value_name = "CLOUD")]
    clouds: Vec<Cloud>,

    /// Run only this scenario (may be repeated)
    #[arg(long = "scenario", value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// Many new Nodes at once, timed against the floor
    Burst,
    /// Nothing but heartbeats
    Rest,
    /// One edit to a NodeGroup of all Nodes
    GroupEdit,
    /// A Node joins ten load balancers on Hetzner, and then all rests
    Balancers,
    /// `doctor` reads a dump of 5,000 Nodes and 50,000 pods
    Dump,
    /// The CSI driver creates and attaches volumes
    Volumes,
}

impl Args {
    fn clouds(&self) -> impl Iterator<Item = Cloud> {
        chosen_or_all(&self.clouds)
    }
}

fn chosen_or_all<T: ValueEnum + Copy + PartialEq>(chosen: &[T]) -> impl Iterator<Item = T> {
    T::value_variants().iter().copied().filter(move |one| chosen.is_empty() || chosen.contains(one))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    // This program is the simulator and the floor, so it must be optimised too.
    isolation::enter_as(&cargo::built("release", "xtask")?, prepare()).await?;
    let start = Instant::now();
    let report = or_interrupt(measure(&args)).await?;
    note(format!("Measured in {:.0?}\n", start.elapsed()));
    print(&report);
    Ok(if report.all_targets_met() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn prepare() -> Result<()> {
    tools::install(&[Tool::Etcd, Tool::ApiServer]).await?;
    note("Building Kubemoor and the benchmark in release");
    cargo::build(["build", "--release", "--package=kubemoor", "--package=xtask"]).await
}

async fn measure(args: &Args) -> Result<Report> {
    let mut report = Report::default();
    for scenario in chosen_or_all(&args.scenarios) {
        match scenario {
            Scenario::Burst => burst::measure(args, &mut report).await?,
            Scenario::Rest => rest::measure(args, &mut report).await?,
            Scenario::Balancers => balancers::measure(args, &mut report).await?,
            Scenario::Volumes => volumes::measure(args, &mut report).await?,
            Scenario::Dump => dump::measure(args, &mut report).await?,
            Scenario::GroupEdit => group_edit::measure(args, &mut report).await?,
        }
    }
    Ok(report)
}
