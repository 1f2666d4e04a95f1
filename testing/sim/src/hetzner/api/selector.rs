//! Label selectors.

use std::collections::BTreeMap;

/// Terms that must all hold.
pub(super) struct Selector<'s>(Vec<Term<'s>>);

struct Term<'s> {
    key: &'s str,
    /// The label must have one of these values; with none given, it only has to exist.
    values: Option<Vec<&'s str>>,
    negated: bool,
}

impl<'s> Selector<'s> {
    pub fn parse(text: &'s str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self(Vec::new()));
        }
        let mut in_set = false;
        let ends_term = |character| {
            in_set = (in_set || character == '(') && character != ')';
            character == ',' && !in_set
        };
        text.split(ends_term).map(|term| Term::parse(term.trim())).collect::<Option<_>>().map(Self)
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|term| {
            let is_wanted =
                |value: &String| term.values.as_ref().is_none_or(|values| values.contains(&value.as_str()));
            labels.get(term.key).is_some_and(is_wanted) != term.negated
        })
    }
}

impl<'s> Term<'s> {
    fn parse(text: &'s str) -> Option<Self> {
        let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
            let (key, operator) = head.trim().rsplit_once(' ')?;
            let negated = match operator {
                "in" => false,
                "notin" => true,
                _ => return None,
            };
            (key, Some(set.strip_suffix(')')?.split(',').map(str::trim).collect()), negated)
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, Some(vec![value.trim()]), true)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, Some(vec![value.trim()]), false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
        };
        let key = key.trim();
        let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        is_key.then_some(Self { key, values, negated })
    }
}
