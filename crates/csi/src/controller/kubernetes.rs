//! Answers a backend's questions about the cluster.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use kubemoor_cluster::{ApiError, Cluster, Mirror};
use kubemoor_core::cluster::Node;
use kubemoor_core::{Code, label};
use kubemoor_provider::async_trait;
use kubemoor_provider::volumes::{
    ClaimRef, Kubernetes, Precondition, Result, VolumeAttachment, VolumeContext, VolumeError, VolumeObject,
};
use serde_json::{Value, json};

use super::notices::{CLAIMS, Notices};
use super::objects::{AnyVolume, ApiClaimSpec, ApiObject, AttachmentSpec, CsiNodeSpec, Undecodable};

const VOLUMES: &str = "/api/v1/persistentvolumes";
/// How many new volumes' names are kept until their first attach.
const NEW_NAMES: usize = 256;
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub(crate) struct ClusterAccess {
    driver: &'static str,
    cluster: Cluster,
    volumes: Mirror<AnyVolume>,
    /// Each volume's ID and name, oldest first.
    new_names: Mutex<VecDeque<(String, String)>>,
    pub(super) notices: Notices,
}

/// Turns the failure of a request to do `what` into an error for the caller.
pub(super) fn cannot(what: &'static str) -> impl Fn(ApiError) -> VolumeError {
    move |error| {
        let fix = match error {
            ApiError::Forbidden(_) => "add that to the role of the driver's controller",
            _ => "check the API server; it is tried again",
        };
        VolumeError::unavailable(format!("cannot {what}: {error}"), fix)
    }
}

/// The PersistentVolume with this volume ID. If there are several, a bound one is preferred.
fn pick(volumes: Vec<Arc<VolumeObject>>, volume_id: &str) -> Option<Arc<VolumeObject>> {
    volumes.into_iter().filter(|volume| volume.volume_id == volume_id).max_by_key(|volume| volume.is_bound)
}

impl ClusterAccess {
    pub fn new(cluster: &Cluster, driver: &'static str) -> Self {
        Self {
            driver,
            cluster: cluster.clone(),
            volumes: Mirror::new(cluster, VOLUMES),
            new_names: Mutex::default(),
            notices: Notices::new(cluster, driver),
        }
    }

    /// A new volume's PersistentVolume gets the name of the request. Knowing that saves its first attach a search, which
    /// takes a second.
    pub(super) fn note_new_volume(&self, volume_id: &str, name: &str) {
        let mut names = self.new_names.lock().unwrap_or_else(PoisonError::into_inner);
        if names.len() == NEW_NAMES {
            names.pop_front();
        }
        names.extend(label::is_dns_subdomain(name).then(|| (volume_id.to_owned(), name.to_owned())));
    }

    pub(super) fn take_new_name(&self, volume_id: &str) -> Option<String> {
        let mut names = self.new_names.lock().unwrap_or_else(PoisonError::into_inner);
        let at = names.iter().position(|(id, _)| id == volume_id)?;
        names.remove(at).map(|(_, name)| name)
    }

    /// This driver's PersistentVolumes. One that cannot be decoded is an error if it `is_needed`, and is left out if not.
    async fn current_volumes(
        &self,
        is_needed: impl Fn(&Undecodable) -> bool,
    ) -> Result<Vec<Arc<VolumeObject>>> {
        let all = self.volumes.current().await.map_err(cannot("list persistentvolumes"))?;
        for odd in all.iter().filter_map(|one| one.undecodable.as_ref()) {
            if is_needed(odd) {
                return Err(odd.error());
            }
            tracing::warn!("{}, so it is left out", odd.cause);
        }
        Ok(self.own(all))
    }

    fn own(&self, volumes: Vec<Arc<AnyVolume>>) -> Vec<Arc<VolumeObject>> {
        volumes.iter().filter(|one| one.driver == self.driver).map(|one| Arc::clone(&one.volume)).collect()
    }
}

#[async_trait]
impl Kubernetes for ClusterAccess {
    async fn nodes(&self) -> Result<Vec<Node>> {
        self.cluster.nodes().await.map_err(cannot("list nodes"))
    }

    async fn node(&self, name: &str) -> Result<Option<Node>> {
        self.cluster.node(name).await.map_err(cannot("get nodes"))
    }

