//! The leader's Findings about the whole cluster, which have no object to stand on. They are JSON, in an annotation.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::{Code, Finding, Severity, printable};

/// The Lease is written every few seconds, so it must stay small.
const MAX_BYTES: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishedFindings {
    /// The leader's identity. A Lease keeps its annotations when it changes hands, and they are then void.
    pub holder: String,
    pub findings: Vec<Finding>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    holder: String,
    findings: Vec<StoredFinding>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredFinding {
    code: String,
    severity: String,
    message: String,
    evidence: Vec<(String, String)>,
    fix: String,
    commands: Vec<String>,
}

impl PublishedFindings {
    /// The most severe Findings that fit.
    pub fn encode(&self) -> String {
        let mut sorted: Vec<_> = self.findings.iter().collect();
        sorted.sort_by_key(|finding| Reverse(finding.severity));
        let mut bytes = 0;
        let fits = |one: &StoredFinding| {
            bytes += serde_json::to_string(one).map_or(0, |json| json.len());
            bytes <= MAX_BYTES
        };
        let findings = sorted.into_iter().map(StoredFinding::from).take_while(fits).collect();
        serde_json::to_string(&Stored { holder: self.holder.clone(), findings }).unwrap_or_default()
    }

    /// A Finding with a code that this release does not know is left out.
    pub fn decode(json: &str) -> Option<Self> {
        let Stored { holder, findings } = serde_json::from_str(json).ok()?;
        Some(Self { holder, findings: findings.into_iter().filter_map(StoredFinding::finding).collect() })
    }
}

impl From<&Finding> for StoredFinding {
    fn from(finding: &Finding) -> Self {
        Self {
            code: finding.code.to_string(),
            severity: finding.severity.as_str().to_owned(),
            message: finding.message.clone(),
            evidence: finding
                .evidence
                .iter()
                .map(|one| (one.subject.clone(), one.observation.clone()))
                .collect(),
            fix: finding.fix.to_string(),
            commands: finding.fix.commands().to_vec(),
        }
    }
}

impl StoredFinding {
    fn finding(self) -> Option<Finding> {
        let severity = Severity::ALL.into_iter().find(|one| one.as_str() == self.severity)?;
        let mut finding = Finding::new(Code::named(&self.code)?, self.message, self.fix).at(severity);
        for command in self.commands {
            finding.fix.note_command(&printable(&command));
        }
        Some(self.evidence.into_iter().fold(finding, |finding, (subject, seen)| finding.with(subject, seen)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Fix;

    #[test]
    fn the_gravest_findings_come_back_whole_and_the_rest_is_cut() {
        let error = Finding::new(Code::CloudUnauthorized, "no", Fix::command("run: ", "true")).with("a", "b");
        let mut findings = vec![Finding::new(Code::BalancerLeaked, "x".repeat(500), "y"); 100];
        findings.push(error.clone());
        let json = PublishedFindings { holder: "me".into(), findings }.encode();
        let read = PublishedFindings::decode(&json).unwrap();
        assert_eq!((&*read.holder, &read.findings[0]), ("me", &error));
        assert!(json.len() < MAX_BYTES + 100 && read.findings.len() > 20);
    }
}
