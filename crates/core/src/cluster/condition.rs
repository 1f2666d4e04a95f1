//! The `CloudSynced` condition. Its message has a line for each part of each Finding, and no part holds a line end:
//!
//! ```text
//! the message of the Finding whose code is the condition's reason
//!   a subject: an observation
//! Fix: the remedy
//! Also NodeIpMismatch: the message of the next Finding
//! Fix: its remedy
//! ```

use crate::{Code, Finding, Fix, Severity};

const EVIDENCE: &str = "  ";
const FIX: &str = "Fix: ";
const FURTHER: &str = "Also ";

/// The condition, without its times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub synced: bool,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConditionChange {
    Set(Condition),
    Remove,
}

impl Condition {
    /// `findings` must be sorted with the most severe first. `all_is_well` is the message if there are no Findings.
    pub fn of(findings: &[Finding], all_is_well: &str) -> Self {
        let Some((first, others)) = findings.split_first() else {
            return Self { synced: true, reason: "Synced".to_owned(), message: all_is_well.to_owned() };
        };
        let others: String =
            others.iter().map(|other| format!("\n{FURTHER}{}: {}", other.code, lines(other))).collect();
        Self {
            synced: first.severity == Severity::Info,
            reason: first.code.to_string(),
            message: lines(first) + &others,
        }
    }

    /// The codes of the Findings in this condition.
    pub fn codes(&self) -> Vec<Code> {
        self.findings().iter().map(|finding| finding.code).collect()
    }

    /// The condition does not store severities, so each Finding gets its code's default, or Info if the condition is
    /// synced. One with a code that this release does not know is left out.
    pub fn findings(&self) -> Vec<Finding> {
        let begin = |code: &str, message: &str| {
            let finding = Finding::new(Code::named(code)?, message, "");
            Some(if self.synced { finding.at(Severity::Info) } else { finding })
        };
        let mut lines = self.message.lines();
        let mut current = begin(&self.reason, lines.next().unwrap_or_default());
        let mut findings = Vec::new();
        for line in lines {
            if let Some((code, message)) = line.strip_prefix(FURTHER).and_then(|rest| rest.split_once(": ")) {
                findings.extend(std::mem::replace(&mut current, begin(code, message)));
            } else if let Some(fix) = line.strip_prefix(FIX) {
                // Its commands are not marked, so all of it is kept on one line.
                current =
                    current.map(|finding| Finding { fix: Fix::command("", fix).printable(), ..finding });
            } else if let Some((subject, seen)) =
                line.strip_prefix(EVIDENCE).and_then(|rest| rest.split_once(": "))
            {
                current = current.map(|finding| finding.with(subject, seen));
            }
        }
        findings.extend(current);
        findings
    }
}

fn lines(finding: &Finding) -> String {
    let evidence =
        finding.evidence.iter().map(|one| format!("\n{EVIDENCE}{}: {}", one.subject, one.observation));
    format!("{}{}\n{FIX}{}", finding.message, evidence.collect::<String>(), finding.fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn findings_come_back_whole_whatever_their_words() {
        let text = "a — b; c: d. Fix: e\nAlso ZoneUnknown: f";
        let written = [Code::InstanceNotFound, Code::LabelInvalid]
            .map(|code| Finding::new(code, text, text).with("g", text));
        let parts = |finding: &Finding| {
            (finding.code, finding.message.clone(), finding.evidence.clone(), finding.fix.to_string())
        };
        assert!(Condition::of(&written, "").findings().iter().map(parts).eq(written.iter().map(parts)));
    }

    #[test]
    fn a_message_with_one_line_for_each_finding_loses_no_word() {
        let message = "no match — name: a. Fix: look\nAlso ZoneUnknown: no zone. Fix: add one".to_owned();
        let findings = Condition { synced: false, reason: "InstanceNotFound".into(), message }.findings();
        let read: Vec<_> = findings.iter().map(|finding| (finding.code, &*finding.message)).collect();
        assert_eq!(
            read,
            [
                (Code::InstanceNotFound, "no match — name: a. Fix: look"),
                (Code::ZoneUnknown, "no zone. Fix: add one")
            ]
        );
    }
}
