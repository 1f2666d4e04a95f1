//! The tasks that follow from the stored ledger.

use std::time::Duration;

use super::draft::{Draft, Member};
use super::{Phase, Report, ServerTask, Task, progress};
use crate::keys;

/// The pause between the steps of a drain. It also lets balancers drop the Node before its pods go.
const DRAIN_PAUSE: Duration = Duration::from_secs(5);
/// After so many periods, a type or image that was not found is looked for again.
const DESCRIBE_PERIODS: u32 = 4;
/// What the annotation on a draining Node lists, so that only Kubemoor's own changes are undone.
const EXCLUDED: &str = "excluded";
const CORDONED: &str = "cordoned";

pub(super) fn begin(draft: &mut Draft<'_>) {
    describe(draft);
    let mut batch = Vec::new();
    for member in std::mem::take(&mut draft.members).iter().filter(|member| !member.attempt.is_busy) {
        let Some((task, pause)) = next_task(draft, member) else { continue };
        if member.attempt.report.as_ref().is_some_and(|(at, _)| !draft.has_come(*at + pause)) {
            continue;
        }
        match task {
            Some(task) => draft.plan.tasks.push(Task::Server(Box::new(member.record.clone()), task)),
            None => batch.push((member.record.clone(), !member.attempt.is_unsent)),
        }
    }
    draft.plan.tasks.extend((!batch.is_empty()).then_some(Task::Create(batch)));
}

fn describe(draft: &mut Draft<'_>) {
    if draft.memory.is_describing || draft.is_described() {
        return;
    }
    let last =
        draft.memory.described.as_ref().filter(|(generation, ..)| *generation == draft.group.generation);
    if last.is_none_or(|(_, at, _)| draft.has_come(*at + draft.settings.period * DESCRIBE_PERIODS)) {
        draft.plan.tasks.push(Task::Describe);
    }
}

/// The task, where `None` stands for creation, and how long after the last report it is due.
fn next_task(draft: &Draft<'_>, member: &Member<'_>) -> Option<(Option<ServerTask>, Duration)> {
    let (period, grace) = (draft.settings.period, draft.settings.deletion_grace);
    let step = DRAIN_PAUSE.min(period);
    let is_in_doubt = matches!(member.report(), Some(Report::Doubt(_)));
    let draining = member.node.and_then(|node| node.annotation(keys::DRAINING));
    Some(match (member.record.phase, member.node) {
        // A request whose answer was lost may still be on its way, so the search for its server waits.
        (Phase::Requested, _) if member.stays() => (None, grace),
        (Phase::Requested, _) => (Some(ServerTask::Find), if is_in_doubt { grace } else { Duration::ZERO }),
        (Phase::Destroying, node) => {
            let has_failed =
                is_in_doubt || matches!(member.report(), Some(Report::Refused(_) | Report::Absent));
            let node = node.or(member.stray).map(|node| (node.name.clone(), node.uid.clone()));
            (
                Some(ServerTask::Destroy { node, is_stray: member.stray.is_some() }),
                if has_failed { period } else { Duration::ZERO },
            )
        }
        (_, None) => {
            let is_missing =
                member.instance.is_none() && draft.inventory.taken_at > member.record.requested + period;
            (Some(is_missing.then_some(ServerTask::Probe)?), grace.max(period))
        }
        (_, Some(node)) if member.stays() => {
            let (includes, schedules) = (draining?.contains(EXCLUDED), draining?.contains(CORDONED));
            (Some(ServerTask::Uncordon { node: node.name.clone(), includes, schedules }), step)
        }
        (_, Some(_)) if !progress::local_volumes(draft, member).is_ok_and(|volumes| volumes.is_empty()) => {
            return None;
        }
        (_, Some(node)) if draining.is_none() => {
            let excludes = node.label(keys::EXCLUDE_FROM_BALANCERS).is_none();
            (Some(ServerTask::Cordon { node: node.name.clone(), excludes }), step)
        }
        (_, Some(node)) => (Some(ServerTask::Evict { node: node.name.clone() }), step),
    })
}

impl ServerTask {
    /// The value of the annotation on a draining Node.
    pub fn draining_mark(excludes: bool, cordons: bool) -> String {
        let done = [excludes.then_some(EXCLUDED), cordons.then_some(CORDONED)];
        done.into_iter().flatten().collect::<Vec<_>>().join(",")
    }
}
