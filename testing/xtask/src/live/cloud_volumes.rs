//! A volume's life on Hetzner or OpenStack, through the CSI controller.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kubemoor_core::keys::Topology;
use kubemoor_csi::proto::{CreateVolumeRequest, Volume};
use kubemoor_testbed::Process;

use super::lab::Lab;
use super::report::Report;
use super::volumes::{awaited, refused};
use crate::controller;
use crate::sidecars::{GIB, Sidecars, order_in, serve};

/// A driver's topology key, and the fact about a Node that is its value.
pub type Place = (&'static str, Topology);

pub struct CloudVolume {
    _process: Process,
    sidecars: Sidecars,
    order: CreateVolumeRequest,
    /// The IDs of the servers. The volume is in the place of the first.
    servers: Vec<String>,
    /// False once it is known that the volume does not exist.
    may_exist: bool,
}

impl CloudVolume {
    /// `flags` name the cloud, and the `nodes` are initialised.
    pub async fn prepare(
        lab: &Lab,
        flags: &[std::ffi::OsString],
        name: &str,
        (key, fact): Place,
        nodes: &[String],
    ) -> Result<Self> {
        let (mut servers, mut place) = (Vec::new(), None);
        for name in nodes {
            let node = Api::<Node>::all(lab.cluster.client()).get(name).await?;
            let id = controller::provider_id(&node).and_then(|id| id.rsplit('/').next());
            servers.push(id.context("a Node has no provider ID")?.to_owned());
            place = place.or_else(|| controller::topology(&node, fact).map(str::to_owned));
        }
        let program = lab.kubemoor().args(["csi", "controller"]).args(flags).env("ENABLE_METRICS", "false");
        let program = program.flag("--kubeconfig", lab.cluster.kubeconfig());
        let (process, channel) = serve(lab.cluster.dir().path(), "csi", program).await?;
        let order =
            order_in(name, &[], &[(key, &place.context("the first server has no location or zone")?)]);
        Ok(Self { _process: process, sidecars: Sidecars(channel), order, servers, may_exist: false })
    }

    async fn create(&self) -> Result<Volume> {
        awaited(async || self.sidecars.create(self.order.clone()).await).await
    }

    async fn holders(&self, volume: &Volume, expected: &[String]) -> Result<&'static str> {
        let (_, holders) = self.sidecars.status(&volume.volume_id).await?;
        ensure!(holders == expected, "the cloud has it on {holders:?}");
        Ok("")
    }

    pub async fn check(&mut self, report: &Report) -> Result<()> {
        self.may_exist = true;
        let (sidecars, first, mut volume) = (&self.sidecars, &self.servers[..1], Volume::default());
        let create = async {
            volume = self.create().await?;
            ensure!(self.create().await?.volume_id == volume.volume_id, "the repeat gave another");
            Ok(volume.volume_id.clone())
        };
        report.check("A volume is made, and found again", create).await?;
        let attach = async {
            for _ in 0..2 {
                awaited(async || sidecars.publish(&volume, &first[0]).await).await?;
            }
            self.holders(&volume, first).await
        };
        report.check("It is attached, and again", attach).await?;
        let claim = "A second server neither gets it, nor has it detached";
        match self.servers.get(1) {
            None => report.skip(claim, "it takes a second --server"),
            Some(second) => {
                let rival = async {
                    refused(sidecars.publish(&volume, second).await, "is attached to")?;
                    sidecars.detach(&volume, second).await?;
                    self.holders(&volume, first).await
                };
                report.check(claim, rival).await?;
            }
        }
        report
            .check("It is not deleted meanwhile", async {
                refused(sidecars.delete(&volume).await, "is attached to")
            })
            .await?;
        let grow = async {
            let wanted = volume.capacity_bytes + GIB;
            awaited(async || sidecars.expand(&volume, wanted).await).await?;
            let (size, _) = sidecars.status(&volume.volume_id).await?;
            ensure!(size == wanted, "the cloud says that it has {size} bytes");
            Ok("")
        };
        report.check("It grows", grow).await?;
        report.check("It is detached, deleted, and proved gone", self.remove(&volume)).await?;
        self.may_exist = false;
        Ok(())
    }

    async fn remove(&self, volume: &Volume) -> Result<&'static str> {
        awaited(async || self.sidecars.detach(volume, &self.servers[0]).await).await?;
        for _ in 0..2 {
            awaited(async || self.sidecars.delete(volume).await).await?;
        }
        refused(self.sidecars.status(&volume.volume_id).await, "does not exist")
    }

    /// A repeated create finds the volume by its name.
    pub async fn clean_up(&self) -> Result<()> {
        if self.may_exist {
            self.remove(&self.create().await?).await?;
        }
        Ok(())
    }
}
