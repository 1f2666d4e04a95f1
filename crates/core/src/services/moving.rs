//! A Service that moves to another cloud. It has a balancer in both until the new one serves.
//!
//! 1. The Service's record names the new cloud, and a balancer is made there. The old one goes on as before.
//! 2. Once the new one has a target that works, one patch publishes its address, makes its cloud the Service's
//!    own, and names the old cloud in the record.
//! 3. The old balancer is cleaned up, and the record is cleared.
//!
//! A move that is called off, or a Service that is deleted in the middle, goes straight to the third step.

use super::conclusion::BalancerProgress;
use super::{
    Assessment, Intent, Request, ServicePlan, TargetHealth, TargetRow, TargetStatus, claim, conclusion,
};
use crate::cluster::ServiceRecord;
use crate::nodes::Notice;
use crate::{Code, Finding, Settings, abridged, keys};

/// What must be written on the Service before anything is written in the other cloud.
pub(super) fn claim(
    request: &Request<'_, '_>,
    assessment: &Assessment<'_>,
    has_changes: bool,
) -> ServicePlan {
    let (service, mut plan) = (request.service, ServicePlan::default());
    match request.intent {
        Intent::Serve if has_changes || (assessment.balancer.is_some() && !assessment.is_left_alone) => {
            let other_cloud = request.nodes.cloud.name().map(str::to_owned);
            plan.patch.set_record(service, Some(ServiceRecord { other_cloud, ..claim::record(request) }));
        }
        Intent::Serve => {}
        // Update the annotations now. Once the old balancer is gone, its annotations cannot be told from the new one's.
        Intent::Release => plan.patch.annotate_all(service, assessment),
    }
    plan
}

pub(super) fn conclude(
    request: &Request<'_, '_>,
    assessment: &Assessment<'_>,
    progress: &BalancerProgress<'_>,
    settings: &Settings,
) -> ServicePlan {
    let (Request { service, intent, nodes, .. }, mut plan) = (*request, ServicePlan::default());
    if progress.triage.is_under_way {
        return plan;
    }
    let mut findings = conclusion::findings(request, assessment, progress, settings);
    let is_settled = assessment.awaits.is_none() && !findings.iter().any(Finding::is_error);
    let ingress = assessment.ingress.as_ref().filter(|ingress| !ingress.is_empty());
    let record = claim::record(request);
    match (intent, ingress) {
        (Intent::Release, _) if is_settled && progress.changes.is_empty() => {
            plan.patch.set_record(service, Some(ServiceRecord { other_cloud: None, ..record }));
            let told = findings.drain(..).filter(|finding| finding.code == Code::BalancerLeftBehind);
            plan.notices
                .extend(told.map(|one| Notice { reason: one.code.as_str(), message: one.to_string() }));
        }
        (Intent::Serve, Some(ingress)) if is_settled && serves(assessment) => {
            let other_cloud = service.annotation(keys::SERVED_CLOUD).map(|name| name.trim().to_owned());
            let record = ServiceRecord { other_cloud, kept: assessment.kept.clone(), ..record };
            plan.patch.set_record(service, Some(record));
            plan.patch.annotate(service, keys::SERVED_CLOUD, nodes.cloud.name());
            plan.patch.annotate_all(service, assessment);
            plan.patch.ingress = Some(ingress.clone());
            let message = format!("Moved to cloud {:?}, at {}", nodes.cloud, abridged(ingress));
            plan.notices.push(Notice { reason: "EnsuredLoadBalancer", message });
            findings.clear();
        }
        (Intent::Serve, _) if findings.is_empty() => findings.push(Finding::new(
            Code::BalancerPending,
            "no target of the new load balancer has passed its health check yet",
            "wait; the Service moves when one has",
        )),
        _ => {}
    }
    plan.findings = Some(findings);
    plan
}

fn serves(assessment: &Assessment<'_>) -> bool {
    let works = |row: &TargetRow<'_>| match row.status {
        TargetStatus::Target(TargetHealth::Healthy) => true,
        TargetStatus::Target(TargetHealth::Unknown) => !assessment.checks_health,
        _ => false,
    };
    assessment.targets.iter().flatten().any(works)
}
