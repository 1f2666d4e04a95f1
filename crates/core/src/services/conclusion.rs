//! Turns a balancer's assessment into the Service's patch, Events and Findings.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Assessment, Intent, Request, review, targets};
use crate::cloud::CloudChange;
use crate::cluster::{Condition, ConditionChange, Ingress, Service, ServiceRecord};
use crate::nodes::Notice;
use crate::reconcile::Triage;
use crate::{Code, Finding, Settings, Severity, abridged, keys};

/// How many periods the cloud may work on a balancer before it counts as stuck.
const PENDING_TOLERANCE: u32 = 10;
/// Of the changes that the cloud refuses, how many a Finding lists.
const MOST_OBSTACLES: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServicePlan {
    pub patch: ServicePatch,
    /// Events to emit once the patch is applied.
    pub notices: Vec<Notice>,
    /// The most severe first. `None` while changes are under way, which leaves the earlier Findings in place.
    pub findings: Option<Vec<Finding>>,
}

/// One write to a Service. A value of `None` removes its annotation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServicePatch {
    pub has_finalizer: Option<bool>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub ingress: Option<Vec<Ingress>>,
    pub condition: Option<ConditionChange>,
    /// `Some(None)` removes the record.
    pub record: Option<Option<ServiceRecord>>,
}

/// How far the changes to a balancer have come.
pub(super) struct BalancerProgress<'a> {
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

    pub(super) fn annotate_all(&mut self, service: &Service, assessment: &Assessment<'_>) {
        for (key, value) in &assessment.annotations {
            self.annotate(service, key, value.as_deref());
        }
    }

    pub(super) fn set_record(&mut self, service: &Service, record: Option<ServiceRecord>) {
        self.record = (service.record != record).then_some(record);
    }
}

/// The plan for a Service whose balancer cannot be read or located. It only reports why.
pub fn unassessed(service: &Service, cause: Finding) -> ServicePlan {
    let mut plan = ServicePlan::default();
    let elsewhere = review::served_elsewhere(service).filter(|_| !service.has_finalizer);
    report(&mut plan, service, vec![elsewhere.unwrap_or(cause)]);
    plan
}

/// The plan for a Service that got no balancer and no longer asks for one. Only its condition is left to remove.
pub fn withdrawn(service: &Service) -> Option<ServicePlan> {
    let is_withdrawn = !service.spec.is_load_balancer && !service.has_finalizer;
    let patch = ServicePatch { condition: Some(ConditionChange::Remove), ..ServicePatch::default() };
    (is_withdrawn && service.condition.is_some()).then(|| ServicePlan { patch, ..ServicePlan::default() })
}

pub(super) fn conclude(
    request: &Request<'_, '_>,
    assessment: &Assessment<'_>,
    progress: &BalancerProgress<'_>,
    settings: &Settings,
) -> ServicePlan {
    let (Request { service, intent, .. }, mut plan) = (*request, ServicePlan::default());
    // Leave the status alone while changes are under way, or while the cloud updates a working balancer and is not
    // overdue.
    let is_working = !service.ingress.is_empty() && service.condition.is_some();
    if progress.triage.is_under_way
        || (assessment.awaits.is_some() && is_working && !progress.is_stuck(settings))
    {
        return plan;
    }
    let mut findings = findings(request, assessment, progress, settings);

    let is_done = progress.changes.is_empty() && assessment.awaits.is_none() && !assessment.has_error();
    if intent == Intent::Serve || is_done {
        plan.patch.annotate_all(service, assessment);
    }
    if intent == Intent::Release && is_done && service.other_cloud().is_none() {
        release(&mut plan, service, findings);
        return plan;
    }
    // An earlier release put the finalizer on every Service without a class, whoever served it.
    if service.has_own_finalizer && findings.iter().any(|finding| finding.code == Code::ForeignService) {
        plan.patch.has_finalizer = Some(false);
        plan.patch.annotate(service, keys::SERVED_CLOUD, None);
    }
    if let Some(ingress) = assessment.ingress.as_ref().filter(|ingress| needs_publishing(service, ingress)) {
        plan.patch.ingress = Some(ingress.clone());
        let message = format!("Ensured {} at {}", title(assessment), abridged(ingress));
        plan.notices
            .extend((!ingress.is_empty()).then_some(Notice { reason: "EnsuredLoadBalancer", message }));
    }
    findings.extend(dropped_ip_mode(service, assessment));
    report(&mut plan, service, findings);
    plan
}

