//! Selects instances by what the cloud says of them. Node objects are not used, as a kubelet can claim anything.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::spec::is_default;
use crate::cloud::Instance;
use crate::glob;

/// Every field that is given must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct GroupSelector {
    #[serde(skip_serializing_if = "is_default")]
    pub kops: Option<KopsSelector>,
    /// The instance must have all of these labels.
    #[serde(skip_serializing_if = "is_default")]
    pub cloud_labels: BTreeMap<String, String>,
    /// The instance must have all of these tags. Letter case is ignored.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub placement_group: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<String>,
    /// The instance must match one entry, as with the lists below. In names, `*` and `?` are wildcards, and letter case
    /// is ignored.
    #[serde(skip_serializing_if = "is_default")]
    pub names: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub instance_types: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub regions: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub zones: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KopsSelector {
    pub cluster: String,
    pub instance_group: String,
}

impl GroupSelector {
    /// If the answer depends on a fact that could not be read, returns the name of that fact as the error.
    pub fn selects(&self, instance: &Instance) -> Result<bool, &'static str> {
        let traits = &instance.traits;
        let is_one_of = |values: &[String], fact: Option<&str>| {
            values.is_empty() || fact.is_some_and(|fact| values.iter().any(|value| value == fact))
        };
        let is_same = |wanted: &Option<String>, fact: &Option<String>| wanted.is_none() || wanted == fact;
        let has_tag = |wanted: &String| traits.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted));
        let is_named =
            |pattern: &String| glob::matches(&pattern.to_lowercase(), &instance.name.to_lowercase());
        let is_in_kops_group = |wanted: &KopsSelector| {
            let server = traits.kops.as_ref();
            server.is_some_and(|server| {
                server.cluster == wanted.cluster && server.group == wanted.instance_group
            })
        };

        // A missing type always means that it could not be read. A missing zone may not, as some clouds have no zones.
        let is_type_unread = instance.instance_type.is_none() && !self.instance_types.is_empty();
        let is_zone_unread = instance.zone.is_none() && instance.labels_partial && !self.zones.is_empty();
        let holds = self.kops.iter().all(is_in_kops_group)
            && self.cloud_labels.iter().all(|(key, value)| traits.label(key) == Some(value))
            && self.tags.iter().all(has_tag)
            && is_same(&self.placement_group, &traits.placement_group)
            && is_same(&self.pool, &traits.pool)
            && (self.names.is_empty() || self.names.iter().any(is_named))
            && is_one_of(&self.regions, instance.region.as_deref())
            && (is_type_unread || is_one_of(&self.instance_types, instance.instance_type.as_deref()))
            && (is_zone_unread || is_one_of(&self.zones, instance.zone.as_deref()));
        match holds {
            true if is_type_unread => Err("instance type"),
            true if is_zone_unread => Err("zone"),
            holds => Ok(holds),
        }
    }
}
