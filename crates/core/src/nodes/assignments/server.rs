//! Node labels that are copied from the server: those that kOps wrote there, and those on the allow-list.

use crate::cloud::Instance;
use crate::cluster::Field;
use crate::finding::abridged;
use crate::kops::KopsServer;
use crate::nodes::draft::Draft;
use crate::nodes::matching::InstanceMatch;
use crate::{Code, Finding, label};

/// Labels in these domains control Kubernetes or Kubemoor, so they are copied only if the allow-list has the exact key.
const GUARDED_DOMAINS: [&str; 3] = ["kubernetes.io", "k8s.io", "kubemoor.dev"];

/// The valid labels to copy. If a key appears twice, the earlier entry takes precedence.
pub(super) fn labels<'a>(draft: &mut Draft<'a>, found: &InstanceMatch<'a>) -> Vec<(&'a str, &'a str)> {
    let (traits, settings) = (&found.instance.traits, draft.settings);
    let kops = traits.kops.as_ref().filter(|_| settings.kops_labels && !draft.marks.kops_replaced);
    let settled = kops.map(|server| settle(draft, server)).unwrap_or_default();

    let pair = |(key, value): &'a (String, String)| (key.as_str(), value.as_str());
    let plain = traits.labels.iter().map(pair).chain(traits.tags.iter().map(|tag| (tag.as_str(), "")));
    let copied = plain.filter(|(key, _)| is_allowed(&settings.copied_prefixes, key));
    let all = kops.into_iter().flat_map(|server| &server.labels).map(pair).chain(settled).chain(copied);
    let (valid, invalid): (Vec<_>, Vec<_>) =
        all.partition(|(key, value)| label::is_valid_key(key) && label::is_valid_value(value));
    if !invalid.is_empty() {
        let message = format!("some of what {found} carries cannot be a label, and is left out");
        let finding = Finding::new(Code::LabelInvalid, message, label::ADVICE);
        draft.report(
            finding.with("left out", abridged(invalid.iter().map(|(key, value)| format!("{key}={value}")))),
        );
    }
    valid
}

/// Resolves each kOps label that has two possible keys to the key that the cluster already uses. Labels that cannot be
/// resolved are left out, as a guess could give the Node a wrong label.
fn settle<'a>(draft: &mut Draft<'_>, server: &'a KopsServer) -> Vec<(&'a str, &'a str)> {
    let (node, cluster) = (draft.node, &draft.world.cluster);
    let (mut settled, mut open) = (Vec::new(), Vec::new());
    for (readings @ [first, second], value) in &server.ambiguous {
        let only = |has: &dyn Fn(&str) -> bool| match readings.each_ref().map(|key| has(key)) {
            [true, false] => Some(first),
            [false, true] => Some(second),
            _ => None,
        };
        // Only a new Node looks at other Nodes' labels, so that a label which someone removes does not come back.
        let key = only(&|key| node.label(key).is_some())
            .or_else(|| node.is_uninitialized().then(|| only(&|key| cluster.has_label(key)))?);
        match key {
            Some(key) => settled.push((key.as_str(), value.as_str())),
            None => open.push(format!("{first} or {second}")),
        }
    }
    if !open.is_empty() {
        let finding = Finding::new(
            Code::LabelAmbiguous,
            "kOps writes '/' as '_' in metadata, so some labels have two readings and are left out",
            "import the group: kops get -o yaml | kubemoor import kops - | kubectl apply -f -",
        );
        draft.report(finding.with("either", abridged(open)));
    }
    settled
}

fn is_allowed(prefixes: &[String], key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    let is_under = |guarded: &str| {
        domain.strip_suffix(guarded).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    };
    let is_guarded = GUARDED_DOMAINS.into_iter().any(is_under);
    prefixes
        .iter()
        .any(|prefix| prefix == key || (!is_guarded && key.starts_with(prefix.trim_end_matches('*'))))
}

/// Whether kOps wrote this label, with this value, on the server.
pub(super) fn is_frozen(instance: &Instance, field: &Field, value: &str) -> bool {
    let mut frozen = instance.traits.kops.iter().flat_map(|server| &server.labels);
    matches!(field, Field::Label(key) if frozen.any(|label| label.0 == *key && label.1 == value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guarded_key_passes_only_when_it_is_named_outright() {
        let allows = |prefix: &str, key| is_allowed(&[prefix.to_owned()], key);
        for key in ["node-role.kubernetes.io/db", "kops.k8s.io/gpu", "k8s.io/a", "kubemoor.dev/host"] {
            assert!(allows(key, key) && !allows("*", key) && !allows(&key[..key.len() - 1], key), "{key}");
        }
        assert!(allows("*", "notk8s.io/a") && allows("team", "team.example.com/a") && allows("te*", "team"));
        assert!(!allows("team", "steam"));
    }
}
