//! Plans one Service in one cloud. `run`, `plan`, `doctor` and `explain` all come through here.

use std::time::Duration;

use jiff::Timestamp;

use super::conclusion::{self, BalancerProgress};
use super::{
    Assessment, ClusterIdentity, Intent, NodeCandidates, ProbeResult, Request, ServicePlacement, ServicePlan,
    claim, moving, review,
};
use crate::cloud::{CloudChange, CloudId, Step};
use crate::cluster::Service;
use crate::reconcile::Triage;
use crate::{Settings, World};

/// What a cloud held for some Services when it was read.
pub trait ObservedBalancers: Send + Sync {
    /// A pure function, for one of the Services that were read. Its steps have yet to pass [`review`].
    fn plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>);
}

/// What the Services that are planned together share.
pub struct PlanContext<'w> {
    pub world: &'w World,
    pub settings: &'w Settings,
    pub identity: ClusterIdentity,
    pub now: Timestamp,
    /// For each cloud with load balancers.
    candidates: Vec<NodeCandidates<'w>>,
}

/// The changes that a Service needs in one cloud, after the checks that hold on every cloud.
pub struct BalancerPlan<'a, 'w> {
    pub assessment: Assessment<'w>,
    pub steps: Vec<Step>,
    request: Request<'a, 'w>,
    placement: &'a ServicePlacement<'w>,
    settings: &'a Settings,
}

impl<'w> PlanContext<'w> {
    /// `None` if the cluster has no identity to mark balancers with.
    pub fn new(world: &'w World, settings: &'w Settings, now: Timestamp) -> Option<Self> {
        let identity = ClusterIdentity::of(world, settings)?;
        let clouds = &world.balancer_clouds.all;
        let candidates = clouds.iter().map(|cloud| NodeCandidates::in_cloud(world, cloud)).collect();
        Some(Self { world, settings, identity, now, candidates })
    }

    fn request<'a>(
        &'a self,
        cloud: &CloudId,
        service: &'a Service,
        intent: Intent,
    ) -> Option<Request<'a, 'w>> {
        let Self { world, now, ref identity, .. } = *self;
        let nodes = self.candidates.iter().find(|nodes| nodes.cloud == *cloud)?;
        Some(Request { service, intent, identity, nodes, refused_nodes: &[], world, now })
    }

    /// Whether `cloud` holds a balancer of the Service. It plans a release, which looks for the balancer whatever else
    /// is wrong with the Service, and drops the steps.
    pub fn probe(&self, service: &Service, cloud: &CloudId, observed: &dyn ObservedBalancers) -> ProbeResult {
        match self.request(cloud, service, Intent::Release) {
            Some(request) => ProbeResult::of(&reviewed_plan(observed, &request).0),
            None => ProbeResult::Obstacle(None),
        }
    }

    /// `None` if the placement's cloud has no load balancers. See [`Request::refused_nodes`].
    pub fn plan<'a>(
        &'a self,
        service: &'a Service,
        placement: &'a ServicePlacement<'w>,
        observed: &dyn ObservedBalancers,
        refused_nodes: &[String],
    ) -> Option<BalancerPlan<'a, 'w>> {
        let request = self.request(placement.cloud, service, placement.intent)?;
        let (mut assessment, steps) = reviewed_plan(observed, &Request { refused_nodes, ..request });
        placement.complete(&mut assessment, &request);
        Some(BalancerPlan { assessment, steps, request, placement, settings: self.settings })
    }
}

/// The cloud's plan, with no steps if [`review`] vetoes them.
pub fn reviewed_plan<'w>(
    observed: &dyn ObservedBalancers,
    request: &Request<'_, 'w>,
) -> (Assessment<'w>, Vec<Step>) {
    let (mut assessment, steps) = observed.plan(request);
    let is_allowed = review(&mut assessment, request, !steps.is_empty());
    (assessment, if is_allowed { steps } else { Vec::new() })
}

impl BalancerPlan<'_, '_> {
    pub fn changes(&self) -> Vec<CloudChange> {
        self.steps.iter().map(|step| step.change.clone()).collect()
    }

    /// See [`Request::is_moving`].
    pub fn is_moving(&self) -> bool {
        self.request.is_moving()
    }

    /// The write to the Service that must come before any in the cloud: its finalizer, and the record of where its
    /// balancer will be. `None` once the Service has them.
    pub fn prerequisite(&self) -> Option<ServicePlan> {
        let Self { request, assessment, settings, .. } = self;
        let has_changes = !self.steps.is_empty();
        let plan = if request.is_moving() {
            moving::claim(request, assessment, has_changes)
        } else {
            let mut plan = claim::claim(request, assessment, has_changes, settings);
            if request.service.has_finalizer || plan.patch.has_finalizer.is_some() {
                self.placement.annotate(request.service, &mut plan);
            }
            plan
        };
        (!plan.patch.is_empty()).then_some(plan)
    }

    /// The Service's status and Findings, given how the steps are faring and for how long the cloud has been working.
    /// The Findings from a move's other cloud are for [`ServicePlacement::add_objections`].
    pub fn conclude(&self, triage: &Triage, awaited: Duration) -> ServicePlan {
        let Self { request, assessment, settings, .. } = self;
        let progress = BalancerProgress { changes: &self.changes(), triage, awaited };
        if request.is_moving() {
            moving::conclude(request, assessment, &progress, settings)
        } else {
            conclusion::conclude(request, assessment, &progress, settings)
        }
    }
}
