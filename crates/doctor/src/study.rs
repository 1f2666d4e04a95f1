//! What the planners of `run` make of a case.

use std::time::Duration;

use kubemoor_core::Finding;
use kubemoor_core::cloud::{CloudChange, Triage};
use kubemoor_core::cluster::{Node, Service};
use kubemoor_core::groups::{self, GroupStatus, NodeGroup};
use kubemoor_core::nodes::{self, NodePlan};
use kubemoor_core::services::{
    self, Assessment, Identity, Intent, NodeCandidates, Posting, Progress, Request, ServicePlan, Trace,
};
use kubemoor_provider::Survey;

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
    /// Empty if its cloud has no name, or it has no cloud.
    pub cloud: &'c str,
    pub intent: Intent,
    pub claim: Option<ServicePlan>,
    pub assessment: Assessment<'c>,
    pub changes: Vec<CloudChange>,
    /// As if no change were in the way.
    pub conclusion: ServicePlan,
    /// The same for the cloud that it is moving to, or has moved from.
    pub other: Option<Box<Self>>,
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
        let (world, settings) = (&self.world, &self.settings);
        let is_asked = settings.serve_balancers && !world.directory.with_balancers.is_empty();
        let Some(identity) = Identity::of(world, settings).filter(|_| is_asked) else { return Vec::new() };
        let surveyed = self.networks.iter().filter_map(|network| match &network.survey {
            Asked::Answered(survey) => Some((&**survey, NodeCandidates::in_cloud(world, &network.cloud))),
            _ => None,
        });
        let surveyed: Vec<_> = surveyed.collect();
        world
            .cluster
            .services
            .iter()
            .filter_map(|one| self.study_service(one, &identity, &surveyed))
            .collect()
    }

    /// `None` if it is not ours, or a cloud that it depends on could not be asked.
    fn study_service<'c>(
        &'c self,
        service: &'c Service,
        identity: &Identity,
        surveyed: &[(&dyn Survey, NodeCandidates<'c>)],
    ) -> Option<ServiceStudy<'c>> {
        let (world, settings, now) = (&self.world, &self.settings, self.now);
        let request =
            |nodes, intent| Request { service, intent, identity, nodes, refused_nodes: &[], world, now };
        let in_cloud = |cloud: &str| surveyed.iter().find(|(_, nodes)| nodes.cloud == cloud);
        let trace = |cloud: &String| {
            let (survey, nodes) = in_cloud(cloud)?;
            Some((cloud.clone(), Trace::of(&survey.reviewed_plan(&request(nodes, Intent::Release)).0)))
        };
        let study = |posting: &Posting<'c>, other| {
            let Posting { cloud, intent, .. } = *posting;
            let (survey, nodes) = in_cloud(cloud)?;
            let request = request(nodes, intent);
            let (mut assessment, steps) = survey.reviewed_plan(&request);
            posting.complete(&mut assessment, &request);
            // A step's write begins only when it is awaited.
            let changes: Vec<_> = steps.into_iter().map(|step| step.change).collect();
            // A move goes on to its next step only when nothing is left to change.
            let triage =
                Triage { is_under_way: request.is_moving() && !changes.is_empty(), ..Triage::default() };
            let progress = Progress { changes: &changes, triage: &triage, awaited: Duration::ZERO };
            let conclusion = posting.conclude(&request, &assessment, &progress, settings);
            let claim = posting.claim(&request, &assessment, !changes.is_empty(), settings);
            Some(ServiceStudy { service, cloud, intent, claim, assessment, changes, conclusion, other })
        };
        let intent = Intent::towards(service, settings)?;
        let traces = services::inquiries(world, service).iter().filter_map(trace).collect();
        match services::post(world, (service, intent), &traces) {
            Ok(mut home) => {
                let other = home.other.as_ref().and_then(|other| study(other, None));
                home.hear(
                    other.as_ref().and_then(|one| one.conclusion.findings.as_deref()).unwrap_or_default(),
                );
                study(&home, other.map(Box::new))
            }
            Err(cause) => {
                let conclusion = services::unassessed(service, cause?);
                let (claim, assessment, changes, other) = Default::default();
                Some(ServiceStudy {
                    service,
                    cloud: "",
                    intent,
                    claim,
                    assessment,
                    changes,
                    conclusion,
                    other,
                })
            }
        }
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
