//! Which Service and cluster own a balancer, and the labels that record it.
//!
//! The labels are a stored format: every later release must read them.

use std::convert::Infallible;

use kubemoor_core::cloud::CloudChange;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{
    Candidate, ClusterMark, NodeInstance, Ownership, OwnershipAdvice, Request, TargetOwner, taken,
};
use kubemoor_core::{Code, Finding, World, abridged};

use super::diff::Diff;
use super::model::{Destination, HcloudBalancer};
use crate::cloud::api::requests::{HcloudLabels, HcloudRequest, NameAndLabels};
use crate::provider_id::ProviderId;

const ADVICE: OwnershipAdvice = OwnershipAdvice {
    if_marked: "choose another name, or remove the label kubemoor.dev/cluster if that cluster is gone",
    if_unmarked: "choose another name",
};

/// The Go controller's mark, which says that a controller made the balancer.
pub(super) const GO_SERVICE_LABEL: &str = "hcloud-ccm/service-uid";
pub(super) const SERVICE_LABEL: &str = "kubemoor.dev/service-uid";
pub(super) const CLUSTER_LABEL: &str = "kubemoor.dev/cluster";
/// Under `keep-foreign`, each listener and target that Kubemoor added has a label with this prefix.
const PART_PREFIX: &str = "kubemoor.dev/has-";

pub(super) enum Found<'a> {
    Nothing,
    Own(&'a HcloudBalancer),
    /// A balancer that has the requested name, and may be adopted.
    Free(&'a HcloudBalancer),
    /// The balancer or its name belongs to someone else, so it must not be touched.
    Taken(Finding),
    Several(Vec<&'a HcloudBalancer>),
}

/// Listeners and targets.
#[derive(Default)]
pub(super) struct Parts {
    pub ports: Vec<u16>,
    pub destinations: Vec<Destination>,
}

impl<'a> Found<'a> {
    pub fn balancer(&self) -> Option<&'a HcloudBalancer> {
        match self {
            Self::Own(balancer) | Self::Free(balancer) => Some(balancer),
            Self::Several(all) => all.first().copied(),
            Self::Nothing | Self::Taken(_) => None,
        }
    }
}

pub(super) fn wanted_name(service: &Service) -> String {
    let name = service.annotation("load-balancer.hetzner.cloud/name").map(str::trim);
    name.filter(|name| !name.is_empty()).map_or_else(|| service.default_balancer_name(), str::to_owned)
}

/// The UIDs of the Services that the balancer is labelled with, its present user first.
pub(super) fn owners(balancer: &HcloudBalancer) -> impl Iterator<Item = &str> {
    [SERVICE_LABEL, GO_SERVICE_LABEL].into_iter().filter_map(|key| balancer.label(key))
}

pub(super) fn named<'a>(diff: &Diff<'a, '_>) -> Option<&'a HcloudBalancer> {
    let name = wanted_name(diff.request.service);
    diff.observed.balancers().find(|balancer| balancer.name == name)
}

pub(super) fn find<'a>(diff: &Diff<'a, '_>) -> Found<'a> {
    let request = diff.request;
    // Another Service may since have adopted a balancer that this one left behind, so the first live owner counts.
    let is_own = |balancer: &&HcloudBalancer| {
        let is_live =
            |uid: &&str| *uid == request.service.uid || request.world.cluster.services.by_uid(uid).is_some();
        owners(balancer).find(is_live) == Some(&request.service.uid)
    };
    let own: Vec<_> = diff.observed.balancers().filter(is_own).collect();
    match own[..] {
        [balancer] => return of_other_cluster(request, balancer).map_or(Found::Own(balancer), Found::Taken),
        [_, _, ..] => return Found::Several(own),
        [] => {}
    }
    let balancer = named(diff);
    let objection = balancer.and_then(|balancer| objection(diff, balancer)).or_else(|| older_claim(request));
    objection.map(Found::Taken).or(balancer.map(Found::Free)).unwrap_or(Found::Nothing)
}

fn cluster_mark<'b>(request: &Request<'_, '_>, balancer: &'b HcloudBalancer) -> ClusterMark<'b> {
    let Request { service, identity, world, .. } = *request;
    // A Service with this UID exists in no other cluster, except in a copy of this one. A copy is detected later, by
    // the balancer's targets.
    if balancer.label(SERVICE_LABEL) == Some(&service.uid) && identity.may_have_changed_for(service, world) {
        return ClusterMark::Ours;
    }
    identity.read_marks(balancer.label(CLUSTER_LABEL))
}

