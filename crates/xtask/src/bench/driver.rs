//! A CSI controller on a simulated Proxmox, and the calls that the sidecars make to it.

use anyhow::{Context, Result};
use kubemoor_csi::proto::controller_client::ControllerClient;
use kubemoor_csi::proto::volume_capability::access_mode::Mode;
use kubemoor_csi::proto::volume_capability::{AccessMode, AccessType, MountVolume};
use kubemoor_csi::proto::*;
use kubemoor_proxmox::volumes::{REGION_KEY, ZONE_KEY};
use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Cluster, Version};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{ControlPlane, Process, Program, rbac};
use tonic::transport::{Channel, Endpoint};

use super::cloud;
use super::rig::STEP_TIMEOUT;
use crate::cargo;
use crate::controller::ALLOCATOR_SETTING;

pub const VMS: u16 = 30;
pub const VOLUMES: usize = 20;
/// All are on `pve-1`.
pub const NODES: [(&str, u32); 4] = [("node-1", 100), ("node-4", 103), ("node-7", 106), ("node-10", 109)];

pub struct Site {
    pub cluster: ControlPlane,
    pub sim: ProxmoxSim,
}

impl Site {
    pub async fn start() -> Result<Self> {
        let (cluster, mut pve) = (ControlPlane::start().await?, Cluster::seeded(Version::Pve9, VMS));
        pve.set_acl(Acl::csi());
        for (name, vmid) in NODES {
            let uuid = pve.vm(vmid).hardware.smbios.uuid.clone().context("a VM has no UUID")?;
            let node = NodeBuilder::new(name).system_uuid(uuid).provider_id(format!("proxmox://lab/{vmid}"));
            node.label(REGION_KEY, "lab").label(ZONE_KEY, "pve-1").create(&cluster.client()).await?;
        }
        Ok(Self { cluster, sim: ProxmoxSim::start_with(pve, cloud::options()).await? })
    }

    /// `kubemoor csi controller` or `kubemoor csi node`.
    pub async fn kubemoor(&self, plugin: &str) -> Result<Program> {
        let user = self.cluster.user(plugin, rbac::proxmox_csi_controller()).await?;
        let program = Program::new(cargo::built("release", "kubemoor")?).args(["csi", plugin]);
        Ok(program.envs([ALLOCATOR_SETTING]).flag("--kubeconfig", user.kubeconfig()))
    }

    pub async fn controller(&self, program: Program) -> Result<(Process, ControllerClient<Channel>)> {
        let config = self.cluster.dir().write("config.yaml", self.sim.cloud_config())?;
        let (process, channel) = self.serve("controller", program.flag("--cloud-config", config)).await?;
        Ok((process, ControllerClient::new(channel)))
    }

    /// Starts a plugin, and connects to it.
    pub async fn serve(&self, name: &str, program: Program) -> Result<(Process, Channel)> {
        let dir = self.cluster.dir().path();
        let address = format!("unix://{}", dir.join(format!("{name}.sock")).display());
        let process = program.flag("--csi-address", &address).spawn(dir.join(format!("{name}.log")))?;
        let endpoint = Endpoint::from_shared(address)?.timeout(STEP_TIMEOUT);
        let connect = async || Ok(endpoint.connect().await?);
        let channel = process.wait_until("its socket", STEP_TIMEOUT, connect).await?;
        Ok((process, channel))
    }

    /// How many volumes the guests have.
    pub fn plugged(&self) -> usize {
        self.sim.read(|pve| pve.vms.values().map(|vm| vm.plugged().len()).sum())
    }
}

fn capability() -> VolumeCapability {
    VolumeCapability {
        access_type: Some(AccessType::Mount(MountVolume::default())),
        access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
    }
}

pub async fn create(client: &ControllerClient<Channel>, number: usize) -> Result<Volume> {
    let segments =
        [(REGION_KEY, "lab"), (ZONE_KEY, "pve-1")].map(|(key, value)| (key.to_owned(), value.to_owned()));
    let requisite = vec![Topology { segments: segments.into() }];
    let request = CreateVolumeRequest {
        // Of one length, as the provisioner's are: the Go driver takes pvc-1 for attached once pvc-13 is.
        name: format!("pvc-00000000-0000-4000-8000-{number:012}"),
        capacity_range: Some(CapacityRange { required_bytes: 1 << 30, limit_bytes: 0 }),
        volume_capabilities: vec![capability()],
        parameters: [("storage".to_owned(), "local-lvm".to_owned())].into(),
        accessibility_requirements: Some(TopologyRequirement { requisite, preferred: Vec::new() }),
        ..Default::default()
    };
    client.clone().create_volume(request).await?.into_inner().volume.context("the answer has no volume")
}

/// Returns the slot.
pub async fn attach(client: &ControllerClient<Channel>, volume: &Volume, node: &str) -> Result<String> {
    let request = ControllerPublishVolumeRequest {
        volume_id: volume.volume_id.clone(),
        node_id: node.to_owned(),
        volume_capability: Some(capability()),
        volume_context: volume.volume_context.clone(),
        ..Default::default()
    };
    let mut context = client.clone().controller_publish_volume(request).await?.into_inner().publish_context;
    context.remove("lun").context("the answer has no slot")
}
