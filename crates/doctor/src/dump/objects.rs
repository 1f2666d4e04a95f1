//! Decodes each object by its kind, into the snapshot.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use crate::snapshot::{Listed, Snapshot};
use kubemoor_core::cluster::OddObject;
use kubemoor_core::{JsonSize, abridged};
use serde::Deserialize;
use serde_json::Value;

use super::redact::Redaction;
use super::text::{MAX_OBJECT_BYTES, too_large};
use crate::wire::{
    Wire, WireAttachment, WireBinding, WireCapacity, WireClaim, WireClass, WireClusterBinding,
    WireClusterRole, WireConfigMap, WireCsiDriver, WireCsiNode, WireDaemonSet, WireDeployment, WireEvent,
    WireGroup, WireLease, WireNode, WirePod, WireRole, WireSecret, WireService, WireStatefulSet,
    WireWholeVolume,
};
use kubemoor_cluster::decode;

const MAX_OBJECTS: usize = 1_000_000;
const MAX_TOP_KEYS: usize = 1000;
const MAX_NAMED_KINDS: usize = 20;

#[derive(Default)]
pub(super) struct DumpObjects {
    snapshot: Snapshot,
    count: usize,
    /// Hashes of the kinds and names seen so far, so that a repeated object counts once.
    seen: HashSet<u64>,
    hasher: RandomState,
    kinds: BTreeSet<String>,
    pub redaction: Option<Redaction>,
}

