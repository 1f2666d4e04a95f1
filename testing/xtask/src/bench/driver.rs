//! A CSI controller on a simulated Proxmox.

use anyhow::{Context, Result};
use kubemoor_csi::proto::Volume;
use kubemoor_proxmox::volumes::{REGION_KEY, ZONE_KEY};
use kubemoor_sim::ProxmoxSim;
use kubemoor_sim::proxmox::{Acl, Cluster, Storage, Version};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{ControlPlane, ControlPlaneBuilder, Process, Program, rbac};

use super::cloud;
use crate::cargo;
use crate::controller::ALLOCATOR_SETTING;
use crate::sidecars::{self, Sidecars};

pub const VOLUMES: usize = 20;
/// All are on `pve-1`, as is every third VM.
pub const NODES: [(&str, u32); 4] = [("node-1", 100), ("node-4", 103), ("node-7", 106), ("node-10", 109)];
pub const LOCAL: &str = "local-lvm";
pub const SHARED: &str = "ceph";

pub struct Environment {
    pub cluster: ControlPlane,
    pub sim: ProxmoxSim,
}

impl Environment {
    pub async fn start(vms: u16) -> Result<Self> {
        Self::on(ControlPlane::builder(), vms).await
    }

    pub async fn on(control_plane: ControlPlaneBuilder, vms: u16) -> Result<Self> {
        let (cluster, mut pve) = (control_plane.start().await?, Cluster::seeded(Version::Pve9, vms));
        pve.set_acl(Acl::csi());
        pve.storages.insert(SHARED.into(), Storage::images("rbd"));
        for (name, vmid) in NODES {
            let uuid = pve.vm(vmid).hardware.smbios.uuid.clone().context("a VM has no UUID")?;
            let node = NodeBuilder::new(name).system_uuid(uuid).provider_id(format!("proxmox://lab/{vmid}"));
            node.label(REGION_KEY, "lab").label(ZONE_KEY, "pve-1").create(&cluster.client()).await?;
        }
        Ok(Self { cluster, sim: ProxmoxSim::start_with(pve, cloud::options()).await? })
    }

    /// `kubemoor csi controller` or `kubemoor csi node`, which reaches the API server at `url`.
    pub async fn kubemoor(&self, plugin: &str, url: &str) -> Result<Program> {
        let user = self.cluster.user(plugin, rbac::proxmox_csi_controller()).await?;
        let kubeconfig = std::fs::read_to_string(user.kubeconfig())?.replace(&self.cluster.url(), url);
        let kubeconfig = self.cluster.dir().write(&format!("{plugin}.kubeconfig"), kubeconfig)?;
        let program = Program::new(cargo::built("release", "kubemoor")?).args(["csi", plugin]);
        Ok(program.envs([ALLOCATOR_SETTING]).flag("--kubeconfig", kubeconfig))
    }

    pub async fn controller(&self, program: Program) -> Result<(Process, Sidecars)> {
        let dir = self.cluster.dir();
        let program = program.flag("--cloud-config", dir.write("config.yaml", self.sim.cloud_config())?);
        let (process, channel) = sidecars::serve(dir.path(), "controller", program).await?;
        Ok((process, Sidecars(channel)))
    }

    /// A disk and its PersistentVolume.
    pub async fn provision(&self, sidecars: &Sidecars, storage: &str, number: usize) -> Result<Volume> {
        // Of one length, as the provisioner's are: the Go driver takes pvc-1 for attached once pvc-13 is.
        let name = format!("pvc-00000000-0000-4000-8000-{number:012}");
        let volume =
            sidecars.create(sidecars::order(&name, &[("storage", storage)], ("lab", "pve-1"))).await?;
        sidecars::record(&self.cluster.client(), kubemoor_proxmox::CSI_DRIVER, &name, &volume).await?;
        Ok(volume)
    }

    /// How many volumes the guests have.
    pub fn plugged(&self) -> usize {
        self.sim.read(|pve| pve.vms.values().map(|vm| vm.plugged().len()).sum())
    }
}
