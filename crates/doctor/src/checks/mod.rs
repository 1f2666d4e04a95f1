//! `doctor`: the planners' Findings, and those that take a wider view. Causes are looked for first.

pub(crate) mod claims;
mod controllers;
pub(crate) mod drivers;
mod network;
mod nodes;
mod patch;
mod permissions;
pub(crate) mod pods;
pub(crate) mod storage;
pub(crate) mod volumes;

use kubemoor_core::cluster::Condition;
use kubemoor_core::services::Intent;
use kubemoor_core::snapshot::Unread;
use kubemoor_core::{Code, Finding, Severity};

use crate::case::{Asked, DoctorInput};
use crate::object::counted;
use crate::study::{PlannedNode, Plans};
use crate::{Installation, Object, Report};

/// What only the running controller can know: its own credentials, and how its writes fared.
const KNOWN_TO_CONTROLLER_ALONE: &[Code] = &[
    Code::CloudUnreachable,
    Code::CloudTlsFailed,
    Code::CloudUnauthorized,
    Code::CloudForbidden,
    Code::CloudRateLimited,
    Code::CloudBadAnswer,
    Code::CloudMisconfigured,
    Code::WriteFailed,
    Code::SecondWriter,
    Code::VolumesUnreadable,
    Code::SyncLoadBalancerFailed,
    Code::UpdateLoadBalancerFailed,
    Code::DeleteLoadBalancerFailed,
    Code::FailedToCreateRoute,
];

impl DoctorInput {
    pub fn diagnose(&self) -> Report {
        diagnose(self, &self.study(), None)
    }
}

/// Runs all checks. The `focus` object is reported even if what it waits for has nothing to do with the cloud.
pub(crate) fn diagnose(case: &DoctorInput, study: &Plans<'_>, focus: Option<&Object>) -> Report {
    let mut report = begin(case);
    note_planner_coverage(case, &mut report);
    note_volumes(case, &study.nodes, &mut report);
    let installed = Installation::all(&case.snapshot);
    pods::check_cloud_controllers(case, &installed, &mut report);
    let mut control = controllers::check(case, &installed, &mut report);
    control.fault = control.fault.or(permissions::check(case, &installed, &mut report));
    nodes::check(case, study, &control, &mut report);
    for (group, _, finding) in case.study_groups(&study.nodes) {
        add_planned(case, &mut report, &Object::new("NodeGroup", "", &group.name), finding.as_slice());
    }
    network::check(case, study, &installed, &control, focus, &mut report);
    let followed = case.followed();
    claims::check(case, &followed, &mut report);
    storage::check(case, study, &installed, &mut report);
    let obstacles = drivers::check(case, &installed, &followed, &mut report);
    volumes::check(case, &followed, &obstacles, &mut report);
    volumes::check_pods(case, &mut report);
    storage::check_focus(case, focus, &mut report);
    pods::check_others(case, study, focus, &mut report);
    report
}

/// Starts a report with the Findings about whole clouds, so that each has the same index as in `case.findings`.
pub(crate) fn begin(case: &DoctorInput) -> Report {
    let mut report = Report::default();
    for finding in case.findings.iter() {
        report.add(None, finding.clone(), None);
    }
    for odd in &case.snapshot.odd {
        report.add(Some(Object::new(&odd.kind, &odd.namespace, &odd.name)), odd.finding(), None);
    }
    report
}

/// The position of the cloud's own Finding that this one repeats.
fn repeated(case: &DoctorInput, finding: &Finding) -> Option<usize> {
    case.findings.iter().position(|root| (root.code, &root.message) == (finding.code, &finding.message))
}

/// Whether a Finding only says that doctor's own user cannot read NodeGroups, which says nothing about the
/// controller.
fn is_about_the_reader(case: &DoctorInput, finding: &Finding) -> bool {
    finding.code == Code::NodeGroupsUnreadable
        && matches!(case.snapshot.groups.unread(), Some(Unread::Forbidden | Unread::NotDumped))
}

fn rests_on_hidden_settings(case: &DoctorInput, finding: &Finding) -> bool {
    case.hidden_settings.is_some() && matches!(finding.code, Code::NodeIpMismatch | Code::NoAddressSource)
}

