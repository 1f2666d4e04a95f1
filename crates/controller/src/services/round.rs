//! One Service in one cloud: turns what its [`Reconciler`] asks for into jobs.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::Finding;
use kubemoor_core::cloud::CloudId;
use kubemoor_core::cluster::Service;
use kubemoor_core::reconcile::{Lock, Next, Planned, Reconciler};
use kubemoor_core::services::{Intent, ObservedBalancers, PlanContext, ServicePlacement, ServicePlan};
use kubemoor_provider::BalancerWriter;

use super::executor::{CloudWork, ServiceJob};
use crate::steps::MOST_STEPS;

pub(super) struct Round {
    pub cloud: CloudId,
    pub reconciler: Reconciler<Arc<dyn ObservedBalancers>>,
    has_announced_release: bool,
}

/// What a round works with, apart from its own state.
pub(super) struct RoundInput<'a, 'w> {
    pub context: &'a PlanContext<'w>,
    pub service: &'a Service,
    pub placement: &'a ServicePlacement<'w>,
    pub writer: &'a Arc<dyn BalancerWriter>,
    /// Looks a balancer's lock up by its name.
    pub lock: &'a dyn Fn(&str) -> Lock,
}

#[derive(Default)]
pub(super) struct Decision {
    pub job: Option<ServiceJob>,
    pub needs_read: bool,
    pub wake_at: Option<Timestamp>,
}

impl Decision {
    fn only(job: Option<ServiceJob>) -> Self {
        Self { job, ..Self::default() }
    }
}

impl Round {
    pub fn new(cloud: &CloudId, now: Timestamp) -> Self {
        Self { cloud: cloud.clone(), reconciler: Reconciler::new(now), has_announced_release: false }
    }

    /// Starts afresh, for when the Service's desired state or the credentials have changed.
    pub fn reset(&mut self) {
        self.reconciler.reset();
        self.has_announced_release = false;
    }

    /// `publish` gets a plan for the Service, or why the cloud cannot be read, and returns the job that writes it.
    pub fn decide(
        &mut self,
        input: &RoundInput<'_, '_>,
        mut publish: impl FnMut(Result<ServicePlan, Finding>) -> Option<ServiceJob>,
    ) -> Decision {
        let RoundInput { context, service, placement, .. } = *input;
        let failure = self.reconciler.read_failure().cloned();
        let Some(observed) = self.reconciler.observed() else {
            let job = failure.and_then(|failure| publish(Err(failure)));
            return Decision { job, needs_read: true, wake_at: None };
        };
        let refused_nodes = self.reconciler.attempts().refused_nodes();
        let Some(plan) = context.plan(service, placement, &**observed, &refused_nodes) else {
            return Decision::default();
        };
        if let Some(prerequisite) = plan.prerequisite() {
            return Decision::only(publish(Ok(prerequisite)));
        }

        let planned = Planned {
            changes: &plan.changes(),
            awaits_cloud: plan.assessment.awaits.is_some(),
            lock: plan.assessment.lock.as_deref().map_or(Lock::UNSHARED, input.lock),
        };
        if let Some(triage) = self.reconciler.take_obstacle(planned, context.now)
            && let Some(job) = publish(Ok(plan.conclude(&triage, Duration::ZERO)))
        {
            return Decision::only(Some(job));
        }
        match self.reconciler.next(planned, context.settings.period, context.now) {
            Next::Read => Decision { needs_read: true, ..Decision::default() },
            Next::Wait(until) => Decision { wake_at: Some(until), ..Decision::default() },
            Next::Write(positions) => {
                let is_release = placement.intent == Intent::Release;
                let steps = positions.iter().filter_map(|&at| plan.steps.get(at));
                let work = CloudWork {
                    writer: Arc::clone(input.writer),
                    steps: steps.take(MOST_STEPS).cloned().collect(),
                    begins_release: is_release && !self.has_announced_release,
                };
                self.has_announced_release |= is_release;
                Decision::only(Some(ServiceJob::in_cloud(service, plan.assessment.lock, work)))
            }
            Next::Report(status) => {
                let conclusion = plan.conclude(&status.triage, status.awaited);
                // A finalizer comes off, and a move goes on to its next step, only on a fresh read.
                let patch = &conclusion.patch;
                let must_wait = !status.is_fresh && (patch.has_finalizer.is_some() || patch.record.is_some());
                let job = match failure.filter(|_| status.is_outdated || must_wait) {
                    Some(failure) => publish(Err(failure)),
                    None if must_wait => None,
                    None => publish(Ok(conclusion)),
                };
                Decision { job, needs_read: status.needs_read || must_wait, wake_at: status.wake_at }
            }
        }
    }
}
