//! Findings as text: root causes first, similar ones grouped, and their effects beneath them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use kubemoor_core::{Code, Severity, abridged};

use super::text_writer::{CYAN, PLAIN, RED, TextWriter, YELLOW};
use crate::object::counted;
use crate::report::ReportEntry;
use crate::{Object, Report};

/// How many objects of one entry get a line of their own.
const SHOWN_DIFFERENCES: usize = 8;

/// Root causes that say the same about different objects, with all their effects.
#[derive(Default)]
struct Fold<'a> {
    roots: Vec<&'a ReportEntry>,
    effects: Vec<&'a ReportEntry>,
}

impl Fold<'_> {
    fn severity(&self) -> Severity {
        self.roots
            .iter()
            .chain(&self.effects)
            .map(|entry| entry.finding.severity)
            .max()
            .unwrap_or(Severity::Info)
    }
}

/// Returns the severity of each entry that it wrote.
pub(super) fn folded(text_writer: &mut TextWriter, report: &Report) -> Vec<Severity> {
    let (mut folds, mut fold_of, mut by_key) = (Vec::<Fold<'_>>::new(), Vec::<usize>::new(), HashMap::new());
    for (at, entry) in report.entries.iter().enumerate() {
        let inherited =
            entry.cause.and_then(|cause| fold_of.get(cause).copied()).filter(|_| !text_writer.style.unfolds);
        let key = (likeness(entry), text_writer.style.unfolds.then_some(at));
        let fold = inherited.unwrap_or_else(|| *by_key.entry(key).or_insert(folds.len()));
        if fold == folds.len() {
            folds.push(Fold::default());
        }
        if inherited.is_some() { &mut folds[fold].effects } else { &mut folds[fold].roots }.push(entry);
        fold_of.push(fold);
    }
    folds.sort_by_key(|fold| Reverse(fold.severity()));
    for fold in &folds {
        let Some((first, others)) = fold.roots.split_first() else { continue };
        write(
            text_writer,
            first,
            likewise(first, others).into_iter().chain(effects(first, &fold.effects)).collect(),
        );
    }
    folds.iter().map(Fold::severity).collect()
}

/// Each Finding about the objects, followed by its causes down to the root.
pub(super) fn chains(text_writer: &mut TextWriter, report: &Report, objects: &[Object]) {
    let is_a_cause = |at| report.entries.iter().any(|entry| entry.cause == Some(at));
    let own = (0..report.entries.len()).filter(|&at| {
        report.entries[at].object.as_ref().is_some_and(|one| objects.contains(one)) && !is_a_cause(at)
    });
    for chain in own.map(|at| report.chain(at)) {
        for entry in chain.map(|at| &report.entries[at]) {
            write(text_writer, entry, Vec::new());
            if entry.cause.is_some() {
                text_writer.line(PLAIN, 0, "because");
                text_writer.gap();
            }
        }
    }
}

/// The words of `text`, with the object's own name left out.
fn without_name<'a>(text: &'a str, object: Option<&Object>) -> Vec<&'a str> {
    let is_name = |word: &str| {
        let last = word.trim_end_matches([',', ';', ':']).rsplit('/').next();
        object.is_some_and(|object| last == Some(&object.name))
    };
    text.split(' ').filter(|word| !is_name(word)).collect()
}

/// Entries are alike if they have the same remedy, apart from the command that carries it out.
fn likeness(entry: &ReportEntry) -> (Code, Severity, Option<&str>, Vec<&str>) {
    let (finding, object) = (&entry.finding, entry.object.as_ref());
    let words = match object {
        None => vec![&*finding.message],
        Some(object) if object.kind == "Node" => {
            let command = finding.fix.commands().iter().filter_map(|command| finding.fix.find(command)).min();
            without_name(&finding.fix[..command.unwrap_or(finding.fix.len())], Some(object))
        }
        Some(_) => [&*finding.message, &finding.fix]
            .into_iter()
            .flat_map(|text| without_name(text, object))
            .collect(),
    };
    (finding.code, finding.severity, object.map(|object| &*object.kind), words)
}

