//! Hetzner's own Python client, as a second opinion on the simulator and on what Kubemoor makes there.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;
use tokio::process::Command;

use super::cache::Cache;
use crate::{Program, ScratchDir, host};

const REQUIREMENT: &str = "hcloud==2.27.0";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hetzner/read_back.py");
const TIMEOUT: Duration = Duration::from_secs(600);

fn cache() -> Result<Cache> {
    Ok(Cache::new(host::cache_dir()?.join("python")))
}

/// Installs the client into the cache, if it is not there.
pub async fn install() -> Result<()> {
    let create = async |dir: &Path| {
        // A virtual environment cannot be moved, so it only lends its pip.
        let venv = dir.with_file_name("venv");
        host::run(Command::new("python3").args(["-m", "venv"]).arg(&venv), TIMEOUT).await?;
        let mut pip = Command::new(venv.join("bin/pip"));
        host::run(pip.args(["install", "--quiet", REQUIREMENT, "--target"]).arg(dir), TIMEOUT).await
    };
    cache()?.fill(REQUIREMENT, create).await
}

/// What the client sees of a load balancer. It then removes the first target.
pub async fn read_back(endpoint: &str, token: &str, name: &str) -> Result<Value> {
    let (packages, dir) = (cache()?.entry(REQUIREMENT), ScratchDir::new()?);
    ensure!(packages.exists(), "{REQUIREMENT} is not installed: `cargo xtask test --all` installs it");
    let python = host::find_program("python3").unwrap_or_else(|| "python3".into());
    let program = Program::new(python).env("PYTHONPATH", packages).args([SCRIPT, endpoint, token, name]);
    let process = program.spawn(dir.path().join("hcloud.log"))?;
    ensure!(process.wait(TIMEOUT).await?.success(), "{}", process.log_tail());
    Ok(serde_json::from_str(process.log().lines().last().unwrap_or_default())?)
}
