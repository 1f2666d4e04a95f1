//! What must be written on a Service before anything is written in the cloud: the finalizer, and the record.

use super::{Assessment, Intent, Request, ServicePlan, TargetRow, TargetStatus, Usage, review};
use crate::cluster::{Node, Service, ServiceRecord, Witness};
use crate::nodes::Notice;
use crate::{Settings, keys};

/// The patch that adds the finalizer and the record, empty if none is needed. `has_changes` tells whether the plan
/// writes in the cloud.
pub(super) fn claim(
    request: &Request<'_, '_>,
    assessment: &Assessment<'_>,
    has_changes: bool,
    settings: &Settings,
) -> ServicePlan {
    let (service, mut plan) = (request.service, ServicePlan::default());
    let has_balancer = assessment.balancer.is_some() && !assessment.is_left_alone;
    let has_lost_identity =
        assessment.cluster_mark.as_ref().is_some_and(|mark| !request.identity.is_ours(mark));
    // A Service that gets no balancer gets no finalizer, so nothing holds up its deletion.
    if !(has_lost_identity || (request.intent == Intent::Serve && (has_balancer || has_changes))) {
        return plan;
    }
    let mut record = record(request);
    if let Some(mark) = assessment.cluster_mark.as_ref().filter(|_| !request.identity.is_given) {
        record.cluster.clone_from(mark);
    }
    record.kept = assessment.kept.clone().or(record.kept);
    // Record a witness before adding the first targets. Those may be Nodes that are not Ready, and the balancer would
    // then look like another cluster's.
    if matches!(assessment.usage, Usage::ThisCluster | Usage::Others(_))
        || (assessment.usage == Usage::Nobody && has_changes)
    {
        record.witness = choose_witness(request, assessment).map(Witness::of);
    }
    plan.patch.set_record(service, Some(record));
    if request.intent == Intent::Serve {
        plan.patch.annotate(service, keys::SERVED_CLASS, settings.balancer_class.as_deref());
        if !service.has_finalizer {
            plan.patch.has_finalizer = Some(true);
            plan.notices
                .push(Notice { reason: "EnsuringLoadBalancer", message: "Ensuring load balancer".into() });
        }
    }
    plan
}

/// The Service's record, or a new one if it has none.
pub(super) fn record(request: &Request<'_, '_>) -> ServiceRecord {
    let Request { service: Service { record, uid, .. }, world, identity, .. } = *request;
    // `--cluster-id` applies only while the flag is set, so prefer the cluster's own identity for the record.
    let cluster = || world.cluster.services.cluster_ids().next().unwrap_or(&identity.id).to_owned();
    record.clone().unwrap_or_else(|| ServiceRecord {
        service: uid.clone(),
        cluster: cluster(),
        ..Default::default()
    })
}

/// Prefers a Node that is not a target, because the witness is needed exactly when every target has stopped reporting.
/// Among those it picks the oldest, which is likely to be a control plane Node and to stay.
fn choose_witness<'w>(request: &Request<'_, 'w>, assessment: &Assessment<'_>) -> Option<&'w Node> {
    let rows = assessment.targets.as_deref().unwrap_or_default();
    let is_for_it = |row: &TargetRow<'_>| !matches!(row.status, TargetStatus::Excluded(_));
    let is_target = |node: &Node| {
        let at = rows.binary_search_by_key(&&node.name, |row| &row.node.name);
        at.ok().and_then(|at| rows.get(at)).is_some_and(is_for_it)
    };
    let present = review::witness(request.service, request.world);
    if present.is_some_and(|node| !is_target(node)) {
        return present;
    }
    let nodes = || request.world.cluster.nodes();
    let ready = || nodes().filter(|node| request.world.is_reporting(node, request.now));
    // This runs for every plan, so skip the search in the default case, where every Node is a target.
    let has_bystanders = rows.iter().filter(|row| is_for_it(row)).count() < nodes().count();
    let bystander = || {
        ready().filter(|node| !node.is_uninitialized() && !is_target(node)).min_by_key(|node| node.created)
    };
    has_bystanders.then(bystander).flatten().or(present).or_else(|| ready().min_by_key(|node| node.created))
}
