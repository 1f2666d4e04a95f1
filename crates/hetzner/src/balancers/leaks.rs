//! The balancers that a controller made for Services that this cluster does not have.

use std::collections::HashSet;

use kubemoor_core::cluster::Service;
use kubemoor_core::services::Orphan;

use super::model::HcloudBalancer;
use super::ownership::{CLUSTER_LABEL, owners, wanted_name};

pub(super) fn orphans(balancers: &[HcloudBalancer], services: &[Service]) -> Vec<Orphan> {
    let wanted_names: HashSet<_> = services.iter().map(wanted_name).collect();
    let uids: HashSet<_> = services.iter().map(|service| service.uid.as_str()).collect();
    let is_orphan = |balancer: &&HcloudBalancer| {
        let is_wanted =
            wanted_names.contains(&balancer.name) || owners(balancer).any(|uid| uids.contains(uid));
        // Delete protection shows that someone wants the balancer to stay, so it is not reported as leaked.
        owners(balancer).next().is_some() && !is_wanted && !balancer.protection.delete
    };
    let orphan = |balancer: &HcloudBalancer| {
        let mut made_for: Vec<_> = owners(balancer).map(str::to_owned).collect();
        made_for.dedup();
        Orphan {
            balancer: balancer.title(),
            made_for,
            cluster_mark: balancer.label(CLUSTER_LABEL).map(str::to_owned),
            backends: balancer.backends().collect(),
            removal: format!("hcloud load-balancer delete {}", balancer.id),
        }
    };
    balancers.iter().filter(is_orphan).map(orphan).collect()
}
