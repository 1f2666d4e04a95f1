//! What Kubernetes knows of Nodes and claims.

use std::collections::BTreeMap;

use kubemoor_cluster::{ApiError, Cluster, Leadership, Writer};
use kubemoor_core::cluster::Node;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_proxmox::volumes::{Addressee, Context, Nodes, Refusal, Result, VolumeError};
use serde::Deserialize;
use serde_json::Value;

use crate::node::NodeId;

pub(super) const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub(super) struct Directory {
    cluster: Cluster,
    reader: Writer,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
pub(super) struct Object<Spec> {
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClaimSpec {
    pub storage_class_name: Option<String>,
    pub volume_name: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct VolumeAttachment {
    metadata: Metadata,
    spec: VolumeAttachmentSpec,
    #[serde(default)]
    status: VolumeAttachmentStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeAttachmentSpec {
    node_name: String,
    source: VolumeAttachmentSource,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeAttachmentSource {
    persistent_volume_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeAttachmentStatus {
    attachment_metadata: Context,
}

impl VolumeAttachment {
    /// False once it is being deleted.
    pub fn is_for(&self, volume: &str, node: &str) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.spec.node_name == node
            && self.spec.source.persistent_volume_name.as_deref() == Some(volume)
    }

    pub fn publish_context(&self) -> &Context {
        &self.status.attachment_metadata
    }
}

#[derive(Deserialize)]
struct CsiNodeSpec {
    drivers: Option<Vec<Registered>>,
}

#[derive(Deserialize)]
struct Registered {
    name: String,
    #[serde(rename = "nodeID")]
    node_id: String,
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

impl Directory {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), reader: Writer::new(cluster, Leadership::uncontested()) }
    }

    pub async fn addressee(&self, node_id: &str) -> Result<Addressee> {
        let malformed =
            |form| VolumeError::new(Refusal::NotFound, format!("there is no node {node_id:?}"), form);
        let NodeId { name, vmid } = node_id.parse().map_err(malformed)?;
        let node = match self.reader.read_node(&name).await {
            Ok(node) => Some(node),
            Err(ApiError::NotFound(_)) => None,
            Err(error) => return Err(cannot("get nodes")(error)),
        };
        Ok(Addressee { name, claimed_vmid: vmid, node })
    }

    /// What tells this boot of a Node from its others, as its kubelet last reported it.
    pub async fn boot_id(&self, node: &str) -> Result<Option<String>> {
        let node =
            self.cluster.objects("/api/v1/nodes").get::<Value>(node).await.map_err(cannot("get nodes"))?;
        let id = node.as_ref().and_then(|node| node.pointer("/status/nodeInfo/bootID")?.as_str());
        Ok(id.filter(|id| !id.is_empty()).map(str::to_owned))
    }

    pub async fn volume_attachments(&self) -> Result<Vec<VolumeAttachment>> {
        let requests = self.cluster.objects("/apis/storage.k8s.io/v1/volumeattachments");
        requests.list_whole().await.map_err(cannot("list volumeattachments"))
    }

    /// Each Node, under the ID that the attacher knows it by.
    pub async fn registered(&self) -> Result<(Vec<String>, Vec<Addressee>)> {
        let csi_nodes = self.cluster.objects("/apis/storage.k8s.io/v1/csinodes");
        let listed = csi_nodes.list::<Object<CsiNodeSpec>>().await.map_err(cannot("list csinodes"))?;
        let id = |Object { metadata, spec }: Object<CsiNodeSpec>| {
            Some((metadata.name, spec.drivers?.into_iter().find(|driver| driver.name == CSI_DRIVER)?.node_id))
        };
        let mut ids: BTreeMap<_, _> = listed.into_iter().filter_map(id).collect();
        let entry = |node: Node| {
            let id = ids.remove(&node.name).unwrap_or_else(|| node.name.clone());
            let claimed_vmid = id.parse::<NodeId>().ok().and_then(|id| id.vmid);
            (id, Addressee { name: node.name.clone(), claimed_vmid, node: Some(node) })
        };
        Ok(self.all().await?.into_iter().map(entry).unzip())
    }
}

#[tonic::async_trait]
impl Nodes for Directory {
    async fn all(&self) -> Result<Vec<Node>> {
        self.cluster.nodes().await.map_err(cannot("list nodes"))
    }

    /// The provisioner ends a volume's name with its claim's UID.
    async fn selected(&self, volume_name: &str) -> Result<Option<String>> {
        let claims = self.cluster.objects(CLAIMS).list::<Object<ClaimSpec>>().await;
        let mut claims = claims.map_err(cannot("list persistentvolumeclaims"))?.into_iter();
        let claim = claims.find(|claim| volume_name.ends_with(&claim.metadata.uid));
        Ok(claim.and_then(|mut claim| claim.metadata.annotations.remove(SELECTED_NODE)))
    }
}
