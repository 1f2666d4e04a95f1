//! The VMs and disks that a run makes on Proxmox.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kubemoor_core::cloud::Power;
use kubemoor_proxmox::api::{ProxmoxApi, Task, TaskState, VmAddress};
use kubemoor_proxmox::volumes::{FIRST_COPY_VMID, Hardware};
use kubemoor_testbed::wait_for;

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Scratch {
    pub api: ProxmoxApi,
    pub host: String,
    pub pool: String,
    pub storage: String,
    /// The first owns the disks.
    pub vmids: RangeInclusive<u32>,
    /// Part of every name.
    pub tag: String,
}

impl Scratch {
    pub fn owner(&self) -> u32 {
        *self.vmids.start()
    }

    pub async fn check_is_free(&self) -> Result<()> {
        for vmid in self.vmids.clone() {
            ensure!(!self.api.is_vmid_taken(vmid).await?, "VMID {vmid} is taken; choose other --vmids");
        }
        let disks = self.api.disks(&self.host, &self.storage, Some(self.owner())).await?;
        ensure!(
            disks.is_empty(),
            "storage {} has disks of VMID {}; choose other --vmids",
            self.storage,
            self.owner()
        );
        Ok(())
    }

    pub async fn finish(&self, task: Option<Task>) -> Result<()> {
        let Some(task) = task else { return Ok(()) };
        match self.api.follow(&task, PATIENCE).await? {
            TaskState::Succeeded => Ok(()),
            TaskState::Failed(error) => Err(error.into()),
            TaskState::Running => bail!("a task still runs after {PATIENCE:?}"),
        }
    }

    pub async fn create(&self, vmid: u32, settings: &[(&str, &str)]) -> Result<()> {
        let name = format!("kubemoor-{}-{vmid}", self.tag);
        let settings = [&[("name", &*name), ("pool", &*self.pool)], settings].concat();
        self.finish(self.api.create_vm(VmAddress { host: &self.host, vmid }, &settings).await?).await
    }

    pub async fn switch(&self, vmid: u32, is_on: bool) -> Result<()> {
        self.finish(self.api.switch_vm(VmAddress { host: &self.host, vmid }, is_on).await?).await
    }

    /// Does nothing to a VM whose name lacks the tag.
    pub async fn destroy(&self, vmid: u32) -> Result<()> {
        let address = VmAddress { host: &self.host, vmid };
        let hardware = Hardware::new(&self.api.vm_settings(&self.host, vmid).await?);
        if !hardware.name.contains(&self.tag) {
            return Ok(());
        }
        if hardware.is_protected {
            let digest = hardware.digest.as_deref().context("the config has no digest")?;
            self.api.update_vm(address, ("protection", "0"), digest).await?;
        }
        if self.vmids.contains(&vmid) {
            self.switch(vmid, false).await?;
        }
        self.finish(self.api.destroy_vm(address).await?).await
    }

    /// Whether the list, which lags behind, has the VM in this state.
    pub async fn await_listed(&self, vmid: u32, power: Power) -> Result<()> {
        let check = async || {
            let resources = self.api.resources(&mut Vec::new()).await?;
            let is_listed = resources.iter().any(|vm| vm.vmid == Some(vmid) && vm.power() == power);
            if !is_listed {
                // Proxmox renews the list every ten seconds.
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            ensure!(is_listed, "it is not");
            Ok(())
        };
        wait_for(&format!("VM {vmid} to be listed as {power:?}"), PATIENCE, check).await
    }

    pub async fn remove_all(&self) -> Result<()> {
        wait_for("the VMs and disks to go", PATIENCE, async || self.sweep().await).await
    }

    async fn sweep(&self) -> Result<()> {
        let may_be_ours = |vmid: &u32| self.vmids.contains(vmid) || *vmid >= FIRST_COPY_VMID;
        // A VM has no name until the task that makes it has ended.
        for task in self.api.running_tasks(&self.host).await? {
            if task.vmid().as_ref().is_some_and(may_be_ours) {
                self.api.follow(&task, PATIENCE).await?;
            }
        }
        let resources = self.api.resources(&mut Vec::new()).await?;
        let here = resources.iter().filter(|vm| vm.is_vm() && vm.host == self.host);
        for vmid in here.filter_map(|vm| vm.vmid).filter(may_be_ours) {
            self.destroy(vmid).await.with_context(|| format!("destroying VM {vmid}"))?;
        }
        for disk in self.api.disks(&self.host, &self.storage, Some(self.owner())).await? {
            if let Some((_, name)) =
                disk.volume_id.split_once(':').filter(|(_, name)| name.contains(&self.tag))
            {
                self.finish(self.api.free_disk(&self.host, &self.storage, name).await?).await?;
            }
        }
        Ok(())
    }
}
