use jiff::Timestamp;
use kubemoor_core::cluster::Rival;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The end of the name of each Go program's binary.
const PROGRAM: &str = "cloud-controller-manager";

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(default)]
    manager: String,
    time: Option<Timestamp>,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

/// The latest entry of `managedFields` in which a cloud controller manager has one of `fields`.
pub(super) fn latest(managed_fields: Option<&RawValue>, fields: &[&str]) -> Option<Rival> {
    let text = managed_fields.map(RawValue::get).filter(|text| text.contains(PROGRAM))?;
    let has_field = |entry: &Entry<'_>| {
        entry.fields.is_some_and(|owned| fields.iter().any(|field| owned.get().contains(field)))
    };
    let entries = serde_json::from_str::<Vec<Entry<'_>>>(text).ok()?.into_iter();
    let rivals = entries.filter(|entry| entry.manager.contains(PROGRAM) && has_field(entry));
    let rivals = rivals.filter_map(|entry| Some(Rival { manager: entry.manager, at: entry.time? }));
    rivals.max_by_key(|rival| rival.at)
}
