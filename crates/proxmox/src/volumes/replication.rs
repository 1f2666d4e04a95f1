//! Replicated volumes. Proxmox replicates VMs, so each has a *holder*: a stopped VM that owns it.

use kubemoor_core::cloud::Power;
use tokio::time::Instant;

use super::create::CreateOrder;
use super::create::Site;
use super::handle::{disk_name, stem_for};
use super::layout::{Storage, StorageLayout};
use super::{CachedVm, Disk, Handle, Kubernetes, Parameters, Refusal, Region, Result, VolumeError};
use crate::api::VmAddress;

const DEFAULT_SCHEDULE: &str = "*/15";
/// How many unlisted VMIDs to try for a holder. An unlisted ID may belong to a VM that the credentials cannot see.
const VMID_TRIES: usize = 200;

/// The stopped VM that the driver created to own the disk, if the disk is replicated or was copied through VMs.
pub fn holder_of<'a>(handle: &Handle, machines: &'a [CachedVm]) -> Option<&'a CachedVm> {
    machines.iter().find(|vm| vm.holds(handle) && vm.power != Power::Running)
}

impl CachedVm {
    pub(super) fn holds(&self, handle: &Handle) -> bool {
        let is_named_for_it =
            Some(self.name()) == handle.stem() || (handle.is_held_copy() && self.copy_role().is_some());
        Some(self.vmid) == handle.owner() && is_named_for_it
    }
}

impl Region {
    /// Creates the holder VM before the disk, so that a retry can find an earlier attempt's work by the holder's name.
    pub(super) async fn create_replicated(
        &self,
        layout: &StorageLayout,
        storage: &Storage,
        order: &CreateOrder,
        Site { zone, hosts }: &Site,
        source: Option<&Disk>,
        nodes: &dyn Kubernetes,
    ) -> Result<Disk> {
        let stem = stem_for(&order.name);
        let holder = match self.holder_named(layout, &stem).await? {
            Some(holder) => holder,
            None => {
                let host = self.choose(layout, storage, hosts, zone, &order.name, nodes).await?;
                self.create_holder(layout, &host, &stem).await?
            }
        };
        let rest = async {
            let handle = self
                .handle(&holder.host, &format!("{}:{}", storage.id, disk_name(holder.vmid, &stem, None)))?;
            let earlier = self.with_flag(layout, storage, &handle).await?.0;
            let disk = self.fill(layout, storage, &handle, earlier, source, order).await?;
            let as_held =
                Parameters { backup: true, replicate: true, ..Parameters::of_volume(&Default::default()) };
            self.plug(&holder, &disk.handle, &as_held, false, Instant::now()).await?;
            self.create_jobs(&holder, &order.parameters).await?;
            Ok(disk)
        };
        // Kubernetes must not give up now, or nothing would ever remove the holder.
        rest.await.map_err(|error: VolumeError| match error.refusal {
            Refusal::Busy | Refusal::Conflict => error,
            _ => error.refused_as(Refusal::Unavailable),
        })
    }

    async fn holder_named(&self, layout: &StorageLayout, stem: &str) -> Result<Option<CachedVm>> {
        // Proxmox lists a new VM without its name, so an unnamed VM may be the holder.
        let may_be = |vmid| {
            let name =
                layout.vms().find(|(listed, _)| *listed == vmid).and_then(|(_, vm)| vm.name.as_deref());
            vmid > self.owner && name.is_none_or(|name| name == stem)
        };
        let began = Instant::now();
        let machines =
            self.vm_configs.survey(layout, |vm| (may_be(vm.vmid) && !vm.is_host_down).then_some(began)).await;
        match machines.iter().find(|vm| may_be(vm.vmid) && vm.name() == stem) {
            Some(holder) => Ok(Some(holder.clone())),
            None => machines.into_iter().find_map(|vm| vm.unread).map_or(Ok(None), Err),
        }
    }

