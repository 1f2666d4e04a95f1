//! The servers of NodeGroups.

use kubemoor_core::groups::NodeGroup;
use kubemoor_core::servers::{self, GroupMemory, GroupPlan};
use kubemoor_core::{Code, Finding};

use super::add_planned;
use crate::input::DoctorInput;
use crate::report::{ChangeAction, PlannedChange};
use crate::{Object, Report};

/// Reports what the planner finds, and returns the servers that it would make and destroy.
pub(crate) fn check(input: &DoctorInput, report: &mut Report) -> Vec<PlannedChange> {
    let mut changes = Vec::new();
    for group in input.world.groups.by_name.values().filter(|_| input.has_cloud()) {
        let object = Object::new("NodeGroup", "", &group.name);
        let mut plan =
            servers::plan(&input.world, &input.settings, group, &GroupMemory::default(), input.now);
        let reported =
            reported(group).filter(|finding| plan.findings.iter().all(|other| other.code != finding.code));
        plan.findings.extend(reported);
        add_planned(input, report, &object, &plan.findings);
        changes.extend(described(group, &plan).into_iter().map(|(action, summary)| PlannedChange {
            object: Some(object.clone()),
            action,
            summary,
            is_destructive: action == ChangeAction::Remove,
            is_bookkeeping: false,
        }));
    }
    for finding in servers::orphans(&input.world, &input.settings) {
        report.add(None, finding, None);
    }
    changes
}

/// What only the controller can know, as it takes a drain or a call to find out.
fn reported(group: &NodeGroup) -> Option<Finding> {
    let status = group.status.as_ref()?;
    let code = Code::named(&status.reason).filter(|code| {
        matches!(code, Code::DrainBlocked | Code::ServerNotDestroyed | Code::ServerCreationFailed)
    })?;
    let message = format!("the controller reports trouble with the servers of NodeGroup {}", group.name);
    Some(Finding::new(code, message, "do what its report says").with("report", &status.message))
}

fn described(group: &NodeGroup, plan: &GroupPlan) -> Vec<(ChangeAction, String)> {
    let records = plan.ledger.as_ref().or(group.ledger()).filter(|_| plan.account.is_some());
    let is_stored = |serial| {
        group.ledger().is_some_and(|ledger| ledger.list.iter().any(|record| record.serial == serial))
    };
    let describe = |record: &servers::ServerRecord| match record.leaving {
        Some(departure) => Some((
            ChangeAction::Remove,
            format!("drain and destroy server {}, as {}", record.name, departure.cause()),
        )),
        None if record.phase != servers::Phase::Requested => None,
        // The controller chooses another suffix than this run did.
        None if !is_stored(record.serial) => {
            Some((ChangeAction::Add, format!("server {}-*: {}", group.name, record.revision)))
        }
        None => Some((ChangeAction::Add, format!("server {}: {}", record.name, record.revision))),
    };
    records.iter().flat_map(|ledger| &ledger.list).filter_map(describe).collect()
}
