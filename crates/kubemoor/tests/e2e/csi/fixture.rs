use std::collections::BTreeMap;
use std::fmt::Debug;
use std::path::{Path, PathBuf};

use kubemoor_csi::proto::controller_client::ControllerClient;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::volume_capability::{AccessMode, AccessType, MountVolume};
use kubemoor_csi::proto::*;
use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Cluster, Drive, PASSWORD, ROOT, Storage, Version};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{Process, Program, eventually, rbac};
use tonic::transport::{Channel, Endpoint};
pub use tonic::{Code, Result};

use crate::harness::{PATIENCE, REGION, TestCluster, ZONE};
use crate::proxmox::{self, in_service};

pub const THIS_BUILD: &str = env!("CARGO_BIN_EXE_kubemoor");
pub const GIB: i64 = 1 << 30;

pub type Map = BTreeMap<String, String>;

pub struct Fixture {
    pub k8s: TestCluster,
    pub sim: ProxmoxSim,
    pub process: Process,
    pub socket: PathBuf,
    client: ControllerClient<Channel>,
}

/// From `key=value` pairs with spaces between them.
pub fn map(text: &str) -> Map {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

/// VMs 101 and 102 on `pve-1` and 103 on `pve-2`, with a storage of each kind.
pub fn cluster() -> Cluster {
    let mut pve = proxmox::cluster(Version::Pve9, 101..=103);
    pve.vm(103).host = "pve-2".into();
    pve.set_acl(Acl::csi());
    for (id, kind) in [("files", "dir"), ("zfs", "zfspool"), ("ceph", "rbd"), ("nfs", "nfs")] {
        pve.storages.insert(id.into(), Storage::images(kind));
    }
    pve
}

/// The Node of one of [`cluster`]'s VMs, as the controller manager leaves it.
pub fn node(vmid: u32) -> NodeBuilder {
    let host = if vmid == 103 { "pve-2" } else { "pve-1" };
    in_service(vmid).label(REGION, "lab").label(ZONE, host).label("kubemoor.dev/host", host)
}

pub fn root_config(sim: &ProxmoxSim) -> String {
    format!(
        "clusters:\n  - url: {}\n    region: lab\n    username: {ROOT}\n    password: {PASSWORD}\n",
        sim.url()
    )
}

pub fn capability(mode: Mode) -> VolumeCapability {
    VolumeCapability {
        access_type: Some(AccessType::Mount(MountVolume::default())),
        access_mode: Some(AccessMode { mode: mode.into() }),
    }
}

/// An empty `zone` stands for a Node that has none.
pub fn topology(zone: &str) -> Topology {
    let mut segments = map(&format!("{REGION}=lab {ZONE}={zone}"));
    segments.retain(|_, value| !value.is_empty());
    Topology { segments }
}

/// One GiB, of a class with these parameters.
pub fn order(name: &str, class: &str, zone: &str) -> CreateVolumeRequest {
    CreateVolumeRequest {
        name: name.to_owned(),
        capacity_range: Some(CapacityRange { required_bytes: GIB, limit_bytes: 0 }),
        volume_capabilities: vec![capability(Mode::SingleNodeWriter)],
        parameters: map(class),
        accessibility_requirements: Some(TopologyRequirement {
            preferred: vec![topology(zone)],
            requisite: vec![topology(zone)],
        }),
        ..Default::default()
    }
}

/// A volume with nothing but a handle, as a static PersistentVolume may be.
pub fn bare(volume_id: &str) -> Volume {
    Volume { volume_id: volume_id.to_owned(), capacity_bytes: GIB, ..Default::default() }
}

/// What Proxmox calls the volume.
pub fn disk(volume: &Volume) -> String {
    volume.volume_id.splitn(3, '/').nth(2).unwrap().replacen('/', ":", 1)
}

#[track_caller]
pub fn refused<T: Debug>(outcome: Result<T>, code: Code, words: &[&str]) {
    let status = outcome.unwrap_err();
    assert!(status.code() == code && words.iter().all(|word| status.message().contains(word)), "{status:?}");
}

impl Fixture {
    pub async fn start() -> Self {
        Self::on(cluster(), ProxmoxSim::cloud_config).await
    }

    /// With the Nodes of [`cluster`]'s VMs.
    pub async fn on(pve: Cluster, config: impl Fn(&ProxmoxSim) -> String) -> Self {
        let fixture =
            Self::without_nodes(TestCluster::start(rbac::proxmox_csi_controller()).await, pve, config).await;
        for vmid in 101..=103 {
            fixture.k8s.add(node(vmid)).await;
        }
        fixture
    }

    pub async fn without_nodes(
        k8s: TestCluster,
        pve: Cluster,
        config: impl Fn(&ProxmoxSim) -> String,
    ) -> Self {
        let sim = ProxmoxSim::start(pve).await.unwrap();
        k8s.write("config", &config(&sim));
        let socket = k8s.control_plane.dir().path().join("controller.sock");
        let (process, client) = launch(&k8s, &socket, THIS_BUILD.as_ref()).await;
        Self { k8s, sim, process, socket, client }
    }

    pub async fn restart(&mut self) {
        self.restart_as(THIS_BUILD.as_ref()).await;
    }

    pub async fn restart_as(&mut self, binary: &Path) {
        self.process.kill();
        (self.process, self.client) = launch(&self.k8s, &self.socket, binary).await;
    }

    pub fn client(&self) -> ControllerClient<Channel> {
        self.client.clone()
    }

    pub async fn create(&self, request: CreateVolumeRequest) -> Result<Volume> {
        Ok(self.client().create_volume(request).await?.into_inner().volume.unwrap())
    }

    /// On `pve-1`, if the storage is local.
    pub async fn volume(&self, name: &str, class: &str) -> Volume {
        self.create(order(name, class, "pve-1")).await.unwrap()
    }

    /// On shared storage.
    pub async fn attached(&self, name: &str, node_id: &str) -> Volume {
        let volume = self.volume(name, "storage=ceph").await;
        self.publish(&volume, node_id).await.unwrap();
        volume
    }

    pub async fn delete(&self, volume: &Volume) -> Result<()> {
        let request = DeleteVolumeRequest { volume_id: volume.volume_id.clone(), ..Default::default() };
        self.client().delete_volume(request).await.map(drop)
    }

    /// Returns the publish context.
    pub async fn publish(&self, volume: &Volume, node_id: &str) -> Result<Map> {
        let request = ControllerPublishVolumeRequest {
            volume_id: volume.volume_id.clone(),
            node_id: node_id.to_owned(),
            volume_capability: Some(capability(Mode::SingleNodeWriter)),
            volume_context: volume.volume_context.clone(),
            ..Default::default()
        };
        Ok(self.client().controller_publish_volume(request).await?.into_inner().publish_context)
    }

    pub async fn unpublish(&self, volume: &Volume, node_id: &str) -> Result<()> {
        let (volume_id, node_id) = (volume.volume_id.clone(), node_id.to_owned());
        let request = ControllerUnpublishVolumeRequest { volume_id, node_id, ..Default::default() };
        self.client().controller_unpublish_volume(request).await.map(drop)
    }

    pub async fn expand(&self, volume: &Volume, required_bytes: i64) -> Result<i64> {
        let request = ControllerExpandVolumeRequest {
            volume_id: volume.volume_id.clone(),
            capacity_range: Some(CapacityRange { required_bytes, limit_bytes: 0 }),
            ..Default::default()
        };
        Ok(self.client().controller_expand_volume(request).await?.into_inner().capacity_bytes)
    }

    pub async fn modify(&self, volume: &Volume, attributes: &str) -> Result<()> {
        let (volume_id, mutable_parameters) = (volume.volume_id.clone(), map(attributes));
        let request = ControllerModifyVolumeRequest { volume_id, mutable_parameters, ..Default::default() };
        self.client().controller_modify_volume(request).await.map(drop)
    }

    pub async fn capacity(&self, class: &str, zone: &str) -> Result<i64> {
        let request = GetCapacityRequest {
            parameters: map(class),
            accessible_topology: Some(topology(zone)),
            ..Default::default()
        };
        Ok(self.client().get_capacity(request).await?.into_inner().available_capacity)
    }

    /// The node IDs that ListVolumes gives for a volume.
    pub async fn listed_on(&self, volume: &Volume) -> Vec<String> {
        let entries =
            self.client().list_volumes(ListVolumesRequest::default()).await.unwrap().into_inner().entries;
        let entry =
            entries.into_iter().find(|entry| entry.volume.as_ref().unwrap().volume_id == volume.volume_id);
        entry.unwrap().status.unwrap().published_node_ids
    }

    /// The VMs whose guests really have the volume.
    pub fn guests(&self, volume: &Volume) -> Vec<u32> {
        self.sim.read(|pve| pve.plugged_into(&disk(volume)))
    }

    pub fn drive(&self, vmid: u32, volume: &Volume) -> Drive {
        self.sim
            .read(|pve| pve.vms[&vmid].drives().into_values().find(|drive| drive.volume == disk(volume)))
            .unwrap()
    }

    pub fn disks(&self) -> Vec<String> {
        self.sim.read(Cluster::volume_ids)
    }

    pub fn size_on(&self, host: &str, volume: &Volume) -> i64 {
        self.sim.read(|pve| pve.volume(host, &disk(volume)).unwrap().size_bytes.try_into().unwrap())
    }
}

/// What must hold at the end of every test.
impl Drop for Fixture {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.sim.read(Cluster::double_plugs), []);
            let log = self.process.log();
            assert!(
                !log.contains(kubemoor_sim::proxmox::TOKEN_SECRET) && !log.contains(PASSWORD),
                "the log has a secret"
            );
        }
    }
}

async fn launch(k8s: &TestCluster, socket: &Path, binary: &Path) -> (Process, ControllerClient<Channel>) {
    let (directory, address) = (k8s.control_plane.dir().path(), format!("unix://{}", socket.display()));
    let program = Program::new(binary)
        .args(["csi", "controller", "-v=5"])
        .flag("--csi-address", &address)
        .flag("--cloud-config", directory.join("config"))
        .flag("--kubeconfig", k8s.user.kubeconfig());
    let process = program.spawn(directory.join("csi-controller.log")).unwrap();
    let endpoint = Endpoint::from_shared(address).unwrap().timeout(PATIENCE * 3);
    let channel =
        eventually("the controller to listen", PATIENCE, async || Ok(endpoint.connect().await?)).await;
    (process, ControllerClient::new(channel))
}
