//! Which Nodes a pod may run on, by the scheduler's rules for selectors, node affinity and taints.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

use kubemoor_core::cluster::{Node, Requirement, Taint, Term};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodPlacement {
    pub selector: BTreeMap<String, String>,
    /// A Node must satisfy one of these, if there are any.
    pub affinity: Vec<Term>,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
    pub toleration_seconds: Option<i64>,
}

/// One reason that keeps a pod off a Node. `actual` is the value of the Node's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit<'a> {
    Selector { key: &'a str, wanted: &'a str, actual: Option<&'a str> },
    Affinity { requirement: &'a Requirement, actual: Option<&'a str> },
    Taint(&'a Taint),
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }

    /// Whether the API server adds it to every pod, so that the pod's template need not have it.
    pub fn is_default(&self) -> bool {
        matches!(&*self.key, "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable")
            && self.toleration_seconds.is_some()
    }
}

impl PodPlacement {
    /// Empty if the pod may run there. Of the affinity's terms, the one that comes closest counts.
    pub fn misfits<'a>(&'a self, node: &'a Node) -> Vec<Misfit<'a>> {
        let selector = self.selector.iter().filter_map(|(key, wanted)| {
            let actual = node.label(key);
            (actual != Some(wanted)).then_some(Misfit::Selector { key, wanted, actual })
        });
        let unmet = |term: &'a Term| -> Vec<_> {
            let labels = term.labels.iter().map(|requirement| (requirement, node.label(&requirement.key)));
            let names = term.name.iter().map(|requirement| (requirement, Some(&*node.name)));
            let unmet = labels.chain(names).filter(|(requirement, actual)| !requirement.holds(*actual));
            unmet.map(|(requirement, actual)| Misfit::Affinity { requirement, actual }).collect()
        };
        let affinity = self.affinity.iter().map(unmet).min_by_key(Vec::len).unwrap_or_default();
        let repels = |taint: &&Taint| {
            taint.effect != "PreferNoSchedule" && !self.tolerations.iter().any(|one| one.tolerates(taint))
        };
        selector.chain(affinity).chain(node.taints.iter().filter(repels).map(Misfit::Taint)).collect()
    }
}

impl<'a> Misfit<'a> {
    /// The key of the label that the Node lacks altogether.
    pub fn absent_label(&self) -> Option<&'a str> {
        match *self {
            Self::Selector { key, actual: None, .. } => Some(key),
            Self::Affinity { requirement, actual: None } => Some(&requirement.key),
            _ => None,
        }
    }
}

impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = |actual: &Option<&str>| actual.map_or("is not set".to_owned(), |is| format!("is {is:?}"));
        match self {
            Self::Selector { key, wanted, actual } => {
                write!(f, "the selector wants {key} to be {wanted:?}, and it {}", found(actual))
            }
            Self::Affinity { requirement, .. } if requirement.key == "metadata.name" => {
                write!(f, "the affinity wants {requirement}")
            }
            Self::Affinity { requirement, actual } => {
                write!(f, "the affinity wants {requirement}, and it {}", found(actual))
            }
            Self::Taint(taint) => write!(f, "the taint {taint} is not tolerated"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tolerations_mean_what_they_do_to_the_scheduler() {
        let node =
            Node { taints: vec![Taint { value: "v".into(), ..Taint::no_schedule("k") }], ..Node::default() };
        for (key, operator, value, effect, fits) in [
            ("", "Exists", "", "", true),
            ("k", "Exists", "", "NoSchedule", true),
            ("k", "", "v", "", true),
            ("k", "Equal", "", "", false),
            ("k", "Exists", "", "NoExecute", false),
            ("other", "Exists", "", "", false),
        ] {
            let [key, operator, value, effect] = [key, operator, value, effect].map(str::to_owned);
            let tolerations = vec![Toleration { key, operator, value, effect, toleration_seconds: None }];
            let placement = PodPlacement { tolerations, ..PodPlacement::default() };
            assert_eq!(placement.misfits(&node).is_empty(), fits, "{placement:?}");
        }
    }
}
