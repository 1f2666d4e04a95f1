//! The checks that every cloud's plan for a Service must pass before any of it is carried out.

use super::{Assessment, Intent, Request, Usage};
use crate::Fix;
use crate::cloud::{AccountView, InstanceRef};
use crate::cluster::{Node, Service, Witness};
use crate::{Code, Finding, Severity, Whereabouts, World, abridged, keys, nodes, shell_word};

/// Returns whether the plan's changes may be made. If not, the assessment is replaced by one that only says why.
pub fn review(assessment: &mut Assessment<'_>, request: &Request<'_, '_>, has_changes: bool) -> bool {
    let objection = another_controllers(assessment, request)
        .or_else(|| unproven(assessment, request))
        .or_else(|| another_clusters(assessment, request));
    let must_wait = objection.is_none() && has_changes && is_unconfirmed(assessment, request);
    if objection.is_none() && !must_wait {
        return true;
    }
    *assessment = Assessment {
        balancer: assessment.balancer.take(),
        is_namesake: assessment.is_namesake,
        is_left_alone: true,
        awaits: must_wait.then(|| "its Nodes have yet to show that they report to this cluster".to_owned()),
        findings: objection.into_iter().collect(),
        ..Assessment::default()
    };
    false
}

/// Objects if another controller serves the Service. MetalLB, kube-vip, Cilium and k3s also serve those with no class.
fn another_controllers(assessment: &Assessment<'_>, request: &Request<'_, '_>) -> Option<Finding> {
    let service = request.service;
    let is_contested = !assessment.lacks_prerequisite && (service.has_finalizer || request.adopts());
    let applies = request.intent == Intent::Serve && assessment.balancer.is_none() && !is_contested;
    served_elsewhere(service).filter(|_| applies)
}

pub(super) fn served_elsewhere(service: &Service) -> Option<Finding> {
    let fix = format!(
        "none is needed; to get a load balancer from the cloud instead, stop that controller from serving it, and annotate the Service with {}=true",
        keys::ADOPT
    );
    service.is_served_elsewhere().then(|| {
        Finding::new(Code::ForeignService, "another controller has given the Service its address", fix)
            .with(abridged(&service.ingress), format!("published by {}", service.publisher))
    })
}

/// Objects if the credentials may be for the wrong project. Such a token is valid but shows no balancer, which must
/// neither lead to a new balancer there nor count as proof that the old one is gone.
fn unproven(assessment: &Assessment<'_>, request: &Request<'_, '_>) -> Option<Finding> {
    let Request { service, world, nodes, .. } = *request;
    let is_evident = assessment.cluster_mark.is_some()
        || matches!(assessment.usage, Usage::ThisCluster | Usage::Unconfirmed);
    let has_never_had_one = service.is_served_elsewhere() && service.has_own_finalizer;
    if is_evident || has_never_had_one || assessment.awaits.is_some() {
        return None;
    }
    let account = world.accounts_in(&nodes.cloud).next()?;
    let unseen = unseen_nodes(world, account)?;
    let effect = match request.intent {
        Intent::Serve => "no load balancer is made, and the Service keeps the address that it has",
        Intent::Release => "the load balancer may still exist, so the Service keeps its finalizer",
    };
    let title = &account.profile.title;
    let finding = account.failure_finding().unwrap_or_else(|| {
        let message = format!("the credentials for {title} see the server of none of this cluster's Nodes");
        let fix = account
            .profile
            .scope_advice
            .clone()
            .then("; if those servers are really gone, delete their Nodes");
        Finding::new(Code::WrongProject, message, fix)
            .with("Nodes", abridged(unseen.iter().map(|node| &node.name)))
    });
    // A rate limit is only a warning by itself, and it takes an error to keep the finalizer.
    Some(finding.with("effect", effect).at(Severity::Error))
}

