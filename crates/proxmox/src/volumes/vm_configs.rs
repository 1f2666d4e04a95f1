//! A cache of VM configs, which tells which VM has which disk.
//!
//! Proxmox lets two VMs have the same disk, and the only way to find out is to read every VM. That costs one call per
//! VM, so concurrent callers share their reads. Attaching, deleting and reporting a disk as detached always use fresh
//! reads of the VMs concerned.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind, Power};
use tokio::time::Instant;

use super::layout::StorageLayout;
use super::{Hardware, Result, Slot, VolumeError};
use crate::api::{ProxmoxApi, VmAddress, read_each};
use kubemoor_support::SharedRead;

/// How long a cached config is used where a stale one does no harm, such as to find a Node's VM before reading it
/// again.
const TRUSTED: Duration = Duration::from_secs(600);
/// The attacher calls every minute while it leads. After a longer silence another replica may have attached disks.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

pub(super) struct VmConfigCache {
    api: Arc<ProxmoxApi>,
    layout: SharedRead<Result<Arc<StorageLayout>>>,
    /// Held while VMs are read, so that concurrent callers share the reads. It holds each failed read and its start
    /// time, by VMID.
    surveying: tokio::sync::Mutex<BTreeMap<u32, (Instant, VolumeError)>>,
    readings: Arc<Mutex<BTreeMap<u32, CachedRead>>>,
    /// When the current unbroken run of calls from the attacher began, and when the last call came.
    in_charge: Mutex<Option<(Instant, Instant)>>,
}

#[derive(Clone)]
struct CachedRead {
    began: Instant,
    hardware: Arc<Hardware>,
}

/// A VM, as last read.
#[derive(Clone, Debug)]
pub struct CachedVm {
    pub vmid: u32,
    pub host: String,
    pub power: Power,
    pub is_template: bool,
    /// In seconds, if the list has it.
    pub uptime: Option<u64>,
    pub hardware: Option<Arc<Hardware>>,
    /// Why it could not be read as recently as was asked.
    pub unread: Option<VolumeError>,
    pub is_host_down: bool,
}

impl CachedVm {
    pub fn slot_of(&self, volume_id: &str) -> Option<&Slot> {
        self.hardware.as_ref()?.slot_of(volume_id)
    }

    pub fn name(&self) -> &str {
        self.hardware.as_ref().map_or("", |hardware| &hardware.name)
    }

    pub fn address(&self) -> VmAddress<'_> {
        VmAddress { host: &self.host, vmid: self.vmid }
    }
}

impl std::fmt::Display for CachedVm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.name() {
            "" => write!(f, "VM {} on host {}", self.vmid, self.host),
            name => write!(f, "VM {} ({name}) on host {}", self.vmid, self.host),
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn host_down(host: &str) -> VolumeError {
    VolumeError::unavailable(format!("host {host} is offline"), "start it, or let HA move its VMs")
}

impl VmConfigCache {
    pub fn new(api: Arc<ProxmoxApi>) -> Self {
        Self {
            api,
            layout: Default::default(),
            surveying: Default::default(),
            readings: Default::default(),
            in_charge: Default::default(),
        }
    }

    /// Keeps what `earlier` has read, as a VM whose host has gone down since cannot be read again.
    pub fn succeed(&mut self, earlier: &Self) {
        self.readings = Arc::clone(&earlier.readings);
    }

    /// Where hosts, VMs and storages are, according to a call that began after `since`.
    pub async fn layout(&self, since: Instant) -> Result<Arc<StorageLayout>> {
        let read = async {
            let mut gaps = Vec::new();
            match (self.api.resources(&mut gaps).await, gaps.first()) {
                (Ok(resources), None) => Ok(Arc::new(StorageLayout { resources })),
                (Ok(_), Some(gap)) => Err(CloudError::new(ErrorKind::BadAnswer, &gap.message).into()),
                (Err(error), _) => Err(error.into()),
            }
        };
        self.layout.since(since, read).await
    }

