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
    /// `findings` must be sorted with the most severe first. `all_is_well` is the message if there are no Findings.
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

    /// The codes of the Findings in this condition.
    pub fn codes(&self) -> Vec<Code> {
        let mentions =
            |code: &Code| self.reason == code.as_str() || self.message.contains(&format!("\nAlso {code}: "));
        Code::ALL.iter().copied().filter(mentions).collect()
    }

    /// Parses the Findings back out of the message. The condition does not store their severities, so each gets its
    /// code's default, or Info if the condition is synced.
    pub fn findings(&self) -> Vec<Finding> {
        let mut parts = self.message.split("\nAlso ");
        let first = parts.next().map(|text| (&*self.reason, text));
        let all = first.into_iter().chain(parts.filter_map(|part| part.split_once(": ")));
        all.filter_map(|(code, text)| {
            let code = *Code::ALL.iter().find(|known| known.as_str() == code)?;
            let (text, fix) = text.rsplit_once(". Fix: ").unwrap_or((text, ""));
            let (message, evidence) = text.split_once(" — ").unwrap_or((text, ""));
            let mut finding = Finding::new(code, message, fix);
            for piece in evidence.split("; ").filter(|piece| !piece.is_empty()) {
                let (subject, observation) = piece.split_once(": ").unwrap_or(("", piece));
                finding = finding.with(subject, observation);
            }
            Some(if self.synced { finding.at(Severity::Info) } else { finding })
        })
        .collect()
    }
}
