//! Two replicas, each started again when it ends, as a kubelet would.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use kubemoor_testbed::{Program, Signal};

use super::clouds::Access;
use super::environment::Environment;
use super::{PERIOD, binary};
use crate::harness::{self, Controller, Launch, PATIENCE, Ran};

pub struct Replicas {
    /// What `run` and `plan` share.
    args: Vec<String>,
    env: Vec<(&'static str, String)>,
    /// Its duration and its renew deadline.
    lease: [&'static str; 2],
    running: Vec<Controller>,
    frozen: Option<Controller>,
    /// Of the processes that have ended.
    logs: Vec<String>,
}

impl Replicas {
    pub fn start(environment: &Environment, access: &Access, has_long_lease: bool) -> Self {
        let mut args =
            vec![format!("--cloud-provider={}", access.provider), "--cluster-cidr=10.244.0.0/16".into()];
        let (config, mut env) = (environment.k8s.write("config", &access.config), access.env.clone());
        match access.config_variable {
            Some(variable) => env.push((variable, config.display().to_string())),
            None => args.push(format!("--cloud-config={}", config.display())),
        }
        let lease = if has_long_lease { ["10m", "5m"] } else { ["3s", "2500ms"] };
        let mut replicas = Self {
            args,
            env,
            lease,
            running: Default::default(),
            frozen: Default::default(),
            logs: Default::default(),
        };
        replicas.running = vec![replicas.launch(environment), replicas.launch(environment)];
        replicas
    }

    fn launch(&self, environment: &Environment) -> Controller {
        let program = Program::new(binary())
            .args(["run", "--v=5", "--leader-elect-retry-period=700ms"])
            .args(&self.args)
            .envs(self.env.clone())
            .flag("--kubeconfig", environment.k8s.user.kubeconfig())
            .flag("--master", environment.relay.to_string())
            .flag("--cloud-sync-period", format!("{}ms", PERIOD.as_millis()))
            .flag("--node-deletion-grace", format!("{}ms", PERIOD.as_millis() / 2))
            .flag("--leader-elect-lease-duration", self.lease[0])
            .flag("--leader-elect-renew-deadline", self.lease[1]);
        Launch::of(&environment.k8s, program).start()
    }

    fn replace(&mut self, environment: &Environment, ended: &Controller) {
        self.logs.push(ended.process.log());
        self.running.push(self.launch(environment));
    }

    /// Starts anew those that have lost the Lease, and returns how many had. Any other end is an error.
    pub fn revive(&mut self, environment: &Environment) -> Result<u64> {
        let ended: Vec<_> = self.running.extract_if(.., |one| one.process.exit_status().is_some()).collect();
        for one in ended.iter() {
            self.replace(environment, one);
        }
        ended.iter().try_for_each(check_end)?;
        Ok(ended.len() as u64)
    }

    pub fn running(&self) -> &[Controller] {
        &self.running
    }

    fn leading(&self) -> Result<usize> {
        let leads = |one: &Controller| {
            let log = one.process.log();
            log.contains("became the leader") && !log.contains("lost the Lease")
        };
        self.running.iter().position(leads).context("no replica leads")
    }

    pub fn leader(&self) -> Result<&Controller> {
        Ok(&self.running[self.leading()?])
    }

    pub fn kill_leader(&mut self, environment: &Environment) -> Result<()> {
        let leader = self.running.remove(self.leading()?);
        leader.process.kill();
        self.replace(environment, &leader);
        Ok(())
    }

    pub fn freeze_leader(&mut self) -> Result<()> {
        let at = self.leading()?;
        self.running[at].process.signal(Signal::STOP)?;
        self.frozen = Some(self.running.remove(at));
        Ok(())
    }

    /// Call it once another replica leads. The one that wakes has to end by itself.
    pub async fn thaw(&mut self, environment: &Environment) -> Result<()> {
        let Some(frozen) = self.frozen.take() else { return Ok(()) };
        // It may have been ending as it was stopped.
        _ = frozen.process.signal(Signal::CONT);
        let end = frozen.process.wait(PATIENCE).await;
        self.replace(environment, &frozen);
        end.and_then(|_| check_end(&frozen))
    }

    pub async fn plan(&self, environment: &Environment) -> Ran {
        let mut command = Command::new(binary());
        command.env_clear().envs(self.env.clone()).args(["plan", "-o", "json"]).args(&self.args);
        command.arg("--kubeconfig").arg(environment.k8s.control_plane.kubeconfig());
        harness::run(command, "").await
    }

    pub fn output(&self) -> String {
        let present = self.running.iter().chain(&self.frozen).map(|one| one.process.log());
        self.logs.iter().cloned().chain(present).collect::<Vec<_>>().join("\n")
    }
}

fn check_end(ended: &Controller) -> Result<()> {
    let (status, log) = (ended.process.exit_status(), ended.process.log());
    let is_orderly = status.and_then(|status| status.code()) == Some(1) && log.contains("lost the Lease");
    ensure!(is_orderly, "a replica ended with {status:?}\n{}", ended.process.log_tail());
    Ok(())
}
