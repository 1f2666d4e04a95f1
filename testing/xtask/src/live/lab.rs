//! The control plane of a run, and Kubemoor's controller manager on it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use kubemoor_testbed::{ControlPlane, Process, Program, User};
use serde_json::Value;
use tokio::process::Command;

use crate::{controller, output};

/// Long enough for Octavia to boot an amphora.
pub const PATIENCE: Duration = Duration::from_secs(600);
/// Of the variables that Kubemoor gets. No other can lead it to a second cloud or account.
const PASSED_ON: [&str; 4] = ["HCLOUD_", "OS_", "SSL_CERT_", "HOME"];

pub struct Lab {
    // Fields drop in this order: Kubemoor before the servers that it talks to.
    controller: Option<Process>,
    pub cluster: ControlPlane,
    account: User,
    binary: PathBuf,
    /// The flags that `run` and `plan` share.
    pub flags: Vec<OsString>,
}

fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    let is_passed_on =
        |name: &OsString| PASSED_ON.iter().any(|start| name.to_string_lossy().starts_with(start));
    let own = ("HCLOUD_METRICS_ENABLED".into(), "false".into());
    std::env::vars_os().filter(move |(name, _)| is_passed_on(name)).chain([own])
}

impl Lab {
    pub async fn start(binary: PathBuf) -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        let account = controller::account(&cluster).await?;
        Ok(Self { controller: None, cluster, account, binary, flags: Vec::new() })
    }

    pub async fn version(&self) -> Result<String> {
        Ok(output::of(Command::new(&self.binary).arg("--version")).await?.trim().to_owned())
    }

    pub fn binary(&self) -> &Path {
        &self.binary
    }

    pub fn kubemoor(&self) -> Program {
        Program::new(&self.binary).envs(environment())
    }

    /// Unless it runs already.
    pub fn start_controller(&mut self) -> Result<()> {
        if self.controller.as_ref().is_none_or(|process| process.exit_status().is_some()) {
            let program = controller::running(self.kubemoor(), &self.account).args(&self.flags).args([
                "--secure-port=0",
                "--leader-elect=false",
                "--cloud-sync-period=3s",
                "--node-deletion-grace=2s",
            ]);
            self.controller = Some(program.spawn(self.cluster.dir().path().join("kubemoor.log"))?);
        }
        Ok(())
    }

    pub fn stop_controller(&mut self) {
        self.controller = None;
    }

    /// Repeats `check` until it succeeds. A failure shows the end of the controller's log.
    pub async fn until<T>(
        &self,
        what: &str,
        patience: Duration,
        check: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        self.controller
            .as_ref()
            .context("the controller is not running")?
            .wait_until(what, patience, check)
            .await
    }

    /// What a new process, which has read the cloud for itself, would change.
    pub async fn planned_changes(&self) -> Result<Vec<Value>> {
        let mut plan = Command::new(&self.binary);
        plan.env_clear().envs(environment()).args(["plan", "--output=json"]).args(&self.flags);
        plan.arg("--kubeconfig").arg(self.cluster.kubeconfig()).kill_on_drop(true);
        // It exits with an error whenever there is a Finding.
        let ran = tokio::time::timeout(PATIENCE, plan.output()).await??;
        let plan: Value = serde_json::from_slice(&ran.stdout).with_context(|| {
            format!("kubemoor plan failed: {}", String::from_utf8_lossy(&ran.stderr).trim())
        })?;
        plan["changes"].as_array().cloned().context("the plan has no list of changes")
    }
}
