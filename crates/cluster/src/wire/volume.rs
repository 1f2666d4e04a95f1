use kubemoor_core::cluster::{Operator, Requirement, Term, Volume};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Wire;
use super::meta::WireName;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireVolume {
    pub metadata: WireVolumeMeta,
    pub spec: WireVolumeSpec,
    pub status: WireVolumeStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WireVolumeMeta {
    pub name: String,
    pub uid: String,
    resource_version: String,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WireVolumeSpec {
    claim_ref: Option<WireName>,
    pub csi: Option<Csi>,
    node_affinity: WireVolumeAffinity,
    pub persistent_volume_reclaim_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireVolumeStatus {
    pub phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Csi {
    pub driver: String,
    pub volume_handle: String,
    pub node_stage_secret_ref: Option<WireName>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireVolumeAffinity {
    required: WireNodeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WireNodeSelector {
    node_selector_terms: Vec<WireTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireTerm {
    match_expressions: Vec<WireRequirement>,
    match_fields: Vec<WireRequirement>,
}

#[derive(Deserialize)]
struct WireRequirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

fn requirements(wire: Vec<WireRequirement>) -> Vec<Requirement> {
    wire.into_iter()
        .map(|WireRequirement { key, operator, values }| Requirement { key, operator, values })
        .collect()
}

impl WireNodeSelector {
    pub fn terms(self) -> Vec<Term> {
        let term = |term: WireTerm| Term {
            labels: requirements(term.match_expressions),
            name: requirements(term.match_fields),
        };
        self.node_selector_terms.into_iter().map(term).collect()
    }
}

impl WireVolume {
    /// The volume's claim, unless it was released. A new volume has a `claimRef` before its phase becomes `Bound`.
    pub fn claim(&self) -> Option<&WireName> {
        self.spec.claim_ref.as_ref().filter(|_| !matches!(&*self.status.phase, "Released" | "Failed"))
    }
}

impl Wire for WireVolume {
    const KIND: &str = "PersistentVolume";
    const PLURAL: &str = "persistentvolumes";
    /// `None` for a volume with no claim or no node affinity, because changing a Node's labels cannot cut a pod off
    /// from it.
    type Model = Option<Volume>;

    fn identity(&self) -> (String, &str) {
        (self.metadata.name.clone(), &self.metadata.resource_version)
    }

    fn reduce(self) -> Option<Volume> {
        let claim = self.claim().map(|WireName { namespace, name }| format!("{namespace}/{name}"))?;
        let terms = self.spec.node_affinity.required.terms();
        (!terms.is_empty()).then(|| Volume {
            name: self.metadata.name,
            claim,
            unique_name: self
                .spec
                .csi
                .map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)),
            terms,
        })
    }
}
