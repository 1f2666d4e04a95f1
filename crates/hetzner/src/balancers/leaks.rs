//! The balancers that this cluster made for Services that are gone.

use std::sync::Arc;

use kubemoor_cloud::Leak;
use kubemoor_core::World;
use kubemoor_core::services::{Identity, Roster};

use super::model::Balancer;
use super::ownership::{CLUSTER_LABEL, owners, wanted_name};
use super::targets::could_be;

pub(super) fn find(balancers: &[Arc<Balancer>], world: &World, identity: &Identity) -> Vec<Leak> {
    let (services, roster) = (&world.cluster.services, Roster::of(world));
    let is_a_node = |destination| roster.candidates().iter().any(|one| could_be(world, one, destination));
    let leak = |balancer: &Arc<Balancer>| {
        let uid = owners(balancer).next()?;
        let is_wanted = owners(balancer).any(|uid| services.by_uid(uid).is_some())
            || services.iter().any(|service| wanted_name(service) == balancer.name);
        // The Go controller names no cluster, and a project may hold several.
        let proof = match balancer.label(CLUSTER_LABEL) {
            Some(cluster) => (cluster == identity.id).then_some("it has this cluster's mark"),
            None => {
                balancer.destinations().any(is_a_node).then_some("it has Nodes of this cluster as targets")
            }
        };
        // Protection is how a person says that it is to stay.
        proof.filter(|_| !is_wanted && !balancer.protection.delete).map(|proof| Leak {
            balancer: balancer.title(),
            evidence: format!("{proof}, and the label of Service UID {uid}, which no Service has"),
            removal: format!("hcloud load-balancer delete {}", balancer.id),
        })
    };
    balancers.iter().filter_map(leak).collect()
}
