//! What a cloud with load balancers offers.
//!
//! The controller keeps the state. It reads with [`Balancers::survey`], plans with [`Survey::plan`], runs
//! the steps in order, and surveys again, until a plan has no steps. Every trigger takes this one path.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kubemoor_core::cloud::{CloudChange, CloudError, WriteError};
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{self, Assessment, Identity, Orphan, Request};
use kubemoor_core::{Code, Finding};

#[async_trait]
pub trait Balancers: Send + Sync {
    /// Reads all that is needed to plan these Services, in as few calls as their number allows.
    async fn survey(&self, request: &SurveyRequest) -> Result<Arc<dyn Survey>, CloudError>;

    /// The balancers that a controller made, in any cluster, and that none of these Services accounts for.
    async fn orphans(&self, services: &[Service]) -> Result<Vec<Orphan>, CloudError>;
}

pub struct SurveyRequest {
    pub services: Vec<Service>,
    pub identity: Identity,
    /// The periodic survey, from which no step is ever run. It may take slow facts from a cache.
    pub is_routine: bool,
    pub period: Duration,
}

/// What the cloud held for some Services.
pub trait Survey: Send + Sync {
    /// A pure function, for one of the Services that were surveyed.
    fn plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>);
}

impl dyn Survey + '_ {
    /// The plan, after the checks that hold on every cloud. Only this one may be carried out.
    pub fn reviewed_plan<'w>(&self, request: &Request<'_, 'w>) -> (Assessment<'w>, Vec<Step>) {
        let (mut assessment, steps) = self.plan(request);
        let is_allowed = services::review(&mut assessment, request, !steps.is_empty());
        (assessment, if is_allowed { steps } else { Vec::new() })
    }
}

/// A change, and the write that makes it. Nothing happens until the write is awaited.
pub struct Step {
    pub change: CloudChange,
    pub write: Pin<Box<dyn Future<Output = Result<Written, WriteError>> + Send>>,
}

/// How a write that did not fail leaves the balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// Ready for the next step.
    Done,
    /// Locked while the cloud works. The remaining steps are dropped, and planned again later.
    Pending,
    /// Not sent, as it can wait and the rate budget is low. The remaining steps are dropped too.
    Deferred,
}

impl Step {
    pub fn new(
        change: CloudChange,
        write: impl Future<Output = Result<Written, WriteError>> + Send + 'static,
    ) -> Self {
        Self { change, write: Box::pin(write) }
    }

    /// Calls `begin` only when the step is taken. A call's future takes over 10 KiB, and a plan can have a
    /// step for each Node.
    pub fn lazy<F>(change: CloudChange, begin: impl FnOnce() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<Written, WriteError>> + Send,
    {
        Self::new(change, async move { Box::pin(begin()).await })
    }
}

/// The Service or the configuration names something that the cloud does not have.
pub fn misconfigured(message: impl AsRef<str>, fix: &str) -> Finding {
    Finding::new(Code::BalancerMisconfigured, message, fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lazy_step_is_small_however_large_its_write() {
        let step = Step::lazy(CloudChange::new("write"), async || {
            let buffer = [1_u8; 8192];
            tokio::task::yield_now().await;
            Ok(if buffer.contains(&0) { Written::Pending } else { Written::Done })
        });
        assert!(size_of_val(&*step.write) < 100);
        assert_eq!(step.write.await, Ok(Written::Done));
    }
}
