//! The Kubernetes requests that a job makes. Objects are kept as JSON, so that recreating one loses no field.

use kubemoor_cluster::{ApiError, Cluster, Objects};
use kubemoor_core::label;
use kubemoor_provider::volumes::{Result, VolumeError};
use serde_json::{Value, json};

use super::job::{BEING_COPIED, name, text};

pub(super) struct MoveApi<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
    pub claims: Objects<'a>,
    pub volumes: Objects<'a>,
    pub pods: Objects<'a>,
}

pub(super) fn failed(error: ApiError) -> VolumeError {
    VolumeError::unavailable(format!("Kubernetes: {error}"), "mend that, and run the same command again")
}

pub(super) fn check_name(kind: &str, name: &str) -> Result<()> {
    if label::is_dns_subdomain(name) {
        Ok(())
    } else {
        Err(VolumeError::invalid(format!("{name:?} cannot be a {kind}'s name"), "use a-z, 0-9 and -"))
    }
}

/// Deletes the object with this UID. It also succeeds if the object is already gone or has been replaced.
pub(super) async fn remove(objects: &Objects<'_>, object: &Value) -> Result<()> {
    match objects.delete(name(object), text(object, "/metadata/uid")).await {
        Ok(()) | Err(ApiError::NotFound(_) | ApiError::Conflict) => Ok(()),
        Err(error) => Err(failed(error)),
    }
}

impl<'a> MoveApi<'a> {
    pub fn new(cluster: &'a Cluster, namespace: &'a str) -> Result<Self> {
        check_name("namespace", namespace)?;
        let inside = |plural| cluster.objects(format!("/api/v1/namespaces/{namespace}/{plural}"));
        let volumes = cluster.objects("/api/v1/persistentvolumes");
        Ok(Self {
            cluster,
            namespace,
            claims: inside("persistentvolumeclaims"),
            volumes,
            pods: inside("pods"),
        })
    }

    pub async fn claim(&self, name: &str) -> Result<Option<Value>> {
        self.claims.get(name).await.map_err(failed)
    }

    pub async fn volume(&self, name: &str) -> Result<Option<Value>> {
        self.volumes.get(name).await.map_err(failed)
    }

    /// The scheduled pods that use the claim. Only scheduled pods keep a claim from being deleted.
    pub async fn pods_using(&self, claim: &str) -> Result<Vec<Value>> {
        let mut pods: Vec<Value> = self.pods.list_whole().await.map_err(failed)?;
        pods.retain(|pod| {
            let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
            let is_it = |volume: &Value| {
                let ephemeral = format!("{}-{}", name(pod), text(volume, "/name"));
                volume["persistentVolumeClaim"]["claimName"] == claim
                    || (volume["ephemeral"].is_object() && ephemeral == claim)
            };
            !text(pod, "/spec/nodeName").is_empty() && volumes.any(is_it)
        });
        Ok(pods)
    }

    /// The Nodes that have the volume, or may be about to: an attach that the driver has refused does not count.
    pub async fn nodes_attached_to(&self, volume: &str) -> Result<Vec<String>> {
        let all: Vec<Value> = self
            .cluster
            .objects("/apis/storage.k8s.io/v1/volumeattachments")
            .list_whole()
            .await
            .map_err(failed)?;
        let holds = |attachment: &&Value| {
            let status = &attachment["status"];
            let is_refused =
                status["attached"] != true && text(status, "/attachError/message").contains(BEING_COPIED);
            attachment["spec"]["source"]["persistentVolumeName"] == volume && !is_refused
        };
        Ok(all.iter().filter(holds).map(|attachment| text(attachment, "/spec/nodeName").to_owned()).collect())
    }

    /// Checks permissions before the job starts, because a refusal half way would leave a workload without its claim.
    pub async fn require(&self, resource: &str, verbs: &[&str]) -> Result<()> {
        let reviews = self.cluster.objects("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews");
        let namespace = (resource != "persistentvolumes").then_some(self.namespace);
        for verb in verbs {
            let spec = json!({ "resourceAttributes": { "verb": verb, "resource": resource, "namespace": namespace } });
            let review = json!({ "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": spec });
            if reviews.create(&review).await.map_err(failed)?["status"]["allowed"] != true {
                return Err(VolumeError::blocked(
                    format!("you may not {verb} {resource}"),
                    "use a kubeconfig that may",
                ));
            }
        }
        Ok(())
    }
}
