//! Tolerant decoding of cloud answers: a malformed value or object is skipped, and does not fail the whole answer.

use std::str::FromStr;

use kubemoor_core::{Code, Finding};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// After this many, one Finding stands for all further entries that cannot be read.
const MAX_GAPS: usize = 100;

/// For `deserialize_with`: a string, number or boolean that parses as `T`; anything else is `None`.
pub fn scalar<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text.parse().ok(),
        Value::Number(number) => number.to_string().parse().ok(),
        Value::Bool(flag) => u8::from(flag).to_string().parse().ok(),
        _ => None,
    })
}

/// For `deserialize_with`: `null` reads as the default.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Like [`or_default`], but frees the list's spare capacity. For short lists of which thousands stay in memory.
pub fn tight<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let mut list: Vec<T> = or_default(deserializer)?;
    list.shrink_to_fit();
    Ok(list)
}

/// Decodes each entry of a list of `what`. One that cannot be read is a Finding in `gaps`.
pub fn each<T: DeserializeOwned>(entries: &[&RawValue], what: &str, gaps: &mut Vec<Finding>) -> Vec<T> {
    let mut decoded = Vec::with_capacity(entries.iter().filter(|entry| entry.get().starts_with('{')).count());
    decoded.extend(entries.iter().filter_map(|entry| one(entry, what, gaps)));
    decoded
}

fn one<T: DeserializeOwned>(entry: &RawValue, what: &str, gaps: &mut Vec<Finding>) -> Option<T> {
    let fix = "report this to Kubemoor's maintainers, with the cloud's version";
    match decode(entry.get().as_bytes()) {
        Ok(value) => return Some(value),
        Err(problem) if gaps.len() < MAX_GAPS => {
            let entry: Value = serde_json::from_str(entry.get()).unwrap_or_default();
            let message =
                format!("{what} {} is listed in a form that cannot be read, and is left out", entry["id"]);
            gaps.push(Finding::new(Code::InventoryIncomplete, message, fix).with("cause", problem));
        }
        Err(_) if gaps.len() == MAX_GAPS => {
            let message = format!("more than {MAX_GAPS} entries cannot be read; the others are left out too");
            gaps.push(Finding::new(Code::InventoryIncomplete, message, fix));
        }
        Err(_) => {}
    }
    None
}

/// Decodes JSON. The error names the field but quotes no value, as that could be a secret.
pub(crate) fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| {
        let located =
            serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(json));
        let path = located.err().map(|error| error.path().to_string()).unwrap_or_default();
        let text = error.to_string();
        match text.strip_prefix("missing field ").and_then(|rest| rest.split(' ').next()) {
            Some(field) => format!("field {field} is missing"),
            None if error.is_eof() => "it is cut short".to_owned(),
            None if text.starts_with("recursion limit") => "it nests deeper than 128 levels".to_owned(),
            None if error.is_syntax() => "it is not JSON".to_owned(),
            None => format!("`{path}` has an unexpected value"),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize, PartialEq)]
    struct Item {
        id: u32,
        #[serde(default, deserialize_with = "scalar")]
        size: Option<u64>,
    }

    #[test]
    fn one_odd_entry_is_a_finding_that_quotes_none_of_its_other_values() {
        let list = r#"[{"id":1,"size":"2"},{"id":"x","key":"hunter2"},{"id":3,"size":[]}]"#;
        let mut gaps = Vec::new();
        let items: Vec<Item> =
            each(&serde_json::from_str::<Vec<&RawValue>>(list).unwrap(), "server", &mut gaps);
        assert_eq!(items, [Item { id: 1, size: Some(2) }, Item { id: 3, size: None }]);
        let said = gaps[0].to_string();
        assert!(
            said.contains("server \"x\"") && said.contains("`id`") && !said.contains("hunter2"),
            "{said}"
        );
    }
}
