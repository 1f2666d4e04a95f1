//! Runs the planners of `run` on a [`DoctorInput`].

use std::time::Duration;

use kubemoor_core::cloud::{CloudChange, CloudId};
use kubemoor_core::cluster::{Node, Service};
use kubemoor_core::groups::{self, GroupStatus, NodeGroup};
use kubemoor_core::nodes::{self, NodePlan};
use kubemoor_core::reconcile::Triage;
use kubemoor_core::services::ObservedBalancers;
use kubemoor_core::services::{self, Assessment, Intent, PlanContext, ServicePlacement, ServicePlan};
use kubemoor_core::{Code, Finding};

use crate::input::{Asked, DoctorInput};

/// These tell what a running controller has done about a Node that is down, so they are taken from its condition.
pub(crate) const FAILOVER_CODES: [Code; 6] = [
    Code::NodeOutOfService,
    Code::FailoverWithheld,
    Code::FailoverForbidden,
    Code::FailoverBlocked,
    Code::PowerSwitchFailed,
    Code::InstanceLeftOff,
];

pub(crate) struct Plans<'c> {
    /// In order of name.
    pub nodes: Vec<PlannedNode<'c>>,
    pub services: Vec<PlannedService<'c>>,
}

pub(crate) struct PlannedNode<'c> {
    pub node: &'c Node,
    pub plan: NodePlan,
}

pub(crate) struct PlannedService<'c> {
    pub service: &'c Service,
    /// Unnamed too if it has no cloud.
    pub cloud: &'c CloudId,
    pub intent: Intent,
    pub claim: Option<ServicePlan>,
    pub assessment: Assessment<'c>,
    pub changes: Vec<CloudChange>,
    /// What would be written to the Service if no cloud change were pending.
    pub conclusion: ServicePlan,
    /// The same for the cloud that it is moving to, or has moved from.
    pub other: Option<Box<Self>>,
}

impl DoctorInput {
    pub(crate) fn plans(&self) -> Plans<'_> {
        Plans { nodes: self.plan_nodes(), services: self.plan_services() }
    }

    /// Plans each Node. Without a cloud, only the Nodes that k3s's or RKE2's built-in provider has taken can be
    /// planned.
    pub(crate) fn plan_nodes(&self) -> Vec<PlannedNode<'_>> {
        let planned = |node| PlannedNode {
            node,
            plan: if self.has_cloud() || node.built_in_provider().is_some() {
                let mut plan = nodes::plan(&self.world, &self.settings, node, self.now);
                plan.findings.retain(|finding| !FAILOVER_CODES.contains(&finding.code));
                plan
            } else {
                NodePlan::default()
            },
        };
        self.world.cluster.nodes().map(planned).collect()
    }

    pub(crate) fn plan_services(&self) -> Vec<PlannedService<'_>> {
        let context = PlanContext::new(&self.world, &self.settings, self.now);
        let is_asked = self.settings.serve_balancers && !self.world.balancer_clouds.all.is_empty();
        let Some(context) = context.filter(|_| is_asked) else { return Vec::new() };
        self.world
            .cluster
            .services
            .iter()
            .filter_map(|service| self.plan_service(service, &context))
            .collect()
    }

    fn observed_in(&self, cloud: &CloudId) -> Option<&dyn ObservedBalancers> {
        match &self.networks.iter().find(|network| network.cloud == *cloud)?.balancers {
            Asked::Answered(observed) => Some(&**observed),
            _ => None,
        }
    }

    /// `None` if it is not ours, or a cloud that it depends on could not be asked.
    fn plan_service<'c>(
        &'c self,
        service: &'c Service,
        context: &PlanContext<'c>,
    ) -> Option<PlannedService<'c>> {
        let PlanContext { world, settings, .. } = *context;
        let probe =
            |cloud: &CloudId| Some((cloud.clone(), context.probe(service, cloud, self.observed_in(cloud)?)));
        let planned = |placement: &ServicePlacement<'c>, other| {
            let ServicePlacement { cloud, intent, .. } = *placement;
            let plan = context.plan(service, placement, self.observed_in(cloud)?, &[])?;
            // A move goes on to its next step only when nothing is left to change.
            let triage =
                Triage { is_under_way: plan.is_moving() && !plan.steps.is_empty(), ..Triage::default() };
            Some(PlannedService {
                service,
                cloud,
                intent,
                claim: plan.prerequisite(),
                changes: plan.changes(),
                conclusion: plan.conclude(&triage, Duration::ZERO),
                assessment: plan.assessment,
                other,
            })
        };
        let intent = Intent::towards(service, settings)?;
        let probes = services::clouds_to_probe(world, service).iter().filter_map(probe).collect();
        match services::choose_cloud(world, service, intent, &probes) {
            Ok(mut home) => {
                let other = home.other.as_ref().and_then(|other| planned(other, None));
                home.add_objections(
                    other.as_ref().and_then(|one| one.conclusion.findings.as_deref()).unwrap_or_default(),
                );
                planned(&home, other.map(Box::new))
            }
            Err(cause) => {
                let conclusion = services::unassessed(service, cause?);
                Some(PlannedService {
                    service,
                    cloud: &CloudId::UNNAMED,
                    intent,
                    claim: Default::default(),
                    assessment: Default::default(),
                    changes: Default::default(),
                    conclusion,
                    other: Default::default(),
                })
            }
        }
    }

    /// Empty unless every cloud has answered, as the groups' members are not known until then.
    pub(crate) fn plan_groups<'a>(
        &'a self,
        nodes: &'a [PlannedNode<'a>],
    ) -> Vec<(&'a NodeGroup, GroupStatus, Option<Finding>)> {
        let is_known = self.has_cloud() && self.world.accounts.iter().all(|account| account.is_up());
        if !(is_known && self.settings.describe_nodes) {
            return Vec::new();
        }
        let memberships = nodes.iter().map(|planned| (&*planned.node.name, &planned.plan.membership));
        groups::statuses(&self.world.groups, memberships).collect()
    }
}

impl PlannedNode<'_> {
    /// The Node as `run` would leave it.
    pub fn planned(&self) -> Node {
        self.plan.applied_to(self.node).unwrap_or_else(|| self.node.clone())
    }
}
