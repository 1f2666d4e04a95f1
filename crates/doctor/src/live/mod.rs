//! Reads the cluster once, with `list` and `get` alone.

mod on_demand;
mod sources;

use std::cell::RefCell;

use kubemoor_cluster::{ApiError, Cluster};
use kubemoor_core::cluster::OddObject;

pub use self::sources::read_source;
use crate::snapshot::{Listed, Snapshot, Unread};
use crate::wire::{
    Wire, WireAttachment, WireBinding, WireCapacity, WireClaim, WireClass, WireClusterBinding,
    WireClusterRole, WireCsiDriver, WireCsiNode, WireDaemonSet, WireDeployment, WireEvent, WireGroup,
    WireLease, WireNode, WirePod, WireRole, WireService, WireStatefulSet, WireWholeVolume,
};

/// Reads the cluster. It fails only if Nodes cannot be listed; any other kind that fails is marked as unread.
pub async fn snapshot(cluster: &Cluster) -> Result<Snapshot, ApiError> {
    let mut snapshot = storage_snapshot(cluster).await?;
    let odd = &RefCell::new(std::mem::take(&mut snapshot.odd));
    (
        snapshot.services,
        snapshot.groups,
        snapshot.pods,
        snapshot.leases,
        snapshot.events,
        snapshot.csi_drivers,
    ) = futures::join!(
        listed::<WireService>(cluster, odd),
        listed::<WireGroup>(cluster, odd),
        listed::<WirePod>(cluster, odd),
        listed::<WireLease>(cluster, odd),
        listed::<WireEvent>(cluster, odd),
        listed::<WireCsiDriver>(cluster, odd),
    );
    (snapshot.deployments, snapshot.daemon_sets, snapshot.stateful_sets, snapshot.capacities) = futures::join!(
        listed::<WireDeployment>(cluster, odd),
        listed::<WireDaemonSet>(cluster, odd),
        listed::<WireStatefulSet>(cluster, odd),
        listed::<WireCapacity>(cluster, odd),
    );
    (snapshot.roles, snapshot.cluster_roles, snapshot.bindings, snapshot.cluster_bindings) = futures::join!(
        listed::<WireRole>(cluster, odd),
        listed::<WireClusterRole>(cluster, odd),
        listed::<WireBinding>(cluster, odd),
        listed::<WireClusterBinding>(cluster, odd),
    );
    snapshot.odd = odd.take();
    snapshot.odd.sort();
    sources::add_to(&mut snapshot, cluster).await;
    Ok(snapshot)
}

/// Reads only Nodes and the kinds that describe volumes, all of which a CSI controller's role allows.
pub async fn storage_snapshot(cluster: &Cluster) -> Result<Snapshot, ApiError> {
    let odd = &RefCell::default();
    let nodes = Listed(Ok(models::<WireNode>(cluster, odd).await?));
    let (volumes, classes, attachments, csi_nodes) = futures::join!(
        listed::<WireWholeVolume>(cluster, odd),
        listed::<WireClass>(cluster, odd),
        listed::<WireAttachment>(cluster, odd),
        listed::<WireCsiNode>(cluster, odd),
    );
    let claims = listed::<WireClaim>(cluster, odd).await;
    let odd = odd.take();
    Ok(Snapshot {
        is_live: true,
        odd,
        nodes,
        volumes,
        classes,
        attachments,
        csi_nodes,
        claims,
        ..Snapshot::default()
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
