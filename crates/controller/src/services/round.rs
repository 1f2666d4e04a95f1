//! One Service's round in one cloud: survey, plan, write, and survey again.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cloud::Attempts;
use kubemoor_core::services::{Intent, Posting, Progress, Request, ServicePlan};
use kubemoor_core::{Finding, Settings};
use kubemoor_provider::{Step, Survey};

use super::executor::Job;
use super::surveys::Surveyed;
use crate::steps::Tried;

/// How many periods a Service that needs nothing is judged by its last survey while the cloud fails.
const OUTAGE_TOLERANCE: u32 = 10;
/// The shortest pause before a pending balancer is read again.
const FIRST_POLL: Duration = Duration::from_millis(250);
/// For how long a survey may lead to writes, should its Service have had to queue.
const FRESHNESS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Round {
    cloud: Option<String>,
    reading: Option<Reading>,
    /// Why the latest survey failed.
    failure: Option<Finding>,
    /// When the last write to the cloud ended. A survey that began earlier is worthless.
    written_at: Timestamp,
    attempts: Attempts,
    awaited_since: Option<Timestamp>,
    has_told_of_release: bool,
    has_told_since_write: bool,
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

impl Round {
    pub fn is_in(&self, cloud: &str) -> bool {
        self.cloud.as_deref() == Some(cloud)
    }

    /// What was read or tried in one cloud says nothing of another.
    pub fn enter(&mut self, cloud: Option<&str>, now: Timestamp) -> bool {
        let is_new = self.cloud.as_deref() != cloud;
        if is_new {
            *self = Self { cloud: cloud.map(str::to_owned), written_at: now, ..Self::default() };
        }
        is_new
    }

    /// For a Service that asks for something else now, or credentials that have changed.
    pub fn begin_anew(&mut self) {
        (self.reading, self.attempts, self.has_told_of_release) = Default::default();
    }

    /// `is_current` tells whether the Service still asks for what was surveyed.
    pub fn take_survey(&mut self, surveyed: &Surveyed, is_current: bool, now: Timestamp) {
        let newest = self.reading.as_ref().map_or(self.written_at, |reading| reading.began);
        self.failure = surveyed.outcome.as_ref().err().cloned();
        if let Some(survey) =
            surveyed.outcome.as_ref().ok().filter(|_| surveyed.began >= newest && is_current)
        {
            let Surveyed { began, is_routine, .. } = *surveyed;
            let survey = Arc::clone(survey);
            self.reading =
                Some(Reading { survey, began, ended: now, is_routine, allows_writes: !is_routine });
        }
    }

    /// Lets go of a survey that was asked for before `time` and has been acted on. The next plan asks for another.
    pub fn let_go_before(&mut self, time: Timestamp) {
        self.reading.take_if(|reading| !reading.is_routine && !reading.allows_writes && reading.began < time);
    }

    /// `free_since` tells when a lock was last let go, or `None` while another Service holds it. `publish`
    /// gets a plan for the Service, or why the cloud cannot be read, and returns the job that writes it.
    pub fn decide(
        &mut self,
        (request, posting): (&Request<'_, '_>, &Posting<'_>),
        settings: &Settings,
        free_since: impl Fn(&str) -> Option<Timestamp>,
        mut publish: impl FnMut(Result<ServicePlan, Finding>) -> Option<Job>,
    ) -> Decision {
        let now = request.now;
        let Some(reading) = &mut self.reading else {
            let job = self.failure.clone().and_then(|failure| publish(Err(failure)));
            return Decision { job, needs_survey: true, wake_at: None };
        };
        let (began, ended) = (reading.began, reading.ended);
        let (mut assessment, steps) = reading
            .survey
            .reviewed_plan(&Request { refused_nodes: &self.attempts.refused_nodes(), ..*request });
        posting.complete(&mut assessment, request);
        if let Some(claim) = posting.claim(request, &assessment, !steps.is_empty(), settings) {
            return Decision { job: publish(Ok(claim)), ..Decision::default() };
        }
        let is_fresh = std::mem::take(&mut reading.allows_writes) && now <= ended + FRESHNESS;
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
            if let Some(job) = publish(Ok(posting.conclude(request, &assessment, &progress, settings))) {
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
        let plan = posting.conclude(request, &assessment, &progress, settings);
        // A finalizer comes off, and a move goes on to its next step, only on a new survey's word.
        let must_wait = !is_fresh && (plan.patch.has_finalizer.is_some() || plan.patch.record.is_some());
        let needs_survey = has_work || must_wait || poll_at.is_some_and(|due| due <= now);
        let is_outdated = needs_survey || began + settings.period * OUTAGE_TOLERANCE < now;
        let job = match self.failure.clone().filter(|_| is_outdated) {
            Some(failure) => publish(Err(failure)),
            None if must_wait => None,
            None => publish(Ok(plan)),
        };
        let wake_at = poll_at.into_iter().chain(triage.retry_at).filter(|&due| due > now).min();
        Decision { job, needs_survey, wake_at }
    }

    fn write(&mut self, request: &Request<'_, '_>, lock: Option<String>, steps: Vec<Step>) -> Job {
        let begins_release =
            request.intent == Intent::Release && !std::mem::replace(&mut self.has_told_of_release, true);
        (self.reading, self.awaited_since, self.has_told_since_write) = (None, None, false);
        Job::in_cloud(request.service, lock, steps, begins_release)
    }

    pub fn finish_writes(&mut self, tried: Tried, period: Duration, now: Timestamp) {
        tried.record(&mut self.attempts, period, now);
        (self.reading, self.written_at) = (None, now);
    }
}
