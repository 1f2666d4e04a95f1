//! A plan under construction, and its inputs.

use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::Finding;
use kubemoor_core::cloud::CloudChange;
use kubemoor_core::services::{Assessment, Request};
use kubemoor_support::annotations::Faults;

use super::desired::DesiredBalancer;
use super::model::{HcloudBalancer, HcloudCertificate};
use super::options::BalancerOptions;
use crate::cloud::api::requests::{BalancerAction, HcloudRequest};
use crate::cloud::api::{HcloudNetwork, HcloudWrite};

/// What was read from the Hetzner project, and the settings that applied to the read.
pub(super) struct ObservedProject {
    pub balancers: Vec<HcloudBalancer>,
    /// Balancers that are listed in a form that cannot be read.
    pub gaps: Vec<Finding>,
    pub certificates: Arc<[HcloudCertificate]>,
    pub network: Option<Arc<HcloudNetwork>>,
    pub defaults: BalancerOptions,
    pub period: Duration,
    pub has_budget_for_bulk: bool,
}

impl ObservedProject {
    pub fn balancers(&self) -> impl Iterator<Item = &HcloudBalancer> {
        self.balancers.iter()
    }
}

pub(super) struct Diff<'a, 'w> {
    pub observed: &'a ObservedProject,
    pub request: &'a Request<'a, 'w>,
    pub desired: &'a DesiredBalancer<'a>,
    /// The faults in `desired`, plus those that only a comparison with the project reveals.
    pub faults: Faults,
    pub plan: HcloudPlan<'w>,
}

#[derive(Default)]
pub(super) struct HcloudPlan<'w> {
    pub assessment: Assessment<'w>,
    pub writes: Vec<(CloudChange, HcloudWrite)>,
    /// If the only write creates a balancer: one that creates it with its parts, to be tried first.
    pub whole_creation: Option<HcloudWrite>,
}

impl Diff<'_, '_> {
    pub fn report(&mut self, finding: Finding) {
        self.plan.assessment.findings.push(finding);
    }

    pub fn write(&mut self, change: CloudChange, request: HcloudRequest) {
        self.plan.writes.push((change, request.into()));
    }

    pub fn act(&mut self, balancer: &HcloudBalancer, change: CloudChange, action: BalancerAction) {
        self.write(change, HcloudRequest::BalancerAction { id: balancer.id, action });
    }
}
