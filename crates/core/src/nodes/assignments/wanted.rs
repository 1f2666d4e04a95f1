//! Decides which value a field gets: the cloud's own labels win, then groups by priority and name, then server labels.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::{Reach, server};
use crate::cloud::LabelRule;
use crate::cluster::Field;
use crate::groups::{Conflict, Groups, NodeGroupSpec};
use crate::keys::Topology;
use crate::nodes::draft::Draft;
use crate::nodes::matching::InstanceMatch;
use crate::{Code, Finding, Severity};

/// How many conflicts a Node's Finding spells out.
const SHOWN_CONFLICTS: usize = 8;

pub(super) struct WantedValue<'a> {
    pub value: &'a str,
    /// `None` for the server's own labels.
    pub group: Option<&'a str>,
    pub priority: i32,
    pub may_evict: bool,
}

#[derive(Default)]
pub(super) struct WantedFields<'a> {
    pub fields: BTreeMap<Field, WantedValue<'a>>,
    /// The groups that may or may not select the instance, each with the fact that is missing.
    pub undecided: Vec<(&'a str, &'static str)>,
}

pub(super) fn usable(groups: &Groups) -> impl Iterator<Item = (&str, &NodeGroupSpec)> {
    groups.by_name.values().filter_map(|group| Some((&*group.name, group.spec.as_ref().ok()?)))
}

pub(super) fn gather<'a>(draft: &mut Draft<'a>, found: &InstanceMatch<'a>, reach: Reach) -> WantedFields<'a> {
    let groups = &draft.world.groups;
    let (mut wanted, mut selecting) = (WantedFields::default(), Vec::new());
    for (name, spec) in usable(groups) {
        let is_own = groups
            .by_name
            .get(name)
            .is_some_and(|group| group.has_made(&found.account.profile.id, found.instance));
        match if is_own || !spec.has_selector() { Ok(is_own) } else { spec.selector.selects(found.instance) }
        {
            Ok(true) => selecting.push((name, spec)),
            Ok(false) => {}
            Err(fact) => wanted.undecided.push((name, fact)),
        }
    }
    draft.plan.membership.groups = selecting.iter().map(|&(name, _)| name.to_owned()).collect();
    selecting.sort_by_key(|&(name, spec)| (Reverse(spec.priority), name));

    let mut overruled = Vec::new();
    for &(name, spec) in &selecting {
        let fields =
            spec.fields().filter(|(field, _)| reach == Reach::Everything || matches!(field, Field::Label(_)));
        for (field, value) in fields {
            let want = WantedValue {
                value,
                group: Some(name),
                priority: spec.priority,
                may_evict: spec.allow_eviction,
            };
            overruled.extend(offer(draft, found, &mut wanted.fields, field, want));
        }
    }
    report_conflicts(draft, overruled);

    // Keep the mark while any group is uncertain. Otherwise the labels of kOps that a group replaced would return after
    // a restart during which the groups cannot be read.
    let is_certain =
        groups.is_whole() && wanted.undecided.is_empty() && usable(groups).count() == groups.by_name.len();
    draft.marks.kops_replaced = selecting.iter().any(|(_, spec)| spec.replace_kops_labels)
        || (draft.marks.kops_replaced && !is_certain);
    for (key, value) in server::labels(draft, found) {
        let field = Field::Label(key.to_owned());
        if !is_the_clouds(draft, found, &field) {
            wanted.fields.entry(field).or_insert(WantedValue {
                value,
                group: None,
                priority: 0,
                may_evict: false,
            });
        }
    }
    wanted
}

/// Whether the field is one of the labels that describe the instance.
pub(super) fn is_the_clouds(draft: &Draft<'_>, found: &InstanceMatch<'_>, field: &Field) -> bool {
    let Field::Label(key) = field else { return false };
    let is_given =
        |topology| topology == Topology::InstanceType || found.instance.topology(topology).is_some();
    Topology::ALL.into_iter().any(|topology| is_given(topology) && topology.keys().contains(&&**key))
        || found.instance.labels.iter().any(|label| label.key == *key && label.rule != LabelRule::Legacy)
        || draft.marks.labels.contains_key(key)
}

struct Overruled {
    conflict: Conflict,
    account: String,
    /// A higher priority is how one group is meant to override another.
    is_intended: bool,
}

/// Adds a group's value to `fields`, or returns the conflict that it loses. Call it in order of precedence.
fn offer<'a>(
    draft: &Draft<'_>,
    found: &InstanceMatch<'_>,
    fields: &mut BTreeMap<Field, WantedValue<'a>>,
    field: Field,
    want: WantedValue<'a>,
) -> Option<Overruled> {
    let loser = want.group.unwrap_or_default();
    let (winner, value, reason) = if is_the_clouds(draft, found, &field) {
        (None, draft.get(&field).unwrap_or_default(), "the cloud says")
    } else {
        match fields.entry(field.clone()) {
            Entry::Vacant(entry) => {
                entry.insert(want);
                return None;
            }
            Entry::Occupied(entry) => {
                let first = entry.into_mut();
                first.may_evict |= want.may_evict && want.value == first.value;
                (first.group, first.value, if first.priority > want.priority { "priority" } else { "name" })
            }
        }
    };
    let account = match winner {
        Some(winner) => format!("{winner} gives {value:?} and wins by {reason} over {loser}"),
        None => format!("{loser} gives {:?}, but {reason} {value:?}", want.value),
    };
    let conflict = Conflict { field, winner: winner.map(str::to_owned), loser: loser.to_owned() };
    (value != want.value).then_some(Overruled { conflict, account, is_intended: reason == "priority" })
}

fn report_conflicts(draft: &mut Draft<'_>, overruled: Vec<Overruled>) {
    if overruled.is_empty() {
        return;
    }
    let finding = Finding::new(
        Code::NodeGroupConflict,
        "a NodeGroup is overruled on this Node",
        "remove the key from the loser, narrow its selector, or give the groups different priorities",
    );
    let shown = overruled.iter().take(SHOWN_CONFLICTS);
    let finding =
        shown.fold(finding, |finding, one| finding.with(one.conflict.field.to_string(), &one.account));
    draft.report(if overruled.iter().all(|one| one.is_intended) {
        finding.at(Severity::Info)
    } else {
        finding
    });
    draft.plan.membership.conflicts = overruled.into_iter().map(|one| one.conflict).collect();
}
