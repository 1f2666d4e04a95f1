//! A Node's labels: what is missing is added, and what differs follows unless that could do harm.

use std::collections::BTreeSet;

use super::draft::Draft;
use super::matching::InstanceMatch;
use super::volumes;
use crate::Fix;
use crate::cloud::{CloudLabel, LabelRule};
use crate::cluster::Volumes;
use crate::finding::abridged;
use crate::keys::{self, Topology};
use crate::{Code, Finding, TopologyMode, label, shell_word};

pub(super) fn plan(draft: &mut Draft<'_>, found: &InstanceMatch<'_>) {
    let instance = found.instance;
    let mode = topology_mode(draft);
    for topology in Topology::ALL {
        if let Some(wanted) =
            instance.topology(topology).filter(|value| is_valid(draft, topology.keys()[0], value))
        {
            plan_topology(draft, found, topology, wanted, mode);
        }
    }

    let zone_is_true = draft.label(Topology::Zone.keys()[0]) == instance.zone.as_deref();
    for CloudLabel { key, value, rule } in &instance.labels {
        let is_present = draft.node.label(key).is_some();
        let is_inherited = || draft.node.is_uninitialized() && draft.world.cluster.has_label(key);
        let applies = match rule {
            LabelRule::Follow => true,
            LabelRule::Fill => !is_present,
            LabelRule::Legacy if is_present => draft.marks.labels.contains_key(&**key),
            LabelRule::Legacy => is_inherited(),
            LabelRule::WithZone => zone_is_true && (is_present || is_inherited()),
        };
        if applies && is_valid(draft, key, value) {
            draft.set_labels(&[key], value);
        }
    }

    if !instance.labels_partial {
        // Volumes and workloads may depend on a topology label, so one is never taken away.
        let mut wanted: BTreeSet<&str> = Topology::ALL.into_iter().flat_map(Topology::keys).collect();
        wanted.extend(instance.labels.iter().map(|label| &*label.key));
        draft.prune_labels(&wanted);
    }
}

/// One bad label would make the API server refuse the whole write.
fn is_valid(draft: &mut Draft<'_>, key: &str, value: &str) -> bool {
    let is_valid = label::is_valid_key(key) && label::is_valid_value(value);
    if !is_valid {
        draft.report(Finding::new(
            Code::LabelInvalid,
            format!("{key}={value} cannot be a label, so it is left out"),
            label::ADVICE,
        ));
    }
    is_valid
}

fn topology_mode(draft: &mut Draft<'_>) -> TopologyMode {
    let Some(text) = draft.node.annotation(keys::TOPOLOGY_MODE) else { return draft.settings.topology };
    text.parse().unwrap_or_else(|expected| {
        let message = format!("annotation {} is {text:?}, and is read as \"fill\"", keys::TOPOLOGY_MODE);
        draft.report(Finding::new(Code::AnnotationInvalid, message, format!("correct it: {expected}")));
        TopologyMode::Fill
    })
}

fn plan_topology(
    draft: &mut Draft<'_>,
    found: &InstanceMatch<'_>,
    topology: Topology,
    wanted: &str,
    mode: TopologyMode,
) {
    let (node, keys) = (draft.node, topology.keys());
    let mut present = keys.into_iter().filter_map(|key| Some((key, node.label(key)?)));
    let hold = present.clone().filter(|&(_, value)| value != wanted).find_map(|(key, actual)| {
        reason_to_hold(draft, found, &LabelDifference { topology, key, actual, wanted }, mode)
    });
    let Some(finding) = hold else { return draft.set_labels(&keys, wanted) };

    draft.report(finding);
    if let (Some((_, held)), None) = (present.next(), present.next()) {
        draft.set_labels(&keys, held);
    }
}

struct LabelDifference<'a> {
    topology: Topology,
    key: &'a str,
    actual: &'a str,
    wanted: &'a str,
}

fn reason_to_hold(
    draft: &mut Draft<'_>,
    found: &InstanceMatch<'_>,
    difference: &LabelDifference<'_>,
    mode: TopologyMode,
) -> Option<Finding> {
    let &LabelDifference { topology, key, actual, wanted } = difference;
    let (world, node, noun) = (draft.world, draft.node, topology.noun());
    let [stable, beta] = topology.keys();
    let message = format!("{key} stays {actual:?}, though the {noun} of {found} is {wanted:?}");
    let name = shell_word(&node.name);
    let accept = format!("kubectl label node {name} {stable}- {beta}-");

    if mode == TopologyMode::Fill {
        let finding = Finding::new(
            Code::LabelNotFollowed,
            message,
            Fix::command("to take the cloud's value, run: ", accept),
        );
        return Some(finding.with("cause", "topology labels are set to \"fill\""));
    }
    if !is_from_a_cloud(draft, found, difference) {
        let keep = format!("kubectl annotate node {name} {}=fill", keys::TOPOLOGY_MODE);
        let fix = Fix::command("to keep it, run: ", keep)
            .then(Fix::command("; to take the cloud's value: ", accept));
        let known = found.account.inventory.iter().flat_map(|inventory| inventory.values(topology));
        let finding = Finding::new(Code::LabelChosenByHand, message, fix);
        let finding = finding.with("cause", format!("the cloud has no such {noun}, so a person chose it"));
        return Some(finding.with(format!("the cloud's {noun}s"), abridged(known)));
    }

    draft.plan.depends_on_others = true;
    let volumes = match &world.cluster.volumes {
        Volumes::Known(volumes) => volumes,
        Volumes::Unreadable(cause) => {
            let fix = Fix::command(
                "let the controller list and watch persistentvolumes, or if none depends on it, run: ",
                accept,
            );
            let finding = Finding::new(Code::VolumesUnreadable, message, fix);
            return Some(
                finding.with("a volume may depend on it, and PersistentVolumes cannot be read", cause),
            );
        }
    };
    let stranded = volumes::stranded(draft, volumes.values(), topology, wanted);
    let fix = Fix::command(
        "move the instance back, or move or delete the volumes; to change the label anyway, run: ",
        accept,
    );
    (!stranded.is_empty()).then(|| {
        Finding::new(Code::LabelHeldForVolume, message, fix).with("it would strand", abridged(stranded))
    })
}

/// Whether the value came from a cloud controller, now or in the past, and not from a person.
fn is_from_a_cloud(draft: &Draft<'_>, found: &InstanceMatch<'_>, difference: &LabelDifference<'_>) -> bool {
    let &LabelDifference { topology, actual, .. } = difference;
    // Require a mark for both keys. Kubemoor also copies a person's value to the missing stable or beta key, so one
    // mark does not prove that the value came from the cloud.
    let we_wrote_it = |key: &str| draft.marks.labels.get(key).is_some_and(|written| written == actual);
    let is_placeholder = topology == Topology::InstanceType && draft.node.built_in_provider() == Some(actual);
    topology.keys().into_iter().all(we_wrote_it)
        || is_placeholder
        || draft.world.accounts_in(&found.account.profile.cloud).any(|account| {
            account.profile.conventions.is_native(topology, actual)
                || account
                    .inventory
                    .as_ref()
                    .is_some_and(|inventory| inventory.values(topology).contains(actual))
        })
}
