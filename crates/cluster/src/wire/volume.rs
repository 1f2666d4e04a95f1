use kubemoor_core::cluster::{Operator, Requirement, Term, Volume};
use serde::Deserialize;

use super::Wire;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireVolume {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    claim_ref: Option<Claim>,
    csi: Option<Csi>,
    node_affinity: Affinity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Claim {
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: String,
    volume_handle: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affinity {
    required: Selector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Selector {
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

impl Selector {
    pub fn terms(self) -> Vec<Term> {
        let term = |term: WireTerm| Term {
            labels: requirements(term.match_expressions),
            name: requirements(term.match_fields),
        };
        self.node_selector_terms.into_iter().map(term).collect()
    }
}

impl Wire for WireVolume {
    const KIND: &str = "PersistentVolume";
    const PLURAL: &str = "persistentvolumes";
    /// `None` for a volume that no label can strand.
    type Model = Option<Volume>;

    fn identity(&self) -> (String, &str) {
        (self.metadata.name.clone(), &self.metadata.resource_version)
    }

    fn reduce(self) -> Option<Volume> {
        // A new volume has its claim before its phase says so.
        let claim = self.spec.claim_ref.filter(|_| !matches!(&*self.status.phase, "Released" | "Failed"))?;
        let terms = self.spec.node_affinity.required.terms();
        (!terms.is_empty()).then(|| Volume {
            name: self.metadata.name,
            claim: format!("{}/{}", claim.namespace, claim.name),
            unique_name: self
                .spec
                .csi
                .map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)),
            terms,
        })
    }
}
