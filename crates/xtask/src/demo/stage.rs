//! The servers that the scenes play on.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Node};
use kube::Api;
use kube::api::ListParams;
use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Cluster, Version};
use kubemoor_testbed::{ControlPlane, Process, wait_for};

use super::narrator::Narrator;
use crate::{controller, group};

pub const SYNC_PERIOD: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Stage {
    // Fields drop in this order: Kubemoor before the servers that it talks to.
    kubemoor: Option<Process>,
    binary: PathBuf,
    pub cloud: ProxmoxSim,
    pub cluster: ControlPlane,
    pub narrator: Narrator,
}

impl Stage {
    /// Starts a cluster with only the CRD, and an empty cloud. Kubemoor, at `binary`, waits for its cue.
    pub async fn set(binary: PathBuf) -> Result<Self> {
        let cluster = ControlPlane::builder().scheduler().start().await?;
        group::install_crd(&cluster.client(), &binary).await?;
        let cloud = ProxmoxSim::start(Cluster::new(Version::Pve9)).await?;
        Ok(Self { kubemoor: None, binary, cloud, cluster, narrator: Narrator::new() })
    }

    pub async fn start_kubemoor(&mut self) -> Result<()> {
        let account = controller::account(&self.cluster).await?;
        let program = controller::program(&self.binary, &account)
            .args(["--cloud-provider=proxmox", "--secure-port=0"])
            .flag("--cloud-config", self.cluster.dir().write("config.yaml", self.cloud.cloud_config())?)
            .flag("--cloud-sync-period", format!("{SYNC_PERIOD:?}"));
        self.kubemoor = Some(program.spawn(self.log())?);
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
        match &self.kubemoor {
            Some(kubemoor) => kubemoor.wait_until(what, PATIENCE, check).await,
            None => wait_for(what, PATIENCE, check).await,
        }
    }

    pub fn nodes(&self) -> Api<Node> {
        Api::all(self.cluster.client())
    }

    /// Waits for an Event about a Node, and returns its message.
    pub async fn event(&self, node: &str, reason: &str) -> Result<String> {
        let events = Api::<Event>::default_namespaced(self.cluster.client());
        let about = ListParams::default().fields(&format!("involvedObject.name={node},reason={reason}"));
        self.until(&format!("the Event {reason} about {node}"), async || {
            events.list(&about).await?.items.pop().and_then(|event| event.message).context("there is none")
        })
        .await
    }
}
