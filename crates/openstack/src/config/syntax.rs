//! The syntax of the values that `cloud.conf` and the annotations share.

use kubemoor_core::cluster::{Operator, Requirement};
use kubemoor_core::{Uuid, glob, label};
use kubemoor_support::annotations::{list, one_of};
use regex::{Regex, RegexBuilder};

const MAX_COMPILED_BYTES: usize = 4 << 20;

/// A glob, or after `~` a regular expression. A leading `!` negates either.
#[derive(Clone, Debug)]
pub struct NamePattern {
    is_negated: bool,
    form: ValueForm,
}

#[derive(Clone, Debug)]
enum ValueForm {
    Glob(String),
    Regex(Regex),
}

/// Any of the tags; after `&`, all of them. After `!`, not all; after `!&`, none.
#[derive(Clone, Debug)]
pub struct TagFilter {
    is_negated: bool,
    is_strict: bool,
    tags: Vec<String>,
}

fn strip(text: &str, sign: char) -> (bool, &str) {
    text.strip_prefix(sign).map_or((false, text), |rest| (true, rest))
}

/// Not Kubernetes' syntax: `k=v,k2`, where a key with no value only has to exist.
pub fn node_selector(text: &str) -> Result<Vec<Requirement>, &'static str> {
    let requirement = |term: &String| {
        let (key, value) = term.split_once('=').unwrap_or((term, ""));
        let (key, value) = (key.trim(), value.trim());
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        if key.is_empty() || !key.chars().chain(value.chars()).all(is_plain) {
            return Err("expected key=value or key, joined by commas");
        }
        let (operator, values) = if value.is_empty() {
            (Operator::Exists, Vec::new())
        } else {
            (Operator::In, vec![value.to_owned()])
        };
        Ok(Requirement { key: key.to_owned(), operator, values })
    };
    list(text).iter().map(requirement).collect()
}

impl NamePattern {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (is_negated, rest) = strip(text, '!');
        let form = match strip(rest, '~') {
            (false, pattern) => ValueForm::Glob(pattern.to_owned()),
            (true, pattern) => {
                let built =
                    RegexBuilder::new(&format!("^(?:{pattern})$")).size_limit(MAX_COMPILED_BYTES).build();
                ValueForm::Regex(built.map_err(|error| match error {
                    regex::Error::CompiledTooBig(_) => {
                        "expected a regular expression that compiles to at most 4 MiB"
                    }
                    _ => "expected a regular expression after ~",
                })?)
            }
        };
        Ok(Self { is_negated, form })
    }

    pub fn matches(&self, name: &str) -> bool {
        self.is_negated
            != match &self.form {
                ValueForm::Glob(pattern) => glob::matches(pattern, name),
                ValueForm::Regex(pattern) => pattern.is_match(name),
            }
    }
}

impl TagFilter {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (is_negated, rest) = strip(text, '!');
        let (is_strict, rest) = strip(rest, '&');
        let tags = list(rest);
        if tags.is_empty() {
            Err("expected tags, joined by commas")
        } else {
            Ok(Self { is_negated, is_strict, tags })
        }
    }

    pub fn matches(&self, own: &[String]) -> bool {
        let mut present = self.tags.iter().map(|tag| own.contains(tag));
        let holds =
            if self.is_negated == self.is_strict { present.any(|is| is) } else { present.all(|is| is) };
        holds != self.is_negated
    }
}

pub fn id(text: &str) -> Result<String, &'static str> {
    Uuid::parse(text).map(|uuid| uuid.to_string()).ok_or("expected a UUID")
}

pub fn method(text: &str) -> Result<&'static str, &'static str> {
    let methods = ["ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT"];
    one_of(text, &methods, "expected ROUND_ROBIN, LEAST_CONNECTIONS, SOURCE_IP or SOURCE_IP_PORT")
}

/// Decimal, or hexadecimal after `0x`; and small enough for Octavia's database.
pub fn count(text: &str) -> Result<u32, &'static str> {
    let (digits, radix) = text.strip_prefix("0x").map_or((text, 10), |digits| (digits, 16));
    let number = i32::from_str_radix(digits, radix).ok();
    number.and_then(|number| u32::try_from(number).ok()).ok_or("expected a whole number, with no unit")
}

pub fn retries(text: &str) -> Result<u32, &'static str> {
    count(text).ok().filter(|count| (1..=10).contains(count)).ok_or("expected a number from 1 to 10")
}

pub fn host_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim_end_matches('.').to_ascii_lowercase();
    let is_name = label::is_dns_subdomain(&name) && name.parse::<std::net::IpAddr>().is_err();
    is_name.then_some(name).ok_or("expected a DNS name")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_pattern_covers_the_whole_name() {
        let cases = [
            ("ext-*", true),
            ("ext", false),
            ("!ext-?", false),
            ("~ext-[0-9]", true),
            ("~x|ext", false),
            ("!~a.*", true),
        ];
        for (pattern, expected) in cases {
            assert_eq!(NamePattern::parse(pattern).unwrap().matches("ext-1"), expected, "{pattern}");
        }
        assert!(NamePattern::parse("~(").is_err());
    }

    #[test]
    fn tag_filters_mean_what_neutrons_do() {
        let subnets = [vec![], vec!["a".to_owned()], vec!["a".to_owned(), "b".to_owned()]];
        for (filter, expected) in [
            ("a,b", [false, true, true]),
            ("&a,b", [false, false, true]),
            ("!a,b", [true, true, false]),
            ("!&a, b", [true, false, false]),
        ] {
            assert_eq!(
                subnets.each_ref().map(|tags| TagFilter::parse(filter).unwrap().matches(tags)),
                expected
            );
        }
    }

    #[test]
    fn kubernetes_selector_syntax_is_refused_and_not_misread() {
        let holds = |one: &Requirement| one.holds((one.key == "env").then_some("prod"));
        for (text, expected) in
            [("", true), ("env", true), (" env = prod ,", true), ("env=dev", false), ("env,gpu", false)]
        {
            assert_eq!(node_selector(text).unwrap().iter().all(holds), expected, "{text}");
        }
        for text in ["env!=dev", "env==prod", "!env", "env in (a)", "=a"] {
            assert!(node_selector(text).is_err(), "{text}");
        }
    }
}
