//! The balancers that a controller made for Services that this cluster does not have.

use kubemoor_core::cloud::CloudError;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::Orphan;
use kubemoor_core::shell_word;

use super::{marks, plan};
use crate::api::OpenStackApi;

pub(super) async fn orphans(
    api: &OpenStackApi,
    project: &str,
    services: &[Service],
) -> Result<Vec<Orphan>, CloudError> {
    let mut orphans = Vec::new();
    for balancer in api.balancers(&[("project_id", project)]).await? {
        let names = std::iter::once(&balancer.name).chain(&balancer.tags);
        let mut made_for: Vec<_> = names.filter_map(|name| marks::service_in(name)).collect();
        made_for.sort_unstable();
        made_for.dedup();
        let wants_it = |service: &Service| {
            made_for.contains(&service.key())
                || service.annotations.values().any(|value| value.trim() == balancer.id)
        };
        if made_for.is_empty() || balancer.is_pending() || services.iter().any(wants_it) {
            continue;
        }
        let mut backends = Vec::new();
        for pool in &balancer.pools {
            backends.extend(api.members(&pool.id).await?.iter().map(|member| plan::backend(member, true)));
        }
        orphans.push(Orphan {
            balancer: balancer.title(),
            made_for,
            cluster_mark: marks::cluster_in(&balancer.tags).map(str::to_owned),
            backends,
            removal: format!("openstack loadbalancer delete --cascade {}", shell_word(&balancer.id)),
        });
    }
    Ok(orphans)
}
