//! The rules for labels.

use std::collections::BTreeMap;

use super::error::Error;
use super::input::{Input, is_domain, is_word};

/// The member `labels`, if it was sent.
pub(super) fn read(input: &Input) -> Result<Option<BTreeMap<String, String>>, Error> {
    let labels: Option<BTreeMap<String, String>> = input.get("labels")?;
    for (key, value) in labels.iter().flatten() {
        input.ensure(is_key(key), "labels", &format!("'{key}' is not a valid label key"))?;
        let is_value = value.is_empty() || is_word(value, "-_.");
        input.ensure(is_value, "labels", &format!("the value of '{key}' is not a valid label value"))?;
    }
    Ok(labels)
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix != "hetzner.cloud" && is_domain(prefix) && is_word(name, "-_."),
        None => is_word(key, "-_."),
    }
}
