//! What to write on a Service, and to say about it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Assessment, Duty, targets};
use crate::cloud::{CloudChange, Triage};
use crate::cluster::{Condition, ConditionChange, Ingress, Service};
use crate::nodes::Notice;
use crate::{Code, Finding, Settings, Severity, abridged, keys};

/// How many periods the cloud may work on a balancer before it counts as stuck.
const PENDING_TOLERANCE: u32 = 10;
/// Of the changes that the cloud refuses, how many a Finding lists.
const MOST_OBSTACLES: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServicePlan {
    pub patch: ServicePatch,
    /// Events that tell of the patch once it is made.
    pub notices: Vec<Notice>,
    /// The gravest first. `None` while changes are under way: what was said before stands.
    pub findings: Option<Vec<Finding>>,
}

/// One write to a Service. A value of `None` removes its annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServicePatch {
    pub has_finalizer: Option<bool>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub ingress: Option<Vec<Ingress>>,
    pub condition: Option<ConditionChange>,
}

/// How far the changes to a balancer have come.
pub struct Progress<'a> {
    pub changes: &'a [CloudChange],
    pub triage: &'a Triage,
    /// For how long the assessment has been awaiting the cloud.
    pub awaited: Duration,
}

impl ServicePatch {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn annotate(&mut self, service: &Service, key: &str, value: Option<&str>) {
        if service.annotation(key) != value {
            self.annotations.insert(key.to_owned(), value.map(str::to_owned));
        }
    }
}

/// The write that must precede any in the cloud, if the Service still needs it.
pub fn claim(service: &Service, duty: Duty, settings: &Settings) -> Option<ServicePlan> {
    let mut plan = ServicePlan::default();
    plan.patch.annotate(service, keys::SERVED_CLASS, settings.balancer_class.as_deref());
    if !service.has_finalizer {
        plan.patch.has_finalizer = Some(true);
        plan.notices
            .push(Notice { reason: "EnsuringLoadBalancer", message: "Ensuring load balancer".into() });
    }
    (duty == Duty::Serve && !plan.patch.is_empty()).then_some(plan)
}

/// The plan for a Service whose balancer cannot be looked at.
pub fn unassessed(service: &Service, cause: Finding) -> ServicePlan {
    let mut plan = ServicePlan::default();
    report(&mut plan, service, vec![cause]);
    plan
}

pub fn conclude(
    (service, duty): (&Service, Duty),
    assessment: &Assessment<'_>,
    progress: &Progress<'_>,
    settings: &Settings,
) -> ServicePlan {
    let mut plan = ServicePlan::default();
    let is_stuck = progress.awaited >= settings.period * PENDING_TOLERANCE;
    // A Service that works says nothing of a change that takes its ordinary time.
    let is_working = !service.ingress.is_empty() && service.condition.is_some();
    if progress.triage.is_under_way || (assessment.awaits.is_some() && is_working && !is_stuck) {
        return plan;
    }

    let mut findings = assessment.findings.clone();
    findings.extend(obstacles(duty, progress));
    findings.extend(assessment.awaits.iter().map(|cause| pending(assessment, cause, is_stuck)));
    findings.extend(assessment.targets.iter().flat_map(|rows| targets::findings(service, rows)));
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));

    let is_done = progress.changes.is_empty() && assessment.awaits.is_none() && !assessment.has_error();
    if duty == Duty::Serve || is_done {
        for (key, value) in &assessment.annotations {
            plan.patch.annotate(service, key, value.as_deref());
        }
    }
    if duty == Duty::Release && is_done {
        release(&mut plan, service, findings);
        return plan;
    }
    if let Some(ingress) = assessment.ingress.as_ref().filter(|ingress| **ingress != service.ingress) {
        plan.patch.ingress = Some(ingress.clone());
        let message = format!("Ensured {} at {}", title(assessment), abridged(ingress));
        plan.notices
            .extend((!ingress.is_empty()).then_some(Notice { reason: "EnsuredLoadBalancer", message }));
    }
    report(&mut plan, service, findings);
    plan
}

fn title<'a>(assessment: &'a Assessment<'_>) -> &'a str {
    assessment.balancer.as_deref().unwrap_or("the load balancer")
}

fn release(plan: &mut ServicePlan, service: &Service, findings: Vec<Finding>) {
    plan.patch.has_finalizer = Some(false);
    plan.patch.annotate(service, keys::SERVED_CLASS, None);
    plan.patch.annotate(service, keys::SERVED_CLOUD, None);
    plan.patch.ingress = (!service.ingress.is_empty()).then(Vec::new);
    plan.patch.condition = service.condition.as_ref().map(|_| ConditionChange::Remove);
    if findings.iter().all(|finding| finding.code != Code::BalancerLeftBehind) {
        plan.notices.push(Notice { reason: "DeletedLoadBalancer", message: "Deleted load balancer".into() });
    }
    plan.findings = Some(findings);
}

fn report(plan: &mut ServicePlan, service: &Service, findings: Vec<Finding>) {
    let mut wanted = Condition::of(&findings, "The load balancer agrees with the Service");
    wanted.synced &= findings.iter().all(|finding| finding.code != Code::BalancerPending);
    plan.patch.condition =
        (service.condition.as_ref() != Some(&wanted)).then_some(ConditionChange::Set(wanted));
    plan.findings = Some(findings);
}

fn pending(assessment: &Assessment<'_>, cause: &str, is_stuck: bool) -> Finding {
    let (state, fix, severity) = match is_stuck {
        true => {
            ("is taking too long over", "look at it in the cloud, or ask its operators", Severity::Warning)
        }
        false => ("is still working on", "wait; Kubemoor goes on when it is done", Severity::Info),
    };
    let message = format!("the cloud {state} {}", title(assessment));
    Finding::new(Code::BalancerPending, message, fix).with("state", cause).at(severity)
}

/// One Finding for the targets that are refused, and one for all else.
fn obstacles(duty: Duty, progress: &Progress<'_>) -> impl Iterator<Item = Finding> {
    let general = match duty {
        Duty::Serve => (Code::SyncLoadBalancerFailed, "the load balancer cannot be brought up to date"),
        Duty::Release => (Code::DeleteLoadBalancerFailed, "the load balancer cannot be cleaned up"),
    };
    let of_targets = (Code::UpdateLoadBalancerFailed, "the cloud refuses a change of targets");
    [(false, general), (true, of_targets)].into_iter().filter_map(|(is_for_node, (code, message))| {
        let all =
            progress.triage.obstacles.iter().filter_map(|(at, why)| Some((progress.changes.get(*at)?, why)));
        let mut own = all.filter(|(change, _)| change.node.is_some() == is_for_node).peekable();
        let finding = Finding::new(code, message, &own.peek()?.1.fix);
        Some(
            own.take(MOST_OBSTACLES)
                .fold(finding, |finding, (change, why)| finding.with(&change.summary, &why.cause)),
        )
    })
}
