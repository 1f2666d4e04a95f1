//! Reads the cluster once, with `list` and `get` alone.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::snapshot::{Listed, Snapshot, Source, Store, Unread};
use k8s_openapi::ByteString;
use kubemoor_cluster::{ApiError, Cluster};
use kubemoor_core::cluster::OddObject;
use serde::Deserialize;

use crate::wire::{
    Wire, WireAttachment, WireBinding, WireCapacity, WireClaim, WireClass, WireClusterBinding,
    WireClusterRole, WireCsiNode, WireDaemonSet, WireDeployment, WireGroup, WireLease, WireNode, WirePod,
    WireRole, WireService, WireWholeVolume,
};

/// A Secret or a ConfigMap.
#[derive(Deserialize)]
struct Stored<T> {
    data: Option<BTreeMap<String, T>>,
}

/// Reads the cluster. It fails only if Nodes cannot be listed; any other kind that fails is marked as unread.
pub async fn snapshot(cluster: &Cluster) -> Result<Snapshot, ApiError> {
    let odd = &RefCell::default();
    let nodes = Listed(Ok(models::<WireNode>(cluster, odd).await?));
    let (services, volumes, groups, pods, deployments, daemon_sets, leases) = futures::join!(
        listed::<WireService>(cluster, odd),
        listed::<WireWholeVolume>(cluster, odd),
        listed::<WireGroup>(cluster, odd),
        listed::<WirePod>(cluster, odd),
        listed::<WireDeployment>(cluster, odd),
        listed::<WireDaemonSet>(cluster, odd),
        listed::<WireLease>(cluster, odd),
    );
    let (claims, classes, capacities, roles, cluster_roles, bindings, cluster_bindings) = futures::join!(
        listed::<WireClaim>(cluster, odd),
        listed::<WireClass>(cluster, odd),
        listed::<WireCapacity>(cluster, odd),
        listed::<WireRole>(cluster, odd),
        listed::<WireClusterRole>(cluster, odd),
        listed::<WireBinding>(cluster, odd),
        listed::<WireClusterBinding>(cluster, odd),
    );
    let (attachments, csi_nodes) =
        futures::join!(listed::<WireAttachment>(cluster, odd), listed::<WireCsiNode>(cluster, odd));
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

async fn listed<W: Wire>(cluster: &Cluster, odd: &RefCell<Vec<OddObject>>) -> Listed<W::Model> {
    Listed(models::<W>(cluster, odd).await.map_err(|error| match error {
        ApiError::NotFound(_) => Unread::NotInstalled,
        ApiError::Forbidden(_) => Unread::Forbidden,
        error => Unread::Failed(error.to_string()),
    }))
}

async fn models<W: Wire>(
    cluster: &Cluster,
    odd: &RefCell<Vec<OddObject>>,
) -> Result<Vec<W::Model>, ApiError> {
    let mut found = Vec::new();
    let models = cluster.models::<W>(&mut found).await?;
    odd.borrow_mut().append(&mut found);
    Ok(models)
}

/// What a Secret or ConfigMap holds, by key. `None` if it does not exist.
pub async fn read_source(
    cluster: &Cluster,
    namespace: &str,
    source: &Source,
) -> Result<Option<BTreeMap<String, Vec<u8>>>, ApiError> {
    let objects = |plural| cluster.objects(format!("/api/v1/namespaces/{namespace}/{plural}"));
    Ok(match source.store {
        Store::Secret => {
            let secret = objects("secrets").get::<Stored<ByteString>>(&source.name).await?;
            secret
                .map(|secret| secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect())
        }
        Store::ConfigMap => {
            let map = objects("configmaps").get::<Stored<String>>(&source.name).await?;
            map.map(|map| {
                map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes())).collect()
            })
        }
    })
}
