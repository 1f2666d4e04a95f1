//! What marks an object in the cloud as this cluster's.
//!
//! The identity begins as the UID of the Service `default/kubernetes`, which every Go controller's role can read.
//! That Service can be deleted, and the API server then makes it anew with another UID. So each served Service
//! records the identity, and a recorded identity goes on being the cluster's.

use crate::cluster::Service;
use crate::{Settings, World};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterIdentity {
    /// `--cluster-name`, which many clusters share.
    pub name: String,
    pub id: String,
    /// Further identities that this cluster has had.
    pub aliases: Vec<String>,
    /// Whether `id` comes from `--cluster-id`.
    pub is_given: bool,
}

impl ClusterIdentity {
    /// `None` until the Services have been listed.
    pub fn of(world: &World, settings: &Settings) -> Option<Self> {
        let name = settings.cluster_name.clone();
        if let Some(id) = settings.cluster_id.clone() {
            return Some(Self { name, id, aliases: Vec::new(), is_given: true });
        }
        let mut ids = world.cluster.services.cluster_ids().map(str::to_owned);
        Some(Self { name, id: ids.next()?, aliases: ids.collect(), is_given: false })
    }

    pub fn is_ours(&self, mark: &str) -> bool {
        self.id == mark || self.aliases.iter().any(|alias| alias == mark)
    }

    /// The cluster mark to put on cloud objects made for this Service. It is the mark that its balancer already has.
    pub fn mark_for<'a>(&'a self, service: &'a Service) -> &'a str {
        let recorded = service.record.as_ref().map(|record| &*record.cluster);
        recorded.filter(|mark| self.is_ours(mark)).unwrap_or(&self.id)
    }

    /// Whether the Service may have been served under an identity that was lost before it was recorded.
    pub fn may_have_changed_for(&self, service: &Service, world: &World) -> bool {
        let api_service = world.cluster.services.api_service.as_ref();
        !self.is_given
            && service.has_finalizer
            && service.record.is_none()
            && api_service.is_some_and(|api_service| service.created <= api_service.created)
    }
}
