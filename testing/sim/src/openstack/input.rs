//! Checks a request's body against a table of attributes, and reads it afterwards.

use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::cidr;

/// The length of the databases' text columns.
const MAX_TEXT: usize = 255;

/// The attributes of an object, in groups that several calls share.
pub(super) type Schema = &'static [&'static [Attribute]];

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Text,
    Flag,
    Number(i64, i64),
    Uuid,
    Ip,
    Cidr,
    /// A network, or a lone address.
    IpOrCidr,
    /// Each choice, with the version that brought it.
    OneOf(&'static [(&'static str, u32)]),
    List(&'static Kind),
    TextMap,
    Object(Schema),
    /// Accepted as it comes.
    Any,
}

#[derive(Clone, Copy)]
pub(super) struct Attribute {
    name: &'static str,
    kind: Kind,
    is_required: bool,
    since: u32,
}

pub(super) const fn optional(name: &'static str, kind: Kind) -> Attribute {
    Attribute { name, kind, is_required: false, since: 0 }
}

pub(super) const fn required(name: &'static str, kind: Kind) -> Attribute {
    Attribute { name, kind, is_required: true, since: 0 }
}

impl Attribute {
    /// Makes it unknown below this minor version.
    pub const fn since(self, since: u32) -> Self {
        Self { since, ..self }
    }
}

/// What is wrong with a body. Each service has its own words for it.
pub(super) enum Flaw {
    Unknown(String),
    Missing(&'static str),
    Invalid { name: &'static str, value: String, expected: String },
}

/// The member `root` of a JSON body, if it is of that kind in this minor version of the API.
pub(super) fn parse(body: &[u8], root: &'static str, kind: Kind, version: u32) -> Result<Value, Flaw> {
    let mut body: Value = serde_json::from_slice(body).unwrap_or_default();
    let value = body.get_mut(root).filter(|value| !value.is_null()).ok_or(Flaw::Missing(root))?.take();
    check(root, &value, kind, version)?;
    Ok(value)
}

fn check(name: &'static str, value: &Value, kind: Kind, version: u32) -> Result<(), Flaw> {
    let text_is = |test: &dyn Fn(&str) -> bool| value.as_str().is_some_and(test);
    let (fits, expected) = match (kind, value) {
        (Kind::Any, _) => return Ok(()),
        (Kind::Object(schema), Value::Object(_)) => return check_object(value, schema, version),
        (Kind::List(kind), Value::Array(entries)) => {
            return entries.iter().try_for_each(|entry| check(name, entry, *kind, version));
        }
        (Kind::Object(_), _) => (false, "an object".into()),
        (Kind::List(_), _) => (false, "a list".into()),
        (Kind::Text, _) => {
            (text_is(&|text| text.chars().count() <= MAX_TEXT), format!("at most {MAX_TEXT} characters"))
        }
        (Kind::Flag, _) => (value.is_boolean(), "a boolean".into()),
        (Kind::Number(min, max), _) => {
            (value.as_i64().is_some_and(|n| (min..=max).contains(&n)), format!("from {min} to {max}"))
        }
        (Kind::Uuid, _) => (text_is(&is_uuid), "UUID format".into()),
        (Kind::Ip, _) => (text_is(&|text| text.parse::<IpAddr>().is_ok()), "IPv4 or IPv6 format".into()),
        (Kind::Cidr, _) => (text_is(&|text| cidr::parse(text).is_some()), "CIDR format".into()),
        (Kind::IpOrCidr, _) => {
            (text_is(&|text| cidr::parse_or_address(text).is_some()), "an address or a CIDR".into())
        }
        (Kind::OneOf(choices), _) => {
            let known = choices.iter().filter(|(_, since)| *since <= version);
            let known: Vec<_> = known.map(|(choice, _)| *choice).collect();
            (text_is(&|text| known.contains(&text)), format!("one of: {}", known.join(", ")))
        }
        (Kind::TextMap, _) => {
            (value.as_object().is_some_and(|map| map.values().all(Value::is_string)), "a map of text".into())
        }
    };
    if fits {
        return Ok(());
    }
    let value = value.as_str().map_or_else(|| value.to_string(), Into::into);
    Err(Flaw::Invalid { name, value, expected })
}

fn check_object(object: &Value, schema: Schema, version: u32) -> Result<(), Flaw> {
    let known = || schema.iter().copied().flatten().filter(|attribute| attribute.since <= version);
    let mut keys = object.as_object().into_iter().flat_map(|members| members.keys());
    if let Some(unknown) = keys.find(|key| !known().any(|attribute| attribute.name == *key)) {
        return Err(Flaw::Unknown(unknown.clone()));
    }
    known().try_for_each(|attribute| match &object[attribute.name] {
        Value::Null if attribute.is_required => Err(Flaw::Missing(attribute.name)),
        Value::Null => Ok(()),
        value => check(attribute.name, value, attribute.kind, version),
    })
}

fn is_uuid(text: &str) -> bool {
    let digits = text.replace('-', "");
    digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// Reads an object that has passed [`parse`].
pub(super) trait Input {
    /// None if the member is absent or null.
    fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T>;

    /// Empty if the member is absent or null.
    fn text(&self, key: &str) -> &str;

    /// Empty if the member is absent or null.
    fn entries(&self, key: &str) -> &[Value];

    /// An absent member leaves `field` alone, and null resets it to `default`.
    fn assign_or<T: DeserializeOwned>(&self, key: &str, field: &mut T, default: T);

    fn assign<T: DeserializeOwned + Default>(&self, key: &str, field: &mut T) {
        self.assign_or(key, field, T::default());
    }
}

impl Input for Value {
    fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(self.get(key)?).ok()
    }

    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn entries(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn assign_or<T: DeserializeOwned>(&self, key: &str, field: &mut T, default: T) {
        if self.get(key).is_some() {
            *field = self.read(key).unwrap_or(default);
        }
    }
}
