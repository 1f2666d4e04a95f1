//! Pods that wait for a Node. An ordinary one is reported only as the effect of another Finding.

use std::collections::HashMap;

use crate::snapshot::{Claim, Misfit, Owner, Pod, PodPlacement};
use kubemoor_core::cluster::{Node, Operator, Volume, Volumes};
use kubemoor_core::keys::{self, Topology};
use kubemoor_core::{Code, Finding, abridged};

use super::patch;
use super::remedies::SCHEDULER;
use crate::input::DoctorInput;
use crate::object::counted;
use crate::plans::{PlannedNode, Plans};
use crate::{Installation, Object, Report};

/// The taints that go once a Node is initialised, and its network has started.
const STARTING_TAINTS: [&str; 3] =
    [keys::UNINITIALIZED_TAINT, "node.kubernetes.io/not-ready", "node.kubernetes.io/network-unavailable"];
const SHOWN_GROUPS: usize = 3;

/// A group of Nodes that reject a pod for the same reasons.
pub(crate) struct Fit<'a> {
    pub misfits: Vec<Misfit<'a>>,
    pub nodes: Vec<&'a str>,
}

/// Groups the Nodes by why they reject a pod, the closest fit first. A label with the wrong value is closer than a
/// missing one.
pub(crate) fn fits<'a>(input: &'a DoctorInput, placement: &'a PodPlacement) -> Vec<Fit<'a>> {
    let mut by_reasons = HashMap::<Vec<String>, Fit<'a>>::new();
    for node in input.world.cluster.nodes().filter(|node| !node.deleting) {
        let misfits = placement.misfits(node);
        let reasons = misfits.iter().map(Misfit::to_string).collect();
        by_reasons.entry(reasons).or_insert(Fit { misfits, nodes: Vec::new() }).nodes.push(&node.name);
    }
    let mut fits: Vec<_> = by_reasons.into_values().collect();
    fits.sort_by_key(|Fit { misfits, nodes }| {
        let absent = misfits.iter().filter_map(Misfit::absent_label).count();
        let on_labels = misfits.iter().filter(|misfit| !matches!(misfit, Misfit::Taint(_))).count();
        (absent, on_labels, misfits.len(), nodes.first().copied())
    });
    fits
}

/// The Finding for a pod or workload that fits no Node. `None` if some Node admits it.
fn misplaced(
    fits: &[Fit<'_>],
    object: &Object,
    placement: &PodPlacement,
    owner: Option<&Owner>,
) -> Option<Finding> {
    let closest = fits.first().filter(|fit| !fit.misfits.is_empty())?;
    let fix = patch::remedy(&object.namespace, owner, placement, &closest.misfits);
    let mut finding = Finding::new(Code::PodUnschedulable, format!("no Node can take {object}"), fix);
    for Fit { misfits, nodes } in fits.iter().take(SHOWN_GROUPS) {
        let names = abridged(nodes);
        for (at, misfit) in misfits.iter().enumerate() {
            finding = finding.with(if at == 0 { &names } else { "and there" }, misfit.to_string());
        }
    }
    Some(finding)
}

/// Checks the cloud controllers' pods first, as everything else may be waiting for them. A DaemonSet that fits no
/// Node has no pod, so its template is checked.
pub(super) fn check_cloud_controllers(
    input: &DoctorInput,
    installed: &[Installation<'_>],
    report: &mut Report,
) {
    for installation in installed.iter().filter(|one| !one.is_switched_off()) {
        let is_controller = installation.program.is_cloud_controller;
        for &pod in installation.pods.iter().filter(|_| is_controller) {
            let finding = pod
                .placement
                .as_ref()
                .and_then(|own| misplaced(&fits(input, own), &pod.into(), own, pod.owner.as_ref()));
            if let Some(finding) = finding {
                report.add(Some(pod.into()), finding, None);
            }
        }
        let podless =
            installation.workload.filter(|_| installation.pods.is_empty() && installation.running() == 0);
        // A driver's DaemonSet may well be for a kind of Node that the cluster lacks.
        if let Some(workload) = podless.filter(|workload| is_controller || workload.replicas.is_some()) {
            let owner = Owner { kind: workload.kind.to_owned(), name: workload.name.clone() };
            let finding = misplaced(
                &fits(input, &workload.placement),
                &installation.object,
                &workload.placement,
                Some(&owner),
            );
            if let Some(finding) = finding {
                report.add(Some(workload.into()), finding, None);
            }
        }
    }
}

/// A Node that has a Finding, and the same Node as it would be once that is fixed.
struct Cured<'a> {
    actual: &'a Node,
    cured: Node,
    /// It is not known which region and zone it would get.
    is_unplaced: bool,
    entry: usize,
}

fn cured<'a>(planned: &Plans<'a>, report: &Report) -> Vec<Cured<'a>> {
    let cure = |planned: &PlannedNode<'a>| {
        let (actual, entry) = (planned.node, report.gravest(&planned.node.into())?);
        let mut cured = planned.planned();
        if actual.is_uninitialized() {
            cured.taints.retain(|taint| !STARTING_TAINTS.contains(&&*taint.key));
        }
        let lacks_labels =
            actual.is_uninitialized() || report.entries[entry].finding.code == Code::LabelsMissing;
        let is_unplaced = lacks_labels && cured.label(Topology::Zone.keys()[0]).is_none();
        Some(Cured { actual, cured, is_unplaced, entry })
    };
    planned.nodes.iter().filter_map(cure).collect()
}

