use kubemoor_cluster::wire::{Wire, WireVolume};
use serde::Deserialize;

use crate::snapshot::{CsiSource, PersistentVolume};

/// A snapshot keeps more of a volume than the controller's watch does.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct WireWholeVolume(WireVolume);

impl Wire for WireWholeVolume {
    const KIND: &str = WireVolume::KIND;
    const PLURAL: &str = WireVolume::PLURAL;
    type Model = PersistentVolume;

    fn identity(&self) -> (String, &str) {
        self.0.identity()
    }

    fn reduce(self) -> PersistentVolume {
        let WireVolume { metadata, spec, status } = &self.0;
        let reclaim_policy = spec.persistent_volume_reclaim_policy.clone();
        let is_reclaimed = status.phase == "Released" && reclaim_policy == "Delete";
        PersistentVolume {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            claim: self.0.claim().map(|claim| (claim.namespace.clone(), claim.name.clone())),
            csi: spec.csi.as_ref().map(|csi| CsiSource {
                driver: csi.driver.clone(),
                handle: csi.volume_handle.clone(),
                stage_secret: csi.node_stage_secret_ref.as_ref().map(|secret| secret.name.clone()),
            }),
            is_leaving: is_reclaimed || metadata.deletion_timestamp.is_some(),
            reclaim_policy,
            confined: self.0.reduce(),
        }
    }
}
