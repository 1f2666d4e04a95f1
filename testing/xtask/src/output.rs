//! Printing that survives a closed pipe, where `println!` would panic, and reading what a program prints.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(1800);

/// Prints a line of the task's result.
pub fn print(line: impl Display) {
    _ = writeln!(io::stdout(), "{line}");
}

/// Prints a line of progress, or an error.
pub fn note(line: impl Display) {
    _ = writeln!(io::stderr(), "{line}");
}

/// What a command prints, if it succeeds.
pub async fn of(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let output = tokio::time::timeout(TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output())
        .await
        .with_context(|| format!("{name} did not finish in {TIMEOUT:?}"))?
        .with_context(|| format!("starting {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}
