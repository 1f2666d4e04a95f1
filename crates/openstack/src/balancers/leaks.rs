//! The balancers that this cluster made for Services that are gone.

use kubemoor_cloud::Leak;
use kubemoor_core::cloud::CloudError;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::Identity;
use kubemoor_core::{World, abridged};

use super::marks::{self, Mark, Marks};
use crate::api::Api;
use crate::api::octavia::{Balancer, Member};

pub(super) async fn find(
    api: &Api,
    project: &str,
    world: &World,
    identity: &Identity,
) -> Result<Vec<Leak>, CloudError> {
    let (services, marks) = (&world.cluster.services, Marks::new(&Service::default(), identity));
    let mut leaks = Vec::new();
    for balancer in api.balancers(&[("project_id", project)]).await? {
        let names = std::iter::once(&balancer.name).chain(&balancer.tags);
        let mut keys: Vec<_> = names.filter_map(|name| marks::service_in(name)).collect();
        keys.sort_unstable();
        keys.dedup();
        let is_wanted = keys.iter().any(|key| services.get(key).is_some())
            || services
                .iter()
                .any(|service| service.annotations.values().any(|value| value.trim() == balancer.id));
        if keys.is_empty() || is_wanted || balancer.is_pending() {
            continue;
        }
        let proof = match marks.mark_in(&balancer.tags) {
            Mark::Ours => "it has this cluster's mark",
            Mark::Unmarked if serves_a_node(api, &balancer, world).await? => {
                "it has Nodes of this cluster as members"
            }
            Mark::Unmarked | Mark::Foreign(_) => continue,
        };
        leaks.push(Leak {
            balancer: balancer.title(),
            evidence: format!("{proof}, and was made for {}, which is no LoadBalancer here", abridged(keys)),
            removal: format!("openstack loadbalancer delete --cascade {}", balancer.id),
        });
    }
    Ok(leaks)
}

/// Networks overlap, so an address alone says too little. The Go controller names a member after its Node.
async fn serves_a_node(api: &Api, balancer: &Balancer, world: &World) -> Result<bool, CloudError> {
    let is_a_node = |member: &Member| {
        world.cluster.node(&member.name).is_some_and(|node| node.claimed_ips().contains(&member.address))
    };
    for pool in &balancer.pools {
        if api.members(&pool.id).await?.iter().any(|member| is_a_node(member)) {
            return Ok(true);
        }
    }
    Ok(false)
}
