//! Undoes what copying YAML from a web page or a chat does to it. Every line keeps its number.

use std::borrow::Cow;

const NO_BREAK_SPACE: char = '\u{a0}';
const FENCE: &str = "```";

/// Blanks out Markdown code fences, and turns the no-break spaces before a value into plain ones. YAML would read
/// those as part of a key, and so silently move the key to another level.
pub(super) fn mend(text: &str) -> Cow<'_, str> {
    if !text.contains(NO_BREAK_SPACE) && !text.contains(FENCE) {
        return text.into();
    }
    text.split('\n').map(mend_line).collect::<Vec<_>>().join("\n").into()
}

fn mend_line(line: &str) -> String {
    if line.starts_with(FENCE) {
        return String::new();
    }
    let is_space = |c| c == ' ' || c == NO_BREAK_SPACE;
    let entry = line.trim_start_matches(|c| is_space(c) || c == '-');
    let after_key = entry.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let value = after_key.strip_prefix(':').map_or(entry, |rest| rest.trim_start_matches(is_space));
    line[..line.len() - value.len()].replace(NO_BREAK_SPACE, " ") + value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_and_no_break_spaces_go_but_values_stay() {
        let pasted = "```yaml\nclusters:\n~~-~url:~http://a:1\n~ ~ password: \"a:~b\"\n```\n";
        let mended = "\nclusters:\n  - url: http://a:1\n    password: \"a:~b\"\n\n";
        assert_eq!(mend(&pasted.replace('~', "\u{a0}")), mended.replace('~', "\u{a0}"));
    }
}
