//! Reads the cluster once, with `list` and `get` alone.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::ListParams;
use kubemoor_core::snapshot::{Listed, Snapshot, Source, Store, Unread};

use crate::client::with_deadline;
use crate::wire::{
    Reduced, Wire, WireAttachment, WireBinding, WireCapacity, WireClaim, WireClass, WireClusterBinding,
    WireClusterRole, WireCsiNode, WireDaemonSet, WireDeployment, WireGroup, WireLease, WireNode, WirePod,
    WireRole, WireService, WireWholeVolume,
};
use crate::{ApiError, Cluster};

pub(crate) const PAGE_SIZE: u32 = 500;

impl Cluster {
    /// Fails only if Nodes cannot be listed. Any other kind may be unread.
    pub async fn snapshot(&self) -> Result<Snapshot, ApiError> {
        let nodes = Listed(Ok(self.list::<WireNode>().await?));
        let (services, volumes, groups, pods, deployments, daemon_sets, leases) = tokio::join!(
            self.listed::<WireService>(),
            self.listed::<WireWholeVolume>(),
            self.listed::<WireGroup>(),
            self.listed::<WirePod>(),
            self.listed::<WireDeployment>(),
            self.listed::<WireDaemonSet>(),
            self.listed::<WireLease>(),
        );
        let (claims, classes, capacities, roles, cluster_roles, bindings, cluster_bindings) = tokio::join!(
            self.listed::<WireClaim>(),
            self.listed::<WireClass>(),
            self.listed::<WireCapacity>(),
            self.listed::<WireRole>(),
            self.listed::<WireClusterRole>(),
            self.listed::<WireBinding>(),
            self.listed::<WireClusterBinding>(),
        );
        let (attachments, csi_nodes) =
            tokio::join!(self.listed::<WireAttachment>(), self.listed::<WireCsiNode>());
        Ok(Snapshot {
            is_live: true,
            nodes,
            services,
            volumes,
            groups,
            pods,
            deployments,
            daemon_sets,
            claims,
            classes,
            capacities,
            attachments,
            csi_nodes,
            leases,
            roles,
            cluster_roles,
            bindings,
            cluster_bindings,
        })
    }

    async fn listed<W: Wire>(&self) -> Listed<W::Model> {
        Listed(self.list::<W>().await.map_err(|error| match error {
            ApiError::NotFound(_) => Unread::NotInstalled,
            ApiError::Forbidden(_) => Unread::Forbidden,
            error => Unread::Failed(error.to_string()),
        }))
    }

    pub(crate) async fn list<W: Wire>(&self) -> Result<Vec<W::Model>, ApiError> {
        let api = Api::<Reduced<W>>::all(self.client.clone());
        let (mut models, mut params) = (Vec::new(), ListParams::default().limit(PAGE_SIZE));
        loop {
            self.pace().await;
            let page = with_deadline(api.list(&params)).await?;
            models.extend(page.items.into_iter().map(|object| object.model));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params.continue_token = Some(token),
                None => return Ok(models),
            }
        }
    }

    /// What a Secret or ConfigMap holds, by key.
    pub async fn read_source(
        &self,
        namespace: &str,
        source: &Source,
    ) -> Result<BTreeMap<String, Vec<u8>>, ApiError> {
        let client = self.client.clone();
        Ok(match source.store {
            Store::Secret => {
                let secret: Secret =
                    with_deadline(Api::namespaced(client, namespace).get(&source.name)).await?;
                secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()
            }
            Store::ConfigMap => {
                let map: ConfigMap =
                    with_deadline(Api::namespaced(client, namespace).get(&source.name)).await?;
                map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())).collect()
            }
        })
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }
}
