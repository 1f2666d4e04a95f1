//! The project's tasks, run as `cargo xtask`. Each does its own set-up.

mod apt;
mod bench;
mod cargo;
mod controller;
mod demo;
mod group;
mod interrupt;
mod isolation;
mod live;
mod manifests;
mod output;
mod release;
mod service;
mod sidecars;
mod table;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Watch Kubemoor work on a real control plane and a simulated cloud
    Demo(demo::Args),
    /// Run the tests, after installing what they need
    Test(test::Args),
    /// Measure a release build against its targets
    Bench(bench::Args),
    /// Check what Kubemoor assumes of a real cloud, in a scratch place of yours
    Live(live::Args),
    /// Build the container images, with no Docker daemon
    Image(release::Args),
    /// Pack the command-line program for download
    Archive(release::Args),
    /// Render the plain manifests in deploy/ from the Helm chart
    Manifests(manifests::Args),
    /// The bare client that the benchmark compares with
    #[command(hide = true)]
    Floor(bench::floor::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(args) => demo::run(args).await,
        Task::Test(args) => test::run(args).await,
        Task::Bench(args) => bench::run(args).await,
        Task::Live(args) => live::run(args).await,
        Task::Image(args) => release::image(args).await,
        Task::Archive(args) => release::archive(args).await,
        Task::Manifests(args) => manifests::run(args).await,
        Task::Floor(args) => bench::floor::run(args).await,
    };
    outcome.unwrap_or_else(|error| {
        output::note(format!("error: {error:#}"));
        ExitCode::FAILURE
    })
}
