//! Decodes each object by its kind, into the snapshot.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use kubemoor_core::snapshot::{Listed, Snapshot};
use kubemoor_core::{JsonSize, abridged};
use serde::Deserialize;
use serde_json::Value;

use super::text::{MAX_OBJECT_BYTES, too_large};
use crate::wire::{
    Wire, WireAttachment, WireBinding, WireCapacity, WireClaim, WireClass, WireClusterBinding,
    WireClusterRole, WireCsiNode, WireDaemonSet, WireDeployment, WireGroup, WireLease, WireNode, WirePod,
    WireRole, WireService, WireWholeVolume,
};

const MAX_OBJECTS: usize = 1_000_000;
const MAX_TOP_KEYS: usize = 1000;
const MAX_NAMED_KINDS: usize = 20;

#[derive(Default)]
pub(super) struct Objects {
    snapshot: Snapshot,
    count: usize,
    /// Digests of kinds and names. An object that comes twice counts once.
    seen: HashSet<u64>,
    hasher: RandomState,
    kinds: BTreeSet<String>,
}

/// The top of a document: an object, or a list apart from its items.
#[derive(Default)]
pub(super) struct Document {
    pub is_list: bool,
    /// Keys, with their values in JSON.
    members: BTreeMap<String, String>,
    member_bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header {
    api_version: Option<String>,
    kind: Option<String>,
    metadata: Name,
}

#[derive(Default, Deserialize, Hash)]
#[serde(default)]
struct Name {
    namespace: Option<String>,
    name: Option<String>,
}

impl Document {
    pub fn add_member(&mut self, key: &str, json: &str) -> Result<(), String> {
        // The meter starts anew with each item, and these outlast the items.
        self.member_bytes += key.len() + json.len();
        self.members.insert(key.to_owned(), json.to_owned());
        if self.member_bytes > MAX_OBJECT_BYTES {
            Err(too_large())
        } else if self.members.len() > MAX_TOP_KEYS {
            Err(format!("an object has more than {MAX_TOP_KEYS} keys at its top"))
        } else {
            Ok(())
        }
    }

    pub fn has_member(&self, key: &str) -> bool {
        self.members.contains_key(key)
    }

    /// The items of a `NodeList`, as the API server sends it, have no kind of their own.
    fn item_kind(&self) -> Option<String> {
        let kind = self.members.get("kind")?.trim_matches('"').strip_suffix("List")?;
        (!kind.is_empty()).then(|| kind.to_owned())
    }
}

impl Objects {
    pub fn close(&mut self, document: &Document) -> Result<(), String> {
        if document.is_list {
            return self.count_one();
        }
        let members = document.members.iter().map(|(key, json)| format!("{}:{json}", Value::from(&**key)));
        self.add(&format!("{{{}}}", members.collect::<Vec<_>>().join(",")), &Document::default())
    }

    pub fn count_one(&mut self) -> Result<(), String> {
        self.count += 1;
        if self.count > MAX_OBJECTS {
            Err(format!("the dump has more than {MAX_OBJECTS} objects"))
        } else {
            Ok(())
        }
    }

    pub fn add(&mut self, json: &str, list: &Document) -> Result<(), String> {
        self.count_one()?;
        let Header { api_version, kind, metadata } = serde_json::from_str(json).unwrap_or_default();
        let Some(kind) = kind.or_else(|| list.item_kind()) else {
            return Err("this has no kind, so it is cut short or is no Kubernetes object".to_owned());
        };
        // Other kinds are skipped in silence, so a damaged one must not pass for them.
        if !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err("its kind is not one word".to_owned());
        }
        let group =
            api_version.as_deref().map(|version| version.rsplit_once('/').map_or("", |(group, _)| group));
        if !self.seen.insert(self.hasher.hash_one((group.unwrap_or_default(), &kind, &metadata))) {
            return Ok(());
        }
        let object = Object { group, kind: &kind, name: metadata.name.as_deref(), json };
        let snapshot = &mut self.snapshot;
        object.decode::<WireNode>(&mut snapshot.nodes)?;
        object.decode::<WireService>(&mut snapshot.services)?;
        object.decode::<WireWholeVolume>(&mut snapshot.volumes)?;
        object.decode::<WireGroup>(&mut snapshot.groups)?;
        object.decode::<WirePod>(&mut snapshot.pods)?;
        object.decode::<WireDeployment>(&mut snapshot.deployments)?;
        object.decode::<WireDaemonSet>(&mut snapshot.daemon_sets)?;
        object.decode::<WireClaim>(&mut snapshot.claims)?;
        object.decode::<WireClass>(&mut snapshot.classes)?;
        object.decode::<WireCapacity>(&mut snapshot.capacities)?;
        object.decode::<WireAttachment>(&mut snapshot.attachments)?;
        object.decode::<WireCsiNode>(&mut snapshot.csi_nodes)?;
        object.decode::<WireLease>(&mut snapshot.leases)?;
        object.decode::<WireRole>(&mut snapshot.roles)?;
        object.decode::<WireClusterRole>(&mut snapshot.cluster_roles)?;
        object.decode::<WireBinding>(&mut snapshot.bindings)?;
        object.decode::<WireClusterBinding>(&mut snapshot.cluster_bindings)?;
        if self.kinds.len() < MAX_NAMED_KINDS {
            self.kinds.insert(kind);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Snapshot, String> {
        let Snapshot { nodes, services, pods, classes, .. } = &self.snapshot;
        if nodes.is_known() || services.is_known() || pods.is_known() || classes.is_known() {
            return Ok(self.snapshot);
        }
        Err(format!(
            "it holds no Node, Service, Pod or StorageClass (kinds in it: {})",
            abridged(&self.kinds)
        ))
    }
}

struct Object<'a> {
    group: Option<&'a str>,
    kind: &'a str,
    name: Option<&'a str>,
    json: &'a str,
}

impl Object<'_> {
    /// Adds it to `list` if it is of that kind. Other API groups have a `Node` or a `Service` too.
    fn decode<W: Wire>(&self, list: &mut Listed<W::Model>) -> Result<(), String> {
        let Self { group, kind, name, json } = *self;
        if !kind.eq_ignore_ascii_case(W::KIND) || group.is_some_and(|group| group != W::GROUP) {
            return Ok(());
        }
        let name = name.ok_or_else(|| format!("this {kind} has no name, so it is cut short"))?;
        // A shorter text cannot pass a limit, and is spared the counting.
        if json.len() > JsonSize::LIMIT.containers {
            let size = JsonSize::of(json.as_bytes());
            size.within(JsonSize::LIMIT).map_err(|excess| format!("{kind} {name} has {excess}"))?;
        }
        let wire = serde_json::from_str::<W>(json).or_else(|_| {
            // Only an object that fails pays for a second reading, which forgives nulls and finds the field.
            let mut value: Value = serde_json::from_str(json).unwrap_or_default();
            drop_nulls(&mut value);
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&value.to_string()))
                .map_err(|error| format!("{kind} {name} is cut short or damaged at {}", error.path()))
        })?;
        list.push(wire.reduce());
        Ok(())
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
