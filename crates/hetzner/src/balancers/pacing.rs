//! Which target changes are made at once, and which wait for room in the rate budget.
//!
//! Each target change is one API call, and all tools in a project share 3,600 calls an hour. A few dozen Services in
//! a large cluster would use them all up.

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::{Code, Finding};

use super::diff::Diff;
use crate::cloud::api::HcloudWrite;

/// Up to this many changes never wait for the rate budget, and this many targets are enough for a Service to work
/// while the others wait.
const FEW: usize = 3;

type TargetChange = (CloudChange, HcloudWrite);

pub(super) struct TargetChanges {
    pub additions: Vec<TargetChange>,
    pub removals: Vec<TargetChange>,
    /// Targets that are removed and then added again at once, with other settings.
    pub switches: Vec<[TargetChange; 2]>,
    /// How many additions fit before anything is removed.
    pub room: usize,
    /// How many of the wanted targets are there already.
    pub working: usize,
}

pub(super) fn schedule(diff: &mut Diff<'_, '_>, changes: TargetChanges) {
    let TargetChanges { additions, removals, switches, room, working } = changes;
    let count = additions.len() + removals.len() + switches.len();
    let (urgent_additions, urgent_removals) = match FEW.saturating_sub(working).min(additions.len()) {
        _ if count <= FEW => (FEW, FEW),
        lacking => (lacking, lacking.saturating_sub(room)),
    };
    let rank = |changes: Vec<TargetChange>, urgent: usize| -> Vec<_> {
        changes.into_iter().enumerate().map(|(at, change)| (at < urgent, vec![change])).collect()
    };
    let (mut first, removals) = (rank(additions, urgent_additions), rank(removals, urgent_removals));
    // Add new targets before removing old ones, as far as the balancer's target limit allows.
    let later = first.split_off(room.min(first.len()));
    let switches = switches.into_iter().map(|pair| (count <= FEW, Vec::from(pair)));
    let (urgent, bulk): (Vec<_>, Vec<_>) =
        first.into_iter().chain(removals).chain(later).chain(switches).partition(|(is_urgent, _)| *is_urgent);

    diff.plan.writes.extend(urgent.into_iter().flat_map(|(_, writes)| writes));
    if diff.observed.has_budget_for_bulk {
        for (_, writes) in bulk {
            let marked = |(at, (change, write)): (usize, TargetChange)| {
                (change, if at == 0 { write.bulk() } else { write })
            };
            diff.plan.writes.extend(writes.into_iter().enumerate().map(marked));
        }
    } else if !bulk.is_empty() {
        let finding = Finding::new(
            Code::CloudRateLimited,
            "Kubemoor is spreading out its own changes of targets, to leave a fifth of the project's rate budget free",
            "wait, as they go on while the budget refills; a node-selector annotation makes them fewer",
        );
        diff.report(finding.with("changes that wait", bulk.len().to_string()));
    }
}
