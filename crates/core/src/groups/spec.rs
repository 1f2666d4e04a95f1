//! A NodeGroup's `spec`. This is a stored format: add fields; never change one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GroupSelector, GroupStatus};
use crate::cloud::{AccountId, Instance};
use crate::cluster::Field;
use crate::servers::{Ledger, ServersSpec};
use crate::{keys, label};

/// The limits in the CRD's schema. They are low because each entry is copied to every member Node and into its marks.
pub mod limits {
    pub const LABELS: usize = 128;
    pub const TAINTS: usize = 32;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeGroup {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub deleting: bool,
    /// The annotation [`keys::GROUP_UID`].
    pub stamp: Option<String>,
    /// An error says why the spec cannot be used, although the CRD's schema accepted it.
    pub spec: Result<NodeGroupSpec, String>,
    pub status: Option<GroupStatus>,
    /// An error says why `status.servers` cannot be read.
    pub ledger: Result<Option<Ledger>, String>,
}

impl NodeGroup {
    /// A group that the API server has not stored.
    pub fn new(name: &str, spec: Result<NodeGroupSpec, String>) -> Self {
        let (uid, resource_version) = Default::default();
        Self {
            name: name.to_owned(),
            uid,
            resource_version,
            generation: 1,
            deleting: false,
            stamp: None,
            spec,
            status: None,
            ledger: Ok(None),
        }
    }

    pub fn servers(&self) -> Option<&ServersSpec> {
        self.spec.as_ref().ok()?.servers.as_deref()
    }

    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_ref().ok()?.as_ref()
    }

    pub fn has_made(&self, account: &AccountId, instance: &Instance) -> bool {
        self.ledger().is_some_and(|ledger| ledger.holds(&self.uid, account, instance))
    }

    /// `stored` is the ledger's size, which counts while the spec has no `replicas`.
    pub(crate) fn size(&self, servers: &ServersSpec, stored: u32) -> u32 {
        let replicas = self.spec.as_ref().ok().and_then(|spec| spec.replicas);
        replicas.unwrap_or(stored).max(servers.min).min(servers.max)
    }
}

/// Unknown fields are refused: ignoring one from a later release could select too much.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct NodeGroupSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub selector: GroupSelector,
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub replace_kops_labels: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<GroupTaint>,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_eviction: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub servers: Option<Box<ServersSpec>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupTaint {
    pub key: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    pub effect: String,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl NodeGroupSpec {
    pub fn has_selector(&self) -> bool {
        !is_default(&self.selector)
    }

    /// Everything that the group gives to a member.
    pub fn fields(&self) -> impl Iterator<Item = (Field, &str)> {
        let labels = self.labels.iter().map(|(key, value)| (Field::Label(key.clone()), &**value));
        let annotations =
            self.annotations.iter().map(|(key, value)| (Field::Annotation(key.clone()), &**value));
        labels.chain(annotations).chain(self.taints.iter().map(|taint| (taint.field(), &*taint.value)))
    }

    /// Repeats the schema's checks, because one bad key would make the API server refuse the whole write to a Node.
    pub fn checked(self) -> Result<Self, String> {
        if !self.has_selector() && self.servers.is_none() {
            return Err("its selector is empty".to_owned());
        }
        let problem =
            self.fields().find_map(|(field, value)| Some(format!("{field} {}", field.problem(value)?)));
        problem.map_or(Ok(self), Err)
    }
}

impl GroupTaint {
    pub fn field(&self) -> Field {
        Field::Taint { key: self.key.clone(), effect: self.effect.clone() }
    }
}

impl Field {
    /// Why a group may not give this field this value, as the rest of a sentence.
    pub fn problem(&self, value: &str) -> Option<&'static str> {
        match self {
            _ if !label::is_valid_key(self.key()) => Some("has a key that is not valid"),
            Self::Annotation(key) => {
                [keys::MANAGED, keys::ACCOUNT].contains(&&**key).then_some("is Kubemoor's own record")
            }
            _ if !label::is_valid_value(value) => Some("has a value that is not valid"),
            Self::Label(_) => None,
            Self::Taint { key, .. }
                if [keys::UNINITIALIZED_TAINT, keys::SHUTDOWN_TAINT].contains(&&**key) =>
            {
                Some("is the cloud controller's own")
            }
            Self::Taint { effect, .. } => (!["NoSchedule", "PreferNoSchedule", "NoExecute"]
                .contains(&&**effect))
            .then_some("has an effect other than NoSchedule, PreferNoSchedule and NoExecute"),
        }
    }
}
