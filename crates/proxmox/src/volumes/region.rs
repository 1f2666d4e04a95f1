//! One Proxmox cluster's volumes. Each operation has a file of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kubemoor_core::cloud::Observer;
use kubemoor_core::cloud::Profile;
use kubemoor_core::{abridged, label, shell_word};
use kubemoor_support::config::Sources;
use tokio::time::Instant;

use super::copy::Copying;
use super::disks::DiskLists;
use super::sight::NodeVms;
use super::slots::SlotHistory;
use super::vm_configs::{VmConfigCache, lock};
use super::vm_snapshots::KnownSnapshots;
use super::{Refusal, Result, VolumeError};
use crate::account::{ClusterAccount, holders_of};
use crate::api::{ProxmoxApi, Task, TaskState};
use crate::config::{ClusterConfig, FeatureConfig, ProxmoxConfig, ProxmoxLogin};
use crate::storage::ClusterStorages;
use kubemoor_support::SharedRead;

/// The VMID in the names of new disks, unless the config has another.
pub const DEFAULT_OWNER: u32 = 9999;
/// How long to wait for a Proxmox task. It is shorter than the CSI sidecars' timeout of three minutes.
const TASK_PATIENCE: Duration = Duration::from_secs(120);

/// The lock that serializes writes to one VM. It also guards the history of that VM's slots.
type Turn = Arc<tokio::sync::Mutex<SlotHistory>>;

pub struct Regions(Vec<Arc<Region>>);

pub struct Region {
    pub(super) name: String,
    pub(super) api: Arc<ProxmoxApi>,
    pub(super) profile: Profile,
    pub(super) storages: ClusterStorages,
    pub(super) vm_configs: VmConfigCache,
    pub(super) disk_lists: DiskLists,
    pub(super) vm_snapshots: KnownSnapshots,
    /// Whether the credentials may audit every VM.
    pub(super) sees_all: SharedRead<Result<bool>>,
    pub(super) node_vms: tokio::sync::Mutex<NodeVms>,
    /// When the driver last tried to create the placeholder VM that reserves `owner`.
    pub(super) reserving: tokio::sync::Mutex<Option<Instant>>,
    pub(super) owner: u32,
    pub(super) zones_are_groups: bool,
    /// Only `root@pam` itself may copy a disk without a VM.
    pub(super) is_root: bool,
    /// The user and token, as `pveum acl modify` takes them.
    holders: String,
    pub(super) memory: Arc<RegionMemory>,
}

/// State that exists only in this process, and so must be kept across a reload of the config.
#[derive(Default)]
pub(super) struct RegionMemory {
    /// The write lock of each VM, by VMID.
    turns: Mutex<BTreeMap<u32, Turn>>,
    /// The volumes whose creation has not succeeded yet, but may already have made a disk.
    pub unfinished: Mutex<BTreeSet<String>>,
    pub copies: Mutex<Vec<Copying>>,
    /// The last task started for each copy, by the VMID of its holder. It is kept so that a failure can be reported.
    pub copy_tasks: Mutex<BTreeMap<u32, Task>>,
    /// Held while a free VMID is chosen and taken.
    pub choosing_vmid: tokio::sync::Mutex<()>,
}

impl Regions {
    /// Reads the Go driver's config file, and reports every problem to `sources`. It makes no API calls.
    pub fn read(sources: &mut Sources, path: Option<&Path>, observer: &Arc<dyn Observer>) -> Option<Self> {
        let ProxmoxConfig { clusters, features } = ProxmoxConfig::read(sources, path)?;
        let features = Arc::new(features);
        let region = |cluster| Some(ClusterAccount::connect(sources, cluster, &features, observer)?.volumes);
        clusters.iter().map(region).collect::<Option<_>>().map(Self)
    }

    /// Takes over the in-memory state of the regions from before a config reload. Call it before any region is shared,
    /// because shared regions are skipped.
    pub fn succeed(&mut self, earlier: &Self) {
        for region in self.0.iter_mut().filter_map(Arc::get_mut) {
            if let Some(earlier) = earlier.0.iter().find(|earlier| earlier.name == region.name) {
                region.memory = Arc::clone(&earlier.memory);
                region.vm_configs.succeed(&earlier.vm_configs);
            }
        }
    }

    /// Finds a region by its name in a volume handle, or by its label value.
    pub fn get(&self, name: &str) -> Result<Arc<Region>> {
        let labelled = || self.0.iter().find(|region| region.label() == name);
        self.0.iter().find(|region| region.name == name).or_else(labelled).cloned().ok_or_else(|| {
            let known = abridged(self.0.iter().map(|region| &region.name));
            let cause = format!("no cluster in the driver's config has region {name:?}; it has {known}");
            VolumeError::blocked(cause, "add that cluster to the config; a region's name can never change")
        })
    }

    pub fn all(&self) -> &[Arc<Region>] {
        &self.0
    }
}

impl Region {
    pub(crate) fn new(
        cluster: &ClusterConfig,
        features: &FeatureConfig,
        profile: Profile,
        storages: ClusterStorages,
    ) -> Self {
        let api = Arc::clone(&storages.api);
        Self {
            name: cluster.region.clone(),
            profile,
            vm_configs: VmConfigCache::new(Arc::clone(&api)),
            disk_lists: DiskLists::default(),
            vm_snapshots: KnownSnapshots::default(),
            sees_all: SharedRead::default(),
            node_vms: tokio::sync::Mutex::default(),
            reserving: tokio::sync::Mutex::default(),
            api,
            storages,
            owner: features.disk_owner.unwrap_or(DEFAULT_OWNER),
            zones_are_groups: features.ha_group_zones,
            is_root: matches!(&cluster.login, ProxmoxLogin::Password { username, .. } if username == "root@pam"),
            holders: holders_of(&cluster.login),
            memory: Arc::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The value of its Nodes' region label.
    pub fn label(&self) -> String {
        label::to_value(&self.name).unwrap_or_default()
    }

    pub(super) fn turn_at(&self, vmid: u32) -> Turn {
        Arc::clone(lock(&self.memory.turns).entry(vmid).or_default())
    }

    pub(super) fn lacks(&self, privilege: &str, path: &str, effect: &str) -> VolumeError {
        VolumeError::new(
            Refusal::Denied,
            format!("{effect}, as the credentials lack {privilege} on {path}"),
            format!(
                "give them a role that has it: pveum acl modify {} --roles <role> {}",
                shell_word(path),
                self.holders
            ),
        )
    }

    /// Waits for a write to end.
    pub(super) async fn finish(&self, task: Option<Task>) -> Result<()> {
        let Some(task) = task else { return Ok(()) };
        match self.api.follow(&task, TASK_PATIENCE).await? {
            TaskState::Succeeded => Ok(()),
            TaskState::Failed(error) => Err(error.into()),
            TaskState::Running => Err(VolumeError::busy("Proxmox is still at it")),
        }
    }
}
