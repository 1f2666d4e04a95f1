//! A cloud's Service annotations as one table, which drives parsing, validation and the manual.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::str::FromStr;

use kubemoor_core::{Code, Finding, Severity, keys};

use crate::config::{closest, parse_bool};

const OWN_PREFIX: &str = "kubemoor.dev/";

/// The annotations that fill in settings of type `S`.
pub struct Table<S: 'static> {
    /// Includes the trailing slash.
    pub prefix: &'static str,
    pub rows: &'static [Annotation<S>],
}

pub struct Annotation<S> {
    /// What follows the table's prefix; or a whole key, if it has a slash.
    pub name: &'static str,
    /// A valid value that differs from the default, for the manual, for remedies and for tests.
    pub example: &'static str,
    /// For the manual: what it does, and its default.
    pub effect: &'static str,
    /// Gets the trimmed value. An error says what was expected: `expected true or false`.
    pub set: fn(&mut S, &str) -> Result<(), &'static str>,
}

/// What is wrong with a Service's settings. A bad setting is held back, and the others are applied.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub findings: Vec<Finding>,
    held: BTreeSet<&'static str>,
}

impl Faults {
    /// Reports a fault, and holds back the settings with these names.
    pub fn hold(&mut self, names: &[&'static str], finding: Finding) {
        self.held.extend(names);
        self.findings.push(finding);
    }

    /// Whether any of these settings is held back, so that the balancer must keep its current value.
    pub fn holds(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.held.contains(name))
    }

    pub fn held(&self) -> impl Iterator<Item = &'static str> {
        self.held.iter().copied()
    }
}

impl<S> Table<S> {
    pub fn key(&self, row: &Annotation<S>) -> String {
        if row.name.contains('/') { row.name.to_owned() } else { format!("{}{}", self.prefix, row.name) }
    }

    /// Reads a Service's annotations.
    pub fn read<'a>(
        &self,
        annotations: impl IntoIterator<Item = (&'a String, &'a String)>,
        settings: &mut S,
    ) -> Faults {
        let mut faults = Faults::default();
        for (key, value) in annotations {
            let name = key.strip_prefix(self.prefix).unwrap_or(key);
            let is_own = |row: &&Annotation<S>| row.name == name && (name == key) == name.contains('/');
            let Some(row) = self.rows.iter().find(is_own) else {
                faults.findings.extend(self.unknown(key));
                continue;
            };
            if let Some(finding) = row.read(key, value, settings) {
                faults.hold(&[row.name], finding);
            }
        }
        faults
    }

    /// Reports an unknown annotation, but only if its prefix is Kubemoor's, the cloud's, or a misspelling of the
    /// cloud's.
    fn unknown(&self, key: &str) -> Option<Finding> {
        let (prefix, name) = key.split_at(key.find('/')? + 1);
        let is_ours = prefix == OWN_PREFIX || closest(prefix, [self.prefix]).is_some();
        if !is_ours || [keys::SERVED_CLASS, keys::SERVED_CLOUD, keys::CLOUD].contains(&key) {
            return None;
        }
        let last_part = |row: &Annotation<S>| row.name.rsplit('/').next().unwrap_or_default();
        let meant = closest(name, self.rows.iter().map(last_part))
            .and_then(|meant| self.rows.iter().find(|row| last_part(row) == meant));
        Some(unknown(key, meant.map(|row| self.key(row))))
    }

    /// The table as the manual has it.
    pub fn markdown(&self) -> String {
        let mut text = "| Annotation | Example | Effect |\n|---|---|---|\n".to_owned();
        for Annotation { name, example, effect, .. } in self.rows {
            _ = writeln!(text, "| `{name}` | `{example}` | {effect} |");
        }
        text
    }
}

