//! One Service: its round in its own cloud, a second one during a move, and the writes to the Service itself.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_cluster::ApiError;
use kubemoor_core::Backoff;
use kubemoor_core::Finding;
use kubemoor_core::cloud::CloudId;
use kubemoor_core::cluster::Service;
use kubemoor_core::reconcile::Read;
use kubemoor_core::services::{self, ServicePlan};

use super::executor::{ServiceJob, ServiceJobOutcome};
use super::reads::{BatchRead, ReadOutcome};
use super::round::{Decision, Round, RoundInput};
use crate::cluster_writer::refusal;
use crate::report::{About, ReportedFindings};

/// How many patches in a row are sent with no pause. A Service that needs more is probably being fought over.
const FREE_PATCHES: u32 = 4;

#[derive(Default)]
pub(super) struct TrackedService {
    pub status: PublishedStatus,
    /// While it is not known which cloud holds the Service's balancer: the latest read of each cloud, by name.
    pub probes: BTreeMap<CloudId, Option<ReadOutcome>>,
    home: Option<Round>,
    /// The round in the cloud that the Service is moving to, or has moved from.
    other: Option<Round>,
    /// The Findings that hold up the round in that other cloud.
    pub other_findings: Vec<Finding>,
}

/// What has been written on the Service, and how that went.
#[derive(Default)]
pub(super) struct PublishedStatus {
    pub reported: ReportedFindings,
    /// Whether nothing can be left in the cloud: it has been cleaned up, or was never written to.
    pub is_released: bool,
    /// The Finding for the last write, if the API server refused it.
    refusal: Option<Finding>,
    patches: u32,
    pub not_before: Timestamp,
}

impl TrackedService {
    pub fn new(service: &Service) -> Self {
        let (reported, is_released) =
            (ReportedFindings::before(service.condition.as_ref()), !service.has_finalizer);
        Self {
            status: PublishedStatus { reported, is_released, ..PublishedStatus::default() },
            ..Self::default()
        }
    }

    fn rounds(&mut self) -> impl Iterator<Item = &mut Round> {
        self.home.iter_mut().chain(&mut self.other)
    }

    fn round_in(&mut self, cloud: &CloudId) -> Option<&mut Round> {
        self.rounds().find(|round| round.cloud == *cloud)
    }

    pub fn follow(&mut self, before: &Service, now: &Service) {
        if !before.asks_the_same_as(now) {
            for round in self.rounds() {
                round.reset();
            }
            self.probes.clear();
        }
    }

    /// Drops what a cloud's former credentials have read.
    pub fn forget_cloud(&mut self, cloud: &CloudId) {
        self.probes.remove(cloud);
        if let Some(round) = self.round_in(cloud) {
            round.reset();
        }
    }

    /// Begins a new round wherever the cloud has changed, as what was read or tried in one says nothing of another.
    pub fn enter(&mut self, home: Option<&CloudId>, other: Option<&CloudId>, now: Timestamp) {
        let is_in = |round: &Option<Round>, cloud| round.as_ref().map(|round| &round.cloud) == cloud;
        if !is_in(&self.home, home) {
            self.home = home.map(|cloud| Round::new(cloud, now));
        }
        if !is_in(&self.other, other) {
            self.other = other.map(|cloud| Round::new(cloud, now));
            self.other_findings.clear();
        }
    }

    pub fn concerns(&self, cloud: &CloudId) -> bool {
        self.probes.contains_key(cloud)
            || self.home.iter().chain(&self.other).any(|round| round.cloud == *cloud)
    }

    /// `asked` is the Service as it was when the read began. If its desired state has changed since, the read is
    /// dropped, as it may lack what a plan needs.
    pub fn finish_read(&mut self, read: &BatchRead, asked: &Service, service: &Service, now: Timestamp) {
        if !asked.asks_the_same_as(service) {
            return;
        }
        if let Some(probe) = self.probes.get_mut(&read.cloud) {
            *probe = Some(read.outcome.clone());
        }
        if let Some(round) = self.round_in(&read.cloud) {
            let BatchRead { began, is_routine, .. } = *read;
            let outcome =
                read.outcome.clone().map(|observed| Read { observed, began, ended: now, is_routine });
            round.reconciler.finish_read(outcome);
        }
    }

    pub fn evict_before(&mut self, cloud: &CloudId, time: Timestamp) {
        if let Some(round) = self.round_in(cloud) {
            round.reconciler.evict_before(time);
        }
    }

    /// Takes the next step of the round in the placement's cloud.
    pub fn decide(&mut self, input: &RoundInput<'_, '_>) -> Decision {
        let Self { status, home, other, other_findings, .. } = self;
        let service = input.service;
        let is_here = |round: &&mut Round| round.cloud == *input.placement.cloud;
        if let Some(home) = home.as_mut().filter(is_here) {
            return home.decide(input, |outcome| {
                status.publish(service, outcome.unwrap_or_else(|cause| services::unassessed(service, cause)))
            });
        }
        let Some(other) = other.as_mut().filter(is_here) else { return Decision::default() };
        // A Service has only one condition, which the round in its own cloud writes. So store these Findings for that
        // round.
        other.decide(input, |outcome| match outcome {
            Ok(mut plan) => {
                if let Some(findings) = plan.findings.take() {
                    *other_findings = findings;
                }
                if plan.patch.is_empty() { None } else { status.publish(service, plan) }
            }
            Err(cause) => {
                *other_findings = vec![cause];
                None
            }
        })
    }

    pub fn finish_job(
        &mut self,
        cloud: &CloudId,
        mut executed: ServiceJobOutcome,
        period: Duration,
        now: Timestamp,
    ) {
        self.status.reported.announced.append(&mut executed.announced);
        match (executed.tried, self.round_in(cloud)) {
            (Some(tried), Some(round)) => round.reconciler.finish_writes(tried, period, now),
            (Some(_), None) => {}
            (None, _) => self.status.finish_patch(executed.error.as_ref(), period, now),
        }
    }
}

impl PublishedStatus {
    pub fn publish(&mut self, service: &Service, mut plan: ServicePlan) -> Option<ServiceJob> {
        if let Some(has_finalizer) = plan.patch.has_finalizer {
            self.is_released = !has_finalizer;
        }
        if plan.patch.is_empty() {
            (self.patches, self.refusal) = (0, None);
        }
        if let Some(refusal) = &self.refusal {
            plan.findings.get_or_insert_default().insert(0, refusal.clone());
        }
        let key = service.key();
        let unannounced =
            plan.findings.as_ref().map(|findings| self.reported.update(About::Service(&key), findings));
        let unannounced = unannounced.unwrap_or_default();
        (!plan.patch.is_empty() || !unannounced.is_empty())
            .then(|| ServiceJob::in_cluster(service, plan, unannounced))
    }

    fn finish_patch(&mut self, error: Option<&ApiError>, period: Duration, now: Timestamp) {
        self.patches = self.patches.saturating_add(1);
        self.refusal = match error {
            Some(ApiError::Forbidden(cause) | ApiError::Refused(cause)) => Some(refusal("Service", cause)),
            _ => None,
        };
        // Back off after any error. The RBAC role cannot `get` Services, so after a conflict the new version must come
        // from the watch.
        let free = if error.is_some() { 0 } else { FREE_PATCHES };
        if let Some(excess) = self.patches.checked_sub(free) {
            self.not_before = now + Backoff::new(Duration::from_millis(25), period).delay(excess, now);
        }
    }
}
