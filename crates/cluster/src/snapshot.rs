//! Reads the cluster once, with `list` and `get` alone.

use std::cell::RefCell;
use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use kube::api::GetParams;
use kube::core::Request;
use kubemoor_core::snapshot::{Listed, OddObject, Snapshot, Source, Store, Unread};
use serde::Deserialize;

use crate::wire::{
    Wire, WireAttachment, WireBinding, WireCapacity, WireClaim, WireClass, WireClusterBinding,
    WireClusterRole, WireCsiNode, WireDaemonSet, WireDeployment, WireGroup, WireLease, WireNode, WirePod,
    WireRole, WireService, WireWholeVolume,
};
use crate::{ApiError, Cluster};

/// A Secret or a ConfigMap.
#[derive(Deserialize)]
struct Stored<T> {
    data: Option<BTreeMap<String, T>>,
}

impl Cluster {
    /// Reads the cluster. It fails only if Nodes cannot be listed; any other kind that fails is marked as unread.
    pub async fn snapshot(&self) -> Result<Snapshot, ApiError> {
        let odd = &RefCell::default();
        let nodes = Listed(Ok(self.models::<WireNode>(odd).await?));
        let (services, volumes, groups, pods, deployments, daemon_sets, leases) = tokio::join!(
            self.listed::<WireService>(odd),
            self.listed::<WireWholeVolume>(odd),
            self.listed::<WireGroup>(odd),
            self.listed::<WirePod>(odd),
            self.listed::<WireDeployment>(odd),
            self.listed::<WireDaemonSet>(odd),
            self.listed::<WireLease>(odd),
        );
        let (claims, classes, capacities, roles, cluster_roles, bindings, cluster_bindings) = tokio::join!(
            self.listed::<WireClaim>(odd),
            self.listed::<WireClass>(odd),
            self.listed::<WireCapacity>(odd),
            self.listed::<WireRole>(odd),
            self.listed::<WireClusterRole>(odd),
            self.listed::<WireBinding>(odd),
            self.listed::<WireClusterBinding>(odd),
        );
        let (attachments, csi_nodes) =
            tokio::join!(self.listed::<WireAttachment>(odd), self.listed::<WireCsiNode>(odd));
        let mut odd = odd.take();
        odd.sort();
        Ok(Snapshot {
            is_live: !odd.iter().any(|odd| odd.is_left_out && matches!(&*odd.kind, "Service" | "DaemonSet")),
            odd,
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

    async fn listed<W: Wire>(&self, odd: &RefCell<Vec<OddObject>>) -> Listed<W::Model> {
        Listed(self.models::<W>(odd).await.map_err(|error| match error {
            ApiError::NotFound(_) => Unread::NotInstalled,
            ApiError::Forbidden(_) => Unread::Forbidden,
            error => Unread::Failed(error.to_string()),
        }))
    }

    async fn models<W: Wire>(&self, odd: &RefCell<Vec<OddObject>>) -> Result<Vec<W::Model>, ApiError> {
        let mut found = Vec::new();
        let models = self.list(&W::requests(), W::KIND, W::reduce, &mut found).await?;
        odd.borrow_mut().append(&mut found);
        Ok(models)
    }

    /// What a Secret or ConfigMap holds, by key.
    pub async fn read_source(
        &self,
        namespace: &str,
        source: &Source,
    ) -> Result<BTreeMap<String, Vec<u8>>, ApiError> {
        let get = |plural| {
            let collection = Request::new(format!("/api/v1/namespaces/{namespace}/{plural}"));
            self.call(collection.get(&source.name, &GetParams::default()))
        };
        Ok(match source.store {
            Store::Secret => {
                let secret: Stored<ByteString> = get("secrets").object().await?;
                secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()
            }
            Store::ConfigMap => {
                let map: Stored<String> = get("configmaps").object().await?;
                map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())).collect()
            }
        })
    }

    /// The namespace of the kubeconfig's context.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }
}
