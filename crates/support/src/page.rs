//! One page of a cloud's list, taken apart in a single pass.

use std::collections::HashMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A JSON object, with its arrays cut into entries that are not yet decoded.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Page<'a>(#[serde(borrow)] HashMap<&'a str, PageMember<'a>>);

enum PageMember<'a> {
    List(Vec<&'a RawValue>),
    Object(HashMap<String, &'a RawValue>),
    Null,
    Scalar,
}

impl<'a> Page<'a> {
    pub fn take_list(&mut self, key: &str) -> Option<Vec<&'a RawValue>> {
        let PageMember::List(entries) = self.0.remove(key)? else { return None };
        Some(entries)
    }

    /// The list under `key`. It is empty if the key is missing or `null`, and `None` if it cannot be decoded.
    pub fn optional_list<T: DeserializeOwned>(&self, key: &str) -> Option<Vec<T>> {
        match self.0.get(key) {
            None | Some(PageMember::Null) => Some(Vec::new()),
            Some(PageMember::List(entries)) => {
                entries.iter().map(|&entry| T::deserialize(entry).ok()).collect()
            }
            Some(PageMember::Object(_) | PageMember::Scalar) => None,
        }
    }

    /// A member of one of the page's objects.
    pub fn nested<T: DeserializeOwned>(&self, outer: &str, inner: &str) -> Option<T> {
        let PageMember::Object(members) = self.0.get(outer)? else { return None };
        T::deserialize(*members.get(inner)?).ok()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for PageMember<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyMember)
    }
}

struct AnyMember;

macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E: Error>(self, _: $kind) -> Result<Self::Value, E> {
            Ok(PageMember::Scalar)
        }
    )*};
}

impl<'de> Visitor<'de> for AnyMember {
    type Value = PageMember<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(SeqAccessDeserializer::new(entries)).map(PageMember::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, members: A) -> Result<Self::Value, A::Error> {
        Deserialize::deserialize(MapAccessDeserializer::new(members)).map(PageMember::Object)
    }

    fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
        Ok(PageMember::Null)
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_member_is_found_only_as_what_it_is() {
        let json = r#"{"list": [1, {"a": []}], "numbers": [2], "meta": {"next": 3}, "none": null, "text": "\n", "n": -1.5}"#;
        let mut page: Page<'_> = serde_json::from_str(json).unwrap();
        let lists =
            ["numbers", "none", "missing", "list", "meta", "text"].map(|key| page.optional_list::<u8>(key));
        assert_eq!(lists, [Some(vec![2]), Some(vec![]), Some(vec![]), None, None, None]);
        assert_eq!(
            [page.nested("meta", "next"), page.nested("meta", "n"), page.nested("n", "n")],
            [Some(3), None, None]
        );
        assert!(["meta", "none", "missing"].into_iter().all(|key| page.take_list(key).is_none()));
        let entries: Vec<_> = page.take_list("list").unwrap().into_iter().map(RawValue::get).collect();
        assert_eq!(entries, ["1", r#"{"a": []}"#]);
    }
}
