//! YAML configuration as a tree that knows its lines.
//!
//! Scalars keep their text, so a password of `007` or `true` stays what it is, and no error quotes one.

mod parse;

use std::path::Path;
use std::rc::Rc;

use secrecy::SecretString;

use super::{Place, Sources, parse_bool};

/// A value, at the line of its key.
#[derive(Clone)]
pub struct Yaml {
    pub place: Place,
    value: Rc<Value>,
    /// A `#` with no space after it follows the value. That suggests an unquoted value was cut short at ` #`.
    may_be_cut: bool,
}

enum Value {
    Null,
    Text(String),
    List(Vec<Yaml>),
    Map(Vec<(String, Yaml)>),
}

impl Yaml {
    /// Reads the first document of a file.
    pub fn read(sources: &mut Sources, path: &Path, named_at: &Place) -> Option<Self> {
        let text = sources.read(path, named_at)?;
        parse::document(&text, &Place::file(path), sources)
    }

    /// Every document in `text`, which is from `file`.
    pub fn parse_all(sources: &mut Sources, text: &str, file: &Place) -> Option<Vec<Self>> {
        parse::documents(text, file, sources)
    }

    /// The value at a path of keys.
    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |value, key| value.get(key)).filter(|value| !value.is_null())
    }

    pub fn is_null(&self) -> bool {
        matches!(*self.value, Value::Null)
    }

    pub fn as_text(&self) -> Option<&str> {
        match &*self.value {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Self]> {
        match &*self.value {
            Value::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        match &*self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The value of a key, in any letter case. The last of a repeated key counts.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().rev().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
    }

    /// Reports an error unless this is a mapping or empty.
    pub fn expect_map(&self, sources: &mut Sources, what: &str) -> Option<&Self> {
        let is_map = matches!(*self.value, Value::Map(_) | Value::Null);
        if !is_map {
            let fix = "write `key: value` lines, with a space after each colon, and check the indentation";
            sources.error(&self.place, format!("{what} is not a mapping"), fix);
        }
        is_map.then_some(self)
    }

    /// Warns of each key that is not `known`.
    pub fn check_keys(&self, sources: &mut Sources, known: &[&str]) {
        for (key, value) in self.entries() {
            if !known.iter().any(|known| known.eq_ignore_ascii_case(key)) {
                sources.warn_unknown(&value.place, "key", key, known.iter().copied());
            }
        }
    }

    /// The trimmed text of a key. Empty counts as unset.
    pub fn text(&self, sources: &mut Sources, key: &str) -> Option<(&str, &Place)> {
        let (text, place) = self.verbatim(sources, key)?;
        Some((text.trim(), place)).filter(|(text, _)| !text.is_empty())
    }

    fn verbatim(&self, sources: &mut Sources, key: &str) -> Option<(&str, &Place)> {
        let value = self.get(key).filter(|value| !value.is_null())?;
        if value.as_text().is_none() {
            sources.error(&value.place, format!("{key} is not a single value"), "put the value in quotes");
        }
        Some((value.as_text()?, &value.place))
    }

    /// The text of a key that holds a credential, spaces and all.
    pub fn secret(&self, sources: &mut Sources, key: &str) -> Option<SecretString> {
        if let Some(value) = self.get(key).filter(|value| value.may_be_cut) {
            let message = format!("{key} is cut short where a # begins a comment");
            sources.warn(&value.place, message, "if the # belongs to the value, put the value in quotes");
        }
        let (text, _) = self.verbatim(sources, key)?;
        Some(text.trim_end_matches('\n')).filter(|text| !text.is_empty()).map(SecretString::from)
    }

    pub fn flag(&self, sources: &mut Sources, key: &str) -> Option<bool> {
        let (text, place) = self.text(sources, key)?;
        let flag = parse_bool(text);
        if flag.is_none() {
            sources.error(place, format!("{key} is not a boolean"), "write true or false");
        }
        flag
    }
}
