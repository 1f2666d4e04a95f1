//! What the planners of `run` make of a case.

use std::time::Duration;

use kubemoor_core::Finding;
use kubemoor_core::cloud::{CloudChange, Triage};
use kubemoor_core::cluster::{Node, Service};
use kubemoor_core::groups::{self, GroupStatus, NodeGroup};
use kubemoor_core::nodes::{self, NodePlan};
use kubemoor_core::services::{self, Assessment, Duty, Identity, Progress, Request, Roster, ServicePlan};

use crate::case::{Asked, Case};

pub(crate) struct Study<'c> {
    /// In order of name.
    pub nodes: Vec<NodeStudy<'c>>,
    pub services: Vec<ServiceStudy<'c>>,
}

pub(crate) struct NodeStudy<'c> {
    pub node: &'c Node,
    pub plan: NodePlan,
}

pub(crate) struct ServiceStudy<'c> {
    pub service: &'c Service,
    pub duty: Duty,
    pub claim: Option<ServicePlan>,
    pub assessment: Assessment<'c>,
    pub changes: Vec<CloudChange>,
    /// As if no change were in the way.
    pub conclusion: ServicePlan,
}

impl Case {
    pub(crate) fn study(&self) -> Study<'_> {
        Study { nodes: self.study_nodes(), services: self.study_services() }
    }

    /// With no cloud, the planner can speak only of a Node that k3s or RKE2 has taken.
    pub(crate) fn study_nodes(&self) -> Vec<NodeStudy<'_>> {
        let study = |node| NodeStudy {
            node,
            plan: match self.has_cloud() || node.built_in_provider().is_some() {
                true => nodes::plan(&self.world, &self.settings, node, self.now),
                false => NodePlan::default(),
            },
        };
        self.world.cluster.nodes().map(study).collect()
    }

    pub(crate) fn study_services(&self) -> Vec<ServiceStudy<'_>> {
        let (world, settings, now) = (&self.world, &self.settings, self.now);
        let (Asked::Answered(survey), Some(identity)) = (&self.survey, Identity::of(world, settings)) else {
            return Vec::new();
        };
        let roster = Roster::of(world);
        let study = |service| {
            let duty = Duty::towards(service, settings)?;
            let (assessment, steps) = survey.plan(&Request {
                service,
                duty,
                identity: &identity,
                roster: &roster,
                refused_nodes: &[],
                world,
                now,
            });
            // A step's write begins only when it is awaited.
            let changes: Vec<_> = steps.into_iter().map(|step| step.change).collect();
            let progress =
                Progress { changes: &changes, triage: &Triage::default(), awaited: Duration::ZERO };
            let conclusion = services::conclude((service, duty), &assessment, &progress, settings);
            let claim = services::claim(service, duty, settings);
            Some(ServiceStudy { service, duty, claim, assessment, changes, conclusion })
        };
        world.cluster.services.iter().filter_map(study).collect()
    }

    /// Empty unless every cloud has answered, as who is a member is not known until then.
    pub(crate) fn study_groups<'a>(
        &'a self,
        nodes: &'a [NodeStudy<'a>],
    ) -> Vec<(&'a NodeGroup, GroupStatus, Option<Finding>)> {
        let is_known = self.has_cloud() && self.world.accounts.iter().all(|account| account.is_up());
        if !(is_known && self.settings.describe_nodes) {
            return Vec::new();
        }
        let memberships = nodes.iter().map(|study| (&*study.node.name, &study.plan.membership));
        groups::statuses(&self.world.groups, memberships).collect()
    }
}

impl NodeStudy<'_> {
    /// The Node as `run` would leave it.
    pub fn planned(&self) -> Node {
        self.plan.applied_to(self.node).unwrap_or_else(|| self.node.clone())
    }
}
