//! What is known of a volume beside its disk: its PersistentVolume.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use kubemoor_cluster::{Cluster, Mirror, Mirrored, Objects};
use kubemoor_core::label;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_proxmox::volumes::{Attachment, Context, Handle, Origin, Result, VolumeError};
use serde::Deserialize;
use serde_json::json;

use super::directory::{Metadata, cannot};
use super::lock;
use crate::moves::{BEING_COPIED, JOB, copying_command};

/// With the value `keep`, deleting the PersistentVolume leaves its disk.
pub const LIFECYCLE: &str = "csi.proxmox.sinextra.dev/lifecycle";
/// A JSON object of volume context keys. They override the PersistentVolume's own, which cannot be changed.
const ATTRIBUTES: &str = "kubemoor.dev/volume-attributes";
/// A JSON array of the VMs that may have the disk.
const ATTACHMENTS: &str = "kubemoor.dev/attachments";
/// The key of the volume context that says what a disk held when this driver made it.
pub(super) const ORIGIN: &str = "kubemoor.dev/origin";
const ORIGINS: [(Origin, &str); 3] =
    [(Origin::Zeros, "zeros"), (Origin::Leftovers, "leftovers"), (Origin::Copy, "copy")];
const VOLUMES: &str = "/api/v1/persistentvolumes";

pub(super) fn origin_name(origin: Origin) -> &'static str {
    ORIGINS.iter().find(|(known, _)| *known == origin).map_or("", |(_, name)| name)
}

pub fn means_keep(lifecycle: &str) -> bool {
    lifecycle.trim().eq_ignore_ascii_case("keep")
}

pub(super) struct Records {
    cluster: Cluster,
    mirror: Mirror<Record>,
    /// By volume ID, the volumes that this process has made or changed, and not yet seen a PersistentVolume for.
    unrecorded: Mutex<BTreeMap<String, Notes>>,
}

/// What the driver keeps of a volume.
#[derive(Clone, Default)]
pub(super) struct Notes {
    /// What has been changed since it was made.
    pub overrides: Context,
    /// `None` unless this driver is known to have made it.
    pub origin: Option<Origin>,
    pub attachments: Option<Vec<Attachment>>,
}

