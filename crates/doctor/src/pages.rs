//! Each code's page, from the manual itself.

use kubemoor_core::Code;

const CHAPTERS: [&str; 6] = [
    include_str!("../../../docs/reference/findings/cloud.md"),
    include_str!("../../../docs/reference/findings/nodes.md"),
    include_str!("../../../docs/reference/findings/labels.md"),
    include_str!("../../../docs/reference/findings/servers.md"),
    include_str!("../../../docs/reference/findings/network.md"),
    include_str!("../../../docs/reference/findings/storage.md"),
];

/// Each page's heading and text.
fn pages() -> impl Iterator<Item = (&'static str, &'static str)> {
    let sections = CHAPTERS.into_iter().flat_map(|chapter| chapter.split("\n## ").skip(1));
    sections
        .filter_map(|section| section.split_once('\n'))
        .map(|(heading, text)| (heading.trim(), text.trim()))
}

/// In Markdown. It begins with the severity.
pub fn page(code: Code) -> &'static str {
    pages().find(|(heading, _)| *heading == code.as_str()).map_or("", |(_, text)| text)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn each_code_has_one_page_with_its_severity_and_a_fix() {
        let mut headings: Vec<_> = pages().map(|(heading, _)| heading).collect();
        let mut codes: Vec<_> = Code::ALL.iter().map(|code| code.as_str()).collect();
        headings.sort_unstable();
        codes.sort_unstable();
        assert_eq!(headings, codes);
        for &code in Code::ALL {
            let text = page(code);
            assert!(text.to_lowercase().starts_with(&format!("*{}", code.severity().as_str())), "{code}");
            assert!(text.contains("\n\n**Fix:** "), "{code}");
        }
    }

    fn test_code(path: &Path) -> String {
        if path.is_dir() {
            return path.read_dir().unwrap().map(|entry| test_code(&entry.unwrap().path())).collect();
        }
        let is_source = path.extension().is_some_and(|ending| ending == "rs" || ending == "snap");
        let text = if is_source { std::fs::read_to_string(path).unwrap() } else { String::new() };
        let is_all_tests = path.iter().any(|part| part == "tests" || part == "tests.rs");
        let tests =
            if is_all_tests { &text } else { text.split_once("#[cfg(test)]").map_or("", |(_, tests)| tests) };
        tests
            .lines()
            .filter(|line| !line.trim_start().starts_with("//") && !line.contains("Finding::new"))
            .collect()
    }

    /// A test that expects a code has it as `Code::Name`, in a condition as `"Name"`, or in output as `[Name]`.
    #[test]
    fn each_code_is_expected_by_a_test() {
        let tests = test_code(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
        let has =
            |text: String| tests.split(&text).skip(1).any(|rest| !rest.starts_with(char::is_alphanumeric));
        let is_expected = |code: &&Code| {
            ["Code::", "\"", "\"Also ", "["].iter().any(|before| has(format!("{before}{code}")))
        };
        let untested: Vec<_> = Code::ALL.iter().filter(|code| !is_expected(code)).collect();
        assert!(untested.is_empty(), "no test raises {untested:?}");
    }
}
