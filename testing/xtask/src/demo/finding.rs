//! Shows the Findings of a condition.

use kubemoor_core::cluster::Condition;

use super::narrator::{Narrator, Style};

pub fn show(narrator: &Narrator, code: &str, message: &str) {
    let condition = Condition { synced: false, reason: code.to_owned(), message: message.to_owned() };
    for finding in condition.findings() {
        narrator.hang(&format!("  {}: ", finding.code), Style::Red, &finding.message);
        let evidence = finding.evidence.iter().map(|one| (&*one.subject, &*one.observation));
        let rows: Vec<_> = evidence.chain([("fix", &*finding.fix)]).collect();
        let width = rows.iter().map(|(subject, _)| subject.chars().count()).max().unwrap_or(0);
        for (subject, text) in rows {
            narrator.hang(&format!("    {subject:width$}  "), Style::Cyan, text);
        }
    }
}
