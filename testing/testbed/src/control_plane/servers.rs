//! How each server of the control plane is started, and when it is ready.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Namespace, Service};
use kube::api::GetParams;
use kube::{Api, Client};
use tokio::net::TcpStream;

use super::etcd::Contents;
use super::ports::Ports;
use super::{ControlPlaneBuilder, audit, credentials};
use crate::tools::{self, Tool};
use crate::{Process, Program, ScratchDir, hex};

/// Generous, as the machine may be compiling at the same time.
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// The controllers of `kube-controller-manager` that bind, protect and attach volumes.
pub const VOLUME_CONTROLLERS: &[&str] =
    &["persistentvolume-binder", "attachdetach", "pvc-protection", "pv-protection"];
pub(super) const WORKLOAD_CONTROLLERS: &[&str] = &[
    "pod-garbage-collector-controller",
    "deployment",
    "replicaset",
    "daemonset",
    "disruption",
    "serviceaccount",
    "root-ca-cert-publisher",
    "nodelifecycle",
];

/// A running etcd and API server.
pub(super) struct Backend {
    // Fields drop in this order: the client before its server, and the logs last.
    pub(super) api_server: Process,
    pub(super) etcd: Process,
    pub(super) servers: Servers,
    pub(super) admin_token: String,
    /// What etcd held when the API server became ready, if the backend is to be reused.
    initial: Contents,
}

impl Backend {
    pub(super) async fn start(options: ControlPlaneBuilder, ports: Ports) -> Result<Self> {
        let servers = Servers { dir: ScratchDir::new()?, ports, options };
        let admin_token = credentials::generate(&servers.dir)?;
        let (_, admin) = credentials::connect(&servers.dir, "admin", &servers.url(), &admin_token).await?;
        let etcd = servers.start_etcd().await?;
        let api_server = servers.start_api_server(&admin, &etcd).await?;
        let initial = if servers.options.reuse {
            Contents::read(&servers.etcd_url()).await?
        } else {
            Contents::default()
        };
        Ok(Self { api_server, etcd, servers, admin_token, initial })
    }

    pub(super) async fn emptied(self) -> Result<Self> {
        self.initial.restore(&self.servers.etcd_url()).await?;
        Ok(self)
    }

    /// Writes a kubeconfig for `token` into `dir`, and makes a client from it.
    pub(super) async fn connect(
        &self,
        dir: &ScratchDir,
        user: &str,
        token: &str,
    ) -> Result<(PathBuf, Client)> {
        let ca = std::fs::read(self.servers.dir.path().join(credentials::CA_CERT))?;
        dir.write(credentials::CA_CERT, ca)?;
        credentials::connect(dir, user, &self.servers.url(), token).await
    }
}

pub(super) struct Servers {
    pub(super) dir: ScratchDir,
    pub(super) ports: Ports,
    pub(super) options: ControlPlaneBuilder,
}