/// The Nodes that should be in the account's cloud, if there are some and its credentials see none of them.
fn unseen_nodes<'w>(world: &'w World, account: &AccountView) -> Option<Vec<&'w Node>> {
    let cloud = &account.profile.cloud;
    let is_served_by = |account: &AccountView, node| {
        account.reference(node).is_some_and(|reference| !matches!(reference, InstanceRef::Unserved(_)))
    };
    // A Node's account mark still proves the project if a listing is incomplete, or the last server has been deleted.
    let has_marked = |account: &AccountView, node: &Node| {
        account.last_mark.is_some() && node.annotation(keys::ACCOUNT) == account.last_mark.as_deref()
    };
    let (mut bound, mut unbound) = (Vec::new(), Vec::new());
    for node in world.cluster.nodes() {
        if node.provider_id.is_none() {
            unbound.extend(node.is_uninitialized().then_some(node));
            continue;
        }
        // Skip Nodes of another kind of account: a Hetzner Robot server proves nothing about the Hetzner Cloud token.
        let mut judges = world.accounts_in(cloud).filter(|one| is_served_by(one, node)).peekable();
        if account.reference(node).is_none() || judges.peek().is_none() {
            continue;
        }
        if judges.any(|one| nodes::bound_instance(one, node).is_some() || has_marked(one, node)) {
            return None;
        }
        let is_another_clouds = world.whereabouts(node, cloud) == Whereabouts::Elsewhere
            || world.accounts.iter().any(|other| has_marked(other, node));
        bound.extend((!is_another_clouds).then_some(node));
    }
    if !bound.is_empty() {
        return Some(bound);
    }
    let is_matched = |node: &&Node| nodes::identify(world, node).is_some();
    (!unbound.is_empty() && !unbound.iter().any(is_matched)).then_some(unbound)
}

/// Objects if the balancer seems to be this cluster's, but serves machines that do not report to this cluster.
fn another_clusters(assessment: &Assessment<'_>, request: &Request<'_, '_>) -> Option<Finding> {
    let Usage::Others(targets) = &assessment.usage else { return None };
    let Request { service, world, identity, .. } = *request;
    let ready = || world.cluster.nodes().filter(|node| node.is_ready());
    // The annotation must name a Ready Node. Otherwise one that was once used in production would also take effect in a
    // copy restored from its snapshot.
    let named = service.annotation(keys::TAKE_OVER).map(str::trim);
    let is_asked_for = named.is_some_and(|uid| ready().any(|node| node.uid == uid))
        || (request.adopts() && assessment.cluster_mark.is_none() && request.intent == Intent::Serve)
        || (identity.is_given && service.ingress.is_empty());
    if is_asked_for || witness(service, world).is_some() {
        return None;
    }

    let title = assessment.balancer.as_deref().unwrap_or("the load balancer");
    let message = format!(
        "{title} is left alone, as it serves running servers of which none is a Ready Node of this cluster"
    );
    let finding = match (request.intent, ready().next()) {
        (Intent::Release, _) => {
            let fix = "none is needed in a copy of a cluster; otherwise delete it in the cloud";
            Finding::new(Code::BalancerLeftBehind, message, fix).at(Severity::Warning)
        }
        (Intent::Serve, Some(node)) => {
            let lead = "none is needed in a restore drill. If this cluster is to have it, stop those servers, or run: ";
            let command = format!(
                "kubectl -n {} annotate --overwrite service {} {}",
                shell_word(&service.namespace),
                shell_word(&service.name),
                shell_word(&format!("{}={}", keys::TAKE_OVER, node.uid)),
            );
            Finding::new(Code::BalancerTaken, message, Fix::command(lead, command))
        }
        (Intent::Serve, None) => Finding::new(Code::BalancerTaken, message, "get a Node to be Ready"),
    };
    Some(
        finding
            .with("its targets", abridged(targets))
            .with("cause", "this cluster may be a copy, restored from a backup of the one that they serve"),
    )
}

/// Whether the only evidence that the balancer is this cluster's is a Node whose Ready condition may be stale.
fn is_unconfirmed(assessment: &Assessment<'_>, request: &Request<'_, '_>) -> bool {
    let witness = witness(request.service, request.world);
    match (&assessment.usage, witness.map(|node| request.world.is_reporting(node, request.now))) {
        (_, Some(true)) => false,
        (Usage::Unconfirmed, _) | (Usage::Others(_), Some(false)) => true,
        _ => false,
    }
}

/// The Service's recorded witness, if that is still Ready.
pub(super) fn witness<'w>(service: &Service, world: &'w World) -> Option<&'w Node> {
    let witness = service.record.as_ref()?.witness.as_ref()?;
    world.cluster.node(&witness.name).filter(|node| node.is_ready() && Witness::of(node) == *witness)
}
