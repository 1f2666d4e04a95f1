//! A job, as it is stored, and the objects that it makes. Nothing here does IO.

use std::fmt;

use kubemoor_core::keys::Topology;
use kubemoor_core::shell_word;
use kubemoor_provider::volumes::{Move, Result, VolumeError, VolumeObject};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const REGION_KEY: &str = Topology::Region.keys()[0];
const ZONE_KEY: &str = Topology::Zone.keys()[0];
/// The annotation that holds a job, as JSON, on each of its PersistentVolumes.
pub const JOB: &str = "kubemoor.dev/volume-job";
/// The annotation that names the one process which may continue a job.
pub(super) const RUNNER: &str = "kubemoor.dev/volume-job-runner";
/// Part of the error with which the driver refuses an attach during a migration. The job looks for it in
/// VolumeAttachments.
pub const BEING_COPIED: &str = "is being copied to another host";
/// Annotations in which Kubernetes records a binding. They must not be copied to the recreated objects.
const BINDING_NOTES: [&str; 3] = [
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "volume.kubernetes.io/selected-node",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "camelCase")]
pub enum MoveRequest {
    Migrate { claim: String, host: String },
    Rename { claim: String, to: String },
    Swap { claim: String, with: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct MoveJob {
    pub namespace: String,
    pub request: MoveRequest,
    pub bindings: Vec<ClaimBinding>,
    pub copy: Option<Copy>,
}

/// A claim that the job deletes, and the new claim that takes over its name or its volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ClaimBinding {
    pub claim: String,
    pub claim_uid: String,
    pub volume: String,
    pub reclaim_policy: String,
    pub new_claim: Value,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Copy {
    pub source: String,
    pub target: String,
    pub new_volume: Value,
    pub keeps_source: bool,
}

impl MoveRequest {
    /// The claims that it works on.
    pub(super) fn claims(&self) -> Vec<&str> {
        match self {
            Self::Migrate { claim, .. } => vec![claim],
            Self::Rename { claim, to: other } | Self::Swap { claim, with: other } => vec![claim, other],
        }
    }

    /// Whether the two requests are the same job. Swapping A with B must resume a swap of B with A, because a second
    /// swap would undo the first.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self == other
            || matches!(self, Self::Swap { claim, with } if *other == Self::Swap { claim: with.clone(), with: claim.clone() })
    }
}

impl fmt::Display for MoveRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, claim, other) = match self {
            Self::Migrate { claim, host } => ("migrate", claim, host),
            Self::Rename { claim, to } => ("rename", claim, to),
            Self::Swap { claim, with } => ("swap", claim, with),
        };
        write!(f, "kubemoor volume {verb} {} {}", shell_word(claim), shell_word(other))
    }
}

/// Fails while a migration copies the volume, as it must not be attached then.
pub fn check_not_moving(volume: &VolumeObject) -> Result<()> {
    let job = volume.annotations.get(JOB).and_then(|text| serde_json::from_str::<MoveJob>(text).ok());
    let Some(job) = job.filter(|job| job.copy.is_some()) else { return Ok(()) };
    let command = format!("{} -n {}", job.request, shell_word(&job.namespace));
    Err(VolumeError::blocked(
        format!("{} {BEING_COPIED}, and what is written to it now would be lost", volume.volume_id),
        format!("if that has stopped, run `{command}` again, to finish it or with --abort"),
    ))
}

pub(super) fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

pub(super) fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

impl ClaimBinding {
    /// Plans to bind `volume`, now bound to `claim`, to a new claim called `new_name` with the labels, annotations and
    /// owners of `like`.
    pub fn new(claim: &Value, volume: &Value, new_name: &str, like: &Value) -> Self {
        let mut new_claim = remade(like, "PersistentVolumeClaim", new_name, claim["spec"].clone());
        // A claim that asks for more than its volume has would not bind.
        let size = json!({ "requests": { "storage": volume["spec"]["capacity"]["storage"] } });
        set(&mut new_claim["spec"], "resources", size);
        Self {
            claim: name(claim).to_owned(),
            claim_uid: text(claim, "/metadata/uid").to_owned(),
            volume: name(volume).to_owned(),
            reclaim_policy: text(volume, "/spec/persistentVolumeReclaimPolicy").to_owned(),
            new_claim,
        }
    }

