//! Outside text in the commands that Kubemoor suggests.

/// Returns `text` as one word of a shell command. Every name that goes into a suggested command must pass
/// through here, because people paste those commands, and a name may be anything.
///
/// A plain word is returned unchanged. Quoting does not stop a program from reading a leading `-` as an
/// option, so such a word gets a space in front, and the command then fails to find that name.
pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=,+".contains(c);
    if !text.is_empty() && !text.starts_with(['-', '=']) && text.chars().all(is_plain) {
        return text.to_owned();
    }
    let mut word = String::from(if text.starts_with('-') { "' " } else { "'" });
    for c in text.chars() {
        match c {
            // fish reads a backslash inside single quotes as an escape, so it goes outside them too.
            '\'' | '\\' => word.extend(['\'', '\\', c, '\'']),
            _ => word.push(c),
        }
    }
    word + "'"
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_shell_reads_each_word_back_as_it_was() {
        let odd = ["", "x; echo y", "$(echo y)", "`echo y`", "a'; echo 'y", "\\'", "*", "~", "a\nb", "{a,b}"];
        for text in odd {
            let script = format!("printf '<%s>' {}", shell_word(text));
            let output = Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("<{text}>"));
        }
    }

    #[test]
    fn a_plain_name_is_unchanged_and_no_name_becomes_an_option() {
        assert_eq!(shell_word("example.com/a_b=c-1"), "example.com/a_b=c-1");
        assert_eq!(shell_word("--all"), "' --all'");
    }
}