pub(crate) fn add_planned(case: &DoctorInput, report: &mut Report, object: &Object, findings: &[Finding]) {
    let is_sound =
        |finding: &&Finding| !is_about_the_reader(case, finding) && !rests_on_hidden_settings(case, finding);
    for finding in findings.iter().filter(is_sound) {
        report.add(Some(object.clone()), finding.clone(), repeated(case, finding));
    }
}

/// Adds what a running Kubemoor has written on the object. `planned` is `None` if nothing could be planned.
fn add_told(
    report: &mut Report,
    object: &Object,
    condition: Option<&Condition>,
    planned: Option<&[Finding]>,
) {
    let is_news = |told: &Finding| {
        planned.is_none_or(|planned| {
            KNOWN_TO_CONTROLLER_ALONE.contains(&told.code) && planned.iter().all(|own| own.code != told.code)
        })
    };
    for finding in condition.into_iter().flat_map(Condition::findings).filter(is_news) {
        report.add(
            Some(object.clone()),
            finding.with("source", "the controller, in the condition CloudSynced"),
            None,
        );
    }
}

/// Notes that volumes were not checked, if a dump has none and a label would change. The planner then assumes that no
/// volume holds the label back.
pub(crate) fn note_volumes(case: &DoctorInput, nodes: &[PlannedNode<'_>], report: &mut Report) {
    let relabels = |one: &PlannedNode<'_>| one.plan.depends_on_others && !one.plan.spec.labels.is_empty();
    if let Some(why @ Unread::NotDumped) =
        case.snapshot.volumes.unread().filter(|_| nodes.iter().any(relabels))
    {
        report.skip("volumes that hold a label back", why.explain("persistentvolumes"));
    }
}

/// Records in the report what the planners could and could not check.
pub(crate) fn note_planner_coverage(case: &DoctorInput, report: &mut Report) {
    report.checked.extend(case.remarks.iter().cloned());
    let nodes = counted(case.world.cluster.nodes().count(), "Node");
    match case.snapshot.nodes.unread() {
        Some(why) => report.skip("Nodes", why.explain("nodes")),
        None if case.world.accounts.iter().any(|account| account.is_up()) => {
            report.checked.push(format!("{nodes}: instance, provider ID, labels, addresses and taints"));
        }
        None => report.checked.push(format!("{nodes}: provider ID, labels, taints and conditions")),
    }
    if !case.has_cloud() {
        let how = "give --credentials-from-cluster, or --cloud-provider and its configuration";
        return report.skip("the cloud", how);
    }
    for account in &case.world.accounts {
        let (title, instances) =
            (&account.profile.title, counted(account.instance_count(), account.profile.noun));
        if account.is_up() {
            report.checked.push(format!("{title}: it takes the credentials, which see {instances}"))
        } else {
            report.skip(&format!("the {}s of {title}", account.profile.noun), "they cannot be listed")
        }
    }
    match case.snapshot.groups.unread() {
        None => report.checked.push(counted(case.world.groups.by_name.len(), "NodeGroup")),
        Some(Unread::NotInstalled) => {}
        Some(why) => report.skip("NodeGroups", why.explain("nodegroups")),
    }
    if let Some(why) = &case.hidden_settings {
        return report.skip("addresses, load balancers and routes", why);
    }
    for network in &case.networks {
        if let Asked::Skipped(why) = &network.survey {
            report.skip(&format!("{}, leaked ones too", network.its("load balancers")), why);
        }
    }
    let has_survey = case.networks.iter().any(|network| matches!(network.survey, Asked::Answered(_)));
    if has_survey {
        let ours =
            case.world.cluster.services.iter().filter(|one| Intent::towards(one, &case.settings).is_some());
        let count = ours.filter(|one| case.why_unsurveyed(one).is_none()).count();
        report.checked.push(format!("the load balancers of {}", counted(count, "Service")));
    }
    for network in &case.networks {
        match &network.table {
            Asked::NotApplicable => {}
            Asked::Skipped(why) => report.skip(&network.its("routes"), why),
            Asked::Answered((_, table)) => {
                let routes = counted(table.routes.len(), "route");
                report.checked.push(network.its(&format!("{routes} in {}", table.title)))
            }
        }
    }
    if has_survey || case.networks.iter().any(|network| matches!(network.table, Asked::Answered(_))) {
        report.skip("whether the credentials may write", "only a write would tell");
    }
}

fn has_error(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Error)
}
