//! Events on a StorageClass that can give no volume, and on the claims that wait for it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use kubemoor_cluster::{ApiError, Cluster, Event, Leadership, Subject, Writer};
use kubemoor_core::Code;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_proxmox::volumes::{Context, VolumeError};
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::directory::{CLAIMS, ClaimSpec, Metadata, Object};

/// Events expire after an hour.
const REPEAT: Duration = Duration::from_secs(1800);

pub(super) struct Notices {
    cluster: Cluster,
    writer: Writer,
    /// By UID and message. Locked throughout, as the provisioner asks about every zone at once.
    said: Mutex<BTreeMap<(String, String), Instant>>,
}

#[derive(Deserialize)]
struct Class {
    metadata: Metadata,
    provisioner: String,
    #[serde(default)]
    parameters: Context,
}

impl Notices {
    pub fn new(cluster: &Cluster) -> Self {
        let writer = Writer::new(cluster, Leadership::uncontested());
        Self { cluster: cluster.clone(), writer, said: Mutex::default() }
    }

    /// A request does not name its class, so this goes to each that has these parameters.
    pub async fn warn(&self, parameters: &Context, fault: &VolumeError) {
        if let Err(error) = self.announce(parameters, fault).await {
            tracing::warn!("cannot put an Event on a StorageClass or its claims: {error}");
        }
    }

    async fn announce(&self, parameters: &Context, fault: &VolumeError) -> Result<(), ApiError> {
        let mut said = self.said.lock().await;
        said.retain(|_, at| at.elapsed() < REPEAT);
        let mut classes: Vec<Class> =
            self.cluster.objects("/apis/storage.k8s.io/v1/storageclasses").list().await?;
        classes.retain(|class| class.provisioner == CSI_DRIVER && class.parameters == *parameters);
        if classes.is_empty() {
            return Ok(());
        }
        let claims: Vec<Object<ClaimSpec>> = self.cluster.objects(CLAIMS).list().await?;
        let reason = fault.code.unwrap_or(Code::StorageCapacityZero).to_string();
        for Class { metadata: class, .. } in &classes {
            let message = format!("StorageClass {} lacks capacity: {fault}", class.name);
            let waits = |claim: &&Object<ClaimSpec>| {
                claim.spec.storage_class_name.as_ref() == Some(&class.name)
                    && claim.spec.volume_name.is_none()
            };
            let waiting =
                claims.iter().filter(waits).map(|claim| (("v1", "PersistentVolumeClaim"), &claim.metadata));
            let subjects: Vec<_> =
                [(("storage.k8s.io/v1", "StorageClass"), class)].into_iter().chain(waiting).collect();
            for (kind, Metadata { namespace, name, uid, .. }) in subjects {
                if let Entry::Vacant(unsaid) = said.entry((uid.clone(), message.clone())) {
                    let event = Event { is_warning: true, reason: &reason, message: &message };
                    self.writer.announce(&Subject::new(kind, namespace.as_deref(), name, uid), event).await?;
                    unsaid.insert(Instant::now());
                }
            }
        }
        Ok(())
    }
}
