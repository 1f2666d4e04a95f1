//! StorageClasses that can give no volume, and the claims that wait for them.

use std::collections::BTreeSet;

use crate::snapshot::{Claim, CsiStorageCapacity, StorageClass};
use kubemoor_core::Fix;
use kubemoor_core::cloud::{StorageReport, StorageState, ZoneStorage};
use kubemoor_core::cluster::Node;
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, Finding, Severity, abridged};

use crate::input::DoctorInput;
use crate::object::counted;
use crate::plans::Plans;
use crate::{Installation, Object, Report};

pub(super) fn check(
    input: &DoctorInput,
    planned: &Plans<'_>,
    installed: &[Installation<'_>],
    report: &mut Report,
) {
    if let Some(why) = input.snapshot.classes.unread() {
        return report.skip("StorageClasses", why.explain("storageclasses"));
    }
    let is_known = |class: &&StorageClass| input.rules_of(&class.provisioner).is_some();
    let classes: Vec<_> = input.snapshot.classes.iter().filter(is_known).collect();
    if classes.is_empty() {
        return;
    }
    match input.snapshot.capacities.unread() {
        Some(why) => report.skip("published capacity", why.explain("csistoragecapacities")),
        None => report
            .checked
            .push(format!("the published capacity of {}", counted(classes.len(), "StorageClass"))),
    }
    let nodes: Vec<_> = planned.nodes.iter().map(|one| one.planned()).collect();
    for class in classes {
        let (refusal, warning): (Vec<_>, Vec<_>) = invalid(input, class, installed)
            .into_iter()
            .partition(|finding| finding.severity == Severity::Error);
        for finding in warning.into_iter().chain(unserved_zones(input, class, &nodes)) {
            report.add(Some(class.into()), finding, None);
        }
        let Some(finding) = refusal.into_iter().next().or_else(|| judge(input, class, &nodes, report)) else {
            continue;
        };
        let cause = report.add(Some(class.into()), finding, None);
        for claim in waiting_claims(input, class) {
            let object = Object::from(claim);
            let message = format!("{object} waits for a volume of StorageClass {}", class.name);
            report.add(
                Some(object),
                Finding::new(Code::ClaimPending, message, "repair the class, or use another"),
                Some(cause),
            );
        }
    }
}

/// Reports invalid class parameters. The Go driver ignores most of what Kubemoor's refuses, so this is only a warning
/// while the Go driver is installed.
fn invalid(input: &DoctorInput, class: &StorageClass, installed: &[Installation<'_>]) -> Option<Finding> {
    let finding = (input.rules_of(&class.provisioner)?.class)(&class.parameters)?;
    let mut parts =
        installed.iter().filter(|one| one.is_part_of(input, &class.provisioner) && !one.is_switched_off());
    Some(match parts.find(|one| one.object.kind != "DaemonSet").filter(|one| !one.is_kubemoor()) {
        Some(_) => finding
            .with("effect", "the Go driver may ignore this; Kubemoor's makes no volume of the class")
            .at(Severity::Warning),
        None => finding,
    })
}

/// Reports the zones in which a class gives no volume, if it does in others.
fn unserved_zones(input: &DoctorInput, class: &StorageClass, nodes: &[Node]) -> Option<Finding> {
    input.rules_of(&class.provisioner).filter(|rules| rules.spans_zones)?;
    let zones = zones_in_use(class, input.storage.get(&class.name)?, nodes);
    zones.iter().find(|zone| matches!(zone.state, StorageState::Usable { .. }))?;
    let faults: Vec<_> = zones
        .iter()
        .filter_map(|zone| match &zone.state {
            StorageState::Unusable { why, fix } => Some((&zone.zone, why, fix)),
            _ => None,
        })
        .collect();
    let message = format!("StorageClass {} gives no volume to the Nodes of some zones", class.name);
    let finding = Finding::new(Code::StorageUnusable, message, faults.first()?.2).at(Severity::Warning);
    Some(faults.into_iter().fold(finding, |finding, (zone, why, _)| finding.with(zone, why)))
}

fn waiting_claims<'a>(input: &'a DoctorInput, class: &StorageClass) -> impl Iterator<Item = &'a Claim> {
    input
        .snapshot
        .claims
        .iter()
        .filter(|claim| claim.volume.is_none() && claim.class.as_ref() == Some(&class.name))
}

pub(crate) fn capacities<'a>(input: &'a DoctorInput, class: &StorageClass) -> Vec<&'a CsiStorageCapacity> {
    input.snapshot.capacities.iter().filter(|capacity| capacity.class == class.name).collect()
}

