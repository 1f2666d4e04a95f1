//! Nodes: the planner's Findings, and the work that it would do and no controller has done.

use std::collections::BTreeSet;

use crate::snapshot::Unread;
use kubemoor_core::Fix;
use kubemoor_core::cluster::{Node, NodeMarks};
use kubemoor_core::keys::{self, Topology};
use kubemoor_core::nodes::{self, Identified};
use kubemoor_core::{Code, Finding, Severity, abridged, shell_word};

use super::controllers::Control;
use super::{add_planned, add_told, has_error};
use crate::input::DoctorInput;
use crate::plans::{PlannedNode, Plans};
use crate::{Object, Report};

const NOT_LISTED: [Code; 4] =
    [Code::InstanceNotFound, Code::InstanceMissing, Code::InstanceHidden, Code::DeletionUnproven];
const ONLY_WHILE_TAINTED: &str = "the Go controller sets them only while a Node has the \"uninitialized\" taint, and logs nothing afterwards";

pub(super) fn check(input: &DoctorInput, planned: &Plans<'_>, control: &Control, report: &mut Report) {
    let empty = empty_inventory(input, planned).map(|finding| report.add(None, finding, None));
    let are_most_unbound =
        2 * planned.nodes.iter().filter(|one| is_unbound(one.node)).count() > planned.nodes.len();
    let usual: BTreeSet<_> = planned
        .nodes
        .iter()
        .flat_map(|PlannedNode { node, .. }| {
            place_keys().into_iter().filter_map(|key| node.label(key).and(scheme(node)).zip(Some(key)))
        })
        .collect();
    for planned @ PlannedNode { node, plan } in &planned.nodes {
        let object = Object::from(*node);
        match empty.zip(plan.findings.first().filter(|finding| NOT_LISTED.contains(&finding.code))) {
            Some((cause, finding)) => _ = report.add(Some(object.clone()), finding.clone(), Some(cause)),
            None => add_planned(input, report, &object, &plan.findings),
        }
        add_told(report, &object, node.condition.as_ref(), input.has_cloud().then_some(&plan.findings));
        let is_foreign = node.provider_id.is_some() && input.cloud_of(node).is_none();
        if node.deleting || (is_foreign && plan.spec.labels.is_empty()) {
            continue;
        }
        let found = nodes::identify(&input.world, node);
        if node.is_uninitialized() {
            let is_explained =
                has_error(&plan.findings) || (!input.has_cloud() && report.gravest(&object).is_some());
            if !is_explained
                && let Some((finding, cause)) = uninitialized(input, node, found.as_ref(), control)
            {
                let told = report
                    .gravest(&object)
                    .filter(|&at| report.entries[at].finding.severity == Severity::Error);
                report.add(Some(object), finding, told.or(cause));
            }
            continue;
        }
        // A label that the controller holds back is no work that it has overlooked.
        let is_held_back = report.find(&object, Code::VolumesUnreadable).is_some();
        let findings = match &found {
            Some(found) => vec![
                missing_labels(planned, found, control),
                outdated_labels(planned, found, control).filter(|_| !is_held_back),
                not_external(node).map(|finding| finding.with("it is", &found.title)),
                kops_labels(input, planned, found),
            ],
            None if input.has_cloud() => Vec::new(),
            None => unseen(node, &usual, are_most_unbound && control.is_running).into(),
        };
        for finding in findings.into_iter().flatten() {
            report.add(Some(object.clone()), finding, None);
        }
    }
}

fn empty_inventory(input: &DoctorInput, planned: &Plans<'_>) -> Option<Finding> {
    let accounts = &input.world.accounts;
    let mut findings = planned.nodes.iter().flat_map(|one| &one.plan.findings);
    let is_felt =
        findings.any(|finding| NOT_LISTED.contains(&finding.code) && finding.severity > Severity::Info);
    let are_empty = accounts.iter().all(|account| account.is_up() && account.instance_count() == 0);
    let profile = &accounts.first().filter(|_| are_empty && is_felt)?.profile;
    let titles = abridged(accounts.iter().map(|account| &account.profile.title));
    let message = format!("the credentials work, but see no {} in {titles}", profile.noun);
    Some(Finding::new(Code::InventoryEmpty, message, &profile.scope_advice))
}

