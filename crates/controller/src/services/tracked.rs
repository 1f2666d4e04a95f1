//! One Service: its round in its own cloud, a second one during a move, and the writes to the Service itself.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_cluster::ApiError;
use kubemoor_core::Backoff;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{self, Posting, Request, ServicePlan};
use kubemoor_core::{Finding, Settings, keys};

use super::executor::{Executed, Job};
use super::round::{Decision, Round};
use super::surveys::{Answer, Surveyed};
use crate::cluster_writer::refusal;
use crate::report::{About, ReportedFindings};

/// Writes to the Service that follow each other at once. More without coming to rest means trouble.
const FREE_PATCHES: u32 = 4;

#[derive(Default)]
pub(super) struct Tracked {
    pub status: Status,
    /// The latest of each cloud that it inquires of.
    pub answers: BTreeMap<String, Option<Answer>>,
    home: Round,
    /// In the cloud that it is moving to, or has moved from.
    other: Round,
    /// What holds up that round.
    pub other_findings: Vec<Finding>,
}

/// What has been written on the Service, and how that went.
#[derive(Default)]
pub(super) struct Status {
    pub reported: ReportedFindings,
    /// Whether the cloud has been cleaned up, or has yet to be written to.
    pub is_released: bool,
    /// The API server's answer to the last write, if it was no.
    refusal: Option<Finding>,
    patches: u32,
    pub not_before: Timestamp,
}

/// Whether the two ask the same of the cloud. Kubemoor's own bookkeeping asks for nothing.
fn ask_the_same(a: &Service, b: &Service) -> bool {
    let is_asked =
        |(key, _): &(&String, &String)| ![keys::SERVED_CLASS, keys::SERVED_CLOUD].contains(&key.as_str());
    (&a.uid, a.deleting, &a.spec) == (&b.uid, b.deleting, &b.spec)
        && a.annotations.iter().filter(is_asked).eq(b.annotations.iter().filter(is_asked))
}

impl Tracked {
    pub fn new(service: &Service) -> Self {
        let (reported, is_released) =
            (ReportedFindings::before(service.condition.as_ref()), !service.has_finalizer);
        Self { status: Status { reported, is_released, ..Status::default() }, ..Self::default() }
    }

    fn round_in(&mut self, cloud: &str) -> Option<&mut Round> {
        [&mut self.home, &mut self.other].into_iter().find(|round| round.is_in(cloud))
    }

    pub fn follow(&mut self, before: &Service, now: &Service) {
        if !ask_the_same(before, now) {
            self.home.begin_anew();
            self.other.begin_anew();
            self.answers.clear();
        }
    }

    /// Drops what a cloud's former credentials have read.
    pub fn forget_cloud(&mut self, cloud: &str) {
        self.answers.remove(cloud);
        self.round_in(cloud).map(Round::begin_anew);
    }

    pub fn enter(&mut self, home: Option<&str>, other: Option<&str>, now: Timestamp) {
        self.home.enter(home, now);
        if self.other.enter(other, now) {
            self.other_findings.clear();
        }
    }

    pub fn concerns(&self, cloud: &str) -> bool {
        self.answers.contains_key(cloud) || self.home.is_in(cloud) || self.other.is_in(cloud)
    }

    pub fn take_survey(&mut self, surveyed: &Surveyed, asked: &Service, service: &Service, now: Timestamp) {
        let is_current = ask_the_same(asked, service);
        if let Some(answer) = self.answers.get_mut(&surveyed.cloud).filter(|_| is_current) {
            *answer = Some(surveyed.outcome.clone());
        }
        if let Some(round) = self.round_in(&surveyed.cloud) {
            round.take_survey(surveyed, is_current, now);
        }
    }

    pub fn let_go_before(&mut self, cloud: &str, time: Timestamp) {
        if let Some(round) = self.round_in(cloud) {
            round.let_go_before(time);
        }
    }

    /// Takes the next step of the round in the request's cloud.
    pub fn decide(
        &mut self,
        (request, posting): (&Request<'_, '_>, &Posting<'_>),
        settings: &Settings,
        free_since: impl Fn(&str) -> Option<Timestamp>,
    ) -> Decision {
        let (Self { status, home, other, other_findings, .. }, service) = (self, request.service);
        if !request.is_moving() {
            return home.decide((request, posting), settings, free_since, |outcome| match outcome {
                Ok(plan) => status.publish(service, plan),
                Err(cause) => status.publish(service, services::unassessed(service, cause)),
            });
        }
        // The Service has one condition, which the round in its own cloud writes.
        other.decide((request, posting), settings, free_since, |outcome| match outcome {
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

    pub fn finish_job(&mut self, cloud: &str, mut executed: Executed, period: Duration, now: Timestamp) {
        self.status.reported.announced.append(&mut executed.announced);
        match (executed.tried, self.round_in(cloud)) {
            (Some(tried), Some(round)) => round.finish_writes(tried, period, now),
            (Some(_), None) => {}
            (None, _) => self.status.finish_patch(executed.error.as_ref(), period, now),
        }
    }
}

impl Status {
    pub fn publish(&mut self, service: &Service, mut plan: ServicePlan) -> Option<Job> {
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
        let news =
            plan.findings.as_ref().map(|findings| self.reported.update(About::Service(&key), findings));
        let news = news.unwrap_or_default();
        (!plan.patch.is_empty() || !news.is_empty()).then(|| Job::in_cluster(service, plan, news))
    }

    fn finish_patch(&mut self, error: Option<&ApiError>, period: Duration, now: Timestamp) {
        self.patches = self.patches.saturating_add(1);
        self.refusal = match error {
            Some(ApiError::Forbidden(cause) | ApiError::Refused(cause)) => Some(refusal("Service", cause)),
            _ => None,
        };
        // The role has no `get`, so after a conflict it is the watch that brings the new version.
        let free = if error.is_some() { 0 } else { FREE_PATCHES };
        if let Some(excess) = self.patches.checked_sub(free) {
            self.not_before = now + Backoff::new(Duration::from_millis(25), period).delay(excess, now);
        }
    }
}
