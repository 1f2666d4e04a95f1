//! Balancers that were made for Services that are gone. They are reported, and never deleted.

use jiff::Timestamp;

use super::{Backend, ClusterIdentity, NodeCandidates, Usage};
use crate::cloud::CloudId;
use crate::{Code, Finding, Fix, World};

/// A controller's balancer, as a cloud lists it.
#[derive(Clone, Debug)]
pub struct Orphan {
    /// For messages: `load balancer "web" (4711)`.
    pub balancer: String,
    /// The UIDs of the Services that it was made for, or their `namespace/name`.
    pub made_for: Vec<String>,
    pub cluster_mark: Option<String>,
    pub backends: Vec<Backend>,
    /// The command that deletes it.
    pub removal: String,
}

/// A Finding for each of a cloud's orphans that is this cluster's.
pub fn leaks(
    orphans: Vec<Orphan>,
    world: &World,
    cloud: &CloudId,
    identity: &ClusterIdentity,
    now: Timestamp,
) -> Vec<Finding> {
    let (services, nodes) = (&world.cluster.services, NodeCandidates::in_cloud(world, cloud));
    let leak = |Orphan { balancer, made_for, cluster_mark, backends, removal }| {
        if made_for.iter().any(|name| services.by_uid(name).or(services.get(name)).is_some()) {
            return None;
        }
        // Private networks overlap, so a matching address alone is not enough evidence to suggest a deletion.
        let is_named = backends.iter().any(|backend| !backend.endpoint.names_a_stranger(world));
        // Check both mark and targets: the Go controller sets no cluster mark, and a restored copy of a cluster has the
        // same mark as the original.
        let proof = match (Usage::of(&nodes, backends.into_iter(), now), cluster_mark) {
            (Usage::Others(_) | Usage::Unconfirmed, _) => return None,
            (_, Some(mark)) if identity.is_ours(&mark) => "it has this cluster's mark",
            (Usage::ThisCluster, mark) if is_named && (mark.is_none() || has_lost_an_identity(world)) => {
                "it has Nodes of this cluster as targets"
            }
            _ => return None,
        };
        let place = cloud.name().map(|name| format!(" of cloud {name:?}")).unwrap_or_default();
        let message = format!("{balancer}{place} belongs to no Service, and may still be billed");
        let evidence =
            format!("{proof}, and was made for {}, which is no LoadBalancer here", made_for.join(", "));
        let finding =
            Finding::new(Code::BalancerLeaked, message, Fix::command("if it is not needed, run: ", removal));
        Some(finding.with("evidence", evidence))
    };
    orphans.into_iter().filter_map(leak).collect()
}

/// Whether `default/kubernetes` has been recreated. If so, an unknown mark may be an earlier identity of this cluster.
fn has_lost_an_identity(world: &World) -> bool {
    let api_service = world.cluster.services.api_service.as_ref();
    api_service
        .is_some_and(|api_service| world.cluster.nodes().any(|node| node.created < api_service.created))
}
