//! Changes as a diff.

use std::collections::{BTreeMap, BTreeSet};

use kubemoor_core::abridged;

use super::text_writer::{BOLD, GREEN, PLAIN, RED, TextWriter, YELLOW};
use crate::Object;
use crate::object::counted;
use crate::report::{ChangeAction, PlannedChange};

pub(super) fn write(text_writer: &mut TextWriter, changes: &[PlannedChange]) {
    let (marks, shown): (Vec<_>, Vec<_>) =
        changes.iter().partition(|change| change.is_bookkeeping && !text_writer.style.unfolds);
    let mut by_object = BTreeMap::<Option<&Object>, Vec<&PlannedChange>>::new();
    for change in shown {
        by_object.entry(change.object.as_ref()).or_default().push(change);
    }
    // Objects that change alike stand together.
    let mut groups = Vec::<(Vec<Option<&Object>>, Vec<&PlannedChange>)>::new();
    let mut positions = BTreeMap::new();
    for (object, changes) in by_object {
        let summaries: Vec<_> =
            changes.iter().map(|&change| (&change.summary, change.action as u8)).collect();
        let key =
            (object.map(|object| &object.kind), summaries, object.filter(|_| text_writer.style.unfolds));
        match *positions.entry(key).or_insert(groups.len()) {
            at if at < groups.len() => groups[at].0.push(object),
            _ => groups.push((vec![object], changes)),
        }
    }
    for (objects, changes) in groups {
        let title = match objects[..] {
            [Some(object)] => object.to_string(),
            [Some(first), ..] => {
                format!(
                    "{}: {}",
                    counted(objects.len(), &first.kind),
                    abridged(objects.iter().flatten().map(|one| one.key()))
                )
            }
            _ => "The cluster".to_owned(),
        };
        write_list(text_writer, &title, changes);
    }
    if !marks.is_empty() {
        let objects: BTreeSet<_> = marks.iter().map(|change| &change.object).collect();
        let kinds: BTreeSet<_> = marks.iter().filter_map(|change| change.summary.split(':').next()).collect();
        text_writer.line(BOLD, 0, &format!("Kubemoor's own marks, on {}", counted(objects.len(), "object")));
        for kind in kinds {
            text_writer.marked(PLAIN, '~', &kind.replace("in the", "tags in the"));
        }
        text_writer.gap();
    }
}

pub(super) fn write_list(text_writer: &mut TextWriter, title: &str, changes: Vec<&PlannedChange>) {
    if changes.is_empty() {
        return;
    }
    text_writer.heading(BOLD, title);
    for change in changes {
        let (paint, mark) = match change.action {
            ChangeAction::Add => (GREEN, '+'),
            ChangeAction::Update => (YELLOW, '~'),
            ChangeAction::Remove => (RED, '-'),
        };
        if change.is_destructive {
            text_writer.marked(RED.bold(), mark, &format!("DESTRUCTIVE: {}", change.summary))
        } else {
            text_writer.marked(paint, mark, &change.summary)
        }
    }
    text_writer.gap();
}

pub(super) fn tally(changes: &[PlannedChange]) -> String {
    match changes.iter().filter(|change| change.is_destructive).count() {
        _ if changes.is_empty() => "No changes.".to_owned(),
        0 => format!("{}, none destructive.", counted(changes.len(), "change")),
        destructive => format!("{}, {destructive} destructive.", counted(changes.len(), "change")),
    }
}
