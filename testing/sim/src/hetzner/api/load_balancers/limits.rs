//! The limits of a balancer's type.

use std::collections::BTreeSet;

use super::targets::servers_of;
use crate::hetzner::{LoadBalancer, LoadBalancerType, Project, TargetKind};

/// The name of the limit on listeners or their certificates that `balancer` exceeds.
pub(super) fn on_listeners(balancer: &LoadBalancer, limits: &LoadBalancerType) -> Option<&'static str> {
    if balancer.listeners.len() > limits.max_services {
        return Some("load_balancer_services");
    }
    (balancer.certificates().len() > limits.max_assigned_certificates).then_some("load_balancer_certificates")
}

/// The name of the limit on targets, if `balancer` exceeds it. A server counts once, however it is selected.
pub(super) fn on_targets(
    project: &Project,
    balancer: &LoadBalancer,
    limits: &LoadBalancerType,
) -> Option<&'static str> {
    let targets = || balancer.targets.iter();
    let servers: BTreeSet<_> = targets().flat_map(|target| servers_of(project, target)).collect();
    let addresses = targets().filter(|target| matches!(target.kind, TargetKind::Ip(_))).count();
    (servers.len() + addresses > limits.max_targets).then_some("load_balancer_targets")
}