/// The top of a document: an object, or a list apart from its items.
#[derive(Default)]
pub(super) struct DumpDocument {
    pub is_list: bool,
    /// Keys, with their values in JSON.
    members: BTreeMap<String, String>,
    member_bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DumpHeader {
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

impl DumpDocument {
    pub fn add_member(&mut self, key: &str, json: &str) -> Result<(), String> {
        // These members need their own size limit: they are kept across items, while the meter resets at each item.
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

impl DumpObjects {
    pub fn close(&mut self, document: &DumpDocument) -> Result<(), String> {
        if document.is_list {
            return self.count_one();
        }
        let members = document.members.iter().map(|(key, json)| format!("{}:{json}", Value::from(&**key)));
        self.add(&format!("{{{}}}", members.collect::<Vec<_>>().join(",")), &DumpDocument::default())
    }

    pub fn count_one(&mut self) -> Result<(), String> {
        self.count += 1;
        if self.count > MAX_OBJECTS {
            Err(format!("the dump has more than {MAX_OBJECTS} objects"))
        } else {
            Ok(())
        }
    }

    pub fn add(&mut self, json: &str, list: &DumpDocument) -> Result<(), String> {
        self.count_one()?;
        let DumpHeader { api_version, kind, metadata } = serde_json::from_str(json).unwrap_or_default();
        let Some(kind) = kind.or_else(|| list.item_kind()) else {
            return Err("this has no kind, so it is cut short or is no Kubernetes object".to_owned());
        };
        // Unknown kinds are silently skipped, so a corrupted kind must be rejected here or its object would go
        // unnoticed.
        if !kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            return Err("its kind is not one word".to_owned());
        }
        let group =
            api_version.as_deref().map(|version| version.rsplit_once('/').map_or("", |(group, _)| group));
        if !self.seen.insert(self.hasher.hash_one((group.unwrap_or_default(), &kind, &metadata))) {
            return Ok(());
        }
        let mut object =
            DumpObject { group, kind: &kind, name: metadata.name.as_deref(), json, checked_as: None };
        let snapshot = &mut self.snapshot;
        object.decode::<WireNode>(&mut snapshot.nodes, &mut snapshot.odd)?;
        object.decode::<WireService>(&mut snapshot.services, &mut snapshot.odd)?;
        object.decode::<WireWholeVolume>(&mut snapshot.volumes, &mut snapshot.odd)?;
        object.decode::<WireGroup>(&mut snapshot.groups, &mut snapshot.odd)?;
        object.decode::<WirePod>(&mut snapshot.pods, &mut snapshot.odd)?;
        object.decode::<WireDeployment>(&mut snapshot.deployments, &mut snapshot.odd)?;
        object.decode::<WireDaemonSet>(&mut snapshot.daemon_sets, &mut snapshot.odd)?;
        object.decode::<WireClaim>(&mut snapshot.claims, &mut snapshot.odd)?;
        object.decode::<WireClass>(&mut snapshot.classes, &mut snapshot.odd)?;
        object.decode::<WireCapacity>(&mut snapshot.capacities, &mut snapshot.odd)?;
        object.decode::<WireAttachment>(&mut snapshot.attachments, &mut snapshot.odd)?;
        object.decode::<WireCsiNode>(&mut snapshot.csi_nodes, &mut snapshot.odd)?;
        object.decode::<WireLease>(&mut snapshot.leases, &mut snapshot.odd)?;
        object.decode::<WireRole>(&mut snapshot.roles, &mut snapshot.odd)?;
        object.decode::<WireClusterRole>(&mut snapshot.cluster_roles, &mut snapshot.odd)?;
        object.decode::<WireBinding>(&mut snapshot.bindings, &mut snapshot.odd)?;
        object.decode::<WireClusterBinding>(&mut snapshot.cluster_bindings, &mut snapshot.odd)?;
        object.decode::<WireStatefulSet>(&mut snapshot.stateful_sets, &mut snapshot.odd)?;
        object.decode::<WireCsiDriver>(&mut snapshot.csi_drivers, &mut snapshot.odd)?;
        object.decode::<WireEvent>(&mut snapshot.events, &mut snapshot.odd)?;
        // These only add detail, so one that cannot be decoded is no Finding.
        let mut sources = Listed::default();
        object.decode::<WireConfigMap>(&mut sources, &mut Vec::new())?;
        object.decode::<WireSecret>(&mut sources, &mut Vec::new())?;
        for (namespace, source, content) in sources.0.into_iter().flatten() {
            snapshot.sources.insert((namespace, source), Some(content));
        }
        if let Some((redaction, kind)) = self.redaction.as_mut().zip(object.checked_as) {
            redaction.add(kind, json);
        }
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
        if let Some(odd) = self.snapshot.odd.iter().find(|odd| odd.is_left_out) {
            return Err(format!("{} {} is cut short or damaged at {}", odd.kind, odd.key(), odd.field));
        }
        Err(format!(
            "it holds no Node, Service, Pod or StorageClass (kinds in it: {})",
            abridged(&self.kinds)
        ))
    }
}

struct DumpObject<'a> {
    group: Option<&'a str>,
    kind: &'a str,
    name: Option<&'a str>,
    json: &'a str,
    /// Its kind, set once it turns out to be a kind that `doctor` checks.
    checked_as: Option<&'static str>,
}

impl DumpObject<'_> {
    /// Adds it to `list` if it is of that kind. Other API groups have a `Node` or a `Service` too.
    fn decode<W: Wire>(
        &mut self,
        list: &mut Listed<W::Model>,
        odd: &mut Vec<OddObject>,
    ) -> Result<(), String> {
        let Self { group, kind, name, json, .. } = *self;
        if !kind.eq_ignore_ascii_case(W::KIND) || group.is_some_and(|group| group != W::GROUP) {
            return Ok(());
        }
        let name = name.ok_or_else(|| format!("this {kind} has no name, so it is cut short"))?;
        // A text this short cannot exceed any of the limits, so it need not be measured.
        if json.len() > JsonSize::LIMIT.containers {
            let size = JsonSize::of(json.as_bytes());
            size.within(JsonSize::LIMIT).map_err(|excess| format!("{kind} {name} has {excess}"))?;
        }
        if let Some(wire) = decode::object::<W>(W::KIND, json).sort(odd) {
            list.push(wire.reduce());
        }
        self.checked_as = Some(W::KIND);
        Ok(())
    }
}
