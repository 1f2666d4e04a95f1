use std::collections::HashMap;

use kubemoor_core::{Code, Finding, Fix, Severity};

use crate::Object;

/// The output of `doctor`, `explain` or `plan`.
#[derive(Debug, Default)]
pub struct Report {
    /// A cause comes before its effects.
    pub(crate) entries: Vec<ReportEntry>,
    pub(crate) changes: Vec<PlannedChange>,
    pub(crate) checked: Vec<String>,
    /// What was not checked, each with the reason.
    pub(crate) unchecked: Vec<(String, Fix)>,
    /// What was asked for and could not be read.
    pub(crate) unread: Vec<String>,
    pub(crate) form: ReportForm,
    /// For each object, the index of its most severe entry, or the first of equals. Info entries do not count.
    gravest: HashMap<Object, usize>,
}

#[derive(Debug, Default)]
pub(crate) enum ReportForm {
    #[default]
    Diagnosis,
    Plan,
    Story(Story),
    Table(ReportTable),
}

#[derive(Debug)]
pub(crate) struct ReportEntry {
    /// `None` for the cluster as a whole.
    pub object: Option<Object>,
    pub finding: Finding,
    /// The position of the entry that explains this one.
    pub cause: Option<usize>,
}

#[derive(Debug)]
pub(crate) struct PlannedChange {
    pub object: Option<Object>,
    pub action: ChangeAction,
    pub summary: String,
    pub is_destructive: bool,
    /// It is one of Kubemoor's own marks, on which nothing else in the cluster acts.
    pub is_bookkeeping: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeAction {
    Add,
    Update,
    Remove,
}

#[derive(Debug)]
pub(crate) struct Story {
    pub object: Object,
    /// The objects whose Findings are shown with its own, such as a StatefulSet's pods.
    pub parts: Vec<Object>,
    /// Pairs of a name and a value.
    pub facts: Vec<(String, String)>,
    pub tables: Vec<ReportTable>,
    /// The commands in the tables, which must not be wrapped.
    pub commands: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct ReportTable {
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Report {
    /// Whether there is no warning and no error, and for a plan no change.
    pub fn is_clean(&self) -> bool {
        let is_unchanged = self.changes.is_empty() || !matches!(self.form, ReportForm::Plan);
        is_unchanged && self.entries.iter().all(|entry| entry.finding.severity == Severity::Info)
    }

    /// Whether all that was asked for could be read.
    pub fn is_whole(&self) -> bool {
        self.unread.is_empty()
    }

    pub(crate) fn add(&mut self, object: Option<Object>, finding: Finding, cause: Option<usize>) -> usize {
        let at = self.entries.len();
        if let Some(object) = object.as_ref().filter(|_| finding.severity > Severity::Info)
            && self
                .gravest(object)
                .is_none_or(|known| self.entries[known].finding.severity < finding.severity)
        {
            self.gravest.insert(object.clone(), at);
        }
        self.entries.push(ReportEntry { object, finding, cause });
        at
    }

    pub(crate) fn gravest(&self, object: &Object) -> Option<usize> {
        self.gravest.get(object).copied()
    }

    /// The entry at `at`, then its cause, and so on to the root.
    pub(crate) fn chain(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |&at| self.entries.get(at)?.cause)
    }

    pub(crate) fn skip(&mut self, what: &str, why: impl Into<Fix>) {
        self.unchecked.push((what.to_owned(), why.into()));
    }

    /// Like [`Self::skip`], for something that was asked for.
    pub(crate) fn fail(&mut self, what: &str, why: impl Into<Fix>) {
        self.unread.push(what.to_owned());
        self.skip(what, why);
    }

    /// The first entry with this code about `object`.
    pub(crate) fn find(&self, object: &Object, code: Code) -> Option<usize> {
        self.gravest(object)?;
        self.entries
            .iter()
            .position(|entry| entry.finding.code == code && entry.object.as_ref() == Some(object))
    }

    /// Drops all but the Findings about `objects` and their causes.
    pub(crate) fn narrow_to(&mut self, objects: &[Object]) {
        let own = (0..self.entries.len())
            .filter(|&at| self.entries[at].object.as_ref().is_some_and(|one| objects.contains(one)));
        let mut kept: Vec<_> = own.flat_map(|at| self.chain(at)).collect();
        kept.sort_unstable();
        kept.dedup();
        let position = |at: usize| kept.binary_search(&at).ok();
        let entries = std::mem::take(&mut self.entries).into_iter().enumerate();
        self.gravest.clear();
        for (_, ReportEntry { object, finding, cause }) in entries.filter(|(at, _)| position(*at).is_some()) {
            self.add(object, finding, cause.and_then(position));
        }
    }
}

impl Story {
    pub fn objects(&self) -> Vec<Object> {
        [&self.object].into_iter().chain(&self.parts).cloned().collect()
    }
}
