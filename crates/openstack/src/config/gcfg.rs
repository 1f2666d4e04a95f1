//! The syntax of `cloud.conf`, which is that of git's config and not ordinary INI.

use std::iter::Peekable;
use std::str::Chars;

/// No message may quote their values.
pub(super) const SECRET_KEYS: [&str; 4] =
    ["password", "trustee-password", "application-credential-secret", "token"];

/// A section header or a setting. Section and key are in lower case.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct GcfgEntry {
    pub line: usize,
    pub section: String,
    /// The name in `[Section "name"]`, in its own case.
    pub subsection: Option<String>,
    /// `None` for the header itself.
    pub key: Option<String>,
    /// `None` for a key with no `=`.
    pub value: Option<String>,
    /// Whether a `#` or `;` that looks like part of the value began a comment, and so cut the value short.
    pub may_be_cut: bool,
}

/// A syntax error. It quotes nothing from the file, which holds credentials.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
    pub fix: &'static str,
}

/// Names are limited because each entry holds a copy of its section's names.
const MAX_NAME_BYTES: usize = 255;
const MAX_ENTRIES: usize = 50_000;
const WRONG_FILE: &str = "check that this is the right file";
const QUOTING: &str = "put the value in double quotes, and write \\\\ for a backslash and \\\" for a quote";

pub(super) fn parse(text: &str) -> Result<Vec<GcfgEntry>, SyntaxError> {
    let mut scanner = Scanner { chars: text.chars().peekable(), line: 1 };
    let (mut entries, mut section) = (Vec::new(), None);
    loop {
        scanner.skip_blanks();
        let line = scanner.line;
        let entry = |(section, subsection): &(String, Option<String>), key| GcfgEntry {
            line,
            section: section.clone(),
            subsection: subsection.clone(),
            key,
            value: None,
            may_be_cut: false,
        };
        match scanner.chars.peek() {
            None => return Ok(entries),
            Some('\n' | '#' | ';') => {}
            Some('[') => entries.push(entry(section.insert(scanner.header()?), None)),
            Some(_) => {
                let key = scanner.name()?;
                let Some(section) = &section else {
                    return Err(
                        scanner.error("a key comes before the first section", "begin the file with [Global]")
                    );
                };
                let mut entry = entry(section, Some(key));
                scanner.skip_blanks();
                if scanner.chars.next_if_eq(&'=').is_some() {
                    let (value, may_be_cut) = scanner.value()?;
                    entry = GcfgEntry { value: Some(value), may_be_cut, ..entry };
                }
                entries.push(entry);
            }
        }
        if entries.len() > MAX_ENTRIES {
            return Err(scanner.error("the file has more than 50000 keys and sections", WRONG_FILE));
        }
        scanner.end_line()?;
    }
}

struct Scanner<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
}

fn is_blank(c: char) -> bool {
    c != '\n' && c.is_whitespace()
}

