//! Installs the programs from conda-forge.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::process::Command;

use super::KUBERNETES_VERSION;
use crate::host;

const TIMEOUT: Duration = Duration::from_secs(1800);

pub(super) fn find_client(search_path: &[PathBuf]) -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].iter().find_map(|name| host::find_in(search_path, name))
}

/// Creates an environment with every tool in `prefix/bin`. They name no path in it, so it can be moved.
pub(super) async fn create(client: &Path, prefix: &Path) -> Result<()> {
    eprintln!("Installing etcd and Kubernetes {KUBERNETES_VERSION} from conda-forge");
    let mut command = Command::new(client);
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).arg("etcd");
    command.args(["server", "node", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}")));
    // Progress is no part of the caller's output.
    host::run(command.stdout(std::io::stderr()), TIMEOUT).await
}