pub(super) fn of_other_cluster(request: &Request<'_, '_>, balancer: &HcloudBalancer) -> Option<Finding> {
    let ClusterMark::Foreign(id) = cluster_mark(request, balancer) else { return None };
    Some(ADVICE.of_another_cluster(request, &balancer.title(), id))
}

fn objection(diff: &Diff<'_, '_>, balancer: &HcloudBalancer) -> Option<Finding> {
    let request = diff.request;
    if let Some(owner) = owners(balancer).find_map(|uid| request.world.cluster.services.by_uid(uid)) {
        return Some(taken(
            &balancer.title(),
            &format!("belongs to Service {}", owner.key()),
            "choose another name",
        ));
    }
    let trace = || Ok::<_, Infallible>(trace_targets(request, balancer));
    match ADVICE.judge(request, &balancer.title(), cluster_mark(request, balancer), trace) {
        Ok(Ownership::Taken(finding)) => Some(finding),
        Ok(Ownership::Ours | Ownership::Vacant) => None,
    }
}

fn trace_targets(request: &Request<'_, '_>, balancer: &HcloudBalancer) -> TargetOwner {
    let is_a_node =
        |destination| request.nodes.candidates().iter().any(|one| could_be(request.world, one, destination));
    if balancer.destinations().next().is_none() {
        TargetOwner::Nobody
    } else if balancer.destinations().any(is_a_node) {
        TargetOwner::ThisCluster
    } else {
        TargetOwner::Others(balancer.destinations().map(|destination| destination.to_string()).collect())
    }
}

/// Of two Services that ask for one name, the older gets it, whichever is planned first.
fn older_claim(request: &Request<'_, '_>) -> Option<Finding> {
    let (service, name) = (request.service, wanted_name(request.service));
    let older = request.world.cluster.services.iter().find(|other| {
        (other.created, &other.uid) < (service.created, &service.uid)
            && request.is_neighbour(other)
            && other.spec.class == service.spec.class
            && wanted_name(other) == name
    })?;
    Some(taken(
        &format!("load balancer {name:?}"),
        &format!("belongs to Service {}", older.key()),
        "choose another name",
    ))
}

pub(super) fn several(all: &[&HcloudBalancer]) -> Finding {
    let fix = format!("delete all but one, or take {GO_SERVICE_LABEL} and {SERVICE_LABEL} off the others");
    Finding::new(Code::BalancerMisconfigured, "several load balancers carry this Service's UID", fix)
        .with("they are", abridged(all.iter().map(|balancer| balancer.title())))
}

