//! The scenario in which many new Nodes need initialising at once.

mod figures;
mod trial;

use anyhow::{Context, Result};

use self::figures::Series;
use self::trial::{Arrival, Contender, Trial};
use super::Args;
use super::report::Report;
use super::script::Script;

const FLOOR_CONCURRENCIES: [usize; 4] = [4, 16, 64, 256];

pub async fn measure(args: &Args, report: &mut Report) -> Result<()> {
    let mut all = Vec::new();
    for arrival in [Arrival::Waiting, Arrival::Joining] {
        // The floor calls no cloud, so one choice serves for all.
        let mut chosen = None;
        for cloud in args.clouds() {
            let trial = Trial { cloud, arrival, nodes: args.nodes };
            let mut series = Series { trial, kubemoor: Vec::new(), floor: Vec::new(), floor_concurrency: 0 };
            // The two take turns, so that a change in the machine's speed meets both.
            for _ in 0..args.runs {
                let (sample, script) = trial.run(Contender::Kubemoor).await?;
                series.kubemoor.push(sample);
                let concurrency = match chosen {
                    Some(concurrency) => concurrency,
                    None => *chosen.insert(fastest_concurrency(trial, &script).await?),
                };
                series.floor.push(trial.run(Contender::Floor { script: &script, concurrency }).await?.0);
                series.floor_concurrency = concurrency;
            }
            all.push(series);
        }
    }
    figures::add(report, args, &all);
    Ok(())
}

async fn fastest_concurrency(trial: Trial, script: &Script) -> Result<usize> {
    let mut times = Vec::new();
    for concurrency in FLOOR_CONCURRENCIES {
        let (sample, _) = trial.run(Contender::Floor { script, concurrency }).await?;
        times.push((sample.time, concurrency));
    }
    times.into_iter().min().map(|(_, concurrency)| concurrency).context("there is no concurrency to try")
}
