//! Unfolds the one line in which a condition carries a Finding.

use super::narrator::{Narrator, Style};

/// Shows `message — subject: observation; …. Fix: …` with a row for each part.
pub fn show(narrator: &Narrator, code: &str, line: &str) {
    let (message, rows) = unfold(line);
    narrator.hang(&format!("  {code}: "), Style::Red, message);
    let width = rows.iter().map(|(subject, _)| subject.chars().count()).max().unwrap_or(0);
    for (subject, text) in rows {
        narrator.hang(&format!("    {subject:width$}  "), Style::Cyan, text);
    }
}

fn unfold(line: &str) -> (&str, Vec<(&str, &str)>) {
    let (rest, fix) = line.split_once(". Fix: ").map_or((line, None), |(rest, fix)| (rest, Some(fix)));
    let (message, evidence) = rest.split_once(" — ").unwrap_or((rest, ""));
    let evidence = evidence.split_terminator("; ").map(|part| part.split_once(": ").unwrap_or(("", part)));
    (message, evidence.chain(fix.map(|fix| ("fix", fix))).collect())
}

#[cfg(test)]
mod tests {
    use kubemoor_core::{Code, Finding};

    use super::*;

    #[test]
    fn a_finding_unfolds_into_its_parts() {
        let finding = Finding::new(Code::InstanceNotFound, "no match", "look; or ask").with("name a", "none");
        assert_eq!(
            unfold(&finding.to_string()),
            ("no match", vec![("name a", "none"), ("fix", "look; or ask")])
        );
    }

    #[test]
    fn other_text_stays_whole() {
        assert_eq!(unfold("All is well"), ("All is well", vec![]));
    }
}
