//! The servers that the scenes play on.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Node};
use kube::Api;
use kube::api::ListParams;
use kubemoor_sim::hetzner::Hetzner;
use kubemoor_sim::proxmox::{Cluster, Version};
use kubemoor_sim::{HetznerSim, ProxmoxSim};
use kubemoor_testbed::{ControlPlane, Process, Program, User, wait_for};

use super::narrator::Narrator;
use crate::{controller, group};

pub const SYNC_PERIOD: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Stage {
    // Fields drop in this order: Kubemoor before the servers that it talks to.
    kubemoor: Option<Process>,
    for_services: Option<Process>,
    binary: PathBuf,
    pub cloud: ProxmoxSim,
    /// For the load balancer, as Proxmox has none.
    pub hetzner: HetznerSim,
    pub cluster: ControlPlane,
    account: User,
    pub narrator: Narrator,
}

impl Stage {
    /// Starts a cluster with only the CRD, and an empty cloud. Kubemoor, at `binary`, waits for its cue.
    pub async fn set(binary: PathBuf) -> Result<Self> {
        let cluster = ControlPlane::builder().scheduler().start().await?;
        group::install_crd(&cluster.client(), &binary).await?;
        let cloud = ProxmoxSim::start(Cluster::new(Version::Pve9)).await?;
        let (hetzner, account) =
            (HetznerSim::start(Hetzner::seeded(2)).await?, controller::account(&cluster).await?);
        Ok(Self {
            kubemoor: None,
            for_services: None,
            binary,
            cloud,
            hetzner,
            cluster,
            account,
            narrator: Narrator::new(),
        })
    }

    fn program(&self, provider: &str) -> Program {
        controller::program(&self.binary, &self.account)
            .arg("--secure-port=0")
            .flag("--cloud-provider", provider)
            .flag("--cloud-sync-period", format!("{SYNC_PERIOD:?}"))
            .flag("--node-deletion-grace", format!("{SYNC_PERIOD:?}"))
    }

    pub fn start_kubemoor(&mut self) -> Result<()> {
        let config = self.cluster.dir().write("config.yaml", self.cloud.cloud_config())?;
        self.kubemoor = Some(
            self.program("proxmox")
                .arg("--manage-servers")
                .flag("--cloud-config", config)
                .spawn(self.log())?,
        );
        Ok(())
    }

    /// Starts a second Kubemoor, which serves only Services.
    pub fn start_for_services(&mut self) -> Result<()> {
        let program = (self.program("hcloud").args(["--controllers=service", "--leader-elect=false"]))
            .envs(self.hetzner.cloud_env())
            .env("HCLOUD_METRICS_ENABLED", "false");
        self.for_services = Some(program.spawn(self.log().with_file_name("kubemoor-services.log"))?);
        Ok(())
    }

    pub fn kubemoor(&self) -> Result<&Process> {
        self.kubemoor.as_ref().context("no scene has started Kubemoor")
    }

    /// The path of Kubemoor's log.
    pub fn log(&self) -> PathBuf {
        self.cluster.dir().path().join("kubemoor.log")
    }

    /// Repeats `check` until it succeeds. A failure shows the end of Kubemoor's log.
    pub async fn until<T>(&self, what: &str, check: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        match self.for_services.as_ref().or(self.kubemoor.as_ref()) {
            Some(kubemoor) => kubemoor.wait_until(what, PATIENCE, check).await,
            None => wait_for(what, PATIENCE, check).await,
        }
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.cluster.client())
    }

    /// Waits for an Event about an object, and returns its message.
    pub async fn event(&self, name: &str, reason: &str) -> Result<String> {
        let events = Api::<Event>::default_namespaced(self.cluster.client());
        let about = ListParams::default().fields(&format!("involvedObject.name={name},reason={reason}"));
        self.until(&format!("the Event {reason} about {name}"), async || {
            events.list(&about).await?.items.pop().and_then(|event| event.message).context("there is none")
        })
        .await
    }
}
