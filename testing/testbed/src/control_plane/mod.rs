//! A real etcd and API server, and optionally a scheduler and a controller manager.

mod audit;
mod credentials;
mod etcd;
mod pool;
mod ports;
pub mod rbac;
mod servers;
mod user;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::Client;

pub use self::audit::{Request, Requests};
use self::ports::Ports;
pub use self::servers::VOLUME_CONTROLLERS;
use self::servers::{Backend, WORKLOAD_CONTROLLERS};
pub use self::user::User;
use crate::{Process, ScratchDir};

const START_ATTEMPTS: u32 = 4;

/// The options of a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    scheduler: bool,
    workloads: bool,
    audit: bool,
    frugal: bool,
    reuse: bool,
    api_server_flags: Vec<String>,
}

impl ControlPlaneBuilder {
    /// Also runs `kube-scheduler`.
    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Also runs the scheduler, and as much of `kube-controller-manager` as turns Deployments and DaemonSets
    /// into pods with service accounts. Nodes that are not Ready are then tainted, and lose their pods if they are
    /// out of service.
    pub fn workloads(mut self) -> Self {
        self.workloads = true;
        self.scheduler()
    }

    /// Records the requests of every [`User`], for [`ControlPlane::requests`].
    pub fn audit(mut self) -> Self {
        self.audit = true;
        self
    }

    /// Starts more slowly, and then spends less CPU. For a cluster that is long-lived and little used.
    pub fn frugal(mut self) -> Self {
        self.frugal = true;
        self
    }

    /// Takes over the etcd and API server of a test that has ended, if there is one, and empties them. They are left
    /// to another test in turn, unless this one panics. Not for a test that stops, signals or measures them.
    pub fn reuse(mut self) -> Self {
        self.reuse = true;
        self
    }

    /// Passes a flag to the API server, after the testbed's own.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Starts the servers, and waits until the API server is ready.
    pub async fn start(self) -> Result<ControlPlane> {
        self.start_on(Ports::pick).await
    }

    async fn start_on(self, pick_ports: impl FnMut() -> Result<Ports>) -> Result<ControlPlane> {
        let backend = match self.reuse.then(|| pool::take(&self)).flatten() {
            Some(idle) => idle.emptied().await?,
            None => self.start_backend(pick_ports).await?,
        };
        let dir = ScratchDir::new()?;
        let (kubeconfig, admin) = backend.connect(&dir, "admin", &backend.admin_token).await?;
        let servers = &backend.servers;
        let controller_manager = self
            .workloads
            .then(|| servers.start_controller_manager(&kubeconfig, WORKLOAD_CONTROLLERS))
            .transpose()?;
        let scheduler = if self.scheduler { Some(servers.start_scheduler(&kubeconfig).await?) } else { None };
        let audit_start = audit::length(&servers.dir);
        Ok(ControlPlane {
            admin,
            kubeconfig,
            controller_manager,
            scheduler,
            backend: Some(backend),
            audit_start,
            dir,
        })
    }

    async fn start_backend(&self, mut pick_ports: impl FnMut() -> Result<Ports>) -> Result<Backend> {
        for _ in 1..START_ATTEMPTS {
            match Backend::start(self.clone(), pick_ports()?).await {
                Err(error) if ports::was_taken(&error) => {}
                outcome => return outcome,
            }
        }
        Backend::start(self.clone(), pick_ports()?).await
    }

    /// Whether both give etcd and the API server the same flags.
    fn starts_like(&self, other: &Self) -> bool {
        (self.workloads, self.audit, self.frugal, &self.api_server_flags)
            == (other.workloads, other.audit, other.frugal, &other.api_server_flags)
    }
}

/// An empty cluster with RBAC on. By default it has no controller manager, so nothing changes unless a test does it.
pub struct ControlPlane {
    admin: Client,
    kubeconfig: PathBuf,
    controller_manager: Option<Process>,
    scheduler: Option<Process>,
    /// `None` only during the drop.
    backend: Option<Backend>,
    /// Where this cluster's requests begin in the audit log.
    audit_start: u64,
    dir: ScratchDir,
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        drop((self.controller_manager.take(), self.scheduler.take()));
        let is_reusable = |backend: &mut Backend| {
            backend.servers.options.reuse
                && backend.api_server.exit_status().is_none()
                && !std::thread::panicking()
        };
        if let Some(backend) = self.backend.take_if(is_reusable) {
            pool::give_back(backend);
        }
    }
}

impl ControlPlane {
    /// Starts etcd and the API server, with the default options.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// The default options, to change.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    fn backend(&self) -> &Backend {
        self.backend.as_ref().expect("it is taken only in the drop")
    }

    /// A client that may do anything. It gives up on a connection that is silent for a minute.
    pub fn client(&self) -> Client {
        self.admin.clone()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        self.backend().servers.url()
    }

    /// The address of etcd's client port.
    pub fn etcd_url(&self) -> String {
        self.backend().servers.etcd_url()
    }

    /// A directory for the test's own files. It holds the kubeconfigs, and the CA's certificate as `ca.crt`.
    pub fn dir(&self) -> &ScratchDir {
        &self.dir
    }

    /// The etcd process.
    pub fn etcd(&self) -> &Process {
        &self.backend().etcd
    }

    /// The API server's process.
    pub fn api_server(&self) -> &Process {
        &self.backend().api_server
    }

    /// The scheduler's process, if one was asked for.
    pub fn scheduler(&self) -> Option<&Process> {
        self.scheduler.as_ref()
    }

    /// Starts a `kube-controller-manager` with these controllers. It finds what was made before its first list.
    pub fn run_controllers(&self, controllers: &[&str]) -> Result<Process> {
        self.backend().servers.start_controller_manager(&self.kubeconfig, controllers)
    }

    /// Kills the API server, as a crash would.
    pub fn stop_api_server(&self) {
        self.api_server().kill();
    }

    /// Kills the API server if it runs, and starts another with the same address, data and credentials.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        let backend = self.backend.as_mut().context("the cluster has ended")?;
        let restarted = backend.servers.start_api_server(&self.admin, &backend.etcd).await;
        backend.api_server = restarted.context("restarting the API server")?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_start_that_loses_a_port_tries_others() {
        let rival = TcpListener::bind("127.0.0.1:0").unwrap();
        let taken = rival.local_addr().unwrap().port();
        let mut picks = [
            Ports { etcd_peer: taken, ..Ports::pick().unwrap() },
            Ports { api_server: taken, ..Ports::pick().unwrap() },
        ]
        .into_iter();

        let pick = || picks.next().map_or_else(Ports::pick, Ok);
        let cluster = ControlPlane::builder().start_on(pick).await.unwrap();

        assert_eq!(picks.len(), 0);
        assert_ne!(cluster.backend().servers.ports.api_server, taken);
    }
}