impl Scanner<'_> {
    fn error(&self, problem: &'static str, fix: &'static str) -> SyntaxError {
        SyntaxError { line: self.line, problem, fix }
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.chars.next_if(|&c| keep(c))).collect()
    }

    fn skip_blanks(&mut self) {
        self.take_while(is_blank);
    }

    fn end_line(&mut self) -> Result<(), SyntaxError> {
        let rest = self.take_while(|c| c != '\n');
        if !rest.trim().is_empty() && !rest.trim_start().starts_with(['#', ';']) {
            return Err(self.error(
                "this line is neither `key = value` nor `[Section]`",
                "use `=`, and one setting a line",
            ));
        }
        self.chars.next();
        self.line += 1;
        Ok(())
    }

    fn name(&mut self) -> Result<String, SyntaxError> {
        let name = self.take_while(|c| c.is_alphanumeric() || c == '-').to_lowercase();
        match self.chars.peek() {
            Some('_') => Err(self.error("a name has an underscore", "write hyphens, as in auth-url")),
            _ if name.starts_with(char::is_alphabetic) => Ok(name),
            _ => Err(self.error("a name does not begin with a letter", "write `key = value` or `[Section]`")),
        }
    }

    /// `[Name]` or `[Name "subsection"]`.
    fn header(&mut self) -> Result<(String, Option<String>), SyntaxError> {
        self.chars.next();
        self.skip_blanks();
        let name = self.name()?;
        self.skip_blanks();
        let subsection = self.chars.next_if_eq(&'"').map(|_| self.quoted()).transpose()?;
        self.skip_blanks();
        if subsection.as_deref() == Some("") || self.chars.next_if_eq(&']').is_none() {
            return Err(
                self.error("the section header is malformed", "write [Section] or [Section \"name\"]")
            );
        }
        if subsection.iter().chain([&name]).any(|name| name.len() > MAX_NAME_BYTES) {
            return Err(self.error("a section's name is longer than 255 bytes", WRONG_FILE));
        }
        Ok((name, subsection))
    }

    /// The text up to the closing quote.
    fn quoted(&mut self) -> Result<String, SyntaxError> {
        let mut text = String::new();
        loop {
            text.push(match self.chars.next_if(|&c| c != '\n') {
                None => return Err(self.error("a double quote is not closed", QUOTING)),
                Some('"') => return Ok(text),
                Some('\\') => match self.chars.next() {
                    Some(c @ ('\\' | '"')) => c,
                    Some('n') => '\n',
                    Some('t') => '\t',
                    _ => return Err(self.error("a backslash begins no known escape", QUOTING)),
                },
                Some(c) => c,
            });
        }
    }

    /// Continues a value on the next line, unless that line sets a credential. As part of another key's value, the
    /// credential would be shown in messages about that key.
    fn continue_line(&mut self) -> Result<(), SyntaxError> {
        let next: String = self.chars.clone().take_while(|&c| c != '\n').collect();
        let key = next.split_once('=').map(|(key, _)| key.trim().to_lowercase());
        if key.is_some_and(|key| SECRET_KEYS.contains(&&*key)) {
            let problem = "the backslash at the end takes in the credential on the next line";
            return Err(self.error(problem, "remove the backslash"));
        }
        self.line += 1;
        Ok(())
    }

    /// The value, and whether a comment seems to have cut it short.
    fn value(&mut self) -> Result<(String, bool), SyntaxError> {
        self.skip_blanks();
        let (mut value, mut blanks, mut ends_in_quote) = (String::new(), String::new(), false);
        while let Some(c) = self.chars.next_if(|c| !matches!(c, '\n' | '#' | ';')) {
            if is_blank(c) {
                blanks.push(c);
                continue;
            }
            value.push_str(&std::mem::take(&mut blanks));
            ends_in_quote = c == '"';
            match c {
                '"' => value.push_str(&self.quoted()?),
                '\\' => match self.chars.next() {
                    Some('"') => value.push('"'),
                    Some('\n') => self.continue_line()?,
                    _ => return Err(self.error("a backslash stands outside quotes", QUOTING)),
                },
                c => value.push(c),
            }
        }
        let mut comment = self.chars.clone();
        let has_comment = comment.next().is_some_and(|c| c != '\n');
        let is_tight =
            (blanks.is_empty() && !value.is_empty()) || comment.next().is_some_and(|c| !c.is_whitespace());
        Ok((value, has_comment && is_tight && !ends_in_quote))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> (String, bool) {
        let entry = parse(&format!("[Global]\nKey ={text}\n")).unwrap().remove(1);
        assert_eq!((&*entry.section, entry.key.as_deref(), entry.line), ("global", Some("key"), 2));
        (entry.value.unwrap(), entry.may_be_cut)
    }

    #[test]
    fn values_read_as_gcfg_reads_them() {
        for (text, expected, may_be_cut) in [
            ("  a b  ", "a b", false),
            (r#" "a#b;c" d" e ""#, "a#b;c d e ", false),
            (r#""\\ \" \t""#, "\\ \" \t", false),
            ("'a'", "'a'", false),
            ("a\\\nb", "ab", false),
            ("a # comment", "a", false),
            ("\"a\"# comment", "a", false),
            ("", "", false),
            ("ab#cd", "ab", true),
            ("ab;", "ab", true),
            ("ab #cd", "ab", true),
            ("#cd", "", true),
        ] {
            assert_eq!(value(text), (expected.to_owned(), may_be_cut), "{text}");
        }
    }

    #[test]
    fn errors_have_the_line_where_they_are() {
        for (text, line) in [
            ("a = 1", 1),
            ("[A]\nb = \\\n1\nauth_url = x", 4),
            ("[A]\n\nb = \"x\nc = 1", 3),
            ("[A]\nb = c:\\d", 2),
            ("[A]\nb: 1", 2),
            ("[A]\nca-file = \\\n Password = hunter2", 2),
            ("[a.b]", 1),
            ("; c\n[A \"\"]", 2),
        ] {
            assert_eq!(parse(text).err().map(|error| error.line), Some(line), "{text}");
        }
    }
}
