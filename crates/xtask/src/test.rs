//! `cargo xtask test`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use kubemoor_testbed::ScratchDir;
use kubemoor_testbed::tools::{self, Tool};

use crate::interrupt::or_interrupt;
use crate::{cargo, isolation};

const TEST_TIMEOUT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Args {
    /// Test only this package (may be repeated)
    #[arg(short, long = "package", value_name = "PACKAGE")]
    packages: Vec<String>,

    /// Arguments for the test programs, such as a filter
    #[arg(last = true)]
    test_args: Vec<String>,
}

impl Args {
    /// The arguments of `cargo test` that select the packages, and then `more`.
    fn cargo_test(&self, more: &[&str]) -> Vec<String> {
        let mut args = vec!["test".to_owned()];
        args.extend(self.packages.iter().map(|package| format!("--package={package}")));
        args.extend(self.packages.is_empty().then(|| "--workspace".to_owned()));
        args.extend(more.iter().map(|&arg| arg.to_owned()));
        args
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    isolation::enter_after(prepare(&args)).await?;
    let outcome = or_interrupt(run_tests(&args)).await;
    ScratchDir::sweep();
    outcome
}

async fn prepare(args: &Args) -> Result<()> {
    tools::install(Tool::CONTROL_PLANE).await?;
    cargo::build(args.cargo_test(&["--no-run"])).await
}

async fn run_tests(args: &Args) -> Result<ExitCode> {
    let cargo =
        cargo::program().args(args.cargo_test(&["--offline", "--no-fail-fast", "--"])).args(&args.test_args);
    let status = cargo.spawn_attached()?.wait(TEST_TIMEOUT).await?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
