//! `doctor`: the planners' Findings, and those that take a wider view. Causes are looked for first.

pub(crate) mod certificates;
mod claims;
mod complaints;
mod containers;
mod controllers;
mod driver_identity;
mod driver_parts;
pub(crate) mod drivers;
mod firewalls;
pub(crate) mod hosts;
pub(crate) mod network;
mod nodes;
mod outages;
mod patch;
mod permissions;
mod placed_pods;
pub(crate) mod pods;
mod provisioning;
pub(crate) mod proxy;
mod published;
mod remedies;
pub(crate) mod servers;
mod sources;
pub(crate) mod storage;
mod strays;
pub(crate) mod volumes;

use self::placed_pods::NodeFaults;
use self::provisioning::Provisioning;
use crate::snapshot::Unread;
use kubemoor_core::cluster::Condition;
use kubemoor_core::services::Intent;
use kubemoor_core::{Code, Finding, Severity};

use crate::input::{Asked, DoctorInput};
use crate::object::counted;
use crate::plans::{FAILOVER_CODES, PlannedNode, Plans};
use crate::{Installation, Object, Report};

const ASK_THE_CLOUD: &str = "kubemoor doctor --credentials-from-cluster";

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
        diagnose(self, &self.plans(), &[])
    }
}

/// Runs all checks. The objects in `focus` are reported even if what they wait for has nothing to do with the cloud.
pub(crate) fn diagnose(input: &DoctorInput, planned: &Plans<'_>, focus: &[Object]) -> Report {
    let mut report = begin(input);
    note_planner_coverage(input, &mut report);
    note_volumes(input, &planned.nodes, &mut report);
    let installed = Installation::all(&input.snapshot);
    sources::check(input, &installed, &mut report);
    pods::check_cloud_controllers(input, &installed, &mut report);
    let mut control = controllers::check(input, &installed, &mut report);
    let published = published::add(input, &installed, &control, &mut report);
    let denied = permissions::check(input, &installed, &mut report);
    control.fault = control.fault.or(denied).or(published);
    nodes::check(input, planned, &control, &mut report);
    let outages = outages::check(input, &mut report);
    hosts::check(input, &mut report);
    certificates::check(input, &mut report);
    servers::check(input, &mut report);
    for (group, _, finding) in input.plan_groups(&planned.nodes) {
        add_planned(input, &mut report, &Object::new("NodeGroup", "", &group.name), finding.as_slice());
    }
    network::check(input, planned, &installed, &control, focus, &mut report);
    complaints::check(input, &control, &mut report);

    // Claims wait for the drivers' pods, and other pods for the claims.
    let (of_programs, others): (Vec<_>, Vec<_>) =
        input.snapshot.pods.iter().partition(|pod| pod.program.is_some());
    pods::check_waiting(input, planned, of_programs.into_iter(), focus, &mut report);
    let followed = input.followed();
    let faults = driver_parts::check(input, &installed, &mut report);
    claims::check(input, &followed, &mut report);
    storage::check(input, planned, &installed, &mut report);
    let mut obstacles = drivers::check(input, &installed, &followed, &mut report);
    obstacles.extend(driver_identity::check(input, &mut report));
    Provisioning {
        input,
        installed: &installed,
        faults: &faults,
        obstacles: &obstacles,
        is_asked: !focus.is_empty(),
    }
    .check(&mut report);
    volumes::check(input, &followed, &faults, &obstacles, &mut report);
    strays::check(input, &followed, &mut report);
    placed_pods::check(
        input,
        &installed,
        &followed,
        &NodeFaults { outages: &outages, obstacles: &obstacles },
        focus,
        &mut report,
    );
    pods::check_waiting(input, planned, others.into_iter(), focus, &mut report);
    pods::note_coverage(input, &mut report);
    report
}

/// The checks that need no more than a [storage snapshot](crate::live::storage_snapshot), for the known drivers.
pub(crate) fn diagnose_storage(input: &DoctorInput) -> Report {
    let (mut report, mut followed) = (begin(input), input.followed());
    followed.retain(|one| input.rules_of(&one.source.driver).is_some());
    claims::check(input, &followed, &mut report);
    storage::check(input, &input.plans(), &[], &mut report);
    let obstacles = drivers::check(input, &[], &followed, &mut report);
    volumes::check(input, &followed, &Default::default(), &obstacles, &mut report);
    strays::check(input, &followed, &mut report);
    report
}

/// Starts a report with the Findings about whole clouds, so that each has the same index as in `input.findings`.
pub(crate) fn begin(input: &DoctorInput) -> Report {
    let mut report = Report::default();
    report.unread.extend(input.snapshot.unreadable().into_iter().map(str::to_owned));
    for finding in input.findings.iter() {
        report.add(None, finding.clone(), None);
    }
    for odd in &input.snapshot.odd {
        report.add(Some(Object::new(&odd.kind, &odd.namespace, &odd.name)), odd.finding(), None);
    }
    report
}

/// The position of the cloud's own Finding that this one repeats.
fn repeated(input: &DoctorInput, finding: &Finding) -> Option<usize> {
    input.findings.iter().position(|root| (root.code, &root.message) == (finding.code, &finding.message))
}

