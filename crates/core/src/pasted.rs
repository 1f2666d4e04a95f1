//! Undoes what copying YAML from a web page or a chat does to it. Every line keeps its number.

use std::borrow::Cow;

const NO_BREAK_SPACE: char = '\u{a0}';
const FENCE: &str = "```";

/// Mends one line, with or without its line end. It blanks out a Markdown code fence, and turns the no-break spaces
/// before a value into plain ones. YAML would read those as part of a key, and so silently move the key to another
/// level. A byte order mark goes too, as joining files leaves one in the middle.
pub fn mend_line(line: &str) -> Cow<'_, str> {
    let line = line.trim_start_matches('\u{feff}');
    if line.starts_with(FENCE) {
        return if line.ends_with('\n') { "\n" } else { "" }.into();
    }
    if !line.contains(NO_BREAK_SPACE) {
        return line.into();
    }
    let is_space = |c| c == ' ' || c == NO_BREAK_SPACE;
    let entry = line.trim_start_matches(|c| is_space(c) || c == '-');
    let after_key = entry.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let value = after_key.strip_prefix(':').map_or(entry, |rest| rest.trim_start_matches(is_space));
    (line[..line.len() - value.len()].replace(NO_BREAK_SPACE, " ") + value).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fences_and_no_break_spaces_go_but_values_stay() {
        let pasted =
            "```yaml\nclusters:\n~~-~url:~http://a:1\n~ ~ password: \"a:~b\"\n```\n".replace('~', "\u{a0}");
        let mended = "\nclusters:\n  - url: http://a:1\n    password: \"a:~b\"\n\n".replace('~', "\u{a0}");
        assert_eq!(pasted.split_inclusive('\n').map(mend_line).collect::<String>(), mended);
    }
}