    async fn registered_nodes(&self) -> Result<Vec<(String, Node)>> {
        let csi_nodes = self.cluster.objects("/apis/storage.k8s.io/v1/csinodes");
        let mut ids = BTreeMap::new();
        for csi_node in csi_nodes.list::<ApiObject<CsiNodeSpec>>().await.map_err(cannot("list csinodes"))? {
            let own = csi_node.spec.drivers.into_iter().flatten().find(|driver| driver.name == self.driver);
            ids.extend(own.map(|driver| (csi_node.metadata.name, driver.node_id)));
        }
        let with_id = |node: Node| (ids.remove(&node.name).unwrap_or_else(|| node.name.clone()), node);
        Ok(self.nodes().await?.into_iter().map(with_id).collect())
    }

    async fn boot_id(&self, node: &str) -> Result<Option<String>> {
        let node =
            self.cluster.objects("/api/v1/nodes").get::<Value>(node).await.map_err(cannot("get nodes"))?;
        let id = node.as_ref().and_then(|node| node.pointer("/status/nodeInfo/bootID")?.as_str());
        Ok(id.filter(|id| !id.is_empty()).map(str::to_owned))
    }

    /// Finds the claim by its UID, which the provisioner puts at the end of the volume's name.
    async fn selected_node(&self, volume_name: &str) -> Result<Option<String>> {
        let claims = self.cluster.objects(CLAIMS).list::<ApiObject<ApiClaimSpec>>().await;
        let mut claims = claims.map_err(cannot("list persistentvolumeclaims"))?.into_iter();
        let claim = claims.find(|claim| volume_name.ends_with(&claim.metadata.uid));
        Ok(claim.and_then(|mut claim| claim.metadata.annotations.remove(SELECTED_NODE)))
    }

    async fn claim_annotations(&self, namespace: &str, name: &str) -> Result<VolumeContext> {
        if !label::is_dns_subdomain(namespace) {
            return Ok(VolumeContext::new());
        }
        let claims = self.cluster.objects(format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims"));
        let claim = claims.get::<ApiObject<ApiClaimSpec>>(name).await;
        let claim = claim.map_err(cannot("get persistentvolumeclaims"))?;
        Ok(claim.map(|claim| claim.metadata.annotations).unwrap_or_default())
    }

    async fn volumes(&self) -> Result<Vec<Arc<VolumeObject>>> {
        self.current_volumes(|_| false).await
    }

    async fn volumes_whole(&self) -> Result<Vec<Arc<VolumeObject>>> {
        self.current_volumes(|_| true).await
    }

    /// Gets the PersistentVolume by its remembered or likely name. Otherwise it lists them all, which remembers the
    /// name for next time.
    async fn volume(&self, volume_id: &str, likely_name: Option<&str>) -> Result<Option<Arc<VolumeObject>>> {
        let known = pick(self.own(self.volumes.remembered()), volume_id);
        if let Some(name) = known.as_ref().map(|volume| &*volume.name).or(likely_name) {
            let found = self.cluster.objects(VOLUMES).get::<AnyVolume>(name).await;
            let found =
                found.map_err(cannot("get persistentvolumes"))?.filter(|one| one.driver == self.driver);
            if let Some(AnyVolume { volume, .. }) = found
                && volume.volume_id == volume_id
                && (volume.is_bound || Some(name) == likely_name)
            {
                return Ok(Some(volume));
            }
        }
        Ok(pick(self.current_volumes(|odd| odd.mentions(volume_id)).await?, volume_id))
    }

    async fn attachments(&self) -> Result<Vec<VolumeAttachment>> {
        let attachments = self.cluster.objects("/apis/storage.k8s.io/v1/volumeattachments");
        let all = attachments
            .list_whole::<ApiObject<AttachmentSpec>>()
            .await
            .map_err(cannot("list volumeattachments"))?;
        Ok(all.into_iter().filter_map(ApiObject::into_wanted).collect())
    }

    async fn annotate(
        &self,
        volume: &VolumeObject,
        key: &str,
        value: &str,
        only_if: Precondition,
    ) -> Result<()> {
        let mut metadata = json!({ "uid": volume.uid, "annotations": { key: value } });
        if only_if == Precondition::Unchanged {
            metadata["resourceVersion"] = json!(volume.resource_version);
        }
        let patched =
            self.cluster.objects(VOLUMES).patch(&volume.name, &json!({ "metadata": metadata })).await;
        patched.map(drop).map_err(cannot("patch persistentvolumes"))
    }

    async fn warn(&self, claim: &ClaimRef, reason: Code, warning: &VolumeError) {
        self.notices.warn_claim(claim, reason, warning).await;
    }
}
