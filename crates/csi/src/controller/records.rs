//! What is known of a volume beside its disk: its PersistentVolume.

use std::collections::BTreeMap;
use std::sync::Mutex;

use kubemoor_cluster::{Cluster, Objects};
use kubemoor_core::label;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_proxmox::volumes::{Context, Handle, Result, VolumeError};
use serde::Deserialize;
use serde_json::json;

use super::directory::{Metadata, cannot};
use super::lock;
use crate::moves::{BEING_COPIED, JOB, copying_command};

/// With the value `keep`, deleting the PersistentVolume leaves its disk.
pub const LIFECYCLE: &str = "csi.proxmox.sinextra.dev/lifecycle";
/// A JSON object of volume context keys. They override the PersistentVolume's own, which cannot be changed.
const ATTRIBUTES: &str = "kubemoor.dev/volume-attributes";

pub fn means_keep(lifecycle: &str) -> bool {
    lifecycle.trim().eq_ignore_ascii_case("keep")
}

pub(super) struct Records {
    cluster: Cluster,
    /// By volume ID, the volumes that this process has made or changed, and not yet seen a PersistentVolume for.
    unrecorded: Mutex<BTreeMap<String, Context>>,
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
        Self { cluster: cluster.clone(), unrecorded: Mutex::default() }
    }

    fn volumes(&self) -> Objects<'_> {
        self.cluster.objects("/api/v1/persistentvolumes")
    }

    /// This driver's.
    pub async fn all(&self) -> Result<Vec<Record>> {
        let mut records: Vec<Record> =
            self.volumes().list().await.map_err(cannot("list persistentvolumes"))?;
        records.retain(|record| record.volume_id().is_some());
        let mut unrecorded = lock(&self.unrecorded);
        records.iter().filter_map(Record::volume_id).for_each(|id| _ = unrecorded.remove(id));
        Ok(records)
    }

    /// A provisioned disk is named after its PersistentVolume, so only a static one costs a list.
    pub async fn of(&self, handle: &Handle) -> Result<Option<Record>> {
        let volume_id = handle.to_string();
        let is_it = |record: &Record| record.volume_id() == Some(&volume_id);
        if let Some(name) = handle.stem().filter(|name| label::is_dns_subdomain(name))
            && let Some(record) =
                self.volumes().get(name).await.map_err(cannot("get persistentvolumes"))?.filter(is_it)
        {
            return Ok(Some(record));
        }
        Ok(self.all().await?.into_iter().filter(is_it).max_by_key(Record::is_bound))
    }

    /// What has been changed since the volume was made. Fails while it must not be attached.
    pub async fn for_attach(&self, handle: &Handle) -> Result<Context> {
        let Some(record) = self.of(handle).await? else {
            return Ok(lock(&self.unrecorded).get(&handle.to_string()).cloned().unwrap_or_default());
        };
        match record.metadata.annotations.get(JOB).and_then(|job| copying_command(job)) {
            Some(command) => Err(VolumeError::blocked(
                format!("{handle} {BEING_COPIED}, and what is written to it now would be lost"),
                format!("if that has stopped, run `{command}` again, to finish it or with --abort"),
            )),
            None => Ok(record.overrides()),
        }
    }

    /// Keeps `change` for later attaches. `record` is what [`Self::of`] gave.
    pub async fn amend(&self, handle: &Handle, record: Option<&Record>, change: &Context) -> Result<()> {
        let Some(record) = record else {
            lock(&self.unrecorded).entry(handle.to_string()).or_default().extend(change.clone());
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
