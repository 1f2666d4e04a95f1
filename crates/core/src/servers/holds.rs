//! When this cluster's view of its servers is not to be trusted, nothing is made or destroyed.
//!
//! A partition and a restored copy of the cluster look alike: instances run, and their kubelets do not report here.

use super::draft::{Draft, Member};
use super::{Phase, explain};
use crate::cloud::{Instance, Power};
use crate::cluster::{Node, Readiness};
use crate::nodes::bound_instance;

/// A new leader waits for so many times `--node-deletion-grace`. By then Kubernetes has noticed the kubelets that do not
/// report, and the last leader's requests have ended.
const WARM_UP: u32 = 3;

pub(super) fn allow(draft: &mut Draft<'_>) -> bool {
    let (world, group) = (draft.world, draft.group);
    let runs = |instance: &Instance| instance.power != Power::Stopped;
    let is_unheard = |node: &&Node| {
        node.readiness == Readiness::Silent
            && world.accounts.iter().any(|account| bound_instance(account, node).is_some_and(runs))
    };
    let mut unheard: Vec<_> = world.cluster.nodes().filter(is_unheard).map(|node| &*node.name).collect();
    if 2 * unheard.len() < world.cluster.nodes().count() {
        let has_joined = |member: &&Member<'_>| {
            member.stays() && member.record.phase == Phase::Running && member.instance.is_some_and(runs)
        };
        let joined = || draft.members.iter().filter(has_joined);
        let is_heard =
            joined().any(|member| member.node.is_some_and(|node| node.readiness != Readiness::Silent));
        unheard = joined().filter(|_| !is_heard).map(|member| &*member.record.name).collect();
    }
    if !unheard.is_empty() {
        let finding = explain::unheard(group, &unheard);
        draft.plan.findings.push(finding);
        return false;
    }
    let Some(since) = world.leading_since else { return true };
    if group.stamp.is_none() {
        draft.plan.needs_stamp = true;
        return false;
    }
    draft.has_come(since + draft.settings.deletion_grace * WARM_UP) && world.groups.is_whole()
}
