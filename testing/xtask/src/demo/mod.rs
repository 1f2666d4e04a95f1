//! `cargo xtask demo`

mod balancer;
mod failover;
mod finding;
mod keep;
mod narrator;
mod scenes;
mod servers;
mod stage;

use std::process::ExitCode;

use anyhow::{Context, Result};
use kubemoor_testbed::tools::{self, Tool};

use self::scenes::SCENES;
use self::stage::Stage;
use crate::interrupt::{Interrupted, or_interrupt};
use crate::output::note;
use crate::{cargo, isolation};

#[derive(clap::Args)]
pub struct Args {
    /// Leave the cluster up until Ctrl-C, and print a KUBECONFIG for it
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let host_listener = if args.keep {
        Some(isolation::enter_with_listener(prepare()).await?)
    } else {
        isolation::enter_after(prepare()).await?;
        None
    };

    let mut is_kept = false;
    let outcome = or_interrupt(async {
        let stage = play().await?;
        let Some(listener) = host_listener else {
            stage.narrator.aside("To look around with kubectl, run: cargo xtask demo --keep");
            return Ok(());
        };
        is_kept = true;
        keep::serve(&stage, listener).await
    });
    match outcome.await {
        // Ctrl-C is the proper end of a kept demo.
        Err(error) if !(is_kept && error.is::<Interrupted>()) => Err(error),
        _ => Ok(ExitCode::SUCCESS),
    }
}

async fn prepare() -> Result<()> {
    tools::install(Tool::CONTROL_PLANE).await?;
    note("Building Kubemoor");
    // With both packages, the dependencies get the features that they were built with for this program.
    cargo::build(["build", "--package=kubemoor", "--package=xtask"]).await
}

async fn play() -> Result<Stage> {
    note("Starting etcd, kube-apiserver, kube-scheduler and a simulated Proxmox VE");
    let mut stage = Stage::set(cargo::built("debug", "kubemoor")?).await?;
    scenes::introduce(&stage).await?;
    for (number, scene) in (1..).zip(SCENES) {
        stage.narrator.pause().await;
        stage.narrator.title(&format!("{number}. {}", scene.title));
        (scene.play)(&mut stage).await.with_context(|| format!("scene {number} did not come true"))?;
    }
    Ok(stage)
}
