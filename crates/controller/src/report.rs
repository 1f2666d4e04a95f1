//! Findings in the log: once when they appear, and once when they are gone.

use kubemoor_core::{Finding, Severity};

/// `node` is `None` for the cluster or a cloud as a whole.
pub(crate) fn log_changes(node: Option<&str>, before: &[Finding], now: &[Finding]) {
    for finding in now.iter().filter(|finding| !before.contains(finding)) {
        let code = finding.code.as_str();
        match finding.severity {
            Severity::Error => tracing::error!(code, node, "{finding}"),
            Severity::Warning => tracing::warn!(code, node, "{finding}"),
            Severity::Info => tracing::info!(code, node, "{finding}"),
        }
    }
    for finding in before.iter().filter(|old| now.iter().all(|finding| finding.code != old.code)) {
        tracing::info!(code = finding.code.as_str(), node, "resolved: {}", finding.message);
    }
}