/// The Finding for a Node that keeps its "uninitialized" taint, with the index of the entry that causes it, if any.
fn uninitialized(
    input: &DoctorInput,
    node: &Node,
    found: Option<&Identified<'_>>,
    control: &Control,
) -> Option<(Finding, Option<usize>)> {
    let stuck = format!("Node {} keeps its \"uninitialized\" taint", node.name);
    // Where the UUID is certain, the Go controller takes a name that merely begins with the Node's.
    let is_misnamed = |found: &&Identified<'_>| {
        if found.account.profile.uuid_is_certain {
            !found.instance.name.starts_with(&node.name)
        } else {
            found.instance.name != node.name
        }
    };
    if let Some(found) =
        found.filter(is_misnamed).filter(|_| node.provider_id.is_none() && !control.is_kubemoor)
    {
        let noun = found.account.profile.noun;
        let fix = format!(
            "run Kubemoor, which needs no name; or rename the {noun}, or start the kubelet with --provider-id"
        );
        let finding =
            Finding::new(Code::NodeUninitialized, format!("{stuck}, as no {noun} has its name"), fix)
                .with("it is", format!("{}, by {}", found.title, found.basis))
                .with("cause", format!("the Go controller looks for a Node's {noun} by name"));
        return Some((finding, None));
    }
    if control.fault.is_none() && input.is_new(node.created) {
        return None;
    }
    let finding = match found {
        Some(found) => Finding::new(
            Code::NodeUninitialized,
            stuck,
            control.remedy("run Kubemoor, which would initialise it"),
        )
        .with("it is", format!("{}, by {}", found.title, found.basis)),
        None if input.has_cloud() => Finding::new(
            Code::NodeUninitialized,
            stuck,
            "run a cloud controller for its cloud, with cloud-node among its --controllers",
        ),
        None => Finding::new(
            Code::NodeUninitialized,
            stuck,
            Fix::command("to learn why, run: ", super::ASK_THE_CLOUD),
        ),
    };
    let warning = input.warnings(&node.into(), node.created).next();
    Some((
        warning.into_iter().fold(finding, |finding, event| finding.with(&event.reason, &event.message)),
        control.fault,
    ))
}

fn blaming_go(finding: Finding, control: &Control) -> Finding {
    if control.is_kubemoor { finding } else { finding.with("cause", ONLY_WHILE_TAINTED) }
}

fn missing_labels(
    PlannedNode { node, plan }: &PlannedNode<'_>,
    found: &Identified<'_>,
    control: &Control,
) -> Option<Finding> {
    // Labels wait for the provider ID, but the instance's values are worth knowing all the same.
    let is_withheld = plan.findings.iter().any(|finding| finding.code == Code::ProviderIdWithheld);
    let missing = Topology::ALL.into_iter().filter_map(|topology| {
        let [key, _] = topology.keys();
        let planned = plan.spec.labels.get(key).and_then(Option::as_deref);
        let value = planned.or(found.instance.topology(topology).filter(|_| is_withheld))?;
        node.label(key).is_none().then(|| format!("{key}={value}"))
    });
    let missing = Some(missing.collect::<Vec<_>>()).filter(|missing| !missing.is_empty())?;
    let words: Vec<_> = [&node.name].into_iter().chain(&missing).map(|word| shell_word(word)).collect();
    let fix =
        Fix::command("let Kubemoor add them, or run: ", format!("kubectl label node {}", words.join(" ")));
    let finding = Finding::new(
        Code::LabelsMissing,
        format!("Node {} lacks labels that say where and what it is", node.name),
        fix,
    );
    Some(blaming_go(finding.with("missing", missing.join(", ")), control))
}

fn outdated_labels(
    PlannedNode { node, plan }: &PlannedNode<'_>,
    found: &Identified<'_>,
    control: &Control,
) -> Option<Finding> {
    let message = format!(
        "Node {} has labels that are no longer true of its {}",
        node.name, found.account.profile.noun
    );
    let mut finding = Finding::new(
        Code::LabelsOutdated,
        message,
        control.remedy("run Kubemoor, which follows the instance"),
    );
    for topology in Topology::ALL {
        let [key, _] = topology.keys();
        if let Some((actual, Some(wanted))) = node.label(key).zip(plan.spec.labels.get(key)) {
            finding = finding.with(topology.noun(), format!("{key} is {actual:?}, and should be {wanted:?}"));
        }
    }
    (!finding.evidence.is_empty()).then(|| blaming_go(finding, control))
}