fn judge(input: &DoctorInput, class: &StorageClass, nodes: &[Node], report: &mut Report) -> Option<Finding> {
    let published = capacities(input, class);
    let is_zero = !published.is_empty() && published.iter().all(|capacity| capacity.is_zero());
    let zero = format!("0 in every zone ({})", published.len());
    let unexplained = |fix: Fix| {
        let message = format!("StorageClass {} has a capacity of 0 in every zone", class.name);
        let finding = Finding::new(Code::StorageCapacityZero, message, fix);
        is_zero.then(|| {
            finding.with(
                "parameters",
                abridged(
                    class
                        .parameters
                        .iter()
                        .filter(|(key, _)| !key.contains('/'))
                        .map(|(key, value)| format!("{key}={value}")),
                ),
            )
        })
    };
    let Some(reports @ [StorageReport { name, .. }, ..]) = input.storage.get(&class.name).map(Vec::as_slice)
    else {
        return unexplained(Fix::command(
            "its storage may not exist; to learn why, run: ",
            super::ASK_THE_CLOUD,
        ));
    };

    let zones = zones_in_use(class, reports, nodes);
    let what = format!("storage {name:?} of StorageClass {}", class.name);
    // Judge the class by its best zone. Among unusable zones pick the rarest fault, as the rest may be intended.
    let rank = |zone: &&&ZoneStorage| match zone.state {
        StorageState::Usable { .. } => (0, 0),
        StorageState::Unknown(_) => (1, 0),
        StorageState::Full { .. } => (2, 0),
        StorageState::Unusable { .. } => (3, zones.iter().filter(|other| other.state == zone.state).count()),
        StorageState::Forbidden { .. } => (4, 0),
        StorageState::Missing => (5, 0),
    };
    let is_felt = is_zero || (published.is_empty() && waiting_claims(input, class).next().is_some());
    let names = format!("StorageClass {} names storage {name:?}", class.name);
    let mut finding = match &zones.iter().min_by_key(rank)?.state {
        StorageState::Usable { .. } => {
            report.checked.push(what);
            return unexplained(
                "the storage has room, so give the CSI controller the credentials and the region that were used here, and restart it".into(),
            );
        }
        StorageState::Unknown(error) => {
            report.fail(&what, &error.detail);
            return unexplained("bring back the hosts that have the storage".into());
        }
        // A cloud controller's credentials do not need to see storages, so this alone is not a fault.
        StorageState::Forbidden { why, fix } if !is_felt => {
            report.skip(&what, Fix::from(format!("the credentials may not see it, as {why}; ")).then(fix));
            return None;
        }
        StorageState::Forbidden { fix, .. } => Finding::new(
            Code::StorageForbidden,
            format!("{names}, which the credentials may not see"),
            Fix::from("if they are the CSI driver's too, that is the cause; either way, ").then(fix),
        ),
        StorageState::Missing => {
            let key = input.rules_of(&class.provisioner)?.storage_parameter;
            let fix = format!(
                "make the class anew with a `{key}` that exists, as its parameters cannot be changed"
            );
            Finding::new(Code::StorageNotFound, format!("{names}, which does not exist"), fix)
        }
        StorageState::Unusable { fix, .. } => {
            Finding::new(Code::StorageUnusable, format!("{names}, which cannot take volumes"), fix)
        }
        StorageState::Full { .. } => Finding::new(
            Code::StorageFull,
            format!("{names}, which is full"),
            "free some space on it, or enlarge it",
        ),
    };
    if finding.code != Code::StorageNotFound {
        for state in zones.iter().map(|zone| describe(&zone.state)).collect::<BTreeSet<_>>() {
            let alike = zones.iter().filter(|zone| describe(&zone.state) == state);
            finding = finding.with(abridged(alike.map(|zone| &zone.zone)), state);
        }
    }
    let alternatives: BTreeSet<_> = reports.iter().flat_map(|report| &report.alternatives).collect();
    if finding.code == Code::StorageNotFound || !alternatives.is_empty() {
        finding = finding.with("usable storages", abridged(alternatives));
    }
    Some(if is_zero { finding.with("capacity", zero) } else { finding })
}

/// The zones of the Nodes that the class allows; all zones if no Node says where it is.
fn zones_in_use<'a>(
    class: &StorageClass,
    reports: &'a [StorageReport],
    nodes: &[Node],
) -> Vec<&'a ZoneStorage> {
    let is_allowed = |node: &&Node| {
        class.topologies.is_empty()
            || class.topologies.iter().any(|term| term.admits(&node.name, |key| node.label(key)))
    };
    let used: BTreeSet<_> =
        nodes.iter().filter(is_allowed).filter_map(|node| node.label(Topology::Zone.keys()[0])).collect();
    let all = reports.iter().flat_map(|report| &report.zones);
    let (in_use, idle): (Vec<_>, Vec<_>) = all.partition(|zone| used.contains(&*zone.zone));
    if in_use.is_empty() { idle } else { in_use }
}

pub(crate) fn describe(state: &StorageState) -> String {
    match state {
        StorageState::Usable { free_bytes: u64::MAX } => "there is no quota".to_owned(),
        StorageState::Usable { free_bytes } => format!("{} GiB are free", free_bytes >> 30),
        StorageState::Missing => "it does not exist".to_owned(),
        StorageState::Full { total_bytes } => format!("its {} GiB are used up", total_bytes >> 30),
        StorageState::Unusable { why, .. } | StorageState::Forbidden { why, .. } => why.clone(),
        StorageState::Unknown(error) => format!("it cannot be read: {error}"),
    }
}
