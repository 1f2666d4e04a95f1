//! The project's tasks, run as `cargo xtask`. Each does its own set-up.

mod apt;
mod cargo;
mod interrupt;
mod isolation;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Run the tests, after installing what they need
    Test(test::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test(args) => test::run(args).await,
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
