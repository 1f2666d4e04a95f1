//! Running cargo from within `cargo run`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use kubemoor_testbed::{Program, host};
use tokio::process::Command;

const BUILD_TIMEOUT: Duration = Duration::from_secs(2 * 3600);

/// Runs a cargo command that compiles, with its progress on the terminal.
pub async fn build(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<()> {
    host::run(command().args(args), BUILD_TIMEOUT).await
}

/// Cargo, for a command in the foreground.
pub fn command() -> Command {
    let mut command = Command::new(executable());
    command.env_clear().envs(user_environment());
    command
}

/// Cargo, for a command whose children must not outlive the task.
pub fn program() -> Program {
    Program::new(executable()).envs(user_environment())
}

/// Where a build puts `program`, in `debug` or `release`.
pub fn built(profile_dir: &str, program: &str) -> Result<PathBuf> {
    Ok(target_dir()?.join(profile_dir).join(program))
}

/// Where builds go. Cargo put this program in the same tree.
pub fn target_dir() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("run this task with `cargo xtask`")?.to_owned())
}

/// The root of the repository.
pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn executable() -> OsString {
    env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

/// Leaves out what `cargo run` says of this package. Some build scripts watch those variables, and would
/// run again whenever a task and a plain cargo command take turns.
fn user_environment() -> impl Iterator<Item = (OsString, OsString)> {
    env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy();
        !name.starts_with("CARGO_PKG_") && !name.starts_with("CARGO_MANIFEST_")
    })
}
