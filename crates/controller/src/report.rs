//! Findings in the log and as Events: once when they appear, and in the log once when they are gone.

use kubemoor_core::cluster::Condition;
use kubemoor_core::{Code, Finding, Severity};

#[derive(Clone, Copy)]
pub(crate) enum About<'a> {
    /// The cluster or a cloud as a whole.
    Whole,
    Node(&'a str),
    Service(&'a str),
}

/// The Findings that have been reported for one object.
#[derive(Default)]
pub(crate) struct ReportedFindings {
    pub findings: Vec<Finding>,
    /// The codes that need no further Event.
    pub announced: Vec<Code>,
}

impl ReportedFindings {
    /// Starts from the object's condition. Its Findings had their Events before this process began, and get no more.
    pub fn before(condition: Option<&Condition>) -> Self {
        Self { findings: Vec::new(), announced: condition.map(Condition::codes).unwrap_or_default() }
    }

    /// Records the current Findings, and returns those that still need an Event.
    pub fn update(&mut self, about: About<'_>, findings: &[Finding]) -> Vec<Finding> {
        if self.findings != findings {
            log_changes(about, &self.findings, findings);
            self.findings = findings.to_vec();
        }
        self.announced.retain(|code| findings.iter().any(|finding| finding.code == *code));
        // A foreign Node is another controller's, and nothing is written about it.
        let is_owed =
            |finding: &&Finding| finding.code != Code::ForeignNode && !self.announced.contains(&finding.code);
        findings.iter().filter(is_owed).cloned().collect()
    }
}

pub(crate) fn log_changes(about: About<'_>, before: &[Finding], now: &[Finding]) {
    let (node, service) = match about {
        About::Whole => (None, None),
        About::Node(name) => (Some(name), None),
        About::Service(key) => (None, Some(key)),
    };
    for finding in now.iter().filter(|finding| !before.contains(finding)) {
        let code = finding.code.as_str();
        match finding.severity {
            Severity::Error => tracing::error!(code, node, service, "{finding}"),
            Severity::Warning => tracing::warn!(code, node, service, "{finding}"),
            Severity::Info => tracing::info!(code, node, service, "{finding}"),
        }
    }
    for finding in before.iter().filter(|old| now.iter().all(|finding| finding.code != old.code)) {
        tracing::info!(code = finding.code.as_str(), node, service, "resolved: {}", finding.message);
    }
}