fn write(text_writer: &mut TextWriter, entry: &ReportEntry, further: Vec<(String, String)>) {
    let ReportEntry { object, finding, .. } = entry;
    let paint = match finding.severity {
        Severity::Error => RED,
        Severity::Warning => YELLOW,
        Severity::Info => CYAN,
    };
    let is_unnamed = |object: &&Object| {
        without_name(&finding.message, Some(object)).len() == finding.message.split(' ').count()
    };
    let subject = object.as_ref().filter(is_unnamed).map(|object| format!("{object}: ")).unwrap_or_default();
    text_writer.heading(
        paint.bold(),
        &format!("{}[{}]: {subject}{}", finding.severity.as_str(), finding.code, finding.message),
    );
    let evidence = finding.evidence.iter().map(|one| (one.subject.clone(), one.observation.clone()));
    let fix = (!finding.fix.is_empty()).then(|| ("fix".to_owned(), finding.fix.to_string()));
    let pairs: Vec<_> = evidence.chain(further).chain(fix).collect();
    text_writer.pairs_with_commands(2, &pairs, finding.fix.commands());
    text_writer.gap();
}

/// The other objects, with what is different for each.
fn likewise(first: &ReportEntry, others: &[&ReportEntry]) -> Vec<(String, String)> {
    let mut by_difference = Vec::<(String, Vec<String>)>::new();
    let mut unshown = Vec::new();
    for &other in others {
        let name = other.object.as_ref().map(Object::key).unwrap_or_default();
        let difference = difference(first, other);
        match by_difference.iter().position(|(known, _)| *known == difference) {
            Some(at) => by_difference[at].1.push(name),
            None if by_difference.len() < SHOWN_DIFFERENCES => by_difference.push((difference, vec![name])),
            None => unshown.push(name),
        }
    }
    let line = |(difference, names): (String, Vec<String>)| {
        let colon = if difference.is_empty() { "" } else { ": " };
        format!("{}{colon}{difference}", abridged(names))
    };
    let rest = (!unshown.is_empty()).then(|| format!("and {} more, which --all shows", unshown.len()));
    let lines = by_difference.into_iter().map(line).chain(rest).enumerate();
    lines.map(|(at, line)| (if at == 0 { "likewise" } else { "" }.to_owned(), line)).collect()
}

fn difference(first: &ReportEntry, other: &ReportEntry) -> String {
    let [first_words, other_words] =
        [first, other].map(|entry| without_name(&entry.finding.message, entry.object.as_ref()));
    let message = (first_words != other_words).then_some(&other.finding.message);
    let observations = other.finding.evidence.iter().map(|one| &one.observation);
    let is_new = |text: &&String| {
        let words = without_name(text, other.object.as_ref());
        first
            .finding
            .evidence
            .iter()
            .all(|one| without_name(&one.observation, first.object.as_ref()) != words)
    };
    message.into_iter().chain(observations.filter(is_new)).map(String::as_str).collect::<Vec<_>>().join("; ")
}

fn effects(root: &ReportEntry, effects: &[&ReportEntry]) -> Vec<(String, String)> {
    let mut groups = BTreeMap::<(Code, &str), Vec<String>>::new();
    for entry in effects {
        let (kind, name) =
            entry.object.as_ref().map_or(("", String::new()), |object| (&*object.kind, object.key()));
        groups.entry((entry.finding.code, kind)).or_default().push(name);
    }
    // Pods come last, as they are at the end of every chain.
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|((_, kind), _)| *kind == "Pod");
    let line = |((code, kind), names): ((Code, &str), Vec<String>)| {
        let state = match code {
            Code::PodUnschedulable | Code::ClaimPending => "Pending".to_owned(),
            Code::NodeUninitialized => "uninitialized".to_owned(),
            Code::ControllerDown | Code::DriverDown => "down".to_owned(),
            code if code == root.finding.code => "held up".to_owned(),
            code => format!("left with {code}"),
        };
        let verb = if names.len() == 1 { "is" } else { "are" };
        ("effect".to_owned(), format!("{} {verb} {state}: {}", counted(names.len(), kind), abridged(names)))
    };
    groups.into_iter().map(line).collect()
}
