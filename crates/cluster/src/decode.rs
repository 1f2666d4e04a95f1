//! Decodes JSON so that one *odd* object, which does not fit the model, does not fail the whole list.
//!
//! The API server accepts more than the model can hold, such as any 32-bit `nodePort` on an ExternalName Service, or
//! the last day of the year 9999. An object that fails is therefore decoded again, slowly and on its own.

use std::collections::BTreeMap;

use kubemoor_core::cluster::OddObject;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

use crate::ApiError;
use crate::error::Failure;

/// The fields that an object can do without. Dropping any other could change its meaning: a Service without its
/// source ranges would be open to everyone.
const DISPENSABLE: [&str; 8] = [
    "creationTimestamp",
    "renewTime",
    "leaseDurationSeconds",
    "nodePort",
    "healthCheckNodePort",
    "replicas",
    "readyReplicas",
    "numberReady",
];

pub enum Decoded<T> {
    Whole(T),
    /// It was read without a dispensable field.
    Partial(T, Box<OddObject>),
    /// The object could not be decoded. The string is its resource version.
    LeftOut(Box<OddObject>, String),
}

pub struct ListPage<T> {
    pub items: Vec<Decoded<T>>,
    pub version: String,
    /// The token for the next page.
    pub next: Option<String>,
}

#[derive(Deserialize)]
struct DecodedList<T> {
    items: Option<Vec<T>>,
    metadata: HeaderMeta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    kind: Option<String>,
    metadata: HeaderMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HeaderMeta {
    namespace: Option<String>,
    name: Option<String>,
    resource_version: Option<String>,
    #[serde(rename = "continue")]
    next: Option<String>,
}

impl<T> Decoded<T> {
    /// Returns the value, if there is one. An object that was not decoded in full is added to `odd`.
    pub fn sort(self, odd: &mut Vec<OddObject>) -> Option<T> {
        let (value, object) = match self {
            Self::Whole(value) => return Some(value),
            Self::Partial(value, object) => (Some(value), object),
            Self::LeftOut(object, _) => (None, object),
        };
        odd.push(*object);
        value
    }
}

/// `kind` is what to call an object that does not name its own.
pub fn object<T: DeserializeOwned>(kind: &str, json: &str) -> Decoded<T> {
    if let Ok(value) = serde_json::from_str(json) {
        return Decoded::Whole(value);
    }
    let mut rereading = Rereading::of(json);
    let value = loop {
        match serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&rereading.text())) {
            Ok(value) => break rereading.object.is_object().then_some(value),
            Err(error) if rereading.drop_field(error.path()) => {}
            Err(_) => break None,
        }
    };
    let Header { kind: own_kind, metadata } = serde_json::from_str(json).unwrap_or_default();
    let odd = |field, is_left_out| OddObject {
        kind: own_kind.unwrap_or_else(|| kind.to_owned()),
        namespace: metadata.namespace.unwrap_or_default(),
        name: metadata.name.unwrap_or_default(),
        field,
        is_left_out,
    };
    match (value, rereading.fault) {
        (Some(value), None) => Decoded::Whole(value),
        (Some(value), Some(field)) => Decoded::Partial(value, odd(field, false).into()),
        (None, field) => Decoded::LeftOut(
            odd(field.unwrap_or_default(), true).into(),
            metadata.resource_version.unwrap_or_default(),
        ),
    }
}

/// The answer to a request about one object.
pub(crate) fn answer<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    match object("the answer", &String::from_utf8_lossy(body)) {
        Decoded::Whole(value) | Decoded::Partial(value, _) => Ok(value),
        Decoded::LeftOut(odd, _) => Err(ApiError::Unavailable(odd.finding().message)),
    }
}

/// The server copies `managedFields` into its answer unchecked, so bytes that are not UTF-8 are replaced.
pub fn page<T: DeserializeOwned>(kind: &str, body: &[u8]) -> Result<ListPage<T>, Failure> {
    let json = String::from_utf8_lossy(body);
    let (items, metadata) = match serde_json::from_str::<DecodedList<T>>(&json) {
        Ok(DecodedList { items, metadata }) => {
            (items.into_iter().flatten().map(Decoded::Whole).collect(), metadata)
        }
        Err(_) => {
            let DecodedList::<&RawValue> { items, metadata } = serde_json::from_str(&json)
                .map_err(|_| Failure::NoAnswer("the API server's answer is no list".to_owned()))?;
            (items.into_iter().flatten().map(|item| object(kind, item.get())).collect(), metadata)
        }
    };
    let next = metadata.next.filter(|token| !token.is_empty());
    Ok(ListPage { items, version: metadata.resource_version.unwrap_or_default(), next })
}

/// An object that failed to decode and is being tried again. Its nulls are removed, because Kubernetes treats null as
/// an absent field.
struct Rereading {
    object: Value,
    /// The path of the latest field that failed.
    fault: Option<String>,
}

impl Rereading {
    fn of(json: &str) -> Self {
        let mut object = tree(json).unwrap_or_default();
        drop_nulls(&mut object);
        Self { object, fault: None }
    }

    fn text(&self) -> String {
        self.object.to_string()
    }

    /// Drops the field if it is dispensable, and returns whether it did. It is dropped from every item of the lists on
    /// its path, so that ten thousand bad ports cost only one more decode.
    fn drop_field(&mut self, path: &serde_path_to_error::Path) -> bool {
        self.fault = Some(path.to_string());
        let path: Vec<_> = path.iter().collect();
        matches!(path.last(), Some(Segment::Map { key }) if DISPENSABLE.contains(&&**key))
            && remove(&mut self.object, &path)
    }
}

/// Parses an object, if need be without its `managedFields`, which may nest deeper than a `Value` can.
pub fn tree(json: &str) -> Option<Value> {
    type Members<'a> = BTreeMap<String, &'a RawValue>;
    serde_json::from_str(json).ok().or_else(|| {
        let mut members: Members<'_> = serde_json::from_str(json).ok()?;
        let mut metadata: Members<'_> = serde_json::from_str(members.get("metadata")?.get()).ok()?;
        metadata.remove("managedFields");
        let metadata = serde_json::value::to_raw_value(&metadata).ok()?;
        members.insert("metadata".to_owned(), &metadata);
        serde_json::from_str(&serde_json::to_string(&members).ok()?).ok()
    })
}

fn remove(value: &mut Value, path: &[&Segment]) -> bool {
    match (value, path) {
        (Value::Object(members), [Segment::Map { key }]) => members.remove(key).is_some(),
        (Value::Object(members), [Segment::Map { key }, rest @ ..]) => {
            members.get_mut(key).is_some_and(|member| remove(member, rest))
        }
        (Value::Array(items), [Segment::Seq { .. }, rest @ ..]) => {
            items.iter_mut().map(|item| usize::from(remove(item, rest))).sum::<usize>() > 0
        }
        _ => false,
    }
}

pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
