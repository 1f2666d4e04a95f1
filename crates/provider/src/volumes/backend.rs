//! A cloud's side of the CSI controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use kubemoor_core::Uuid;

use super::{GIB, Kubernetes, Refusal, Result, VolumeContext, VolumeError, VolumeObject};

/// The clouds that one controller serves, by the name that a call's CSI secret gives under `cloud`. A call without that
/// key gets the one whose name is empty.
pub type Backends = BTreeMap<String, Arc<dyn VolumeBackend>>;

/// Every method must be idempotent, as it may be called again with the same arguments. The controller makes only one
/// call at a time for a volume, and lets it run to its end even if the sidecar gives up.
#[async_trait]
pub trait VolumeBackend: Send + Sync {
    /// The driver's name, which is the `provisioner` of its StorageClasses.
    fn driver(&self) -> &'static str;

    fn features(&self) -> Features;

    /// Checks a volume or snapshot ID without calling the cloud. An ID that this driver could not have made is
    /// `NotFound`.
    ///
    /// Returns the likely name of its PersistentVolume, if the ID shows it, which saves listing all PersistentVolumes.
    fn check_id(&self, id: &str) -> Result<Option<String>>;

    async fn create(&self, request: &CreateRequest, kubernetes: &dyn Kubernetes) -> Result<CreatedVolume>;

    /// Succeeds once the volume is proved gone. The controller has checked that no PersistentVolume needs it.
    async fn delete(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<()>;

    /// The PersistentVolumes that name this volume. Override it if one volume can have several IDs.
    async fn records_of(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<Vec<Arc<VolumeObject>>> {
        let mut records = kubernetes.volumes().await?;
        records.retain(|record| record.volume_id == id);
        Ok(records)
    }

    /// Attaches the volume, and returns the publish context.
    async fn publish(
        &self,
        request: &PublishRequest<'_>,
        kubernetes: &dyn Kubernetes,
    ) -> Result<VolumeContext>;

    /// Detaches the volume from one Node, or without a `node_id` from all.
    async fn unpublish(&self, id: &str, node_id: Option<&str>, kubernetes: &dyn Kubernetes) -> Result<()>;

    /// The volume's size in bytes. Return `NotFound` only if the volume is proved not to exist.
    async fn size(&self, id: &str) -> Result<u64>;

    async fn status(&self, id: &str, kubernetes: &dyn Kubernetes) -> Result<VolumeStatus>;

    /// Succeeds if the credentials are known to be those of the cluster's own project. Another project's see none of
    /// its volumes, and so would find them all gone and detached.
    async fn confirm_project(&self, _kubernetes: &dyn Kubernetes) -> Result<()> {
        Ok(())
    }

    /// Whether the cloud says that a server is running. Its Node may be gone, so it is known only by the ID and the system
    /// UUID that the Node had. Those may be another cloud's.
    async fn is_running(&self, server_id: Option<&str>, system_uuid: Option<Uuid>) -> Result<bool>;

    /// Whether two running servers are seen to have this system UUID, which most clouds rule out. What cannot be read
    /// does not count, so that an outage in one region holds up no other.
    async fn runs_twice(&self, _system_uuid: Uuid) -> bool {
        false
    }

    /// For each of the cluster's volumes, by ID: the IDs of the Nodes that it is really attached to. The attacher calls
    /// this every minute, and publishes a volume again if its Node is missing here.
    async fn list(&self, kubernetes: &dyn Kubernetes) -> Result<BTreeMap<String, Vec<String>>>;

    /// Returns the new size in bytes.
    async fn expand(&self, id: &str, size: SizeRange, kubernetes: &dyn Kubernetes) -> Result<u64>;

    /// Applies the parameters of a VolumeAttributesClass.
    async fn modify(
        &self,
        _id: &str,
        _parameters: &VolumeContext,
        _kubernetes: &dyn Kubernetes,
    ) -> Result<()> {
        Err(unsupported("VolumeAttributesClasses"))
    }

    /// The capacity for a StorageClass with these parameters. With no parameters and no topology, for any class.
    async fn capacity(
        &self,
        _parameters: &VolumeContext,
        _topology: Option<&VolumeContext>,
        _kubernetes: &dyn Kubernetes,
    ) -> Result<Capacity> {
        Err(unsupported("capacity tracking"))
    }

    /// Succeeds only once the snapshot has captured the data, because a backup tool then lets the application write
    /// again.
    async fn create_snapshot(
        &self,
        _name: &str,
        _source_id: &str,
        _parameters: &VolumeContext,
    ) -> Result<VolumeSnapshot> {
        Err(unsupported("snapshots"))
    }

    async fn delete_snapshot(&self, _id: &str, _kubernetes: &dyn Kubernetes) -> Result<()> {
        Err(unsupported("snapshots"))
    }

    /// All snapshots, or just the one with this ID.
    async fn snapshots(&self, _id: Option<&str>) -> Result<Vec<VolumeSnapshot>> {
        Err(unsupported("list of snapshots"))
    }

    /// The volumes for which [`Self::repair`] has work now. It is called every few seconds, so it must cost no call
    /// while there are none.
    async fn due_for_repair(&self, _kubernetes: &dyn Kubernetes) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Does background work on a volume that no CSI call triggers. See [`Self::due_for_repair`].
    async fn repair(&self, _id: &str, _kubernetes: &dyn Kubernetes) -> Result<()> {
        Ok(())
    }
}

fn unsupported(feature: &str) -> VolumeError {
    VolumeError::invalid(format!("this driver has no {feature}"), "do without")
}

/// What a backend can do besides create, delete, attach, detach, list and expand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    pub capacity: bool,
    pub snapshots: bool,
    pub lists_snapshots: bool,
    pub clones: bool,
    pub modify: bool,
    /// A raw block volume may be attached to several Nodes.
    pub multi_attach: bool,
    /// A call's CSI secret may name one of several [`Backends`].
    pub named_clouds: bool,
    /// [`VolumeBackend::list`] shows what the credentials see, and so needs [`VolumeBackend::confirm_project`].
    pub lists_the_project: bool,
}

/// A CSI capacity range, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SizeRange {
    /// 0 if none was given.
    pub required: u64,
    pub limit: Option<u64>,
}