    pub fn new_volume(&self) -> &str {
        text(&self.new_claim, "/spec/volumeName")
    }
}

/// A `claimRef` without a UID. It reserves a volume for the next claim of this name, even if a StatefulSet creates that
/// claim before the job does.
pub(super) fn reservation(namespace: &str, claim: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": claim })
}

/// The PersistentVolume for the copy. It gets a new name, so that the old one can keep the job's annotation until the
/// end.
pub(super) fn moved_volume(volume: &Value, planned: &Move, reservation: Value) -> Value {
    let Move { target_id, region, from_host: from, to_host: to } = planned;
    let dns = |host: &str| host.to_lowercase().replace('_', "-");
    let stem = name(volume).strip_suffix(&format!("-{}", dns(from))).unwrap_or(name(volume));
    let mut spec = volume["spec"].clone();
    set(&mut spec, "claimRef", reservation);
    if let Some(csi) = spec.get_mut("csi") {
        set(csi, "volumeHandle", json!(target_id));
    }

    let terms = spec.pointer_mut("/nodeAffinity/required/nodeSelectorTerms").and_then(Value::as_array_mut);
    let rules = terms
        .into_iter()
        .flatten()
        .filter_map(|term| term.get_mut("matchExpressions")?.as_array_mut())
        .flatten();
    let names_the_host = |rule: &&mut Value| rule["key"] != REGION_KEY && rule["values"] == json!([from]);
    if rules.filter(names_the_host).map(|rule| set(rule, "values", json!([to]))).count() == 0 {
        let rule = |key, value| json!({ "key": key, "operator": "In", "values": [value] });
        let rules = [rule(REGION_KEY, region), rule(ZONE_KEY, to)];
        set(
            &mut spec,
            "nodeAffinity",
            json!({ "required": { "nodeSelectorTerms": [{ "matchExpressions": rules }] } }),
        );
    }
    remade(volume, "PersistentVolume", &format!("{stem}-{}", dns(to)), spec)
}

pub(super) fn set(object: &mut Value, key: &str, value: Value) {
    if let Some(object) = object.as_object_mut() {
        object.insert(key.to_owned(), value);
    }
}

fn remade(like: &Value, kind: &str, name: &str, spec: Value) -> Value {
    let old = &like["metadata"];
    let mut annotations = old["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| key != RUNNER && !BINDING_NOTES.contains(&&**key));
    let metadata = json!({ "name": name, "labels": old["labels"], "annotations": annotations, "ownerReferences": old["ownerReferences"] });
    json!({ "apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moved_volume_keeps_its_affinity_s_keys_and_its_name_does_not_grow() {
        let rules = |host| json!([{ "key": REGION_KEY, "values": ["a"] }, { "key": "kubemoor.dev/host", "values": [host] }]);
        let volume = json!({
            "metadata": { "name": "pvc-1-a", "uid": "u" },
            "spec": { "csi": {}, "future": 1, "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": rules("a") }] } } },
        });
        let planned = Move {
            target_id: "a/B/zfs/vm-9999-pvc-1".into(),
            region: "a".into(),
            from_host: "a".into(),
            to_host: "B".into(),
        };
        let moved = moved_volume(&volume, &planned, reservation("n", "c"));
        assert_eq!(
            moved["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"],
            rules("B")
        );
        assert_eq!(
            (name(&moved), text(&moved, "/spec/csi/volumeHandle")),
            ("pvc-1-b", "a/B/zfs/vm-9999-pvc-1")
        );
        assert_eq!((&moved["spec"]["future"], &moved["metadata"]["uid"]), (&json!(1), &Value::Null));
    }
}
