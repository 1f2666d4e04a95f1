//! The pure comparison of one Service with an [`OctaviaSnapshot`].

mod creation;
mod floating;
mod groups;
mod listeners;
mod members;
mod ownership;
mod placement;
mod release;
mod serve;
mod shape;
mod takeover;
mod targets;
mod trial;

use kubemoor_core::Finding;
use kubemoor_core::cloud::{AccountView, CloudChange, CloudError};
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{Assessment, Intent, Request, Usage};
use kubemoor_provider::misconfigured;
use kubemoor_support::annotations::Faults;

pub(super) use self::targets::backend;

use super::annotations::{self, OctaviaOptions};
use super::marks::{self, ServiceMarks};
use super::operation::OctaviaOperation;
use super::snapshot::{Neutron, OctaviaSnapshot, Tree};
use crate::api::octavia::{Balancer, Version};
use crate::config::Balancing;

#[derive(Debug, Default)]
pub(super) struct OctaviaPlan<'w> {
    pub assessment: Assessment<'w>,
    pub changes: Vec<(CloudChange, OctaviaOperation)>,
}

/// All that a plan is made from.
struct OctaviaContext<'a, 'w> {
    request: &'a Request<'a, 'w>,
    service: &'a Service,
    config: &'a Balancing,
    snapshot: &'a OctaviaSnapshot,
    neutron: &'a Neutron,
    marks: ServiceMarks,
    options: OctaviaOptions,
    faults: Faults,
}

/// Why nothing is changed for now.
enum Halt {
    /// What is being waited for.
    Wait(String),
    Error(Finding),
}

pub(super) fn plan<'w>(
    request: &Request<'_, 'w>,
    snapshot: &OctaviaSnapshot,
    config: &Balancing,
) -> OctaviaPlan<'w> {
    let Request { service, intent, identity, .. } = *request;
    let (marks, (mut options, faults)) =
        (ServiceMarks::new(service, identity), OctaviaOptions::of(service, config));
    // On a Service that is moving between clouds, these annotations describe its balancer in the other cloud.
    if request.is_moving() && options.address.take().is_some() {
        options.balancer_id = None;
    }
    let mut plan = OctaviaPlan::default();
    if intent == Intent::Serve && faults.holds(&["load-balancer-id"]) {
        plan.assessment.findings = faults.findings;
        return plan;
    }
    let outcome = match snapshot.neutron.as_deref() {
        None => {
            let related = snapshot.related(&marks, options.balancer_id.as_deref());
            related
                .first()
                .inspect(|balancer| plan.concerns(balancer))
                .map_or(Ok(()), |balancer| Err(pending(balancer)))
        }
        Some(neutron) => {
            let mut context =
                OctaviaContext { request, service, config, snapshot, neutron, marks, options, faults };
            placement::check(&mut context);
            plan_with(&context, &mut plan)
        }
    };
    if let Err(halt) = outcome {
        plan.changes.clear();
        plan.assessment.ingress = None;
        plan.assessment.annotations.clear();
        match halt {
            Halt::Wait(cause) => plan.assessment.awaits = Some(cause),
            Halt::Error(finding) => plan.note(finding),
        }
    }
    plan
}

fn plan_with<'w>(cx: &OctaviaContext<'_, 'w>, plan: &mut OctaviaPlan<'w>) -> Result<(), Halt> {
    if let Some(balancer) = ownership::under_lost_identity(cx) {
        plan.concerns(balancer);
        return Err(Halt::Wait("the cluster's former identity is being recorded".to_owned()));
    }
    let outcome = match cx.request.intent {
        Intent::Serve => {
            plan.assessment.findings.clone_from(&cx.faults.findings);
            serve::plan(cx, plan)
        }
        Intent::Release => release::plan(cx, plan),
    };
    let Some(balancer) = plan.assessment.lock.as_deref().and_then(|id| cx.snapshot.balancer(id)) else {
        return outcome;
    };
    match cx.tree(balancer) {
        Ok(tree) => {
            let backends = tree
                .pools
                .iter()
                .flat_map(|pool| pool.members().map(|one| backend(one, pool.monitor.is_some())));
            plan.assessment.usage = Usage::of(cx.request.nodes, backends, cx.request.now);
        }
        // The members show whether the balancer is another cluster's, so nothing is changed until they are read.
        Err(halt) if outcome.is_ok() && !balancer.is_broken() => return Err(halt),
        Err(_) => {}
    }
    outcome
}

/// The assessment when the cloud has no Octavia. A Service that never had a balancer can still be deleted.
pub(super) fn without_octavia<'w>(request: &Request<'_, 'w>, cause: &CloudError) -> Assessment<'w> {
    let has_had_one = request.service.annotation(annotations::ADDRESS).is_some();
    let fix = "check region and os-endpoint-type; if the cloud has no Octavia, set enabled = false in [LoadBalancer]";
    let finding = misconfigured("Octavia cannot be found", fix).with("cause", &cause.detail);
    let findings = (request.intent == Intent::Serve || has_had_one).then_some(finding).into_iter().collect();
    Assessment { findings, lacks_prerequisite: true, ..Assessment::default() }
}

fn pending(balancer: &Balancer) -> Halt {
    Halt::Wait(format!("it is {}", balancer.provisioning_status))
}

impl From<Finding> for Halt {
    fn from(finding: Finding) -> Self {
        Self::Error(finding)
    }
}

impl OctaviaPlan<'_> {
    fn push(&mut self, change: CloudChange, operation: OctaviaOperation) {
        self.changes.push((change, operation));
    }

    fn note(&mut self, finding: Finding) {
        self.assessment.findings.push(finding);
    }

    fn concerns(&mut self, balancer: &Balancer) {
        (self.assessment.balancer, self.assessment.lock) =
            (Some(balancer.title()), Some(balancer.id.clone()));
        self.assessment.cluster_mark = marks::cluster_in(&balancer.tags).map(str::to_owned);
    }

    fn annotate(&mut self, key: &str, value: Option<String>) {
        self.assessment.annotations.push((key.to_owned(), value));
    }
}

impl<'a> OctaviaContext<'a, '_> {
    fn has(&self, feature: Version) -> bool {
        self.snapshot.version >= feature
    }

    fn regions(&self) -> impl Iterator<Item = &'a AccountView> {
        self.request.world.accounts_in(&self.request.nodes.cloud)
    }

    /// The region that holds the balancers.
    fn account(&self) -> Option<&'a AccountView> {
        self.regions().find(|account| account.profile.own_id() == self.snapshot.account)
    }

    fn tree(&self, balancer: &Balancer) -> Result<&'a Tree, Halt> {
        match self.snapshot.trees.get(&balancer.id) {
            Some(Ok(tree)) => Ok(tree),
            Some(Err(error)) => Err(error.finding("Octavia").into()),
            None if balancer.is_pending() => Err(pending(balancer)),
            None => Err(Halt::Wait(
                "its listeners, pools and members do not fit together as they are listed".to_owned(),
            )),
        }
    }
}

#[cfg(test)]
mod tests;
