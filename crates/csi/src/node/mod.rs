//! The node plugin. It keeps no state of volumes in use: each call reads the machine, so it takes over what a Go
//! driver mounted.

mod config_drive;
mod content;
mod direct;
mod filesystem;
mod first_use;
mod host;
mod in_use;
mod luks;
mod machine;
mod options;
mod preparation;
mod publish;
mod registration;
mod request;
mod slot;
mod stage;
mod survey;
mod unstage;

use std::path::PathBuf;
use std::sync::Arc;

use kubemoor_cluster::Cluster;
use kubemoor_provider::volumes::DeviceLocator;
use tonic::{Request, Response, Result, Status};

use self::host::Linux;
pub use self::host::parse_mountinfo;
use self::machine::Machine;
use self::registration::Registration;
use crate::busy::{BusyVolumes, Guard};
use crate::proto::node_service_capability::{self, rpc};
use crate::proto::*;

#[derive(Clone, Debug, Default)]
pub struct NodePluginSettings {
    /// Take a disk for blank if it has no signature and begins with the 4 KiB of zeros that LVM writes.
    pub format_recycled_disks: bool,
    /// In place of the cloud's own limit on volumes.
    pub max_volumes: Option<u16>,
    /// A directory that outlasts the plugin and a reboot.
    pub state_dir: Option<PathBuf>,
}

pub struct NodePlugin {
    registration: Registration,
    machine: Arc<Machine>,
    volumes: BusyVolumes,
    /// The paths whose statistics are being read. These reads do not take the volume's lock, but are limited to one per
    /// path, so that a hung disk does not pile up threads.
    measured: BusyVolumes,
}

impl NodePlugin {
    /// `cluster` is needed only if the locator names a Node.
    pub fn new(
        locator: Arc<dyn DeviceLocator>,
        cluster: Option<&Cluster>,
        settings: NodePluginSettings,
    ) -> Self {
        let machine = Arc::new(Machine::new(Box::new(Linux), locator, settings));
        Self {
            registration: Registration::new(Arc::clone(&machine), cluster),
            machine,
            volumes: BusyVolumes::default(),
            measured: BusyVolumes::default(),
        }
    }

    /// Waits until the Node has its topology labels, and reports which are missing in the meantime.
    pub async fn await_topology(&self) {
        self.registration.follow().await;
    }

    /// Waits for the work that has outlived its callers.
    pub async fn idle(&self) {
        self.volumes.idle().await;
    }

    fn check_stages(&self) -> Result<()> {
        self.machine
            .rules
            .stages
            .then_some(())
            .ok_or_else(|| Status::unimplemented("this driver does not stage"))
    }

    fn claim(&self, volume_id: &str) -> Result<Guard> {
        request::require("volume_id", volume_id)?;
        self.volumes.claim(volume_id)
    }

    /// Works on a thread of its own, to the end: a caller that gives up must not stop a format half way.
    async fn work<R: Send + 'static, T: Send + 'static>(
        &self,
        guard: Guard,
        request: Request<R>,
        call: fn(&Machine, &R) -> Result<T>,
    ) -> Result<Response<T>> {
        let machine = self.machine.clone();
        let outcome = tokio::task::spawn_blocking(move || {
            let _guard = guard;
            call(&machine, request.get_ref())
        });
        outcome.await.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
    }
}

#[tonic::async_trait]
impl node_server::Node for NodePlugin {
    async fn node_stage_volume(
        &self,
        request: Request<NodeStageVolumeRequest>,
    ) -> Result<Response<NodeStageVolumeResponse>> {
        self.check_stages()?;
        let guard = self.claim(&request.get_ref().volume_id)?;
        Ok(self.work(guard, request, stage::stage).await?.map(|()| NodeStageVolumeResponse {}))
    }

    async fn node_unstage_volume(
        &self,
        request: Request<NodeUnstageVolumeRequest>,
    ) -> Result<Response<NodeUnstageVolumeResponse>> {
        self.check_stages()?;
        let guard = self.claim(&request.get_ref().volume_id)?;
        Ok(self.work(guard, request, unstage::unstage).await?.map(|()| NodeUnstageVolumeResponse {}))
    }

    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Result<Response<NodePublishVolumeResponse>> {
        let guard = self.claim(&request.get_ref().volume_id)?;
        Ok(self.work(guard, request, publish::publish).await?.map(|()| NodePublishVolumeResponse {}))
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Result<Response<NodeUnpublishVolumeResponse>> {
        let guard = self.claim(&request.get_ref().volume_id)?;
        Ok(self.work(guard, request, publish::unpublish).await?.map(|()| NodeUnpublishVolumeResponse {}))
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<NodeGetVolumeStatsRequest>,
    ) -> Result<Response<NodeGetVolumeStatsResponse>> {
        request::require("volume_id", &request.get_ref().volume_id)?;
        let guard = self.measured.claim(&request.get_ref().volume_path)?;
        self.work(guard, request, in_use::statistics).await
    }

    async fn node_expand_volume(
        &self,
        request: Request<NodeExpandVolumeRequest>,
    ) -> Result<Response<NodeExpandVolumeResponse>> {
        let guard = self.claim(&request.get_ref().volume_id)?;
        let size = self.work(guard, request, in_use::expand).await?;
        Ok(size.map(|capacity_bytes| NodeExpandVolumeResponse { capacity_bytes }))
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> Result<Response<NodeGetCapabilitiesResponse>> {
        use rpc::Type::{
            ExpandVolume, GetVolumeStats, SingleNodeMultiWriter, StageUnstageVolume, VolumeCondition,
        };
        let staging = self.machine.rules.stages.then_some(StageUnstageVolume);
        let served =
            staging.into_iter().chain([GetVolumeStats, ExpandVolume, VolumeCondition, SingleNodeMultiWriter]);
        let capabilities = served.map(|kind| NodeServiceCapability {
            r#type: Some(node_service_capability::Type::Rpc(node_service_capability::Rpc {
                r#type: kind.into(),
            })),
        });
        Ok(Response::new(NodeGetCapabilitiesResponse { capabilities: capabilities.collect() }))
    }

    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Result<Response<NodeGetInfoResponse>> {
        self.registration.info().await.map(Response::new)
    }
}