impl Servers {
    pub(super) fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.ports.api_server)
    }

    pub(super) fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports.etcd_client)
    }

    pub(super) async fn start_etcd(&self) -> Result<Process> {
        let peer_url = format!("http://127.0.0.1:{}", self.ports.etcd_peer);
        let etcd = self
            .program(Tool::Etcd)?
            .flag("--listen-client-urls", self.etcd_url())
            .flag("--advertise-client-urls", self.etcd_url())
            .flag("--listen-peer-urls", &peer_url)
            .flag("--initial-advertise-peer-urls", &peer_url)
            .flag("--initial-cluster", format!("default={peer_url}"))
            .args(["--data-dir=etcd", "--unsafe-no-fsync"])
            // Even a lone member waits out an election.
            .args(if self.options.frugal {
                ["--heartbeat-interval=200", "--election-timeout=1000"]
            } else {
                ["--heartbeat-interval=20", "--election-timeout=100"]
            })
            .spawn(self.dir.path().join("etcd.log"))?;
        // An API server whose first connection is refused backs off for a second.
        let listens = async || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, self.ports.etcd_client)).await?);
        etcd.wait_until("etcd to listen", START_TIMEOUT, listens).await?;
        Ok(etcd)
    }

    pub(super) async fn start_api_server(&self, admin: &Client, etcd: &Process) -> Result<Process> {
        let audit_flags = if self.options.audit { audit::configure(&self.dir)? } else { Vec::new() };
        let api_server = self
            .program(Tool::ApiServer)?
            .flag("--etcd-servers", self.etcd_url())
            .flag("--secure-port", self.ports.api_server.to_string())
            .flag("--tls-cert-file", credentials::SERVING_CERT)
            .flag("--tls-private-key-file", credentials::SERVING_KEY)
            .flag("--token-auth-file", credentials::TOKENS)
            .flag("--service-account-signing-key-file", credentials::SIGNING_KEY)
            .flag("--service-account-key-file", credentials::VERIFYING_KEY)
            .flag("--service-account-issuer", self.url())
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=198.19.240.0/20",
                "--authorization-mode=RBAC",
                "--allow-privileged",
                // Each leaves work for a controller manager: a finalizer, a taint, an account.
                "--disable-admission-plugins=StorageObjectInUseProtection",
            ])
            .args(
                (!self.options.workloads)
                    .then_some("--disable-admission-plugins=TaintNodesByCondition,ServiceAccount"),
            )
            .args(audit_flags)
            .args(&self.options.api_server_flags)
            // Start-up allocates heavily; collecting less often shortens it.
            .env("GOGC", "400")
            .spawn(self.dir.path().join("kube-apiserver.log"))?;

        let ready =
            api_server.wait_until("the API server to be ready", START_TIMEOUT, async || ready(admin).await);
        tokio::select! {
            outcome = ready => outcome?,
            Ok(status) = etcd.wait(START_TIMEOUT) => {
                return Err(anyhow!("etcd ended ({status})\n{}", etcd.log_tail()));
            }
        }
        Ok(api_server)
    }

    pub(super) async fn start_scheduler(&self, kubeconfig: &Path) -> Result<Process> {
        let scheduler = self
            .program(Tool::Scheduler)?
            .flag("--kubeconfig", kubeconfig)
            .args(["--leader-elect=false", "--secure-port=0"])
            .spawn(self.dir.path().join("kube-scheduler.log"))?;
        // It serves no port to ask. Pods made before its first list are found by that list.
        let started = async || {
            ensure!(scheduler.log().contains("Starting Kubernetes Scheduler"), "it has not said so");
            Ok(())
        };
        scheduler.wait_until("the scheduler to start", START_TIMEOUT, started).await?;
        Ok(scheduler)
    }

    /// Nothing waits for it: it finds what was made before its first list.
    pub(super) fn start_controller_manager(
        &self,
        kubeconfig: &Path,
        controllers: &[&str],
    ) -> Result<Process> {
        let log = kubeconfig.with_file_name(format!("kube-controller-manager-{}.log", hex::random()?));
        self.program(Tool::ControllerManager)?
            .flag("--kubeconfig", kubeconfig)
            .flag("--root-ca-file", credentials::CA_CERT)
            .flag("--controllers", controllers.join(","))
            // Any pair will do, as no test here trusts what is signed.
            .flag("--cluster-signing-cert-file", credentials::SERVING_CERT)
            .flag("--cluster-signing-key-file", credentials::SERVING_KEY)
            .args(["--flex-volume-plugin-dir=flex", "--pvclaimbinder-sync-period=1s"])
            // A Node from a fixture sends no heartbeat.
            .args(["--node-monitor-grace-period=1h", "--node-startup-grace-period=1h"])
            .args(["--leader-elect=false", "--secure-port=0"])
            .spawn(log)
    }

    fn program(&self, tool: Tool) -> Result<Program> {
        let program = Program::new(std::path::absolute(tools::locate(tool)?)?).current_dir(self.dir.path());
        // With more than one, Go's idle threads spin at each wake-up.
        Ok(program.envs(self.options.frugal.then_some(("GOMAXPROCS", "1"))))
    }
}

async fn ready(admin: &Client) -> Result<()> {
    admin.request_text(kube::core::Request::new("").get("readyz", &GetParams::default())?).await?;
    // The server makes these in the background, and its readiness does not cover them.
    for namespace in ["kube-system", "kube-public", "kube-node-lease"] {
        Api::<Namespace>::all(admin.clone()).get(namespace).await?;
    }
    Api::<Service>::namespaced(admin.clone(), "default").get("kubernetes").await?;
    Ok(())
}
