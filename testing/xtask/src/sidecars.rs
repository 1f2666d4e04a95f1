//! The calls that the CSI sidecars make to a controller, as the benchmark and `live` use them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client};
use kubemoor_csi::proto::controller_client::ControllerClient;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::volume_capability::{AccessMode, AccessType, MountVolume};
use kubemoor_csi::proto::*;
use kubemoor_proxmox::volumes::{REGION_KEY, ZONE_KEY};
use kubemoor_testbed::{Process, Program};
use serde_json::json;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

pub const GIB: i64 = 1 << 30;
/// That of the sidecars in the chart.
const TIMEOUT: Duration = Duration::from_secs(180);

/// Starts a plugin with its socket and its log in `dir`, and connects to it.
pub async fn serve(dir: &Path, name: &str, program: Program) -> Result<(Process, Channel)> {
    serve_by(dir, name, |address| program.flag("--csi-address", address)).await
}

/// Like [`serve`], for a program that is told its address in another way.
pub async fn serve_by(
    dir: &Path,
    name: &str,
    program: impl FnOnce(&str) -> Program,
) -> Result<(Process, Channel)> {
    let address = format!("unix://{}", dir.join(format!("{name}.sock")).display());
    let process = program(&address).spawn(dir.join(format!("{name}.log")))?;
    let endpoint = Endpoint::from_shared(address)?.timeout(TIMEOUT);
    let channel = process.wait_until("its socket", TIMEOUT, async || Ok(endpoint.connect().await?)).await?;
    Ok((process, channel))
}

fn capability() -> VolumeCapability {
    VolumeCapability {
        access_type: Some(AccessType::Mount(MountVolume::default())),
        access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
    }
}

/// One GiB on Proxmox, of a class with these parameters.
pub fn order(name: &str, class: &[(&str, &str)], (region, zone): (&str, &str)) -> CreateVolumeRequest {
    order_in(name, class, &[(REGION_KEY, region), (ZONE_KEY, zone)])
}

pub fn order_in(name: &str, class: &[(&str, &str)], topology: &[(&str, &str)]) -> CreateVolumeRequest {
    let map = |pairs: &[(&str, &str)]| -> BTreeMap<_, _> {
        pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
    };
    let requisite = vec![Topology { segments: map(topology) }];
    CreateVolumeRequest {
        name: name.to_owned(),
        capacity_range: Some(CapacityRange { required_bytes: GIB, limit_bytes: 0 }),
        volume_capabilities: vec![capability()],
        parameters: map(class),
        accessibility_requirements: Some(TopologyRequirement { requisite, preferred: Vec::new() }),
        ..Default::default()
    }
}

/// Stores a volume as the provisioner does. Its `name` is `pvc-` and its claim's UID.
pub async fn record(client: &Client, driver: &str, name: &str, volume: &Volume) -> Result<()> {
    let spec = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "claimRef": {"namespace": "default", "name": name, "uid": name.trim_start_matches("pvc-")},
        "csi": {"driver": driver, "volumeHandle": volume.volume_id, "volumeAttributes": volume.volume_context},
    });
    let record = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec}))?;
    Api::<PersistentVolume>::all(client.clone()).create(&Default::default(), &record).await?;
    Ok(())
}

/// A call's error, which shows only the driver's own words.
#[derive(Debug)]
pub struct Refused(pub Status);

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.message())
    }
}

impl std::error::Error for Refused {}

pub fn answer<T>(outcome: Result<Response<T>, Status>) -> Result<T> {
    Ok(outcome.map_err(Refused)?.into_inner())
}

pub struct Sidecars(pub Channel);

impl Sidecars {
    pub fn client(&self) -> ControllerClient<Channel> {
        ControllerClient::new(self.0.clone())
    }

    pub async fn create(&self, request: CreateVolumeRequest) -> Result<Volume> {
        answer(self.client().create_volume(request).await)?.volume.context("the answer has no volume")
    }

    /// On Proxmox. Returns the slot.
    pub async fn attach(&self, volume: &Volume, node: &str) -> Result<String> {
        self.publish(volume, node).await?.remove("lun").context("the answer has no slot")
    }

    pub async fn expand(&self, volume: &Volume, required_bytes: i64) -> Result<()> {
        let (volume_id, capacity_range) =
            (volume.volume_id.clone(), Some(CapacityRange { required_bytes, limit_bytes: 0 }));
        let request = ControllerExpandVolumeRequest { volume_id, capacity_range, ..Default::default() };
        answer(self.client().controller_expand_volume(request).await).map(drop)
    }

    /// Its size, and the Nodes that have it.
    pub async fn status(&self, handle: &str) -> Result<(i64, Vec<String>)> {
        let request = ControllerGetVolumeRequest { volume_id: handle.to_owned() };
        let answer = answer(self.client().controller_get_volume(request).await)?;
        let size = answer.volume.context("the answer has no volume")?.capacity_bytes;
        Ok((size, answer.status.unwrap_or_default().published_node_ids))
    }

    /// Returns the publish context.
    pub async fn publish(&self, volume: &Volume, node: &str) -> Result<BTreeMap<String, String>> {
        let request = ControllerPublishVolumeRequest {
            volume_id: volume.volume_id.clone(),
            node_id: node.to_owned(),
            volume_capability: Some(capability()),
            volume_context: volume.volume_context.clone(),
            ..Default::default()
        };
        Ok(answer(self.client().controller_publish_volume(request).await)?.publish_context)
    }

    pub async fn detach(&self, volume: &Volume, node: &str) -> Result<()> {
        let (volume_id, node_id) = (volume.volume_id.clone(), node.to_owned());
        let request = ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
        answer(self.client().controller_unpublish_volume(request).await).map(drop)
    }

    pub async fn delete(&self, volume: &Volume) -> Result<()> {
        let request = DeleteVolumeRequest { volume_id: volume.volume_id.clone(), ..Default::default() };
        answer(self.client().delete_volume(request).await).map(drop)
    }
}
