//! Load balancers on Octavia, with their floating IPs and security groups on Neutron.
//!
//! [`reader`] reads an [`OctaviaSnapshot`]. [`plan`] compares it with a Service and lists
//! [`operation::OctaviaOperation`]s. [`apply`] turns each into its calls. No call blocks while a balancer is pending.

mod annotations;
mod apply;
mod firewalls;
mod leaks;
mod made;
mod marks;
mod member_cache;
mod memory;
mod operation;
mod plan;
mod reader;
mod snapshot;

use std::sync::Arc;

use kubemoor_core::cloud::Step;
use kubemoor_core::cloud::{CloudError, Operation, WriteError};
use kubemoor_core::cluster;
use kubemoor_core::services::{Assessment, Firewall, ObservedBalancers, Orphan, Request};
use kubemoor_provider::{BalancerWriter, Balancers, ObserveRequest, Written, async_trait};

use self::operation::MemberBatch;
use self::reader::OctaviaReader;
use self::snapshot::OctaviaSnapshot;
use crate::api::{CatalogService, OpenStackApi};
use crate::config::OpenStackConfig;

pub(crate) struct Octavia {
    api: Arc<OpenStackApi>,
    config: Arc<OpenStackConfig>,
    reader: OctaviaReader,
}

struct ObservedOctavia {
    config: Arc<OpenStackConfig>,
    snapshot: OctaviaSnapshot,
}

/// The catalog lists no Octavia, for this reason.
struct Absent(CloudError);

impl Octavia {
    pub fn new(api: &Arc<OpenStackApi>, config: &Arc<OpenStackConfig>, account: &str) -> Self {
        Self {
            api: Arc::clone(api),
            config: Arc::clone(config),
            reader: OctaviaReader::new(api, config, account),
        }
    }
}

#[async_trait]
impl Balancers for Octavia {
    async fn observe(&self, request: &ObserveRequest) -> Result<Arc<dyn ObservedBalancers>, CloudError> {
        let token = self.api.token().await?;
        if let Err(cause) = self.api.endpoint(&token, CatalogService::LoadBalancer) {
            return Ok(Arc::new(Absent(cause)));
        }
        let snapshot = self.reader.read(&token, request).await?;
        Ok(Arc::new(ObservedOctavia { config: Arc::clone(&self.config), snapshot }))
    }

    async fn orphans(&self, services: &[cluster::Service]) -> Result<Vec<Orphan>, CloudError> {
        let token = self.api.token().await?;
        match token
            .project
            .as_ref()
            .filter(|_| self.api.endpoint(&token, CatalogService::LoadBalancer).is_ok())
        {
            Some(project) => leaks::orphans(&self.api, &project.id, services).await,
            None => Ok(Vec::new()),
        }
    }

    async fn firewalls(&self) -> Result<Vec<Firewall>, CloudError> {
        match &self.api.token().await?.project {
            Some(project) => firewalls::of_project(&self.api, &project.id).await,
            None => Ok(Vec::new()),
        }
    }
}

#[async_trait]
impl BalancerWriter for Octavia {
    async fn apply(&self, operation: &Operation) -> Result<Written, WriteError> {
        match operation.get::<MemberBatch>() {
            Ok(batch) => apply::apply_batch(&self.api, &self.reader.memory, batch).await,
            Err(_) => apply::apply(&self.api, &self.reader.memory, operation.get()?).await,
        }
    }
}

impl ObservedBalancers for ObservedOctavia {
    fn plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>) {
        let plan = plan::plan(request, &self.snapshot, &self.config.balancing);
        let step = |(change, operation): (_, operation::OctaviaOperation)| Step {
            change,
            batch: operation.batch().map(Operation::new),
            operation: Operation::new(Arc::new(operation)),
        };
        (plan.assessment, plan.changes.into_iter().map(step).collect())
    }
}

impl ObservedBalancers for Absent {
    fn plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>) {
        (plan::without_octavia(request, &self.0), Vec::new())
    }
}
