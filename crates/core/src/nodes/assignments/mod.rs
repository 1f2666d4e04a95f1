//! The labels, annotations and taints that a Node has from its groups and from its server's own labels.

mod server;
mod wanted;

use self::wanted::{WantedFields, WantedValue};
use super::draft::Draft;
use super::matching::InstanceMatch;
use crate::cluster::{Assignment, Field};
use crate::finding::abridged;
use crate::{Code, Finding, Severity};

/// How far a Node may be changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Everything,
    LabelsOnly,
}

/// Whether the taints that NodeGroups give a new Node are known. If not, the Node must stay uninitialised for now.
pub(super) fn are_taints_known(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) -> bool {
    let groups = &draft.world.groups;
    if groups.is_blind() {
        draft.plan.findings.extend(groups.outage_finding());
        return false;
    }
    let mut is_known = true;
    for (name, spec) in wanted::usable(groups).filter(|(_, spec)| !spec.taints.is_empty()) {
        // An instance is often tagged just after it is made, and so after it was listed.
        if found.account.failure.is_none() && !draft.has_seen_node(found.account) {
            draft.wait_for(found.account);
            return false;
        }
        if let Err(fact) = spec.selector.selects(found.instance) {
            draft.report(undecided(name, fact, found));
            is_known = false;
        }
    }
    is_known
}

pub(super) fn plan<'a>(draft: &mut Draft<'a>, found: &InstanceMatch<'a>, reach: Reach) {
    let WantedFields { mut fields, undecided } = wanted::gather(draft, found, reach);
    let mut held = Vec::new();
    let mut changed = Vec::new();
    for (field, given) in draft.marks.assigned.clone() {
        let is_as_before = fields.get(&field).is_some_and(|want| want.group == given.group.as_deref());
        if wanted::is_the_clouds(draft, found, &field) {
            draft.marks.assigned.remove(&field);
        } else if !is_as_before && let Some(doubt) = doubt(draft, found, &given, &undecided) {
            fields.remove(&field);
            held.push((field, doubt));
        } else if !fields.contains_key(&field) && release(draft, &field, given) {
            changed.push(format!("{field} released"));
        }
    }
    for (field, want) in fields {
        if assign(draft, found, &field, &want) {
            changed.push(format!("{field} set"));
        }
    }

    if let Some((_, doubt)) = held.first() {
        let finding = doubt.clone().with("kept meanwhile", abridged(held.iter().map(|(field, _)| field)));
        draft.report(finding.at(doubt.severity.max(Severity::Warning)));
    }
    if !changed.is_empty() {
        draft.plan.remark = Some(format!("Node follows its groups and server: {}", abridged(changed)));
    }
}

/// Why Kubemoor cannot be sure that the group or server behind `given` no longer assigns it. `None` if it is sure.
fn doubt(
    draft: &Draft<'_>,
    found: &InstanceMatch<'_>,
    given: &Assignment,
    undecided: &[(&str, &'static str)],
) -> Option<Finding> {
    let groups = &draft.world.groups;
    let about_group = given.group.as_deref().and_then(|name| {
        if let Some(Err(problem)) = groups.by_name.get(name).map(|group| &group.spec) {
            let message = format!("NodeGroup {name} cannot be used");
            return Some(Finding::new(Code::NodeGroupInvalid, message, "correct it").with("cause", problem));
        }
        match undecided.iter().find(|(group, _)| *group == name) {
            Some((_, fact)) => Some(self::undecided(name, fact, found)),
            None => groups.outage_finding().filter(|_| !groups.is_whole()),
        }
    });
    about_group.or_else(|| found.account.failure_finding())
}

fn undecided(group: &str, fact: &str, found: &InstanceMatch<'_>) -> Finding {
    Finding::new(
        Code::NodeGroupUndecided,
        format!("NodeGroup {group} selects by {fact}, and that of {found} cannot be read"),
        "check the cloud and the credentials' privileges; Kubemoor keeps trying",
    )
}

/// Undoes an assignment, unless someone has changed the field since. Returns whether the Node changes.
fn release(draft: &mut Draft<'_>, field: &Field, given: Assignment) -> bool {
    draft.marks.assigned.remove(field);
    // Restoring the previous value of a NoExecute taint would evict the pods that tolerate only the current value.
    let would_evict = field.evicts() && given.previous.is_some();
    let is_released = draft.get(field) == Some(&given.value) && !would_evict;
    if is_released {
        draft.put(field, given.previous.as_deref());
    }
    is_released
}

/// Tells whether the Node changes.
fn assign(draft: &mut Draft<'_>, found: &InstanceMatch<'_>, field: &Field, want: &WantedValue<'_>) -> bool {
    let present = draft.get(field).map(str::to_owned);
    let given = draft.marks.assigned.get(field).cloned();
    let differs = present.as_deref() != Some(want.value);
    if differs {
        if let Some(group) = want.group
            && field.evicts()
            && !want.may_evict
            && !draft.node.is_uninitialized()
        {
            if !draft.plan.membership.withheld.iter().any(|listed| listed == group) {
                draft.plan.membership.withheld.push(group.to_owned());
                draft.report(Finding::eviction_not_allowed(group).with("withheld", field.to_string()));
            }
            return false;
        }
        let was_reverted = given.as_ref().is_some_and(|given| given.value == want.value);
        if was_reverted && draft.yields(&[&field.id()], want.value) {
            return false;
        }
        draft.put(field, Some(want.value));
    }
    let previous = match given {
        Some(given) => given.previous,
        // Someone else has already set this value. Do not record it as ours, or it would be removed later.
        None if !differs => return false,
        // Remember the previous value, unless kops-controller only copied it from the server. Nobody chose such a
        // value, so it must not be restored.
        None => present.filter(|present| !server::is_frozen(found.instance, field, present)),
    };
    let given = Assignment { value: want.value.to_owned(), group: want.group.map(str::to_owned), previous };
    draft.marks.assigned.insert(field.clone(), given);
    differs
}
