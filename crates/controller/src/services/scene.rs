//! What the Services that are planned in one turn share.

use jiff::Timestamp;
use kubemoor_core::World;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{Duty, Identity, Request, Roster, Trace};

use super::surveys::Answer;

pub(super) struct Scene<'w> {
    pub world: &'w World,
    pub now: Timestamp,
    identity: &'w Identity,
    /// For each cloud with load balancers.
    rosters: Vec<Roster<'w>>,
}

impl<'w> Scene<'w> {
    pub fn new(world: &'w World, identity: &'w Identity, now: Timestamp) -> Self {
        let rosters =
            world.directory.with_balancers.iter().map(|cloud| Roster::in_cloud(world, cloud)).collect();
        Self { world, now, identity, rosters }
    }

    pub fn request<'a>(&'a self, cloud: &str, service: &'a Service, duty: Duty) -> Option<Request<'a, 'w>> {
        let Self { world, now, identity, .. } = *self;
        let roster = self.rosters.iter().find(|roster| roster.cloud == cloud)?;
        Some(Request { service, duty, identity, roster, refused_nodes: &[], world, now })
    }

    pub fn trace(&self, cloud: &str, service: &Service, answer: &Answer) -> Trace {
        match (answer, self.request(cloud, service, Duty::Release)) {
            (Ok(survey), Some(request)) => Trace::of(&survey.reviewed_plan(&request).0),
            _ => Trace::Obstacle(answer.as_ref().err().cloned()),
        }
    }
}
