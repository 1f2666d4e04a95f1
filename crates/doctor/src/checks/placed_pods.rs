//! Pods that have a Node, and do not run there.

use std::collections::HashMap;
use std::path::Path;

use kubemoor_core::{Code, Finding, Severity};

use super::containers;
use super::remedies::for_driver;
use crate::input::DoctorInput;
use crate::snapshot::{Pod, VolumeAttachment};
use crate::volumes::Followed;
use crate::{Installation, Object, Report};

/// Indexes of report entries, by the name of the Node that they are about.
pub(super) struct NodeFaults<'a> {
    /// Why the Node is down.
    pub outages: &'a HashMap<&'a str, usize>,
    /// Why it cannot attach disks.
    pub obstacles: &'a HashMap<&'a str, usize>,
}

/// A pod that waits for a volume is always reported. Any other is the application's affair, unless it is in `focus`.
pub(super) fn check(
    input: &DoctorInput,
    installed: &[Installation<'_>],
    followed: &[Followed<'_>],
    faults: &NodeFaults<'_>,
    focus: &[Object],
    report: &mut Report,
) {
    let by_claim: HashMap<_, _> = followed.iter().map(|one| (one.object(), one)).collect();
    for (pod, node) in input.snapshot.pods.iter().filter_map(|pod| Some((pod, pod.node.as_deref()?))) {
        let may_wait = pod.phase == "Pending" && pod.deadline.is_none() && !pod.claims.is_empty();
        if !may_wait && focus.is_empty() {
            continue;
        }
        let object = Object::from(pod);
        let for_volume =
            may_wait.then(|| waiting(input, installed, pod, node, &by_claim, faults, report)).flatten();
        let found = for_volume.or_else(|| {
            let is_unexplained = focus.contains(&object) && report.gravest(&object).is_none();
            stopped(input, pod, faults.outages.get(node).copied()).filter(|_| is_unexplained)
        });
        if let Some((finding, cause)) = found {
            report.add(Some(object), finding, cause);
        }
    }
}

fn waiting(
    input: &DoctorInput,
    installed: &[Installation<'_>],
    pod: &Pod,
    node: &str,
    by_claim: &HashMap<Object, &Followed<'_>>,
    faults: &NodeFaults<'_>,
    report: &Report,
) -> Option<(Finding, Option<usize>)> {
    let object = Object::from(pod);
    let finding = |fix: &str| Finding::new(Code::PodWaitsForVolume, format!("{object} cannot start"), fix);
    let claims: Vec<_> =
        pod.claims.iter().map(|name| Object::new("PersistentVolumeClaim", &pod.namespace, name)).collect();
    let is_error = |at: &usize| report.entries[*at].finding.severity == Severity::Error;
    if let Some((claim, at)) =
        claims.iter().find_map(|claim| Some((claim, report.gravest(claim).filter(is_error)?)))
    {
        // Use the claim's last entry as the cause: it ends the chain that begins with the most severe one.
        let last = (at..report.entries.len())
            .take_while(|&at| report.entries[at].object.as_ref() == Some(claim))
            .last();
        return Some((finding("repair its cause").with("it waits for", claim.to_string()), last));
    }
    // Once a container has been tried, the volumes are mounted.
    if input.is_new(pod.created) || pod.trouble.as_ref().is_some_and(|trouble| !trouble.is_routine()) {
        return None;
    }
    let volumes = || claims.iter().filter_map(|claim| by_claim.get(claim));
    let is_on_a_dead_node =
        |one: &VolumeAttachment| one.node != node && faults.outages.contains_key(&*one.node);
    if let Some(held) = volumes().flat_map(|one| &one.attachments).find(|one| is_on_a_dead_node(one)) {
        let cause = format!("its volume is still attached to Node {}", held.node);
        return Some((
            finding("repair its cause").with("cause", cause),
            faults.outages.get(&*held.node).copied(),
        ));
    }
    let obstacle = faults.obstacles.get(node).copied().filter(|_| volumes().next().is_some());
    let is_of_volume =
        |reason: &str| ["FailedAttachVolume", "FailedMount", "FailedMapVolume"].contains(&reason);
    let events = input.warnings(&object, pod.created).filter(|event| is_of_volume(&event.reason));
    // The kubelet also reports that it has timed out, which names no cause.
    match events.min_by_key(|event| event.message.contains("timed out waiting")) {
        Some(event) => {
            let is_its_plugin = |plugin: &&Installation<'_>| {
                volumes().any(|one| plugin.is_node_plugin_of(input, &one.source.driver))
            };
            let mut plugins = installed.iter().filter(is_its_plugin);
            let fix = plugins.find_map(|plugin| for_other_directory(plugin, &event.message));
            Some((
                finding(fix.as_deref().unwrap_or(for_driver(&event.message)))
                    .with(&event.reason, &event.message),
                obstacle,
            ))
        }
        None => obstacle
            .map(|at| (finding("repair its cause").with("it waits for", format!("Node {node}")), Some(at))),
    }
}

/// The kubelet's messages have its paths, and so show where its directory is. A plugin that does not have that directory
/// mounts volumes only inside its own container.
fn for_other_directory(plugin: &Installation<'_>, message: &str) -> Option<String> {
    let mut paths = message.split([' ', '"', '\'']).filter(|word| word.starts_with('/'));
    let directory =
        paths.find_map(|path| Some(path.split_once("/pods/").or(path.split_once("/plugins/"))?.0))?;
    let mounts = &plugin.program.mount_paths;
    let has_it = mounts
        .iter()
        .map(Path::new)
        .any(|mount| mount.starts_with(directory) || Path::new(directory).starts_with(mount));
    (!has_it && !mounts.is_empty())
        .then(|| format!("set the chart's kubeletDir to {directory}, which {} does not mount", plugin.object))
}

fn stopped(input: &DoctorInput, pod: &Pod, outage: Option<usize>) -> Option<(Finding, Option<usize>)> {
    let message = format!("{} does not run", Object::from(pod));
    if outage.is_some() {
        return Some((
            Finding::new(Code::PodCannotStart, message, "repair its cause").with("it waits for", "its Node"),
            outage,
        ));
    }
    let is_fine = pod.is_running()
        || pod.phase == "Succeeded"
        || pod.deadline.is_some()
        || containers::is_starting(input, pod);
    (!is_fine).then(|| (containers::of_pod(input, pod).finding(Code::PodCannotStart, message), None))
}
