//! Load balancers on Octavia, with their floating IPs and security groups on Neutron.
//!
//! [`survey`] reads a [`Snapshot`]. [`plan`] compares it with a Service and lists
//! [`operation::Operation`]s. [`apply`] turns each into its calls. Nothing waits for a balancer.

mod annotations;
mod apply;
mod leaks;
mod made;
mod marks;
mod operation;
mod plan;
mod snapshot;
mod survey;

use std::sync::Arc;

use kubemoor_core::cloud::CloudError;
use kubemoor_core::cluster;
use kubemoor_core::services::{Assessment, Orphan, Request};
use kubemoor_provider::{Balancers, Step, Survey, SurveyRequest, async_trait};

use self::made::Made;
use self::snapshot::Snapshot;
use self::survey::Surveyor;
use crate::api::{Api, Service};
use crate::config::Config;

pub(crate) struct Octavia {
    api: Arc<Api>,
    config: Arc<Config>,
    surveyor: Surveyor,
}

struct Reading {
    api: Arc<Api>,
    config: Arc<Config>,
    made: Arc<Made>,
    snapshot: Snapshot,
}

/// The catalog lists no Octavia, for this reason.
struct Absent(CloudError);

impl Octavia {
    pub fn new(api: &Arc<Api>, config: &Arc<Config>, account: &str) -> Self {
        Self {
            api: Arc::clone(api),
            config: Arc::clone(config),
            surveyor: Surveyor::new(api, config, account),
        }
    }
}

#[async_trait]
impl Balancers for Octavia {
    async fn survey(&self, request: &SurveyRequest) -> Result<Arc<dyn Survey>, CloudError> {
        let token = self.api.token().await?;
        if let Err(cause) = self.api.endpoint(&token, Service::LoadBalancer) {
            return Ok(Arc::new(Absent(cause)));
        }
        let snapshot = self.surveyor.read(&token, request).await?;
        let (api, config) = (Arc::clone(&self.api), Arc::clone(&self.config));
        Ok(Arc::new(Reading { api, config, made: Arc::clone(&self.surveyor.made), snapshot }))
    }

    async fn orphans(&self, services: &[cluster::Service]) -> Result<Vec<Orphan>, CloudError> {
        let token = self.api.token().await?;
        match token.project.as_ref().filter(|_| self.api.endpoint(&token, Service::LoadBalancer).is_ok()) {
            Some(project) => leaks::orphans(&self.api, &project.id, services).await,
            None => Ok(Vec::new()),
        }
    }
}

impl Survey for Reading {
    fn plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>) {
        let plan = plan::plan(request, &self.snapshot, &self.config.balancing);
        let step = |(change, operation)| {
            let (api, made) = (Arc::clone(&self.api), Arc::clone(&self.made));
            Step::lazy(change, || apply::apply(api, made, operation))
        };
        (plan.assessment, plan.changes.into_iter().map(step).collect())
    }
}

impl Survey for Absent {
    fn plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>) {
        (plan::without_octavia(request, &self.0), Vec::new())
    }
}
