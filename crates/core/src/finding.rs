use std::fmt;

use crate::{Code, Fix, Severity};

/// The longest single piece of text in a Finding, in characters.
const MAX_TEXT: usize = 600;

/// Something that Kubemoor cannot or will not fix: what it is, how it knows, and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    pub evidence: Vec<Evidence>,
    pub fix: Fix,
}

/// One thing that was looked at, and what was seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Evidence {
    pub subject: String,
    pub observation: String,
}

impl Finding {
    pub fn new(code: Code, message: impl AsRef<str>, fix: impl Into<Fix>) -> Self {
        Self {
            code,
            severity: code.severity(),
            message: printable(message.as_ref()),
            evidence: Vec::new(),
            fix: fix.into().printable(),
        }
    }

    #[must_use]
    pub fn with(mut self, subject: impl AsRef<str>, observation: impl AsRef<str>) -> Self {
        let (subject, observation) = (printable(subject.as_ref()), printable(observation.as_ref()));
        self.evidence.push(Evidence { subject, observation });
        self
    }

    /// Evidence that ends in a command of its own.
    #[must_use]
    pub fn with_command(mut self, subject: impl AsRef<str>, lead: &str, command: &str) -> Self {
        self.fix.note_command(&printable(command));
        self.with(subject, format!("{lead}{command}"))
    }

    #[must_use]
    pub fn with_fix(self, fix: impl Into<Fix>) -> Self {
        Self { fix: fix.into().printable(), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    #[must_use]
    pub fn at(mut self, severity: Severity) -> Self {
        self.severity = severity;
        self
    }
}

/// One line, as it stands in a condition, an Event or a log.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        for (index, Evidence { subject, observation }) in self.evidence.iter().enumerate() {
            write!(f, "{} {subject}: {observation}", if index == 0 { " —" } else { ";" })?;
        }
        write!(f, ". Fix: {}", self.fix)
    }
}

/// Truncates untrusted text, and replaces the characters that could control a terminal or forge a log line.
pub fn printable(text: &str) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut chars = text.trim().chars().map(|c| if is_unsafe(c) { ' ' } else { c });
    let mut shown: String = chars.by_ref().take(MAX_TEXT).collect();
    if chars.next().is_some() {
        shown.push('…');
    }
    shown
}

/// Joins the first few items and counts the rest, so that a message stays short.
pub fn abridged(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_reads_as_one_line_with_evidence_and_fix() {
        let finding = Finding::new(Code::InstanceNotFound, "no match", "look").with("a", "1").with("b", "2");
        assert_eq!(finding.to_string(), "no match — a: 1; b: 2. Fix: look");
    }

    #[test]
    fn outside_text_cannot_steer_a_terminal_or_grow_without_bound() {
        assert_eq!(printable("a\u{1b}[2J\nb\u{202e}c"), "a [2J b c");
        assert_eq!(printable(&"é".repeat(5000)).chars().count(), MAX_TEXT + 1);
    }
}
