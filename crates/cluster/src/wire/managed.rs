//! Who has written which fields of an object.

use jiff::Timestamp;
use kubemoor_core::cluster::Rival;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::protobuf::messages::{ManagedFieldsEntry, text};

/// The end of the name of each Go program's binary.
const PROGRAM: &str = "cloud-controller-manager";

#[derive(Default)]
pub(super) struct ManagedFields(Vec<WireManagedFields>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireManagedFields {
    manager: String,
    time: Option<Timestamp>,
    /// Raw JSON, left unparsed because it is seldom needed.
    #[serde(rename = "fieldsV1", deserialize_with = "unparsed")]
    fields: Vec<u8>,
}

fn unparsed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    Ok(<&RawValue>::deserialize(deserializer)?.get().into())
}

/// Entries that cannot be read, as in an edited dump, count as none.
impl<'de> Deserialize<'de> for ManagedFields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(serde_json::from_str(Box::<RawValue>::deserialize(deserializer)?.get()).unwrap_or_default()))
    }
}

impl From<Vec<ManagedFieldsEntry>> for ManagedFields {
    fn from(entries: Vec<ManagedFieldsEntry>) -> Self {
        let entry = |entry: ManagedFieldsEntry| WireManagedFields {
            manager: text(&entry.manager),
            time: entry.time.timestamp(),
            fields: entry.fields_v1.value.into(),
        };
        Self(entries.into_iter().map(entry).collect())
    }
}

impl WireManagedFields {
    fn has(&self, field: &str) -> bool {
        str::from_utf8(&self.fields).is_ok_and(|owned| owned.contains(field))
    }
}

impl ManagedFields {
    pub fn by_manager(&self) -> impl Iterator<Item = (&str, Value)> {
        self.0
            .iter()
            .map(|entry| (&*entry.manager, serde_json::from_slice(&entry.fields).unwrap_or_default()))
    }

    /// The managers that have a field with this name, at any depth.
    pub fn managers_of(&self, field: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |entry| entry.has(field)).map(|entry| &*entry.manager)
    }

    /// The latest entry in which a cloud controller manager has one of `fields`.
    pub fn latest_rival(self, fields: &[&str]) -> Option<Rival> {
        let has_field = |entry: &WireManagedFields| fields.iter().any(|field| entry.has(field));
        let rivals = self.0.into_iter().filter(|entry| entry.manager.contains(PROGRAM) && has_field(entry));
        let rivals = rivals.filter_map(|entry| Some(Rival { manager: entry.manager, at: entry.time? }));
        rivals.max_by_key(|rival| rival.at)
    }
}
