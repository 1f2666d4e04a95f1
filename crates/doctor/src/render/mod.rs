//! Reports as text and as JSON.

mod changes;
mod findings;
mod json;
mod text_writer;

use kubemoor_core::{Code, Severity};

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
                text_writer.line(BOLD, 0, &tally(&shown).unwrap_or("Nothing is wrong.".to_owned()));
            }
            ReportForm::Plan => {
                changes::write(&mut text_writer, &self.changes);
                let shown = findings::folded(&mut text_writer, self);
                self.coverage(&mut text_writer, self.is_clean());
                let findings = tally(&shown).unwrap_or_default();
                if self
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
        }
        text_writer.finish()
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
            text_writer.table(2, table.columns, &table.rows);
            text_writer.gap();
        }
        let in_cloud =
            self.changes.iter().filter(|change| story.object.kind == "Service" && !change.is_bookkeeping);
        changes::write_list(text_writer, "Kubemoor would change", in_cloud.collect());
        findings::chains(text_writer, self, &story.object);
        self.coverage(text_writer, false);
        if self.is_clean() {
            // A pod or a claim can have faults that have nothing to do with the cloud, so claim less for those.
            let verdict = match &*story.object.kind {
                "Pod" | "PersistentVolumeClaim" => "The cloud does not hold it up, as far as was checked.",
                _ => "Nothing is wrong with it, as far as was checked.",
            };
            text_writer.line(BOLD, 0, verdict);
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
