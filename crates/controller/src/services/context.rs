//! What the Services that are planned in one turn share.

use jiff::Timestamp;
use kubemoor_core::World;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{Identity, Intent, NodeCandidates, Request, Trace};

use super::surveys::Answer;

pub(super) struct PlanContext<'w> {
    pub world: &'w World,
    pub now: Timestamp,
    identity: &'w Identity,
    /// For each cloud with load balancers.
    candidates: Vec<NodeCandidates<'w>>,
}

impl<'w> PlanContext<'w> {
    pub fn new(world: &'w World, identity: &'w Identity, now: Timestamp) -> Self {
        let candidates = world
            .directory
            .with_balancers
            .iter()
            .map(|cloud| NodeCandidates::in_cloud(world, cloud))
            .collect();
        Self { world, now, identity, candidates }
    }

    pub fn request<'a>(
        &'a self,
        cloud: &str,
        service: &'a Service,
        intent: Intent,
    ) -> Option<Request<'a, 'w>> {
        let Self { world, now, identity, .. } = *self;
        let nodes = self.candidates.iter().find(|nodes| nodes.cloud == cloud)?;
        Some(Request { service, intent, identity, nodes, refused_nodes: &[], world, now })
    }

    pub fn trace(&self, cloud: &str, service: &Service, answer: &Answer) -> Trace {
        match (answer, self.request(cloud, service, Intent::Release)) {
            (Ok(survey), Some(request)) => Trace::of(&survey.reviewed_plan(&request).0),
            _ => Trace::Obstacle(answer.as_ref().err().cloned()),
        }
    }
}
