//! Lists the pods and attachments of Nodes that are out of service.

use std::collections::BTreeMap;

use kubemoor_core::cluster::{LeftAttachment, Leftovers};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::wire::WireName;
use crate::{ApiError, Cluster};

const PODS: &str = "/api/v1/pods";
const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: PodMeta,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodMeta {
    namespace: String,
    name: String,
    deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    volumes: Vec<PodVolume>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodVolume {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attachment {
    spec: AttachmentSpec,
    status: AttachmentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    node_name: String,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentStatus {
    detach_error: Option<DetachError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DetachError {
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PersistentVolume {
    spec: VolumeSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: WireName,
}

impl Pod {
    /// Each as `namespace/name`.
    fn claims(&self) -> impl Iterator<Item = String> {
        let PodMeta { namespace, name, .. } = &self.metadata;
        self.spec.volumes.iter().filter_map(move |volume| match &volume.persistent_volume_claim {
            Some(source) => Some(format!("{namespace}/{}", source.claim_name)),
            None => volume.ephemeral.map(|_| format!("{namespace}/{name}-{}", volume.name)),
        })
    }
}

impl Cluster {
    /// With no Nodes, it only finds out whether the role allows the lists.
    pub async fn leftovers(&self, nodes: &[String]) -> Result<BTreeMap<String, Leftovers>, ApiError> {
        let mut all = BTreeMap::new();
        if nodes.is_empty() {
            self.objects(PODS).try_list().await?;
            self.objects(ATTACHMENTS).try_list().await?;
            return Ok(all);
        }
        // The API server cannot select attachments by Node.
        let attachments: Vec<Attachment> = self.objects(ATTACHMENTS).list().await?;
        for node in nodes {
            all.insert(node.clone(), self.leftovers_of(node, &attachments).await?);
        }
        Ok(all)
    }

    async fn leftovers_of(&self, node: &str, attachments: &[Attachment]) -> Result<Leftovers, ApiError> {
        let pods: Vec<Pod> = self.objects(PODS).having("spec.nodeName", node).list().await?;
        // A pod that has ended holds nothing, even if a finalizer keeps it.
        let (terminating, staying): (Vec<_>, Vec<_>) = (pods.iter())
            .filter(|pod| !matches!(&*pod.status.phase, "Succeeded" | "Failed"))
            .partition(|pod| pod.metadata.deletion_timestamp.is_some());
        let claims: Vec<_> = staying.into_iter().flat_map(Pod::claims).collect();
        let names = terminating.iter().map(|pod| format!("{}/{}", pod.metadata.namespace, pod.metadata.name));
        let mut leftovers = Leftovers { pods: names.collect(), attachments: Vec::new() };
        for attachment in attachments.iter().filter(|attachment| attachment.spec.node_name == node) {
            let Some(volume) = &attachment.spec.source.persistent_volume_name else { continue };
            leftovers.attachments.push(LeftAttachment {
                volume: volume.clone(),
                is_used: !claims.is_empty() && self.is_bound_to_one_of(volume, &claims).await?,
                detach_error: attachment.status.detach_error.as_ref().map(|error| error.message.clone()),
            });
        }
        Ok(leftovers)
    }

    /// Under a role that may not list PersistentVolumes the answer is yes, so that the Node does not wait for ever.
    async fn is_bound_to_one_of(&self, volume: &str, claims: &[String]) -> Result<bool, ApiError> {
        let named = self.objects("/api/v1/persistentvolumes").having("metadata.name", volume);
        match named.list::<PersistentVolume>().await {
            Ok(found) => Ok(found.iter().any(|one| claims.contains(&one.spec.claim_ref.identity().0))),
            Err(ApiError::Forbidden(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }
}
