//! Reading a request's body, with errors that name the field.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::error::Error;

/// A body is an object; an empty one stands for `{}`.
pub(super) fn parse(body: &[u8]) -> Result<Value, Error> {
    if body.is_empty() {
        return Ok(json!({}));
    }
    serde_json::from_slice(body).ok().filter(Value::is_object).ok_or_else(|| Error::typical(400))
}

/// An object in a body. A null member counts as absent, and unknown members are ignored.
pub(super) struct Input<'b> {
    object: &'b Value,
    /// The way here, such as `services[0].`.
    prefix: String,
}

impl<'b> Input<'b> {
    pub fn new(object: &'b Value) -> Self {
        Self { object, prefix: String::new() }
    }

    pub fn invalid(&self, key: &str, problem: &str) -> Error {
        Error::invalid_input(&format!("{}{key}", self.prefix), problem)
    }

    pub fn missing(&self, key: &str) -> Error {
        self.invalid(key, "Missing data for required field.")
    }

    pub fn ensure(&self, holds: bool, key: &str, problem: &str) -> Result<(), Error> {
        if holds { Ok(()) } else { Err(self.invalid(key, problem)) }
    }

    /// Whether the member is there, even as null.
    pub fn mentions(&self, key: &str) -> bool {
        self.object.get(key).is_some()
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let read = |value| T::deserialize(value).map_err(|_| self.invalid(key, "Not a valid value."));
        self.member(key).map(read).transpose()
    }

    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, Error> {
        self.get(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn within<T>(&self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>, Error>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        let problem = format!("Must be between {} and {}.", range.start(), range.end());
        let number = self.get(key).map_err(|_| self.invalid(key, &problem))?;
        self.ensure(number.as_ref().is_none_or(|number| range.contains(number)), key, &problem)?;
        Ok(number)
    }

    pub fn one_of(&self, key: &str, choices: &[&str]) -> Result<Option<String>, Error> {
        self.text(key, |text| choices.contains(&text), &format!("Must be one of: {}.", choices.join(", ")))
    }

    pub fn text(
        &self,
        key: &str,
        is_valid: impl Fn(&str) -> bool,
        problem: &str,
    ) -> Result<Option<String>, Error> {
        let text: Option<String> = self.get(key)?;
        self.ensure(text.as_deref().is_none_or(is_valid), key, problem)?;
        Ok(text)
    }

    /// A resource's `name`.
    pub fn name(&self) -> Result<Option<String>, Error> {
        let is_valid = |name: &str| (1..=128).contains(&name.chars().count()) && name.trim() == name;
        self.text("name", is_valid, "Must have 1 to 128 characters, and no space at either end.")
    }

    /// A reference by name or by ID, which may be a number or a string.
    pub fn id_or_name(&self, key: &str) -> Result<Option<String>, Error> {
        self.get(key).or_else(|_| Ok(self.get::<u64>(key)?.map(|id| id.to_string())))
    }

    pub fn object(&self, key: &str) -> Result<Option<Self>, Error> {
        self.member(key).map(|value| self.nested(key, value)).transpose()
    }

    pub fn require_object(&self, key: &str) -> Result<Self, Error> {
        self.object(key)?.ok_or_else(|| self.missing(key))
    }

    pub fn objects(&self, key: &str) -> Result<Vec<Self>, Error> {
        let Some(value) = self.member(key) else { return Ok(Vec::new()) };
        let entries = value.as_array().ok_or_else(|| self.invalid(key, "Not a valid list."))?;
        entries
            .iter()
            .enumerate()
            .map(|(index, entry)| self.nested(&format!("{key}[{index}]"), entry))
            .collect()
    }

    fn member(&self, key: &str) -> Option<&'b Value> {
        self.object.get(key).filter(|value| !value.is_null())
    }

    fn nested(&self, key: &str, object: &'b Value) -> Result<Self, Error> {
        self.ensure(object.is_object(), key, "Not a valid object.")?;
        Ok(Self { object, prefix: format!("{}{key}.", self.prefix) })
    }
}

/// Overwrites `field` if a value was sent.
pub(super) fn set_if_sent<T>(field: &mut T, sent: Option<T>) {
    if let Some(value) = sent {
        *field = value;
    }
}

/// Whether `name` is a domain name of letters, digits and hyphens.
pub(super) fn is_domain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(|part| is_word(part, "-"))
}

/// Whether `text` has 1 to 63 letters and digits, with `inner` characters only between them.
pub(super) fn is_word(text: &str, inner: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|character| is_plain(character) || inner.contains(character))
}
