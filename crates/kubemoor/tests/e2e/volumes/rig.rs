use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::Api;
use kubemoor_csi::proto::controller_client::ControllerClient;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::volume_capability::{AccessType, BlockVolume};
use kubemoor_csi::proto::*;
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{Process, Program, eventually, rbac};
use serde_json::json;
use tonic::Result;
use tonic::transport::{Channel, Endpoint};

use super::{Cloud, Kind};
use crate::csi::{GIB, Map, capability, create, map, persistent_volume};
use crate::harness::{PATIENCE, TestCluster};

/// Hetzner's smallest volume.
pub const SIZE: i64 = 10 * GIB;

pub fn block(mode: Mode) -> VolumeCapability {
    VolumeCapability { access_type: Some(AccessType::Block(BlockVolume {})), ..capability(mode) }
}

/// Calls a controller, whichever program that is.
#[derive(Clone)]
pub struct Sidecar {
    pub kind: Kind,
    pub client: ControllerClient<Channel>,
    pub secrets: Map,
    pub capability: VolumeCapability,
}

impl Sidecar {
    pub async fn connect(kind: Kind, process: &Process, socket: &Path) -> Self {
        let endpoint =
            Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap().timeout(PATIENCE * 3);
        let channel =
            process.wait_until("its socket", PATIENCE, async || Ok(endpoint.connect().await?)).await;
        let (client, capability) =
            (ControllerClient::new(channel.unwrap()), capability(Mode::SingleNodeWriter));
        Self { kind, client, secrets: Map::new(), capability }
    }

    pub fn asking_for(&self, capability: VolumeCapability) -> Self {
        Self { capability, ..self.clone() }
    }

    pub fn order(&self, name: &str, class: &str) -> CreateVolumeRequest {
        let topologies = vec![Topology { segments: self.kind.topology() }];
        CreateVolumeRequest {
            name: name.to_owned(),
            capacity_range: Some(CapacityRange { required_bytes: SIZE, limit_bytes: 0 }),
            volume_capabilities: vec![self.capability.clone()],
            parameters: map(class),
            secrets: self.secrets.clone(),
            accessibility_requirements: Some(TopologyRequirement {
                preferred: topologies.clone(),
                requisite: topologies,
            }),
            ..Default::default()
        }
    }

    pub async fn send(&self, request: CreateVolumeRequest) -> Result<Volume> {
        Ok(self.client.clone().create_volume(request).await?.into_inner().volume.unwrap())
    }

    pub async fn create(&self, name: &str, class: &str) -> Result<Volume> {
        self.send(self.order(name, class)).await
    }

