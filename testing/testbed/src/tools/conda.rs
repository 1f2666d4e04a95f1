//! Installs the programs from conda-forge.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use crate::host;

const TIMEOUT: Duration = Duration::from_secs(1800);

pub(super) fn find_client(search_path: &[PathBuf]) -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].iter().find_map(|name| host::find_in(search_path, name))
}

/// Creates an environment with the tools in `prefix/bin`. They name no path in it, so it can be moved.
pub(super) async fn create(client: &Path, prefix: &Path, packages: &[String]) -> Result<()> {
    eprintln!("Installing {} from conda-forge", packages.join(", "));
    let mut command = Command::new(client);
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(packages);
    // Progress is no part of the caller's output.
    host::run(command.stdout(std::io::stderr()), TIMEOUT).await
}
