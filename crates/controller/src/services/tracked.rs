//! One Service's round: survey, plan, write, and survey again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_cloud::{Step, Survey};
use kubemoor_cluster::ApiError;
use kubemoor_core::cloud::Attempts;
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{self, Duty, Posting, Progress, Request, ServicePlan};
use kubemoor_core::{Finding, Settings};

use super::executor::{Executed, Job};
use super::surveys::{Answer, Surveyed};
use crate::report::{About, Told};
use crate::scribe::refusal;

/// How many periods a Service that needs nothing is judged by its last survey while the cloud fails.
const OUTAGE_TOLERANCE: u32 = 10;
/// The shortest pause before a pending balancer is read again.
const FIRST_POLL: Duration = Duration::from_millis(250);
/// For how long a survey may lead to writes, should its Service have had to queue.
const FRESHNESS: Duration = Duration::from_secs(5);
/// Writes to the Service that follow each other at once. More without coming to rest means trouble.
const FREE_PATCHES: u32 = 4;

#[derive(Default)]
pub(super) struct Tracked {
    pub told: Told,
    /// Whether the cloud has been cleaned up, or has yet to be written to.
    pub is_released: bool,
    /// The cloud that the round is in.
    cloud: Option<String>,
    /// The latest of each cloud that it inquires of.
    pub answers: BTreeMap<String, Option<Answer>>,
    reading: Option<Reading>,
    /// Why the latest survey failed.
    failure: Option<Finding>,
    /// When the last write to the cloud ended. A survey that began earlier is worthless.
    written_at: Timestamp,
    attempts: Attempts,
    awaited_since: Option<Timestamp>,
    has_told_of_release: bool,
    has_told_since_write: bool,
    /// The API server's answer to the last write, if it was no.
    refusal: Option<Finding>,
    patches: u32,
    not_before: Timestamp,
}

struct Reading {
    survey: Arc<dyn Survey>,
    began: Timestamp,
    ended: Timestamp,
    is_routine: bool,
    /// Only the first plan from a survey that was asked for leads to writes.
    allows_writes: bool,
}

#[derive(Default)]
pub(super) struct Decision {
    pub job: Option<Job>,
    pub needs_survey: bool,
    pub wake_at: Option<Timestamp>,
}

/// Whether the two ask the same of the cloud.
fn ask_the_same(a: &Service, b: &Service) -> bool {
    (&a.uid, a.deleting, &a.spec, &a.annotations) == (&b.uid, b.deleting, &b.spec, &b.annotations)
}

impl Tracked {
    pub fn new(service: &Service) -> Self {
        Self {
            told: Told::before(service.condition.as_ref()),
            is_released: !service.has_finalizer,
            ..Self::default()
        }
    }

    pub fn follow(&mut self, before: &Service, now: &Service) {
        if !ask_the_same(before, now) {
            (self.reading, self.attempts, self.has_told_of_release, self.answers) = Default::default();
        }
    }

    /// What was read or tried in one cloud says nothing of another.
    pub fn enter(&mut self, cloud: Option<&str>) {
        if self.cloud.as_deref() != cloud {
            self.cloud = cloud.map(str::to_owned);
            (self.reading, self.failure, self.attempts, self.awaited_since) = Default::default();
        }
    }

    pub fn concerns(&self, cloud: &str) -> bool {
        self.answers.contains_key(cloud) || self.cloud.as_deref() == Some(cloud)
    }

    pub fn take_survey(&mut self, surveyed: &Surveyed, asked: &Service, service: &Service, now: Timestamp) {
        if let Some(answer) = self.answers.get_mut(&surveyed.cloud).filter(|_| ask_the_same(asked, service)) {
            *answer = Some(surveyed.outcome.clone());
        }
        if self.cloud.as_ref() != Some(&surveyed.cloud) {
            return;
        }
        let newest = self.reading.as_ref().map_or(self.written_at, |reading| reading.began);
        match &surveyed.outcome {
            Err(failure) => self.failure = Some(failure.clone()),
            Ok(survey) if surveyed.began >= newest && ask_the_same(asked, service) => {
                let (survey, began) = (Arc::clone(survey), surveyed.began);
                let is_routine = surveyed.is_routine;
                self.reading =
                    Some(Reading { survey, began, ended: now, is_routine, allows_writes: !is_routine });
                self.failure = None;
            }
            Ok(_) => self.failure = None,
        }
    }

    /// Lets go of a survey that was asked for before `time` and has been acted on. The next plan asks for another.
    pub fn let_go_before(&mut self, cloud: &str, time: Timestamp) {
        let is_here = self.cloud.as_deref() == Some(cloud);
        self.reading.take_if(|reading| {
            is_here && !reading.is_routine && !reading.allows_writes && reading.began < time
        });
    }

    /// For a Service that no cloud serves. With no `cause`, what was said before stands.
    pub fn stand_by(&mut self, service: &Service, cause: Option<Finding>, now: Timestamp) -> Decision {
        if self.not_before > now {
            return Decision { wake_at: Some(self.not_before), ..Decision::default() };
        }
        let plan = cause.map(|cause| services::unassessed(service, cause));
        Decision {
            job: plan.and_then(|plan| self.publish(&service.key(), service, plan)),
            ..Decision::default()
        }
    }