/// Whether a placement can be scheduled. It is worked out once for all the pods that share it.
#[derive(Clone, Copy)]
struct Outlook {
    has_room: bool,
    /// The entry of a Node that would take the pod but for its Finding.
    blocked_by: Option<usize>,
    /// Whether a Node has a role label that the selector asks for, but with a different value.
    has_role_slip: bool,
}

fn pinned_to(placement: &PodPlacement) -> Option<&str> {
    let [term] = &placement.affinity[..] else { return None };
    let named = term.name.iter().find(|requirement| requirement.operator == Operator::In)?;
    if let [name] = &named.values[..] { Some(name) } else { None }
}

fn outlook(
    input: &DoctorInput,
    cured: &[Cured<'_>],
    placement: &PodPlacement,
    volumes: &[&Volume],
) -> Outlook {
    let reaches = |node: &Node| volumes.iter().all(|volume| volume.admits(&node.name, |key| node.label(key)));
    let admits = |node: &Node| placement.misfits(node).is_empty() && reaches(node);
    let is_topology = |key: &str| Topology::ALL.iter().any(|topology| topology.keys().contains(&key));
    let would_admit = |one: &Cured<'_>| {
        if one.is_unplaced {
            placement.misfits(&one.cured).iter().all(|misfit| misfit.absent_label().is_some_and(is_topology))
        } else {
            admits(&one.cured)
        }
    };
    let is_slip = |key: &String| {
        key.starts_with("node-role.kubernetes.io/")
            && input.world.cluster.nodes().any(|node| node.label(key).is_some())
            && input
                .world
                .cluster
                .nodes()
                .all(|node| node.label(key) != placement.selector.get(key).map(String::as_str))
    };
    // Each DaemonSet pod is pinned to one Node and so has its own placement. Check only that Node, not all.
    let (has_room, cured) = match pinned_to(placement) {
        None => (input.world.cluster.nodes().any(admits), cured),
        Some(name) => {
            let at = cured.binary_search_by(|one| one.actual.name.as_str().cmp(name)).ok();
            (
                input.world.cluster.node(name).is_some_and(admits),
                at.and_then(|at| cured.get(at..=at)).unwrap_or_default(),
            )
        }
    };
    Outlook {
        has_room,
        blocked_by: cured.iter().find(|one| would_admit(one) && !admits(one.actual)).map(|one| one.entry),
        has_role_slip: placement.selector.keys().any(is_slip),
    }
}

/// The claims, by namespace and name.
pub(crate) struct Claims<'a>(HashMap<(&'a str, &'a str), &'a Claim>);

impl<'a> Claims<'a> {
    pub fn of(input: &'a DoctorInput) -> Self {
        Self(input.snapshot.claims.iter().map(|claim| ((&*claim.namespace, &*claim.name), claim)).collect())
    }

