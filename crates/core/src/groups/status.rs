//! A NodeGroup's `status`, summed up from the plans of the Nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Groups, NodeGroup};
use crate::Fix;
use crate::cluster::Field;
use crate::finding::abridged;
use crate::{Code, Finding, shell_word};

/// How many members and conflicts a status names. It counts them all.
const NAMED: usize = 100;

/// Which NodeGroups select one Node, and which of their values could not be applied to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Membership {
    pub groups: Vec<String>,
    pub conflicts: Vec<Conflict>,
    /// The groups whose NoExecute taint is withheld.
    pub withheld: Vec<String>,
}

/// Two values for one field of a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Conflict {
    pub field: Field,
    /// The group whose value wins. `None` if the cloud's own label wins.
    pub winner: Option<String>,
    pub loser: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    pub observed_generation: i64,
    /// `Synced`, or a Finding's code.
    pub reason: String,
    pub message: String,
    pub member_count: usize,
    pub members: Vec<String>,
    pub conflict_count: usize,
    pub conflicts: Vec<ConflictStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConflictStatus {
    pub field: String,
    /// A group's name, or `(cloud)`.
    pub winner: String,
    pub loser: String,
    pub nodes: usize,
}

#[derive(Default)]
struct MemberTally<'a> {
    members: Vec<&'a str>,
    conflicts: BTreeMap<&'a Conflict, usize>,
    withheld_from: Vec<&'a str>,
}

/// The status that each group should have, and its Finding, given each Node's name and membership.
pub fn statuses<'a>(
    groups: &'a Groups,
    nodes: impl IntoIterator<Item = (&'a str, &'a Membership)>,
) -> impl Iterator<Item = (&'a NodeGroup, GroupStatus, Option<Finding>)> {
    let mut tallies = BTreeMap::<&str, MemberTally<'_>>::new();
    for (node, Membership { groups, conflicts, withheld }) in nodes {
        for group in groups.iter() {
            tallies.entry(group).or_default().members.push(node);
        }
        for group in withheld.iter() {
            tallies.entry(group).or_default().withheld_from.push(node);
        }
        for conflict in conflicts {
            for group in conflict.winner.iter().chain([&conflict.loser]) {
                *tallies.entry(group).or_default().conflicts.entry(conflict).or_default() += 1;
            }
        }
    }
    groups.by_name.values().map(move |group| {
        let mut tally = tallies.remove(&*group.name).unwrap_or_default();
        tally.members.sort_unstable();
        tally.withheld_from.sort_unstable();
        let finding = groups.server_findings.get(&group.name).cloned().or_else(|| tally.finding(group));
        (group, tally.status(group, finding.as_ref()), finding)
    })
}

impl MemberTally<'_> {
    fn finding(&self, group: &NodeGroup) -> Option<Finding> {
        let name = &group.name;
        let lost: Vec<_> = self.conflicts.keys().filter(|conflict| conflict.loser == *name).collect();
        if let Err(problem) = &group.spec {
            let message = format!("NodeGroup {name} cannot be used, so its Nodes stay as they are");
            let fix = "correct it, and check that the CRD is this release's: kubemoor crds";
            Some(Finding::new(Code::NodeGroupInvalid, message, fix).with("cause", problem))
        } else if !self.withheld_from.is_empty() {
            Some(Finding::eviction_not_allowed(name).with("Nodes", abridged(&self.withheld_from)))
        } else if !lost.is_empty() {
            let message = format!("NodeGroup {name} is overruled on some Nodes");
            let finding = Finding::new(Code::NodeGroupConflict, message, "see status.conflicts");
            Some(finding.with("overruled", abridged(lost.iter().map(|conflict| &conflict.field))))
        } else {
            (self.members.is_empty() && group.servers().is_none()).then(|| {
                let fix =
                    "if it should, compare its selector with the instance; a Proxmox pool needs Pool.Audit";
                Finding::new(
                    Code::NodeGroupEmpty,
                    format!("NodeGroup {name} selects no Node's instance"),
                    fix,
                )
            })
        }
    }

    fn status(&self, group: &NodeGroup, finding: Option<&Finding>) -> GroupStatus {
        let conflicts = self.conflicts.iter().take(NAMED).map(|(conflict, &nodes)| ConflictStatus {
            field: conflict.field.to_string(),
            winner: conflict.winner.as_deref().unwrap_or("(cloud)").to_owned(),
            loser: conflict.loser.clone(),
            nodes,
        });
        GroupStatus {
            observed_generation: group.generation,
            reason: finding.map_or("Synced", |finding| finding.code.as_str()).to_owned(),
            message: finding.map(Finding::to_string).unwrap_or_default(),
            member_count: self.members.len(),
            members: self.members.iter().take(NAMED).map(|&name| name.to_owned()).collect(),
            conflict_count: self.conflicts.len(),
            conflicts: conflicts.collect(),
        }
    }
}

impl Finding {
    pub(crate) fn eviction_not_allowed(group: &str) -> Self {
        Self::new(
            Code::EvictionNotAllowed,
            format!("a NoExecute taint of NodeGroup {group} would evict running pods, so it is withheld"),
            Fix::command(
                "to evict them, run: ",
                format!(
                    r#"kubectl patch nodegroup {} --type=merge -p '{{"spec":{{"allowEviction":true}}}}'"#,
                    shell_word(group)
                ),
            ),
        )
    }
}