/// Whether a Finding only says that doctor's own user cannot read NodeGroups, which says nothing about the
/// controller.
fn is_about_the_reader(input: &DoctorInput, finding: &Finding) -> bool {
    finding.code == Code::NodeGroupsUnreadable
        && matches!(input.snapshot.groups.unread(), Some(Unread::Forbidden | Unread::NotDumped))
}

fn rests_on_hidden_settings(input: &DoctorInput, finding: &Finding) -> bool {
    input.hidden_settings.is_some() && matches!(finding.code, Code::NodeIpMismatch | Code::NoAddressSource)
}

pub(crate) fn add_planned(input: &DoctorInput, report: &mut Report, object: &Object, findings: &[Finding]) {
    let is_sound = |finding: &&Finding| {
        !is_about_the_reader(input, finding) && !rests_on_hidden_settings(input, finding)
    };
    for finding in findings.iter().filter(is_sound) {
        report.add(Some(object.clone()), finding.clone(), repeated(input, finding));
    }
}

/// Adds what a running Kubemoor has written on the object. `planned` is `None` if nothing could be planned.
fn add_told(
    report: &mut Report,
    object: &Object,
    condition: Option<&Condition>,
    planned: Option<&[Finding]>,
) {
    let is_new_to_doctor = |told: &Finding| {
        planned.is_none_or(|planned| {
            KNOWN_TO_CONTROLLER_ALONE.iter().chain(&FAILOVER_CODES).any(|code| *code == told.code)
                && planned.iter().all(|own| own.code != told.code)
        })
    };
    for finding in condition.into_iter().flat_map(Condition::findings).filter(is_new_to_doctor) {
        report.add(
            Some(object.clone()),
            finding.with("source", "the controller, in the condition CloudSynced"),
            None,
        );
    }
}

/// Notes that volumes were not checked, if a dump has none and a label would change. The planner then assumes that no
/// volume holds the label back.
pub(crate) fn note_volumes(input: &DoctorInput, nodes: &[PlannedNode<'_>], report: &mut Report) {
    let relabels = |one: &PlannedNode<'_>| one.plan.depends_on_others && !one.plan.spec.labels.is_empty();
    if let Some(why @ Unread::NotDumped) =
        input.snapshot.volumes.unread().filter(|_| nodes.iter().any(relabels))
    {
        report.skip("volumes that hold a label back", why.explain("persistentvolumes"));
    }
}

/// Records in the report what the planners could and could not check.
pub(crate) fn note_planner_coverage(input: &DoctorInput, report: &mut Report) {
    report.checked.extend(input.remarks.iter().cloned());
    let nodes = counted(input.world.cluster.nodes().count(), "Node");
    match input.snapshot.nodes.unread() {
        Some(why) => report.skip("Nodes", why.explain("nodes")),
        None if input.world.accounts.iter().any(|account| account.is_up()) => {
            report.checked.push(format!("{nodes}: instance, provider ID, labels, addresses and taints"));
        }
        None => report.checked.push(format!("{nodes}: provider ID, labels, taints and conditions")),
    }
    if !input.has_cloud() {
        let how = "give --credentials-from-cluster, or --cloud-provider and its configuration";
        return report.skip("the cloud", how);
    }
    for account in &input.world.accounts {
        let (title, instances) =
            (&account.profile.title, counted(account.instance_count(), account.profile.noun));
        if account.is_up() {
            report.checked.push(format!("{title}: it takes the credentials, which see {instances}"))
        } else {
            report.skip(&format!("the {}s of {title}", account.profile.noun), "they cannot be listed")
        }
    }
    match input.snapshot.groups.unread() {
        None => report.checked.push(counted(input.world.groups.by_name.len(), "NodeGroup")),
        Some(Unread::NotInstalled) => {}
        Some(why) => report.skip("NodeGroups", why.explain("nodegroups")),
    }
    if let Some(why) = &input.hidden_settings {
        return report.skip("addresses, load balancers and routes", why);
    }
    for network in &input.networks {
        if let Asked::Skipped(why) = &network.balancers {
            report.skip(&format!("{}, leaked ones too", network.its("load balancers")), why);
        }
    }
    let has_balancers = input.networks.iter().any(|network| matches!(network.balancers, Asked::Answered(_)));
    if has_balancers {
        let ours =
            input.world.cluster.services.iter().filter(|one| Intent::towards(one, &input.settings).is_some());
        let count = ours.filter(|one| input.why_unobserved(one).is_none()).count();
        report.checked.push(format!("the load balancers of {}", counted(count, "Service")));
    }
    for network in &input.networks {
        match &network.table {
            Asked::NotApplicable => {}
            Asked::Skipped(why) | Asked::Failed(why) => report.skip(&network.its("routes"), why),
            Asked::Answered((_, table)) => {
                let routes = counted(table.routes.len(), "route");
                report.checked.push(network.its(&format!("{routes} in {}", table.title)))
            }
        }
    }
    if has_balancers || input.networks.iter().any(|network| matches!(network.table, Asked::Answered(_))) {
        report.skip("whether the credentials may write", "only a write would tell");
    }
}

fn has_error(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.severity == Severity::Error)
}