    pub fn get(&self, pod: &'a Pod, name: &'a str) -> Option<&'a Claim> {
        self.0.get(&(&*pod.namespace, name)).copied()
    }
}

/// The claim's volume, if only some Nodes can use it.
pub(crate) fn volume_of<'a>(input: &'a DoctorInput, claim: &Claim) -> Option<&'a Volume> {
    let Volumes::Known(volumes) = &input.world.cluster.volumes else { return None };
    volumes.get(claim.volume.as_ref()?)
}

pub(super) fn note_coverage(input: &DoctorInput, report: &mut Report) {
    let pods = &input.snapshot.pods;
    let waiting = pods.iter().filter(|pod| pod.placement.is_some()).count();
    match pods.unread() {
        Some(why) => report.skip("Pending pods", why.explain("pods")),
        None => report
            .checked
            .push(format!("{} (waiting for a Node: {waiting})", counted(pods.iter().count(), "pod"))),
    }
}

/// Checks those of `pods` that wait for a Node.
pub(super) fn check_waiting<'a>(
    input: &'a DoctorInput,
    planned: &Plans<'_>,
    pods: impl Iterator<Item = &'a Pod>,
    focus: &[Object],
    report: &mut Report,
) {
    let (cured, claims, mut outlooks) = (cured(planned, report), Claims::of(input), HashMap::new());
    let mut fits_by_placement = HashMap::new();
    for (pod, placement) in pods.filter_map(|pod| Some((pod, pod.placement.as_deref()?))) {
        let object = Object::from(pod);
        if report.gravest(&object).is_some() {
            continue;
        }
        let own: Vec<_> = pod.claims.iter().filter_map(|name| claims.get(pod, name)).collect();
        let volumes: Vec<_> = own.iter().filter_map(|claim| volume_of(input, claim)).collect();
        let key = (placement, volumes.iter().map(|volume| &volume.terms).collect::<Vec<_>>());
        let outlook = *outlooks.entry(key).or_insert_with(|| outlook(input, &cured, placement, &volumes));
        let is_stuck = !outlook.has_room || pod.unschedulable.is_some();
        let cause = (own
            .iter()
            .filter(|claim| claim.volume.is_none())
            .find_map(|&claim| report.gravest(&claim.into())))
        .or(outlook.blocked_by.filter(|_| is_stuck));

        let is_focus = focus.contains(&object);
        let is_driver =
            pod.program.is_some() && pod.owner.as_ref().is_none_or(|owner| owner.kind != "DaemonSet");
        let pending = |fix: &str| {
            let finding = Finding::new(Code::PodUnschedulable, format!("{object} is Pending"), fix);
            pod.unschedulable.iter().fold(finding, |finding, words| finding.with("the scheduler", words))
        };
        let finding = match cause {
            Some(at) => {
                let root = report.entries[at].object.as_ref().map(Object::to_string).unwrap_or_default();
                Some(pending("repair its cause").with("it waits for", root))
            }
            None if is_focus || is_driver || outlook.has_role_slip => {
                let fits = fits_by_placement.entry(placement).or_insert_with(|| fits(input, placement));
                misplaced(fits, &object, placement, pod.owner.as_ref()).or_else(|| {
                    (is_focus && is_stuck && input.snapshot.nodes.is_known())
                        .then(|| unexplained(pod, &volumes, outlook, pending))
                })
            }
            None => None,
        };
        if let Some(finding) = finding {
            report.add(Some(object.clone()), finding, cause);
        }
    }
}

/// The Finding for a Pending pod whose selector and tolerations do fit some Node.
fn unexplained(
    pod: &Pod,
    volumes: &[&Volume],
    outlook: Outlook,
    pending: impl Fn(&str) -> Finding,
) -> Finding {
    match volumes {
        [_, ..] if !outlook.has_room => pending("bring back a Node where its volumes are, or move them")
            .with("no Node that may take it reaches", abridged(volumes.iter().map(|volume| &volume.name))),
        _ => {
            let of_volumes = pod.unschedulable.as_deref().and_then(|words| SCHEDULER.for_message(words));
            pending(
                of_volumes
                    .unwrap_or("free or add a Node that meets what the scheduler names, or ask for less"),
            )
        }
    }
}
