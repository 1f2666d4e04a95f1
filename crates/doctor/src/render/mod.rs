//! Reports as text and as JSON.

mod changes;
mod findings;
mod json;
mod text_writer;

use kubemoor_core::{Code, Severity, abridged};

use self::text_writer::{BOLD, PLAIN, TextWriter};
use crate::Report;
use crate::object::counted;
use crate::report::{ReportForm, Story};

/// How text is laid out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// `None`: no line is wrapped.
    pub width: Option<usize>,
    pub has_colour: bool,
    /// Show each Finding and each change by itself.
    pub unfolds: bool,
}

impl Report {
    pub fn text(&self, style: Style) -> String {
        let mut text_writer = TextWriter::new(style);
        match &self.form {
            ReportForm::Diagnosis => {
                let shown = findings::folded(&mut text_writer, self);
                self.coverage(&mut text_writer, self.is_clean());
                let all_clear = if self.reach().is_some() {
                    "Nothing is wrong in what was checked."
                } else {
                    "Nothing is wrong."
                };
                self.verdict(&mut text_writer, &tally(&shown).unwrap_or(all_clear.to_owned()));
            }
            ReportForm::Plan => {
                changes::write(&mut text_writer, &self.changes);
                let shown = findings::folded(&mut text_writer, self);
                self.coverage(&mut text_writer, self.is_clean());
                let findings = tally(&shown).unwrap_or_default();
                if !self.is_whole() {
                    text_writer.line(
                        BOLD,
                        0,
                        &format!("This plan is incomplete, as it could not read {}.", abridged(&self.unread)),
                    );
                } else if self
                    .entries
                    .iter()
                    .any(|one| one.object.is_none() && one.finding.severity == Severity::Error)
                {
                    text_writer.line(
                        BOLD,
                        0,
                        "This plan is incomplete, as the cloud could not be read in full.",
                    );
                }
                text_writer.line(BOLD, 0, &format!("{} {findings}", changes::tally(&self.changes)));
            }
            ReportForm::Story(story) => self.story(&mut text_writer, story),
            ReportForm::Table(table) => {
                text_writer.table(0, table.columns, &table.rows);
                text_writer.gap();
                findings::folded(&mut text_writer, self);
                self.coverage(&mut text_writer, false);
            }
        }
        text_writer.finish()
    }

    /// How far the verdict reaches. `None` if everything was checked.
    fn reach(&self) -> Option<String> {
        const SHOWN: usize = 3;
        if !self.is_whole() {
            return Some(format!(
                "This is no full verdict, as it could not read {}.",
                abridged(&self.unread)
            ));
        }
        let shown: Vec<_> = self.unchecked.iter().take(SHOWN).map(|(what, _)| &**what).collect();
        let more = self.unchecked.len() - shown.len();
        let more = if more == 0 { String::new() } else { format!("; and {more} more") };
        (!shown.is_empty()).then(|| format!("Not checked: {}{more}.", shown.join("; ")))
    }

    fn verdict(&self, text_writer: &mut TextWriter, verdict: &str) {
        for line in [verdict.to_owned()].into_iter().chain(self.reach()) {
            text_writer.line(BOLD, 0, &line);
        }
    }

    fn coverage(&self, text_writer: &mut TextWriter, lists_checked: bool) {
        if lists_checked || text_writer.style.unfolds {
            text_writer.line(BOLD, 0, "Checked");
            for line in self.checked.iter() {
                text_writer.marked(PLAIN, '-', line);
            }
            text_writer.gap();
        }
        if !self.unchecked.is_empty() {
            text_writer.line(BOLD, 0, "Not checked");
            let pairs: Vec<_> =
                self.unchecked.iter().map(|(what, why)| (what.clone(), why.to_string())).collect();
            let commands: Vec<_> =
                self.unchecked.iter().flat_map(|(_, why)| why.commands()).cloned().collect();
            text_writer.pairs_with_commands(2, &pairs, &commands);
            text_writer.gap();
        }
    }

    fn story(&self, text_writer: &mut TextWriter, story: &Story) {
        text_writer.line(BOLD, 0, &story.object.to_string());
        text_writer.pairs(2, &story.facts);
        text_writer.gap();
        for table in &story.tables {
            text_writer.table_with_commands(2, table, &story.commands);
            text_writer.gap();
        }
        let in_cloud =
            self.changes.iter().filter(|change| story.object.kind == "Service" && !change.is_bookkeeping);
        changes::write_list(text_writer, "Kubemoor would change", in_cloud.collect());
        findings::chains(text_writer, self, &story.objects());
        self.coverage(text_writer, false);
        if self.is_clean() {
            // A pod or a claim can have faults that have nothing to do with the cloud, so claim less for those.
            let verdict = match &*story.object.kind {
                "Pod" | "PersistentVolumeClaim" | "StatefulSet" => {
                    "The cloud does not hold it up, as far as was checked."
                }
                _ => "Nothing is wrong with it, as far as was checked.",
            };
            self.verdict(text_writer, verdict);
        }
    }
}

/// Counts the entries that are shown, not the objects.
fn tally(shown: &[Severity]) -> Option<String> {
    let parts = [Severity::Error, Severity::Warning].into_iter().filter_map(|severity| {
        let count = shown.iter().filter(|&&one| one == severity).count();
        (count > 0).then(|| counted(count, severity.as_str()))
    });
    let parts = Some(parts.collect::<Vec<_>>()).filter(|parts| !parts.is_empty())?;
    Some(format!("{}. For more: kubemoor explain CODE, or KIND/NAME", parts.join(", ")))
}

impl Style {
    /// A code's page, with its Markdown made plain.
    pub fn page(self, code: Code) -> String {
        let mut text_writer = TextWriter::new(self);
        text_writer.line(BOLD, 0, code.as_str());
        for paragraph in crate::page(code).split("\n\n") {
            text_writer.gap();
            let text = paragraph.replace("**", "").replace('\n', " ");
            let text = text.strip_prefix('*').map_or(text.clone(), |rest| rest.replacen('*', "", 1));
            text_writer.line(PLAIN, 2, &text);
        }
        text_writer.finish()
    }
}