    /// `source` is a snapshot's ID, or else a volume's.
    pub async fn copy(&self, name: &str, source: &str, is_snapshot: bool) -> Result<Volume> {
        use volume_content_source::{SnapshotSource, Type, VolumeSource};
        let source = if is_snapshot {
            Type::Snapshot(SnapshotSource { snapshot_id: source.to_owned() })
        } else {
            Type::Volume(VolumeSource { volume_id: source.to_owned() })
        };
        let volume_content_source = Some(VolumeContentSource { r#type: Some(source) });
        self.send(CreateVolumeRequest { volume_content_source, ..self.order(name, "") }).await
    }

    pub async fn delete(&self, volume: &Volume) -> Result<()> {
        let request =
            DeleteVolumeRequest { volume_id: volume.volume_id.clone(), secrets: self.secrets.clone() };
        self.client.clone().delete_volume(request).await.map(drop)
    }

    /// Returns the publish context.
    pub async fn publish(&self, volume: &Volume, server: &str) -> Result<Map> {
        let request = ControllerPublishVolumeRequest {
            volume_id: volume.volume_id.clone(),
            node_id: server.to_owned(),
            volume_capability: Some(self.capability.clone()),
            volume_context: volume.volume_context.clone(),
            secrets: self.secrets.clone(),
            readonly: false,
        };
        Ok(self.client.clone().controller_publish_volume(request).await?.into_inner().publish_context)
    }

    pub async fn unpublish(&self, volume: &Volume, server: &str) -> Result<()> {
        let (volume_id, node_id) = (volume.volume_id.clone(), server.to_owned());
        let request = ControllerUnpublishVolumeRequest { volume_id, node_id, secrets: self.secrets.clone() };
        self.client.clone().controller_unpublish_volume(request).await.map(drop)
    }

    pub async fn expand(&self, volume: &Volume, required_bytes: i64) -> Result<i64> {
        let request = ControllerExpandVolumeRequest {
            volume_id: volume.volume_id.clone(),
            capacity_range: Some(CapacityRange { required_bytes, limit_bytes: 0 }),
            secrets: self.secrets.clone(),
            volume_capability: None,
        };
        Ok(self.client.clone().controller_expand_volume(request).await?.into_inner().capacity_bytes)
    }

    /// The node IDs that ListVolumes gives for a volume.
    pub async fn listed_on(&self, volume: &Volume) -> Result<Vec<String>> {
        let entries =
            self.client.clone().list_volumes(ListVolumesRequest::default()).await?.into_inner().entries;
        let own =
            entries.into_iter().filter(|entry| entry.volume.as_ref().unwrap().volume_id == volume.volume_id);
        Ok(own.flat_map(|entry| entry.status.unwrap().published_node_ids).collect())
    }

    pub async fn snapshot(&self, name: &str, volume: &Volume, class: &str) -> Result<Snapshot> {
        let (name, source_volume_id) = (name.to_owned(), volume.volume_id.clone());
        let request = CreateSnapshotRequest {
            name,
            source_volume_id,
            parameters: map(class),
            secrets: self.secrets.clone(),
        };
        Ok(self.client.clone().create_snapshot(request).await?.into_inner().snapshot.unwrap())
    }

    /// Asks again until it is ready, as the snapshotter does.
    pub async fn ready_snapshot(&self, name: &str, volume: &Volume, class: &str) -> Snapshot {
        let check = async || {
            let snapshot = self.snapshot(name, volume, class).await.unwrap();
            ensure!(snapshot.ready_to_use, "it is not ready");
            Ok(snapshot)
        };
        eventually(name, PATIENCE, check).await
    }

    pub async fn delete_snapshot(&self, id: &str) -> Result<()> {
        let request = DeleteSnapshotRequest { snapshot_id: id.to_owned(), secrets: self.secrets.clone() };
        self.client.clone().delete_snapshot(request).await.map(drop)
    }

    /// The IDs of all, in order.
    pub async fn snapshots(&self) -> Vec<String> {
        let listed = self.client.clone().list_snapshots(ListSnapshotsRequest::default()).await.unwrap();
        listed.into_inner().entries.into_iter().map(|entry| entry.snapshot.unwrap().snapshot_id).collect()
    }

    pub async fn capacity(&self) -> i64 {
        self.client
            .clone()
            .get_capacity(GetCapacityRequest::default())
            .await
            .unwrap()
            .into_inner()
            .available_capacity
    }
}

/// Kubemoor's controller, on a cluster whose Nodes `a` and `b` are servers of a simulated cloud.
pub struct Rig {
    pub k8s: TestCluster,
    pub cloud: Cloud,
    pub servers: [String; 2],
    pub process: Process,
    sidecar: Sidecar,
}

impl Deref for Rig {
    type Target = Sidecar;

    fn deref(&self) -> &Sidecar {
        &self.sidecar
    }
}

/// `configure` gives it its cloud.
pub async fn launch(
    k8s: &TestCluster,
    kind: Kind,
    configure: impl FnOnce(Program) -> Program,
) -> (Process, Sidecar) {
    let program = Program::new(env!("CARGO_BIN_EXE_kubemoor"))
        .args(["csi", "controller", "-v=5", "--cluster=kubernetes"])
        .flag("--cloud-provider", kind.provider())
        .flag("--csi-address", socket(k8s))
        .flag("--kubeconfig", k8s.user.kubeconfig());
    let process =
        configure(program).spawn(k8s.control_plane.dir().path().join("csi-controller.log")).unwrap();
    let sidecar = Sidecar::connect(kind, &process, &socket(k8s)).await;
    (process, sidecar)
}

fn socket(k8s: &TestCluster) -> PathBuf {
    k8s.control_plane.dir().path().join("controller.sock")
}

/// The PersistentVolume of a volume called `pvc-<uid>`, as the provisioner makes it.
pub async fn record(k8s: &TestCluster, kind: Kind, uid: &str, volume: &Volume) {
    let mut record = persistent_volume(&format!("pvc-{uid}"), volume);
    record["spec"]["csi"]["driver"] = json!(kind.driver());
    record["spec"]["claimRef"] = json!({"namespace": "default", "name": uid, "uid": uid});
    create(Api::<PersistentVolume>::all(k8s.control_plane.client()), record).await;
}

impl Rig {
    pub async fn start(kind: Kind) -> Self {
        let rig = Self::without_nodes(kind, TestCluster::start(rbac::csi_sidecars()).await).await;
        for (name, server) in ["a", "b"].into_iter().zip(&rig.servers) {
            let node = NodeBuilder::new(name).provider_id(kind.provider_id(server));
            rig.k8s.add(node.label(crate::harness::ZONE, "nova").label(crate::harness::REGION, "fsn1")).await;
        }
        rig
    }

    pub async fn without_nodes(kind: Kind, k8s: TestCluster) -> Self {
        let (cloud, servers) = Cloud::start(kind).await;
        let (process, sidecar) =
            launch(&k8s, kind, |program| cloud.configure(program, k8s.control_plane.dir().path())).await;
        Self { k8s, cloud, servers, process, sidecar }
    }

    pub async fn restart(&mut self, flags: &[&str]) {
        self.restart_with(|program| program.args(flags)).await;
    }

    pub async fn restart_with(&mut self, change: impl FnOnce(Program) -> Program) {
        self.process.kill();
        let configure = |program| change(self.cloud.configure(program, self.k8s.control_plane.dir().path()));
        (self.process, self.sidecar) = launch(&self.k8s, self.kind, configure).await;
    }

    pub fn socket(&self) -> PathBuf {
        socket(&self.k8s)
    }

    /// A volume with its PersistentVolume.
    pub async fn provision(&self, uid: &str, class: &str) -> Volume {
        let volume = self.create(&format!("pvc-{uid}"), class).await.unwrap();
        record(&self.k8s, self.kind, uid, &volume).await;
        volume
    }

    /// On server `a`.
    pub async fn attached(&self, uid: &str) -> Volume {
        let volume = self.provision(uid, "").await;
        self.publish(&volume, &self.servers[0]).await.unwrap();
        volume
    }

    pub fn holders(&self, volume: &Volume) -> Vec<String> {
        self.cloud.holders(&volume.volume_id)
    }

    /// Waits until the cloud has this much work under way.
    pub async fn until_running(&self, count: usize) {
        let check = async || {
            ensure!(self.cloud.running() == count, "it has {}", self.cloud.running());
            Ok(())
        };
        eventually("the cloud to be at work", PATIENCE, check).await;
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let (log, secrets) =
            (self.process.log(), [kubemoor_sim::hetzner::TOKEN, kubemoor_sim::openstack::PASSWORD]);
        assert!(
            std::thread::panicking() || !secrets.iter().any(|secret| log.contains(secret)),
            "the log has a secret"
        );
    }
}