    /// Returns the oldest time at which a cached config may have been read, with its usual lifetime scaled by `share`.
    /// After a long silence from the attacher, another replica may have been in charge, so nothing older is trusted.
    pub fn trusted_since(&self, share: f32) -> Instant {
        let (now, mut in_charge) = (Instant::now(), lock(&self.in_charge));
        let began =
            in_charge.filter(|(_, last)| now - *last < LONGEST_SILENCE).map_or(now, |(began, _)| began);
        *in_charge = Some((began, now));
        now.checked_sub(TRUSTED.mul_f32(share)).map_or(began, |oldest| oldest.max(began))
    }

    /// One VM, from a call that began after `since`.
    pub async fn hardware(&self, vm: &CachedVm, since: Instant) -> Result<Arc<Hardware>> {
        match self.reading(vm.vmid).filter(|reading| reading.began >= since) {
            Some(reading) => Ok(reading.hardware),
            None if vm.is_host_down => Err(host_down(&vm.host)),
            None => Ok(self.read(vm.host.clone(), vm.vmid).await?),
        }
    }

    /// Returns every VM, reading again those whose cached config is too old. For each VM, `since` returns the oldest
    /// acceptable read time, or `None` if the VM need not be read.
    pub async fn survey(
        &self,
        layout: &StorageLayout,
        since: impl Fn(&CachedVm) -> Option<Instant> + Send + Sync,
    ) -> Vec<CachedVm> {
        let is_due = |vm: &CachedVm| {
            since(vm).is_some_and(|since| self.reading(vm.vmid).is_none_or(|reading| reading.began < since))
        };
        let (machines, asked) = (self.machines(layout), Instant::now());
        if !machines.iter().any(is_due) {
            return machines;
        }
        let mut failed = self.surveying.lock().await;
        let (mut failures, mut targets) = (BTreeMap::new(), Vec::new());
        for vm in self.machines(layout).into_iter().filter(is_due) {
            if vm.is_host_down {
                failures.insert(vm.vmid, host_down(&vm.host));
            } else if let Some((_, error)) = failed.get(&vm.vmid).filter(|(began, _)| *began >= asked) {
                failures.insert(vm.vmid, error.clone());
            } else {
                targets.push((vm.vmid, vm.host));
            }
        }
        let began = Instant::now();
        for (vmid, outcome) in read_each(targets, |host, vmid| self.read(host, vmid)).await {
            if let Err(error) = outcome.map_err(VolumeError::from) {
                failed.insert(vmid, (began, error.clone()));
                failures.insert(vmid, error);
            }
        }
        failed.retain(|&vmid, _| layout.lists(vmid));
        lock(&self.readings).retain(|&vmid, reading| layout.lists(vmid) || reading.began.elapsed() < TRUSTED);
        self.machines(layout)
            .into_iter()
            .map(|vm| CachedVm { unread: failures.remove(&vm.vmid), ..vm })
            .collect()
    }

    fn machines(&self, layout: &StorageLayout) -> Vec<CachedVm> {
        let machine = |(vmid, listed): (u32, &crate::api::Resource)| CachedVm {
            vmid,
            host: listed.host.clone(),
            power: layout.power(listed),
            is_template: !listed.is_vm(),
            uptime: listed.uptime,
            hardware: self.reading(vmid).map(|reading| reading.hardware),
            unread: None,
            is_host_down: !layout.is_up(&listed.host),
        };
        layout.vms().map(machine).collect()
    }

    /// The VMs that had the disk when they were last read, whether or not they are still listed.
    pub fn last_holders(&self, volume_id: &str) -> Vec<u32> {
        let readings = lock(&self.readings);
        readings
            .iter()
            .filter(|(_, read)| read.hardware.slot_of(volume_id).is_some())
            .map(|(&id, _)| id)
            .collect()
    }

    fn reading(&self, vmid: u32) -> Option<CachedRead> {
        lock(&self.readings).get(&vmid).cloned()
    }

    async fn read(&self, host: String, vmid: u32) -> std::result::Result<Arc<Hardware>, CloudError> {
        let began = Instant::now();
        let hardware = Arc::new(Hardware::new(&self.api.vm_settings(&host, vmid).await?));
        let mut readings = lock(&self.readings);
        if readings.get(&vmid).is_none_or(|other| other.began <= began) {
            readings.insert(vmid, CachedRead { began, hardware: Arc::clone(&hardware) });
        }
        Ok(hardware)
    }
}
