use crate::{Code, Finding, Severity};

/// The `CloudSynced` condition, without its times.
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
    /// `findings` has the gravest first. `all_is_well` is the message when there is none.
    pub fn of(findings: &[Finding], all_is_well: &str) -> Self {
        let Some((first, others)) = findings.split_first() else {
            return Self { synced: true, reason: "Synced".to_owned(), message: all_is_well.to_owned() };
        };
        let others: String = others.iter().map(|other| format!("\nAlso {}: {other}", other.code)).collect();
        Self {
            synced: first.severity == Severity::Info,
            reason: first.code.to_string(),
            message: format!("{first}{others}"),
        }
    }

    /// The codes of the Findings that it tells of.
    pub fn codes(&self) -> Vec<Code> {
        let mentions =
            |code: &Code| self.reason == code.as_str() || self.message.contains(&format!("\nAlso {code}: "));
        Code::ALL.iter().copied().filter(mentions).collect()
    }
}