impl SizeRange {
    /// From CSI's own numbers, where 0 means "not given".
    pub fn new(required: i64, limit: i64) -> Result<Self> {
        match (u64::try_from(required), u64::try_from(limit)) {
            (Ok(required), Ok(limit)) => Ok(Self { required, limit: (limit > 0).then_some(limit) }),
            _ => Err(VolumeError::invalid("a size is negative", "ask for a positive size")),
        }
    }

    pub fn admits(&self, bytes: u64) -> bool {
        self.required <= bytes && self.limit.is_none_or(|limit| bytes <= limit)
    }

    /// The smallest number of whole GiB that it admits, for a cloud whose volumes have at least `least`.
    pub fn gibibytes(&self, least: u64) -> Result<u64> {
        let size = self.required.div_ceil(GIB).max(least);
        if self.admits(size.saturating_mul(GIB)) {
            return Ok(size);
        }
        let cause = format!("the volume would have {size} GiB, which is above the claim's limit");
        Err(VolumeError::new(Refusal::OutOfRange, cause, "raise or remove the limit"))
    }
}

pub struct CreateRequest {
    pub name: String,
    pub size: SizeRange,
    /// Those of the StorageClass.
    pub parameters: VolumeContext,
    /// Those of the VolumeAttributesClass.
    pub mutable_parameters: VolumeContext,
    pub source: Option<ContentSource>,
    pub preferred: Vec<VolumeContext>,
    pub requisite: Vec<VolumeContext>,
    /// Several Nodes are to attach it at once.
    pub is_shared: bool,
}

/// What a new volume is a copy of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ContentSource {
    Volume(String),
    Snapshot(String),
}

impl CreateRequest {
    /// Where it may be made, the preferred places first.
    pub fn topologies(&self) -> impl Iterator<Item = &VolumeContext> {
        self.preferred.iter().chain(&self.requisite)
    }
}

impl ContentSource {
    pub fn id(&self) -> &str {
        let (Self::Volume(id) | Self::Snapshot(id)) = self;
        id
    }
}

pub struct CreatedVolume {
    pub id: String,
    pub size: u64,
    pub context: VolumeContext,
    /// A Node that matches any of these can use it.
    pub topologies: Vec<VolumeContext>,
}

pub struct PublishRequest<'a> {
    pub volume_id: &'a str,
    pub node_id: &'a str,
    pub volume_context: &'a VolumeContext,
    pub is_read_only: bool,
    /// Other Nodes may have it attached too.
    pub is_shared: bool,
    /// Its PersistentVolume, read just now.
    pub record: Option<&'a VolumeObject>,
}

pub struct VolumeStatus {
    pub size: u64,
    /// The Nodes that have the volume attached.
    pub node_ids: Vec<String>,
}

/// How large a new volume could be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    pub bytes: u64,
    /// Why `bytes` is 0, unless the storage is simply not meant for the zone.
    pub fault: Option<VolumeError>,
}

pub struct VolumeSnapshot {
    pub id: String,
    pub source_id: String,
    /// Whether a volume can be made from it yet.
    pub is_ready: bool,
    pub size: u64,
    pub taken_at: SystemTime,
}
