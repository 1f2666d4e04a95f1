//! The fault campaign: two replicas serve a cluster that keeps changing, while everything around them fails.
//! `docs/contributing/testing.md` says how to run it.

mod accidents;
mod clouds;
mod convergence;
mod environment;
mod model;
mod replicas;
mod run;
mod safety;
mod script;
mod servers;
mod sidecars;
mod tally;
mod troubles;

use std::ops::RangeInclusive;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::FutureExt;

use self::environment::Environment;
use self::run::Run;
use self::script::Script;
use self::tally::Tally;
use crate::harness::say;

/// Long enough that Kubemoor's fixed pauses, which are fractions of a second, stay small beside it.
const PERIOD: Duration = Duration::from_secs(2);
const TICKS_PER_PERIOD: u32 = 10;
const TICK: Duration = PERIOD.checked_div(TICKS_PER_PERIOD).unwrap();
/// More would use up the numbers that objects go by.
const MOST_ROUNDS: u32 = 10;

fn binary() -> PathBuf {
    std::env::var_os("KUBEMOOR_BINARY").map_or(env!("CARGO_BIN_EXE_kubemoor").into(), PathBuf::from)
}

fn setting<T>(name: &str, default: &str, parse: impl Fn(&str) -> Option<T>) -> T {
    let text = std::env::var(name).unwrap_or_else(|_| default.to_owned());
    parse(text.trim())
        .unwrap_or_else(|| panic!("{name}={text} cannot be used; see docs/contributing/testing.md"))
}

fn range(text: &str) -> Option<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?).filter(|range| !range.is_empty())
}

/// On a failure, prints what led to it and keeps the logs.
async fn play(environment: &mut Environment, seed: u64, rounds: u32, tally: &Mutex<Tally>) -> Result<()> {
    let script = Script::of(seed, rounds);
    let mut run = Run::start(environment, &script).await?;
    run.tally.seeds.add(script.vendor, 1);
    let (mut taken, mut outcome) = (Vec::new(), Ok(()));
    for step in script.steps {
        taken.push(format!("  {:.3} {step:?}", k8s_openapi::jiff::Timestamp::now()));
        let attempt = AssertUnwindSafe(run.take(step)).catch_unwind().await;
        outcome = attempt.unwrap_or_else(|_| Err(anyhow!("the step panicked")));
        if outcome.is_err() {
            break;
        }
    }
    tally.lock().unwrap().merge(std::mem::take(&mut run.tally));
    if outcome.is_err() {
        let logs = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("campaign-{seed}.log"));
        std::fs::write(&logs, run.logs())?;
        let (vendor, steps, logs) = (script.vendor, taken.join("\n"), logs.display());
        let replay = format!(
            "KUBEMOOR_SEEDS={seed} KUBEMOOR_ROUNDS={rounds} cargo xtask test -p kubemoor -- campaign"
        );
        say(&format!(
            "seed {seed}, on {vendor:?}, failed after:\n{steps}\n  logs: {logs}\n  replay: {replay}"
        ));
    }
    outcome
}

/// Plays seeds until there are none left, and returns the failures. It keeps its control plane while they pass.
async fn work(seeds: &Mutex<RangeInclusive<u64>>, rounds: u32, tally: &Mutex<Tally>) -> Vec<String> {
    let (mut failures, mut used) = (Vec::new(), None::<Environment>);
    let next = || seeds.lock().unwrap().next();
    while let Some(seed) = next() {
        let mut environment = match used.take() {
            Some(environment) => environment.clear().await.map(|()| environment),
            None => Environment::start().await,
        }
        .unwrap();
        match play(&mut environment, seed, rounds, tally).await {
            Ok(()) => used = Some(environment),
            Err(error) => say(failures.push_mut(format!("seed {seed}: {error:#}"))),
        }
    }
    failures
}

#[test]
fn no_fault_breaks_an_invariant() {
    let seeds = setting("KUBEMOOR_SEEDS", "1-3", range);
    let jobs = setting("KUBEMOOR_JOBS", "3", |text| text.parse().ok().filter(|jobs: &usize| *jobs > 0));
    let rounds =
        setting("KUBEMOOR_ROUNDS", "1", |text| text.parse().ok().filter(|n| (1..=MOST_ROUNDS).contains(n)));
    let (queue, tally) = (Mutex::new(seeds.clone()), Mutex::default());
    let failures: Vec<_> = std::thread::scope(|scope| {
        let worker = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(work(&queue, rounds, &tally))
        };
        let workers: Vec<_> = (0..jobs).map(|_| scope.spawn(worker)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });

    let (tally, count) = (tally.into_inner().unwrap(), seeds.count());
    say(&format!("fault campaign: {} of {count} seeds failed\n{tally}", failures.len()));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    // A seed that is replayed alone need not hit with everything.
    assert!(count < 3 || tally.idle().is_empty(), "these never took effect: {:?}", tally.idle());
}
