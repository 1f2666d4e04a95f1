//! Installs missing system programs.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use kubemoor_testbed::host;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(1800);

/// Installs the package of each `(program, Debian package)` whose program is missing.
pub async fn install_missing(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| host::find_program(program).is_none());
    let packages: Vec<_> = missing.map(|&(_, package)| package).collect();
    if packages.is_empty() { Ok(()) } else { install(&packages).await }
}

/// Makes sure that `python3` can create virtual environments, which Debian packages separately.
pub async fn install_venv_if_missing() -> Result<()> {
    let mut probe = Command::new("python3");
    match host::run(probe.args(["-c", "import ensurepip"]).stderr(Stdio::null()), TIMEOUT).await {
        Ok(()) => Ok(()),
        Err(_) => install(&["python3-venv"]).await,
    }
}

async fn install(packages: &[&str]) -> Result<()> {
    let names = packages.join(", ");
    let apt_get = host::find_program("apt-get")
        .with_context(|| format!("install this system's equivalents of the Debian packages {names}"))?;

    eprintln!("Installing {names}");
    host::run(Command::new(&apt_get).args(["update", "-qq"]), TIMEOUT).await?;
    let mut install = Command::new(&apt_get);
    install.args(["install", "-qq", "--yes", "--no-install-recommends", "--no-remove"]).args(packages);
    host::run(install.env("DEBIAN_FRONTEND", "noninteractive"), TIMEOUT).await
}