impl BalancerProgress<'_> {
    fn is_stuck(&self, settings: &Settings) -> bool {
        self.awaited >= settings.period * PENDING_TOLERANCE
    }
}

/// All the Findings about one balancer.
pub(super) fn findings(
    request: &Request<'_, '_>,
    assessment: &Assessment<'_>,
    progress: &BalancerProgress<'_>,
    settings: &Settings,
) -> Vec<Finding> {
    let mut findings = assessment.findings.clone();
    findings.extend(obstacles(request.intent, progress));
    findings.extend(
        assessment.awaits.iter().map(|cause| pending(assessment, cause, progress.is_stuck(settings))),
    );
    findings.extend(assessment.targets.iter().flat_map(|rows| targets::findings(request.service, rows)));
    let is_told = findings.iter().any(|finding| finding.code == Code::UnAvailableLoadBalancer);
    if assessment.has_no_target && assessment.awaits.is_none() && !is_told {
        let message = format!("{} has no target, so it forwards nothing", title(assessment));
        let fix = "correct what the Service's other Findings name, which keeps the Nodes out";
        findings.push(Finding::new(Code::UnAvailableLoadBalancer, message, fix));
    }
    findings
}

fn needs_publishing(service: &Service, wanted: &[Ingress]) -> bool {
    if wanted.is_empty() && service.has_foreign_address() {
        return false;
    }
    let as_stored = |entry: &Ingress| match *entry {
        Ingress::Ip { ip, .. } if service.lacks_ip_mode => Ingress::Ip { ip, is_proxy: false },
        _ => entry.clone(),
    };
    !wanted.iter().map(as_stored).eq(service.ingress.iter().cloned())
}

fn dropped_ip_mode(service: &Service, assessment: &Assessment<'_>) -> Option<Finding> {
    let is_proxy = |entry: &Ingress| matches!(entry, Ingress::Ip { is_proxy: true, .. });
    (service.lacks_ip_mode && assessment.ingress.iter().flatten().any(is_proxy)).then(|| {
        Finding::new(
            Code::SettingUnsupported,
            "the API server drops ipMode, so pods that connect to the Service's address bypass the load balancer",
            "upgrade to Kubernetes 1.30, or publish a name with the cloud's hostname annotation",
        )
    })
}

fn title<'a>(assessment: &'a Assessment<'_>) -> &'a str {
    assessment.balancer.as_deref().unwrap_or("the load balancer")
}

fn release(plan: &mut ServicePlan, service: &Service, findings: Vec<Finding>) {
    plan.patch.has_finalizer = Some(false);
    plan.patch.annotate(service, keys::SERVED_CLASS, None);
    plan.patch.annotate(service, keys::SERVED_CLOUD, None);
    plan.patch.set_record(service, None);
    plan.patch.ingress = needs_publishing(service, &[]).then(Vec::new);
    plan.patch.condition = service.condition.as_ref().map(|_| ConditionChange::Remove);
    if findings.iter().all(|finding| finding.code != Code::BalancerLeftBehind) {
        plan.notices.push(Notice { reason: "DeletedLoadBalancer", message: "Deleted load balancer".into() });
    }
    plan.findings = Some(findings);
}

fn report(plan: &mut ServicePlan, service: &Service, mut findings: Vec<Finding>) {
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    let mut wanted = Condition::of(&findings, "The load balancer agrees with the Service");
    wanted.synced &= findings.iter().all(|finding| finding.code != Code::BalancerPending);
    plan.patch.condition =
        (service.condition.as_ref() != Some(&wanted)).then_some(ConditionChange::Set(wanted));
    plan.findings = Some(findings);
}

fn pending(assessment: &Assessment<'_>, cause: &str, is_stuck: bool) -> Finding {
    let (state, fix, severity) = if is_stuck {
        (
            "is taking too long over",
            "ask the cloud's operators to end that work or fail the load balancer over; Kubemoor then goes on",
            Severity::Warning,
        )
    } else {
        ("is still working on", "wait; Kubemoor goes on when it is done", Severity::Info)
    };
    let message = format!("the cloud {state} {}", title(assessment));
    Finding::new(Code::BalancerPending, message, fix).with("state", cause).at(severity)
}

/// One Finding for the targets that are refused, and one for all else.
fn obstacles(intent: Intent, progress: &BalancerProgress<'_>) -> impl Iterator<Item = Finding> {
    let general = match intent {
        Intent::Serve => (Code::SyncLoadBalancerFailed, "the load balancer cannot be brought up to date"),
        Intent::Release => (Code::DeleteLoadBalancerFailed, "the load balancer cannot be cleaned up"),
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