/// The ownership labels for every balancer and certificate that is created for a Service.
pub(super) fn marks(request: &Request<'_, '_>) -> HcloudLabels {
    let (uid, cluster) = (&*request.service.uid, request.identity.mark_for(request.service));
    let marks = [(GO_SERVICE_LABEL, uid), (SERVICE_LABEL, uid), (CLUSTER_LABEL, cluster)];
    marks.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

pub(super) fn listener_mark(port: u16) -> String {
    format!("{PART_PREFIX}listener-{port}")
}

pub(super) fn target_mark(destination: Destination) -> String {
    match destination {
        Destination::Server(id) => format!("{PART_PREFIX}target-{id}"),
        Destination::Ip(ip) => format!("{PART_PREFIX}target-{}-ip", ip.to_string().replace(':', "-")),
    }
}

/// Whether a person or another tool made the balancer, and not a cloud controller.
pub(super) fn is_hand_made(request: &Request<'_, '_>, balancer: &HcloudBalancer) -> bool {
    balancer.label(GO_SERVICE_LABEL).is_none() && balancer.name != request.service.default_balancer_name()
}

/// Whether Kubemoor removes only the listeners and targets that it has added.
pub(super) fn keeps_foreign(diff: &Diff<'_, '_>, balancer: &HcloudBalancer) -> bool {
    diff.desired.options.keeps_foreign.unwrap_or_else(|| is_hand_made(diff.request, balancer))
}

/// Whether a listener or target that is not wanted may be removed.
pub(super) fn may_remove(diff: &Diff<'_, '_>, balancer: &HcloudBalancer, mark: &str) -> bool {
    !keeps_foreign(diff, balancer) || balancer.labels.contains_key(mark)
}

/// Updates the balancer's name and labels before any other write, so that Kubemoor never changes a balancer that it
/// has not marked.
pub(super) fn mark(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer, wanted: &Parts) {
    let present: Vec<_> = balancer
        .ports()
        .map(|(port, _)| listener_mark(port))
        .chain(balancer.destinations().map(target_mark))
        .collect();
    let keeps_foreign = keeps_foreign(diff, balancer);
    let mut labels = balancer.labels.clone();
    labels.retain(|key, _| !key.starts_with(PART_PREFIX) || (keeps_foreign && present.contains(key)));
    if keeps_foreign {
        let ports = wanted.ports.iter().copied().map(listener_mark);
        let parts = ports.chain(wanted.destinations.iter().copied().map(target_mark));
        // On a balancer that was not created for this Service, existing listeners and targets are not claimed.
        let is_its_own = balancer.label(GO_SERVICE_LABEL) == Some(&diff.request.service.uid);
        labels
            .extend(parts.filter(|key| is_its_own || !present.contains(key)).map(|key| (key, String::new())));
    }
    let mut marks = marks(diff.request);
    // With the Go controller's label, the balancer would be deleted along with the Service.
    if keeps_foreign || is_hand_made(diff.request, balancer) {
        marks.remove(GO_SERVICE_LABEL);
    }
    if labels.contains_key(CLUSTER_LABEL) {
        marks.remove(CLUSTER_LABEL);
    }
    labels.extend(marks);

    if let Some(name) = diff.desired.options.name.as_ref().filter(|name| **name != balancer.name) {
        match named(diff) {
            Some(other) => diff.report(taken(&other.title(), "is not this Service's", "choose another name")),
            None => diff.write(
                CloudChange::update("name", format!("rename it to {name:?}")),
                HcloudRequest::UpdateBalancer {
                    id: balancer.id,
                    fields: NameAndLabels { name: Some(name.clone()), labels: None },
                },
            ),
        }
    }
    if labels != balancer.labels {
        let change = CloudChange::update("labels", format!("mark {} as this Service's", balancer.title()))
            .gating()
            .marking();
        diff.plan.writes.insert(0, (change, relabel(balancer, labels).into()));
    }
}

/// Takes Kubemoor's labels off a balancer that stays, so that another cluster can adopt it.
pub(super) fn unmark(diff: &mut Diff<'_, '_>, balancer: &HcloudBalancer) {
    let mut labels = balancer.labels.clone();
    labels.retain(|key, _| !(key.starts_with(PART_PREFIX) || key == SERVICE_LABEL || key == CLUSTER_LABEL));
    if labels != balancer.labels {
        let change = CloudChange::update(
            format!("balancer/{}/labels", balancer.id),
            format!("take the marks off {}", balancer.title()),
        );
        diff.write(change, relabel(balancer, labels));
    }
}

fn relabel(balancer: &HcloudBalancer, labels: HcloudLabels) -> HcloudRequest {
    HcloudRequest::UpdateBalancer {
        id: balancer.id,
        fields: NameAndLabels { name: None, labels: Some(labels) },
    }
}

/// Whether a target belongs to this Node, or cannot be ruled out as belonging to it.
pub(super) fn could_be(world: &World, candidate: &Candidate<'_>, destination: Destination) -> bool {
    match (ProviderId::of(candidate.node), destination) {
        (Some(ProviderId::Cloud(own)), _) => destination == Destination::Server(own),
        (Some(ProviderId::Robot(_)), Destination::Server(_)) => false,
        (_, Destination::Ip(ip)) => {
            matches!(candidate.node_instance(), NodeInstance::Listed(_, instance) if instance.ips.contains(&ip))
                || candidate.node.claimed_ips().contains(&ip)
        }
        (_, Destination::Server(id)) => {
            let inventories = world.accounts.iter().filter_map(|account| account.inventory.as_ref());
            inventories
                .filter_map(|inventory| inventory.instance(&id.to_string()))
                .any(|one| candidate.could_be(one))
        }
    }
}