impl<S> Annotation<S> {
    pub const TAKE_OVER: Self = Self {
        name: keys::TAKE_OVER,
        example: "6f1d3c2e-0000-4000-8000-000000000001",
        effect: "The UID of a Ready Node. Takes the balancer [from servers that do not report to this cluster](load-balancers.md#a-restored-copy)",
        set: |_, _| Ok(()),
    };
    pub const FOLLOW_SPEC: Self = Self {
        name: keys::FOLLOW_SPEC,
        example: "true",
        effect: "Applies the settings that were [kept at the takeover](load-balancers.md#what-a-takeover-keeps)",
        set: |_, value| boolean(value).map(drop),
    };
    pub const IGNORE_SOURCE_RANGES: Self = Self {
        name: keys::IGNORE_SOURCE_RANGES,
        example: "true",
        effect: "Opens the ports to everyone where [source ranges](load-balancers.md#source-ranges) cannot be enforced",
        set: |_, value| boolean(value).map(drop),
    };

    /// Reads this annotation's value, which was found under `key`.
    pub fn read(&self, key: &str, value: &str, settings: &mut S) -> Option<Finding> {
        let problem = (self.set)(settings, value.trim()).err()?;
        let fix = format!("write it like {:?}, or remove it", self.example);
        Some(invalid(format!("annotation {key} is {value:?}: {problem}"), &fix))
    }
}

pub fn unknown(key: &str, meant: Option<String>) -> Finding {
    let fix =
        meant.map_or("remove it, or check its spelling".to_owned(), |meant| format!("did you mean {meant}?"));
    Finding::new(Code::AnnotationUnknown, format!("annotation {key} does not exist, and is ignored"), fix)
}

/// For a bad value, or values that do not go together.
pub fn invalid(message: impl AsRef<str>, fix: &str) -> Finding {
    Finding::new(Code::AnnotationInvalid, message, fix)
        .with("effect", "the setting is held back, and no new load balancer is made")
        .at(Severity::Error)
}

pub fn boolean(value: &str) -> Result<bool, &'static str> {
    parse_bool(value).ok_or("expected true or false")
}

/// Parses any type. `expected` is the error for a value that does not parse.
pub fn parsed<T: FromStr>(value: &str, expected: &'static str) -> Result<T, &'static str> {
    value.parse().map_err(|_| expected)
}

/// The entry of `choices` that equals `value`, ignoring letter case.
pub fn one_of(
    value: &str,
    choices: &[&'static str],
    expected: &'static str,
) -> Result<&'static str, &'static str> {
    choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value)).ok_or(expected)
}

/// Templates write an unused annotation as the empty string.
pub fn text(value: &str) -> Option<String> {
    (!value.is_empty()).then(|| value.to_owned())
}

/// Split on commas, and trimmed.
pub fn list(value: &str) -> Vec<String> {
    value.split(',').filter_map(|item| text(item.trim())).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const TABLE: Table<[bool; 2]> = Table {
        prefix: "cloud.example/",
        rows: &[
            Annotation {
                name: "internal",
                example: "true",
                effect: "",
                set: |s, v| boolean(v).map(|v| s[0] = v),
            },
            Annotation {
                name: keys::ADOPT,
                example: "true",
                effect: "",
                set: |s, v| boolean(v).map(|v| s[1] = v),
            },
        ],
    };

    fn read(key: &str, value: &str) -> ([bool; 2], String) {
        let mut settings = [false; 2];
        let Faults { findings, .. } =
            TABLE.read(&BTreeMap::from([(key.to_owned(), value.to_owned())]), &mut settings);
        (settings, findings.iter().map(|finding| format!("{}: {finding}", finding.code)).collect())
    }

    #[test]
    fn values_are_read_as_people_write_them() {
        assert_eq!(read("cloud.example/internal", " True "), ([true, false], String::new()));
        assert_eq!(read(keys::ADOPT, "yes"), ([false, true], String::new()));
        assert!(read("cloud.example/internal", "maybe").1.starts_with("AnnotationInvalid"));
    }

    #[test]
    fn a_slip_in_the_name_or_the_prefix_gets_the_right_key_and_other_keys_get_nothing() {
        for slip in ["cloud.example/intrenal", "cloud.exampel/internal", "kubemoor.dev/internal"] {
            let (settings, said) = read(slip, "true");
            assert!(
                settings == [false; 2] && said.contains("did you mean cloud.example/internal?"),
                "{said}"
            );
        }
        for foreign in ["internal", "metallb.io/internal", keys::SERVED_CLASS] {
            assert_eq!(read(foreign, "true"), ([false; 2], String::new()));
        }
    }
}