    /// `free_since` tells when a lock was last let go, or `None` while another Service holds it.
    pub fn decide(
        &mut self,
        key: &str,
        (request, posting): (&Request<'_, '_>, &Posting<'_>),
        settings: &Settings,
        free_since: impl Fn(&str) -> Option<Timestamp>,
    ) -> Decision {
        let Request { service, duty, now, .. } = *request;
        if self.not_before > now {
            return Decision { wake_at: Some(self.not_before), ..Decision::default() };
        }
        if let Some(claim) = posting.claim(service, settings) {
            return Decision { job: self.publish(key, service, claim), ..Decision::default() };
        }
        let Some(reading) = &mut self.reading else {
            let job = self.publish_failure(key, service);
            return Decision { job, needs_survey: true, wake_at: None };
        };
        let (began, ended) = (reading.began, reading.ended);
        let is_fresh = std::mem::take(&mut reading.allows_writes) && now <= ended + FRESHNESS;
        let (mut assessment, steps) =
            reading.survey.plan(&Request { refused_nodes: &self.attempts.refused_nodes(), ..*request });
        posting.complete(&mut assessment, request);
        match assessment.lock.as_deref().map(free_since) {
            Some(None) => return Decision { wake_at: Some(now + FIRST_POLL), ..Decision::default() },
            Some(Some(unlocked)) if unlocked > began => {
                self.reading = None;
                return Decision { needs_survey: true, ..Decision::default() };
            }
            _ => {}
        }
        let changes: Vec<_> = steps.iter().map(|step| step.change.clone()).collect();
        if assessment.awaits.is_none() {
            self.attempts.keep_only(&changes, now);
        }
        let triage = self.attempts.triage(&changes, now);
        let has_work = !triage.runnable.is_empty();
        // Where a round outlasts the back-off there is always work, so an obstacle is told between two tries.
        let is_blocked = !triage.obstacles.is_empty() && !triage.is_under_way && assessment.awaits.is_none();
        if has_work && is_fresh && is_blocked && !self.has_told_since_write {
            self.has_told_since_write = true;
            let progress = Progress { changes: &changes, triage: &triage, awaited: Duration::ZERO };
            let plan = services::conclude((service, duty), &assessment, &progress, settings);
            if let Some(job) = self.publish(key, service, plan) {
                return Decision { job: Some(job), ..Decision::default() };
            }
        }
        if has_work && is_fresh {
            let runnable = steps.into_iter().enumerate().filter(|(at, _)| triage.runnable.contains(at));
            let job = self.write(request, assessment.lock, runnable.map(|(_, step)| step).collect());
            return Decision { job: Some(job), ..Decision::default() };
        }

        self.awaited_since = assessment.awaits.as_ref().map(|_| self.awaited_since.unwrap_or(now));
        let awaited = self.awaited_since.map(|since| now.duration_since(since).unsigned_abs());
        // The longer it has taken, the less often it is asked after.
        let poll_at = self.awaited_since.map(|since| {
            ended + (ended.duration_since(since).unsigned_abs() / 4).max(FIRST_POLL).min(settings.period)
        });
        let progress = Progress { changes: &changes, triage: &triage, awaited: awaited.unwrap_or_default() };
        let plan = services::conclude((service, duty), &assessment, &progress, settings);
        // A finalizer comes off only on a new survey's word.
        let must_wait = !is_fresh && plan.patch.has_finalizer.is_some();
        let needs_survey = has_work || must_wait || poll_at.is_some_and(|due| due <= now);
        let is_outdated = needs_survey || began + settings.period * OUTAGE_TOLERANCE < now;
        let job = match self.failure.is_some() && is_outdated {
            true => self.publish_failure(key, service),
            false if must_wait => None,
            false => self.publish(key, service, plan),
        };
        let wake_at = poll_at.into_iter().chain(triage.retry_at).filter(|&due| due > now).min();
        Decision { job, needs_survey, wake_at }
    }

    fn write(&mut self, request: &Request<'_, '_>, lock: Option<String>, steps: Vec<Step>) -> Job {
        let begins_release =
            request.duty == Duty::Release && !std::mem::replace(&mut self.has_told_of_release, true);
        (self.reading, self.awaited_since, self.has_told_since_write) = (None, None, false);
        Job::in_cloud(request.service, lock, steps, begins_release)
    }

    fn publish_failure(&mut self, key: &str, service: &Service) -> Option<Job> {
        let plan = services::unassessed(service, self.failure.clone()?);
        self.publish(key, service, plan)
    }

    fn publish(&mut self, key: &str, service: &Service, mut plan: ServicePlan) -> Option<Job> {
        if let Some(has_finalizer) = plan.patch.has_finalizer {
            self.is_released = !has_finalizer;
        }
        if plan.patch.is_empty() {
            (self.patches, self.refusal) = (0, None);
        }
        if let Some(refusal) = &self.refusal {
            plan.findings.get_or_insert_default().insert(0, refusal.clone());
        }
        let news = plan.findings.as_ref().map(|findings| self.told.update(About::Service(key), findings));
        let news = news.unwrap_or_default();
        (!plan.patch.is_empty() || !news.is_empty()).then(|| Job::in_cluster(service, plan, news))
    }

    pub fn finish_job(&mut self, executed: Executed, period: Duration, now: Timestamp) {
        self.told.announced.extend(executed.announced);
        if let Some(tried) = executed.tried {
            tried.record(&mut self.attempts, period, now);
            (self.reading, self.written_at) = (None, now);
            return;
        }
        self.patches = self.patches.saturating_add(1);
        self.refusal = match &executed.error {
            Some(ApiError::Forbidden(cause) | ApiError::Refused(cause)) => Some(refusal("Service", cause)),
            _ => None,
        };
        // The role has no `get`, so after a conflict it is the watch that brings the new version.
        let free = if executed.error.is_some() { 0 } else { FREE_PATCHES };
        if let Some(excess) = self.patches.checked_sub(free) {
            self.not_before =
                now + Duration::from_millis(25).saturating_mul(2u32.saturating_pow(excess)).min(period);
        }
    }
}
