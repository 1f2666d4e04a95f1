//! Events on StorageClasses and claims, for what the sidecars would only log or never hear of.

use std::collections::BTreeMap;
use std::time::Duration;

use kubemoor_cluster::{ApiError, Cluster, Event, EventSubject, Leadership, Writer};
use kubemoor_core::Code;
use kubemoor_provider::volumes::{ClaimRef, VolumeContext, VolumeError};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::objects::{ApiClaimSpec, ApiObject, ApiObjectMeta};

pub(super) const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
/// How often an Event is repeated, because Kubernetes deletes Events after an hour.
const REPEAT: Duration = Duration::from_secs(1800);

pub(super) struct Notices {
    driver: &'static str,
    cluster: Cluster,
    writer: Writer,
    /// When each Event was last sent, by object UID and message. The lock is held while sending, to avoid duplicates
    /// when the provisioner asks about every zone at once.
    said: Mutex<BTreeMap<(String, String), Instant>>,
}

#[derive(Deserialize)]
struct Class {
    metadata: ApiObjectMeta,
    provisioner: String,
    #[serde(default)]
    parameters: VolumeContext,
}

impl Notices {
    pub fn new(cluster: &Cluster, driver: &'static str) -> Self {
        let writer = Writer::new(cluster, Leadership::uncontested());
        Self { driver, cluster: cluster.clone(), writer, said: Mutex::default() }
    }

    /// Puts a warning on each StorageClass with these parameters, and on its pending claims, because a CSI request does
    /// not name its class.
    pub async fn warn(&self, parameters: &VolumeContext, fault: &VolumeError) {
        if let Err(error) = self.announce(parameters, fault).await {
            tracing::warn!("cannot put an Event on a StorageClass or its claims: {error}");
        }
    }

    pub async fn warn_claim(&self, claim: &ClaimRef, reason: Code, fault: &VolumeError) {
        let subject = EventSubject::new(
            "v1",
            "PersistentVolumeClaim",
            claim.namespace.as_deref(),
            &claim.name,
            &claim.uid,
        );
        if let Err(error) = self.say(&subject, &claim.uid, reason, &fault.to_string()).await {
            tracing::warn!("cannot put an Event on claim {}: {error}", claim.name);
        }
    }

    async fn announce(&self, parameters: &VolumeContext, fault: &VolumeError) -> Result<(), ApiError> {
        let mut classes: Vec<Class> =
            self.cluster.objects("/apis/storage.k8s.io/v1/storageclasses").list().await?;
        classes.retain(|class| class.provisioner == self.driver && class.parameters == *parameters);
        if classes.is_empty() {
            return Ok(());
        }
        let claims: Vec<ApiObject<ApiClaimSpec>> = self.cluster.objects(CLAIMS).list().await?;
        let reason = fault.code.unwrap_or(Code::StorageCapacityZero);
        for Class { metadata: class, .. } in &classes {
            let message = format!("StorageClass {} lacks capacity: {fault}", class.name);
            let waits = |claim: &&ApiObject<ApiClaimSpec>| {
                claim.spec.storage_class_name.as_ref() == Some(&class.name)
                    && claim.spec.volume_name.is_none()
            };
            self.say(
                &EventSubject::new("storage.k8s.io/v1", "StorageClass", None, &class.name, &class.uid),
                &class.uid,
                reason,
                &message,
            )
            .await?;
            let waiting: Vec<_> = claims.iter().filter(waits).collect();
            for ApiObject { metadata: claim, .. } in waiting {
                let subject = EventSubject::new(
                    "v1",
                    "PersistentVolumeClaim",
                    claim.namespace.as_deref(),
                    &claim.name,
                    &claim.uid,
                );
                self.say(&subject, &claim.uid, reason, &message).await?;
            }
        }
        Ok(())
    }

    async fn say(
        &self,
        subject: &EventSubject,
        uid: &str,
        reason: Code,
        message: &str,
    ) -> Result<(), ApiError> {
        let mut said = self.said.lock().await;
        let key = (uid.to_owned(), message.to_owned());
        if said.get(&key).is_none_or(|at| at.elapsed() >= REPEAT) {
            let event = Event { is_warning: true, reason: reason.as_str(), message };
            self.writer.announce(subject, event).await?;
            said.retain(|_, at| at.elapsed() < REPEAT);
            said.insert(key, Instant::now());
        }
        Ok(())
    }
}