    async fn create_holder(&self, layout: &StorageLayout, host: &str, name: &str) -> Result<CachedVm> {
        let _turn = self.memory.choosing_vmid.lock().await;
        for vmid in (self.owner + 1..).filter(|&vmid| !layout.lists(vmid)).take(VMID_TRIES) {
            if self.api.is_vmid_taken(vmid).await? {
                continue;
            }
            let settings = [("name", name), ("scsihw", "virtio-scsi-single")];
            let creating =
                async { self.finish(self.api.create_vm(VmAddress { host, vmid }, &settings).await?).await };
            creating
                .await
                .map_err(|error| error.during(format!("cannot create VM {vmid} to hold the volume")))?;
            let (host, power) = (host.to_owned(), Power::Stopped);
            return Ok(CachedVm {
                vmid,
                host,
                power,
                is_template: false,
                uptime: None,
                hardware: None,
                unread: None,
                is_host_down: false,
            });
        }
        Err(self.lacks("VM.Audit", "/vms", "no free VMID was found"))
    }

    async fn create_jobs(&self, holder: &CachedVm, parameters: &Parameters) -> Result<()> {
        let jobs = self.api.replication_jobs(holder.vmid).await?;
        let schedule = parameters.replicate_schedule.as_deref().unwrap_or(DEFAULT_SCHEDULE);
        for (number, host) in parameters.replicate_hosts.iter().enumerate() {
            if *host != holder.host && jobs.iter().all(|job| job.target != *host) {
                let created = self.api.create_job(&format!("{}-{number}", holder.vmid), host, schedule).await;
                created.map_err(|error| {
                    VolumeError::from(error).during(format!("cannot replicate to {host}"))
                })?;
            }
        }
        Ok(())
    }

    /// Migrates the holder VM to `host`, which brings the disk's latest data there. If the holder's host is down this
    /// fails instead of using a replica, which could be minutes old.
    pub(super) async fn bring_holder(&self, holder: &CachedVm, host: &str) -> Result<()> {
        if holder.host == host {
            return Ok(());
        }
        let moving = async {
            if holder.is_host_down {
                let fix = format!(
                    "start that host; to go on from the last replica, which loses later writes, move the file \
                     /etc/pve/nodes/{}/qemu-server/{}.conf to {host}'s folder",
                    holder.host, holder.vmid
                );
                return Err(VolumeError::unavailable("its host is offline", fix));
            }
            self.finish(self.api.migrate_vm(holder.address(), host).await?).await
        };
        moving
            .await
            .map_err(|error| error.during(format!("cannot move the volume's holder, {holder}, to {host}")))
    }

    /// Removes the replication jobs. Once they are gone, destroys the holder VM, which also deletes the disk.
    pub(super) async fn retire(&self, holder: &CachedVm, handle: &Handle) -> Result<()> {
        let volume_id = handle.volume_id();
        let slots = holder.hardware.iter().flat_map(|hardware| &hardware.slots);
        if let Some(slot) = slots.into_iter().find(|slot| slot.naming(&volume_id).is_none()) {
            let cause = format!("the volume's holder, {holder}, has another disk in {}", slot.key);
            return Err(VolumeError::blocked(
                cause,
                "move that disk elsewhere, as it would go with the holder",
            ));
        }
        for job in self.api.replication_jobs(holder.vmid).await?.iter().filter(|job| job.remove_job.is_none())
        {
            self.api.remove_job(&job.id).await?;
        }
        if !self.api.replication_jobs(holder.vmid).await?.is_empty() {
            return Err(VolumeError::busy("Proxmox is removing the volume's replicas, which takes a minute"));
        }
        if handle.is_held_copy() {
            self.set(holder, ("protection", "0")).await?;
        }
        self.finish(self.api.destroy_vm(holder.address()).await?).await
    }

    /// Does nothing for a volume that is not replicated.
    pub async fn reschedule(&self, handle: &Handle, schedule: &str) -> Result<()> {
        let began = Instant::now();
        let layout = self.vm_configs.layout(began).await?;
        let machines =
            self.vm_configs.survey(&layout, |vm| (Some(vm.vmid) == handle.owner()).then_some(began)).await;
        let Some(holder) = holder_of(handle, &machines) else {
            return machines.into_iter().find_map(|vm| vm.unread).map_or(Ok(()), Err);
        };
        for job in self.api.replication_jobs(holder.vmid).await? {
            self.api.reschedule_job(&job.id, schedule).await?;
        }
        Ok(())
    }
}