fn is_unbound(node: &Node) -> bool {
    node.provider_id.is_none() && !node.is_uninitialized()
}

/// Only a kubelet with the flag publishes its `--node-ip`.
fn not_external(node: &Node) -> Option<Finding> {
    (is_unbound(node) && node.annotation(keys::PROVIDED_NODE_IP).is_none()).then(|| {
        Finding::new(
            Code::KubeletNotExternal,
            format!("Node {} has neither a provider ID nor the \"uninitialized\" taint", node.name),
            "start its kubelet with --cloud-provider=external; a Go controller also needs the Node to register again",
        )
        .with("cause", "its kubelet ran without --cloud-provider=external, or the taint was taken off by hand")
    })
}

fn place_keys() -> [&'static str; 2] {
    [Topology::Region, Topology::Zone].map(|topology| topology.keys()[0])
}

fn scheme(node: &Node) -> Option<&str> {
    node.provider_id.as_deref()?.split("://").next()
}

/// Checks a Node whose cloud was not asked. One with no provider ID may be bare metal, which is not a fault. `usual`
/// has, for each provider ID scheme, the label keys that some Node with that scheme has.
fn unseen(node: &Node, usual: &BTreeSet<(&str, &str)>, is_suspect: bool) -> [Option<Finding>; 2] {
    let asked_for_a_controller =
        node.provider_id.is_some() || node.annotation(keys::PROVIDED_NODE_IP).is_some();
    let mut keys: Vec<_> = place_keys().into_iter().filter(|key| node.label(key).is_none()).collect();
    if keys.len() == 1 {
        keys.retain(|key| scheme(node).is_some_and(|scheme| usual.contains(&(scheme, key))));
    }
    // A Node with Kubemoor's condition is not reported: its cloud may have neither regions nor zones.
    let is_bare = !keys.is_empty() && node.condition.is_none();
    let labels = (is_bare && (asked_for_a_controller || is_suspect)).then(|| {
        let fix = Fix::command("for their values, run: ", super::ASK_THE_CLOUD);
        Finding::new(
            Code::LabelsMissing,
            format!("Node {} lacks labels that say where it is", node.name),
            fix,
        )
        .with("missing", keys.join(", "))
        .with("cause", ONLY_WHILE_TAINTED)
    });
    let kubelet = not_external(node).map(|finding| {
        if is_suspect {
            finding
        } else {
            finding.with("note", "that is as it should be on a machine outside the cloud").at(Severity::Info)
        }
    });
    [labels, kubelet]
}

fn kops_labels(
    input: &DoctorInput,
    PlannedNode { node, plan }: &PlannedNode<'_>,
    found: &Identified<'_>,
) -> Option<Finding> {
    let server = found.instance.traits.kops.as_ref()?;
    let are_groups_known =
        matches!(input.snapshot.groups.unread(), None | Some(Unread::NotInstalled | Unread::NotDumped));
    let carries_none = server.labels.iter().all(|(key, _)| key.starts_with("node-role.kubernetes.io/"))
        && server.ambiguous.is_empty();
    let marks = NodeMarks::parse(node.annotation(keys::MANAGED));
    let has_some = node.label("kops.k8s.io/instancegroup").is_some()
        || marks.assigned.values().any(|one| one.group.is_some());
    let is_planned =
        input.settings.describe_nodes && input.settings.kops_labels && plan.membership.groups.is_empty();
    (are_groups_known && carries_none && is_planned && !has_some).then(|| {
        let crds =
            if input.snapshot.groups.is_known() { "" } else { "kubemoor crds | kubectl apply -f - && " };
        let name = if server.cluster.is_empty() {
            String::new()
        } else {
            format!(" --name {}", shell_word(&server.cluster))
        };
        let import = format!("{crds}kops get{name} -o yaml | kubemoor import kops - | kubectl apply -f -");
        let fix = Fix::command("run Kubemoor, and to import the groups, run: ", import);
        Finding::new(
            Code::KopsLabelsMissing,
            format!("Node {} gets no labels from its kOps instance group", node.name),
            fix,
        )
        .with("instance group", &server.group)
        .with(
            found.account.profile.noun,
            "it carries none of the group's labels, as kOps writes them only when it makes one",
        )
        .with("NodeGroups", "none selects it")
    })
}
