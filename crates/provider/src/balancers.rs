//! What a cloud with load balancers offers.
//!
//! A cloud keeps no state for a Service. The controller reads with [`Balancers::observe`], plans with
//! [`ObservedBalancers::plan`], sends the steps through [`BalancerWriter::apply`], and reads again, until a plan has no
//! steps. Every trigger takes this one path.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use kubemoor_core::cloud::{CloudError, Operation, WriteError};
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{ClusterIdentity, Firewall, ObservedBalancers, Orphan};
use kubemoor_core::{Code, Finding};

#[async_trait]
pub trait Balancers: Send + Sync {
    /// Reads all that is needed to plan these Services, in as few calls as their number allows.
    async fn observe(&self, request: &ObserveRequest) -> Result<Arc<dyn ObservedBalancers>, CloudError>;

    /// The balancers that a controller made, in any cluster, and that none of these Services accounts for.
    async fn orphans(&self, services: &[Service]) -> Result<Vec<Orphan>, CloudError>;

    /// What filters the traffic to the instances. Only `doctor` asks.
    async fn firewalls(&self) -> Result<Vec<Firewall>, CloudError>;
}

#[async_trait]
pub trait BalancerWriter: Balancers {
    /// Sends one request of a plan that this cloud made.
    async fn apply(&self, operation: &Operation) -> Result<Written, WriteError>;
}

pub struct ObserveRequest {
    pub services: Vec<Service>,
    pub identity: ClusterIdentity,
    /// Whether this is the periodic read, which never leads to a write. It may use cached values for facts that rarely
    /// change.
    pub is_routine: bool,
    pub period: Duration,
}

/// The state of the balancer after a write that did not fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// Ready for the next step.
    Done,
    /// Locked while the cloud works. The remaining steps are dropped, and planned again later.
    Pending,
    /// Not sent, as it can wait and the rate budget is low. The remaining steps are dropped too.
    Deferred,
}

/// The Service or the configuration names something that the cloud does not have.
pub fn misconfigured(message: impl AsRef<str>, fix: &str) -> Finding {
    Finding::new(Code::BalancerMisconfigured, message, fix)
}