#[derive(Deserialize)]
pub(super) struct Record {
    pub metadata: Metadata,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    csi: Option<Csi>,
    claim_ref: Option<Metadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_handle: String,
    #[serde(default)]
    volume_attributes: Context,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Mirrored for Record {
    fn name(&self) -> &str {
        &self.metadata.name
    }

    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Record {
    /// `None` for another driver's.
    pub fn volume_id(&self) -> Option<&str> {
        self.spec.csi.as_ref().filter(|csi| csi.driver == CSI_DRIVER).map(|csi| &*csi.volume_handle)
    }

    pub fn context(&self) -> Context {
        self.spec.csi.as_ref().map(|csi| csi.volume_attributes.clone()).unwrap_or_default()
    }

    pub fn is_kept(&self) -> bool {
        self.metadata.annotations.get(LIFECYCLE).is_some_and(|value| means_keep(value))
    }

    pub fn is_bound(&self) -> bool {
        self.status.phase == "Bound"
    }

    /// The claim that it is bound to.
    pub fn claim(&self) -> Option<&Metadata> {
        self.spec.claim_ref.as_ref().filter(|_| self.is_bound())
    }

    /// Fails while the volume must not be attached.
    pub fn check_not_moving(&self, handle: &Handle) -> Result<()> {
        match self.metadata.annotations.get(JOB).and_then(|job| copying_command(job)) {
            Some(command) => Err(VolumeError::blocked(
                format!("{handle} {BEING_COPIED}, and what is written to it now would be lost"),
                format!("if that has stopped, run `{command}` again, to finish it or with --abort"),
            )),
            None => Ok(()),
        }
    }

    pub fn notes(&self) -> Notes {
        let stored = self.metadata.annotations.get(ATTACHMENTS);
        let attachments = stored.and_then(|text| serde_json::from_str(text).ok());
        // Text that cannot be read still shows that the volume has been used.
        let origin = self.origin().filter(|_| stored.is_none() || attachments.is_some());
        Notes { overrides: self.overrides(), origin, attachments }
    }

    /// A PersistentVolume that was restored or copied may be older than the disk's use. The provisioner's own ends with
    /// the UID of its claim, which no restore keeps.
    fn origin(&self) -> Option<Origin> {
        let claim = self.spec.claim_ref.as_ref().filter(|claim| !claim.uid.is_empty());
        claim.filter(|claim| self.metadata.name.ends_with(&claim.uid))?;
        let name = self.spec.csi.as_ref()?.volume_attributes.get(ORIGIN)?;
        ORIGINS.iter().find(|(_, known)| known == name).map(|(origin, _)| *origin)
    }

    fn overrides(&self) -> Context {
        self.metadata
            .annotations
            .get(ATTRIBUTES)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }
}

impl Records {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), mirror: Mirror::new(cluster, VOLUMES), unrecorded: Mutex::default() }
    }

    fn volumes(&self) -> Objects<'_> {
        self.cluster.objects(VOLUMES)
    }

    /// This driver's.
    pub async fn all(&self) -> Result<Vec<Arc<Record>>> {
        let mut records = self.mirror.current().await.map_err(cannot("list persistentvolumes"))?;
        records.retain(|record| record.volume_id().is_some());
        let mut unrecorded = lock(&self.unrecorded);
        records.iter().filter_map(|record| record.volume_id()).for_each(|id| _ = unrecorded.remove(id));
        Ok(records)
    }

    /// A provisioned disk is named after its PersistentVolume, so only another costs a list, and only once.
    pub async fn of(&self, handle: &Handle) -> Result<Option<Arc<Record>>> {
        let volume_id = handle.to_string();
        let is_it = |record: &Record| record.volume_id() == Some(&volume_id);
        let best = |records: Vec<Arc<Record>>| {
            records.into_iter().filter(|record| is_it(record)).max_by_key(|record| record.is_bound())
        };
        let known = best(self.mirror.remembered());
        let stem = handle.stem().filter(|name| label::is_dns_subdomain(name));
        if let Some(name) = known.as_ref().map(|record| record.name()).or(stem)
            && let Some(record) = self.volumes().get(name).await.map_err(cannot("get persistentvolumes"))?
            && is_it(&record)
            && (record.is_bound() || Some(name) == stem)
        {
            return Ok(Some(Arc::new(record)));
        }
        Ok(best(self.all().await?))
    }

    /// `record` is what [`Self::of`] gave.
    pub fn notes(&self, handle: &Handle, record: Option<&Record>) -> Notes {
        match record {
            Some(record) => record.notes(),
            None => lock(&self.unrecorded).get(&handle.to_string()).cloned().unwrap_or_default(),
        }
    }

    /// With `is_guarded`, it fails if the PersistentVolume has changed in any way since `record` was read.
    pub async fn save_attachments(
        &self,
        (handle, record): (&Handle, Option<&Record>),
        attachments: &[Attachment],
        is_guarded: bool,
    ) -> Result<()> {
        let Some(Record { metadata, .. }) = record else {
            let mut unrecorded = lock(&self.unrecorded);
            if !attachments.is_empty() || unrecorded.contains_key(&handle.to_string()) {
                unrecorded.entry(handle.to_string()).or_default().attachments = Some(attachments.to_vec());
            }
            return Ok(());
        };
        let annotations = json!({ ATTACHMENTS: json!(attachments).to_string() });
        let mut patch = json!({ "uid": metadata.uid, "annotations": annotations });
        if is_guarded {
            patch["resourceVersion"] = json!(metadata.resource_version);
        }
        let patch = json!({ "metadata": patch });
        self.volumes()
            .patch(&metadata.name, &patch)
            .await
            .map(drop)
            .map_err(cannot("patch persistentvolumes"))
    }

    /// Keeps `change` for later attaches. `record` is what [`Self::of`] gave.
    pub async fn amend(&self, handle: &Handle, record: Option<&Record>, change: &Context) -> Result<()> {
        let Some(record) = record else {
            lock(&self.unrecorded).entry(handle.to_string()).or_default().overrides.extend(change.clone());
            return Ok(());
        };
        let mut overrides = record.overrides();
        overrides.extend(change.clone());
        if overrides != record.overrides() {
            let Metadata { name, resource_version, .. } = &record.metadata;
            let annotations = json!({ ATTRIBUTES: json!(overrides).to_string() });
            let patch =
                json!({ "metadata": { "resourceVersion": resource_version, "annotations": annotations } });
            self.volumes().patch(name, &patch).await.map_err(cannot("patch persistentvolumes"))?;
        }
        Ok(())
    }

    /// A repeated call may find a disk that has been used since, so only a PersistentVolume vouches for its origin.
    pub fn note_created(&self, handle: &Handle) {
        lock(&self.unrecorded).entry(handle.to_string()).or_default();
    }

    pub fn note_deleted(&self, handle: &Handle) {
        lock(&self.unrecorded).remove(&handle.to_string());
    }

    pub fn unrecorded(&self) -> Vec<String> {
        lock(&self.unrecorded).keys().cloned().collect()
    }
}
