//! The scenarios that Kubemoor and the Go programs both run.

mod chart;
mod cloud_volumes;
mod entrant;
pub mod join;
pub mod rest;
mod standings;
pub mod targets;
pub mod volumes;

use std::fs;

use anyhow::{Context, Result};
use kubemoor_testbed::Peer;

pub use self::entrant::PeerPath;
pub use self::standings::Standings;
use super::report::Report;
use super::{Args, Scenario, chosen_or_all};

/// Adds the table and the verdicts, names the peers that were missed, and draws the chart.
pub fn conclude(args: &Args, standings: &Standings, report: &mut Report) -> Result<()> {
    standings.add_to(report, args.runs);
    let absent: Vec<_> =
        Peer::ALL.into_iter().filter(|&peer| args.peer(peer).is_none()).map(Peer::name).collect();
    let races = [Scenario::RaceJoin, Scenario::RaceRest, Scenario::RaceTargets, Scenario::RaceVolumes];
    if !absent.is_empty() && chosen_or_all(&args.scenarios).any(|scenario| races.contains(&scenario)) {
        report.add_remark(format!(
            "Not raced, as no `--peer` names them: {}. The `burst` scenario compares with a bare client instead.",
            absent.join(", ")
        ));
    }
    let Some(path) = &args.chart else { return Ok(()) };
    fs::write(path, chart::draw(&standings.heats)).with_context(|| format!("writing {}", path.display()))
}
