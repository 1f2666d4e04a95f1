//! `cargo xtask bench`
//!
//! A scenario is a module whose `measure` adds its figures and verdicts to the [`Report`].

mod additions;
mod balancers;
mod burst;
mod cloud;
mod deletes;
mod driver;
mod dump;
mod failover;
mod fixture;
mod fleet;
pub mod floor;
mod group_edit;
mod observer;
mod race;
mod report;
mod rest;
mod scale;
mod script;
mod servers;
mod spread;
mod targets;
mod volumes;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use clap::{ValueEnum, value_parser};
use kubemoor_testbed::tools::{self, Tool};

use self::cloud::Cloud;
use self::race::{PeerPath, Standings};
use self::report::{Report, Verdict};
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

    /// Race this Go program, with its binary: proxmox, hcloud, openstack, proxmox-csi, hcloud-csi or cinder-csi (may be repeated)
    #[arg(long = "peer", value_name = "NAME=PATH")]
    peers: Vec<PeerPath>,

    /// Draw the race's result in this SVG file
    #[arg(long, value_name = "FILE", requires = "peers")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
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
    /// The CSI driver deletes volumes, among few PersistentVolumes and many
    Deletes,
    /// A StatefulSet's volume leaves a stopped VM
    Failover,
    /// A NodeGroup makes 100 servers, and cluster-autoscaler's calls are answered
    Servers,
    /// Every Node behind every Service: memory and calls on OpenStack, and a new balancer on Hetzner
    Targets,
    /// Five times the Nodes, with a Service for every ten, against a tenth of that
    Scale,
    /// Against the peers: time and memory when all Nodes join at once
    RaceJoin,
    /// Against the peers: CPU and cloud calls at rest
    RaceRest,
    /// Against the peers: a Node joins ten Services
    RaceTargets,
    /// Against the peers: twenty volumes are created and attached
    RaceVolumes,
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
    tools::install(Tool::CONTROL_PLANE).await?;
    note("Building Kubemoor and the benchmark in release");
    cargo::build(["build", "--release", "--package=kubemoor", "--package=xtask"]).await
}

/// A scenario that fails is a missed target, and costs the others nothing.
async fn measure(args: &Args) -> Result<Report> {
    let (mut report, mut standings) = (Report::default(), Standings::default());
    for scenario in chosen_or_all(&args.scenarios) {
        let outcome = match scenario {
            Scenario::Burst => burst::measure(args, &mut report).await,
            Scenario::Rest => rest::measure(args, &mut report).await,
            Scenario::Balancers => balancers::measure(args, &mut report).await,
            Scenario::Volumes => volumes::measure(args, &mut report).await,
            Scenario::Deletes => deletes::measure(args, &mut report).await,
            Scenario::Failover => failover::measure(args, &mut report).await,
            Scenario::Servers => servers::measure(args, &mut report).await,
            Scenario::Dump => dump::measure(args, &mut report).await,
            Scenario::GroupEdit => group_edit::measure(args, &mut report).await,
            Scenario::Targets => targets::measure(args, &mut report).await,
            Scenario::Scale => scale::measure(args, &mut report).await,
            Scenario::RaceJoin => race::join::measure(args, &mut standings).await,
            Scenario::RaceRest => race::rest::measure(args, &mut standings).await,
            Scenario::RaceTargets => race::targets::measure(args, &mut standings).await,
            Scenario::RaceVolumes => race::volumes::measure(args, &mut standings).await,
        };
        if let Err(error) = outcome {
            note(format!("error: {error:#}"));
            report.add_verdicts([Verdict {
                target: "The scenario runs to its end".to_owned(),
                case: format!("{scenario:?}"),
                measured: "the error above".to_owned(),
                is_met: false,
            }]);
        }
    }
    race::conclude(args, &standings, &mut report)?;
    Ok(report)
}
