//! A real etcd and API server, and optionally a scheduler and a controller manager.

mod audit;
mod credentials;
mod ports;
pub mod rbac;
mod servers;
mod user;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::Client;

pub use self::audit::{Request, Requests};
use self::ports::Ports;
use self::servers::Servers;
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
    api_server_flags: Vec<String>,
}

impl ControlPlaneBuilder {
    /// Also runs `kube-scheduler`.
    pub fn scheduler(mut self) -> Self {
        self.scheduler = true;
        self
    }

    /// Also runs the scheduler, and as much of `kube-controller-manager` as turns Deployments and DaemonSets
    /// into pods with service accounts. Nodes that are not Ready are then tainted.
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

    /// Passes a flag to the API server, after the testbed's own.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Starts the servers, and waits until the API server is ready.
    pub async fn start(self) -> Result<ControlPlane> {
        self.start_on(Ports::pick).await
    }

    async fn start_on(self, mut pick_ports: impl FnMut() -> Result<Ports>) -> Result<ControlPlane> {
        for _ in 1..START_ATTEMPTS {
            match ControlPlane::launch(self.clone(), pick_ports()?).await {
                Err(error) if ports::was_taken(&error) => {}
                outcome => return outcome,
            }
        }
        ControlPlane::launch(self, pick_ports()?).await
    }
}

/// An empty cluster with RBAC on. By default it has no controller manager, so nothing changes unless a test does it.
pub struct ControlPlane {
    // Fields drop in this order: clients before their servers, and the logs last.
    admin: Client,
    kubeconfig: PathBuf,
    _controller_manager: Option<Process>,
    scheduler: Option<Process>,
    api_server: Process,
    etcd: Process,
    servers: Servers,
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

    async fn launch(options: ControlPlaneBuilder, ports: Ports) -> Result<Self> {
        let servers = Servers { dir: ScratchDir::new()?, ports, options };
        let token = credentials::generate(&servers.dir)?;
        let (kubeconfig, admin) = credentials::connect(&servers.dir, "admin", &servers.url(), &token).await?;

        let etcd = servers.start_etcd().await?;
        let api_server = servers.start_api_server(&admin, &etcd).await?;
        let _controller_manager =
            servers.options.workloads.then(|| servers.start_controller_manager(&kubeconfig)).transpose()?;
        let scheduler =
            if servers.options.scheduler { Some(servers.start_scheduler(&kubeconfig).await?) } else { None };
        Ok(Self { admin, kubeconfig, _controller_manager, scheduler, api_server, etcd, servers })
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
        self.servers.url()
    }

    /// The address of etcd's client port.
    pub fn etcd_url(&self) -> String {
        self.servers.etcd_url()
    }

    /// The servers' directory, where a test may keep its own files too.
    pub fn dir(&self) -> &ScratchDir {
        &self.servers.dir
    }

    /// The etcd process.
    pub fn etcd(&self) -> &Process {
        &self.etcd
    }

    /// The API server's process.
    pub fn api_server(&self) -> &Process {
        &self.api_server
    }

    /// The scheduler's process, if one was asked for.
    pub fn scheduler(&self) -> Option<&Process> {
        self.scheduler.as_ref()
    }

    /// Kills the API server, as a crash would.
    pub fn stop_api_server(&self) {
        self.api_server.kill();
    }

    /// Kills the API server if it runs, and starts another with the same address, data and credentials.
    pub async fn restart_api_server(&mut self) -> Result<()> {
        self.stop_api_server();
        let restarted = self.servers.start_api_server(&self.admin, &self.etcd).await;
        self.api_server = restarted.context("restarting the API server")?;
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
        assert_ne!(cluster.servers.ports.api_server, taken);
    }
}
