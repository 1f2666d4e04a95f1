//! Servers that have this cluster's mark and are on no record. They are reported, and never destroyed.

use super::draft::Draft;
use crate::cloud::{AccountView, Instance};
use crate::{Code, Finding, Settings, World};

/// The orphans that count against this group's limit: its own, and those of an earlier group of its name.
pub(super) fn of_group<'a>(draft: &Draft<'a>) -> Vec<&'a Instance> {
    let is_orphan = |instance: &&Instance| {
        let mark = instance.made.as_ref().map(|made| &made.mark);
        mark.is_some_and(|mark| mark.cluster == draft.ledger.cluster && mark.group == draft.group.name)
            && draft.members.iter().all(|member| !member.record.is(&draft.group.uid, instance))
    };
    draft.inventory.instances().iter().filter(is_orphan).collect()
}

pub fn orphans(world: &World, settings: &Settings) -> Vec<Finding> {
    if !world.groups.is_whole() {
        return Vec::new();
    }
    let mut findings = Vec::new();
    for account in world.accounts.iter().filter(|account| account.is_up()) {
        // A listing that is older than a destroy still shows the server.
        let inventory =
            account.inventory.iter().filter(|inventory| Some(inventory.taken_at) >= world.server_dropped_at);
        for instance in inventory.flat_map(|inventory| inventory.instances()) {
            let Some(mark) = instance.made.as_ref().map(|made| &made.mark) else { continue };
            let group = world.groups.by_name.get(&mark.group);
            let is_ours = world.cluster_id(settings) == Some(&mark.cluster)
                || group.is_some_and(|group| group.uid == mark.group_uid);
            if is_ours && !group.is_some_and(|group| group.has_made(&account.profile.id, instance)) {
                findings.push(orphan(account, instance, &mark.group));
            }
        }
    }
    findings
}

fn orphan(account: &AccountView, instance: &Instance, group: &str) -> Finding {
    let (noun, title) = (account.profile.noun, &account.profile.title);
    let message = format!(
        "{noun} {} ({}) in {title} has the mark of NodeGroup {group}, but is on no record",
        instance.id, instance.name
    );
    let fix = "drain its Node and delete it in the cloud, on Proxmox with its ISO; to keep it, remove its kubemoor-group mark";
    let cost = instance.made.as_ref().and_then(|made| made.cost.as_ref());
    cost.into_iter()
        .fold(Finding::new(Code::ServerOrphaned, message, fix), |finding, cost| finding.with("cost", cost))
}
