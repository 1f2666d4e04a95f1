//! The work on Services: following the watch, surveying the cloud, and what is under way for each.

mod executor;
mod surveys;
mod tracked;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kubemoor_cloud::Balancers;
use kubemoor_cluster::{ApiError, Change, is_older};
use kubemoor_core::cluster::Service;
use kubemoor_core::services::{Duty, Identity, Request, Roster};
use kubemoor_core::{Code, Finding, Settings, Severity, World};

use self::executor::{Executed, Job};
use self::surveys::{Surveyed, Surveys};
use self::tracked::Tracked;
use crate::clouds::Offer;
use crate::queue::Queue;
use crate::report::{self, About};
use crate::scribe::Scribe;

/// Services being written at once, in the cluster or the cloud.
const CONCURRENT_JOBS: usize = 32;
/// Plans made before other tasks get the thread.
const PLANS_PER_TURN: usize = 32;

pub(crate) struct ServiceWork {
    scribe: Scribe,
    /// The Services that the list under way has yet to show. `None` once a list is whole.
    unlisted: Option<HashSet<String>>,
    watch_error: Option<ApiError>,
    queue: Queue,
    /// Those that this controller serves or releases.
    tracked: HashMap<String, Tracked>,
    /// The lock that each job holds, by Service.
    jobs: HashMap<String, Option<String>>,
    /// When each lock was last let go.
    unlocked_at: HashMap<String, Timestamp>,
    surveys: Surveys,
}

pub(crate) enum ServiceOutcome {
    Surveyed(Surveyed),
    Executed(Box<Executed>),
}

impl ServiceWork {
    pub fn new(scribe: Scribe) -> Self {
        let (watch_error, queue, tracked, jobs, unlocked_at, surveys) = Default::default();
        Self {
            scribe,
            unlisted: Some(HashSet::new()),
            watch_error,
            queue,
            tracked,
            jobs,
            unlocked_at,
            surveys,
        }
    }

    pub fn observe(&mut self, world: &mut World, settings: &Settings, change: Change<Service>) {
        match change {
            Change::ListBegun => {
                self.unlisted = Some(world.cluster.services.iter().map(Service::key).collect())
            }
            Change::Listed(key, service) => {
                self.unlisted.as_mut().map(|unlisted| unlisted.remove(&key));
                self.store(world, settings, service);
            }
            Change::ListDone => {
                self.unlisted.take().into_iter().flatten().for_each(|key| self.forget(world, &key));
                self.watch_error = None;
            }
            Change::Applied(_, service) => self.store_if_newer(world, settings, service),
            Change::Removed(key) => self.forget(world, &key),
            Change::Failed(error) => (self.unlisted, self.watch_error) = (Some(HashSet::new()), Some(error)),
        }
    }

    fn store_if_newer(&mut self, world: &mut World, settings: &Settings, service: Service) {
        let known = world.cluster.services.get(&service.key()).map(|known| known.resource_version.as_str());
        if !is_older(&service.resource_version, known) {
            self.store(world, settings, service);
        }
    }

    fn store(&mut self, world: &mut World, settings: &Settings, service: Service) {
        let key = service.key();
        let known = world.cluster.services.get(&key).filter(|known| known.uid == service.uid);
        if Duty::towards(&service, settings).is_none() {
            self.untrack(&key);
        } else {
            match known.zip(self.tracked.get_mut(&key)) {
                Some((known, tracked)) => tracked.follow(known, &service),
                None => _ = self.tracked.insert(key.clone(), Tracked::new(&service)),
            }
            self.queue.push(&key, true);
        }
        world.cluster.services.upsert(service);
    }

    fn forget(&mut self, world: &mut World, key: &str) {
        world.cluster.services.remove(key);
        self.untrack(key);
    }

    fn untrack(&mut self, key: &str) {
        if let Some(tracked) = self.tracked.remove(key) {
            if !tracked.is_released {
                let message =
                    "the Service lost its finalizer, so any load balancer that it had is left behind";
                let finding =
                    Finding::new(Code::BalancerLeftBehind, message, "`kubemoor doctor` lists such balancers");
                report::log_changes(About::Service(key), &[], &[finding.at(Severity::Warning)]);
            }
            self.queue.set_alarm(key, None);
            self.surveys.forget(key);
        }
    }

    pub fn wake_all(&mut self) {
        self.tracked.keys().for_each(|key| self.queue.push(key, false));
    }

    pub fn is_writing(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Starts whatever is due. Returns the tasks, and when the next thing will be.
    pub fn turn(
        &mut self,
        world: &World,
        settings: &Settings,
        cloud: &Offer<dyn Balancers>,
        now: Timestamp,
    ) -> (Vec<BoxFuture<'static, ServiceOutcome>>, Option<Timestamp>) {
        // Nothing is planned on half a picture: a balancer's owner could be in the other half.
        let Some(identity) = Identity::of(world, settings).filter(|_| self.unlisted.is_none()) else {
            return (Vec::new(), None);
        };
        let mut tasks = Vec::new();
        let next_plan = |this: &Self| this.queue.next_due(now).filter(|_| this.jobs.len() < CONCURRENT_JOBS);
        let is_plan_due = |this: &Self| next_plan(this).is_some_and(|due| due <= now);
        let roster = if is_plan_due(self) { Roster::of(world) } else { Roster::default() };
        for _ in 0..PLANS_PER_TURN {
            let Some(key) = is_plan_due(self).then(|| self.queue.pop(now)).flatten() else { break };
            let Some(service) = world.cluster.services.get(&key) else { continue };
            let Some(duty) = Duty::towards(service, settings) else { continue };
            let request = Request {
                service,
                duty,
                identity: &identity,
                roster: &roster,
                refused_nodes: &[],
                world,
                now,
            };
            if let Some(job) = self.plan(&key, &request, settings) {
                self.jobs.insert(key, job.lock.clone());
                let executed = job.execute(self.scribe.clone());
                tasks.push(executed.map(|executed| ServiceOutcome::Executed(Box::new(executed))).boxed());
            }
        }

        let idle = || self.tracked.keys().filter(|key| !self.jobs.contains_key(*key));
        let pace = settings.period.max(cloud.pause);
        while let Some(batch) = self.surveys.next_batch(idle(), pace, now) {
            let survey = batch.take(world, cloud, identity.clone(), settings.period);
            tasks.push(survey.map(ServiceOutcome::Surveyed).boxed());
        }
        (tasks, next_plan(self).into_iter().chain(self.surveys.next_due(pace)).min())
    }

    fn plan(&mut self, key: &str, request: &Request<'_, '_>, settings: &Settings) -> Option<Job> {
        // One that is being written is planned again afterwards in any case.
        let tracked = self.tracked.get_mut(key).filter(|_| !self.jobs.contains_key(key))?;
        let free_since = |lock: &str| {
            let is_held = self.jobs.values().any(|held| held.as_deref() == Some(lock));
            (!is_held).then(|| self.unlocked_at.get(lock).copied().unwrap_or_default())
        };
        let decision = tracked.decide(key, request, settings, free_since);
        self.queue.set_alarm(key, decision.wake_at);
        if decision.needs_survey {
            self.surveys.want(key, request.now);
        }
        decision.job
    }

    pub fn finish(
        &mut self,
        world: &mut World,
        settings: &Settings,
        outcome: ServiceOutcome,
        now: Timestamp,
    ) {
        match outcome {
            ServiceOutcome::Surveyed(surveyed) => {
                self.surveys.finish(&surveyed, now);
                for asked in &surveyed.services {
                    let key = asked.key();
                    let known = world.cluster.services.get(&key).zip(self.tracked.get_mut(&key));
                    if let Some((service, tracked)) = known {
                        tracked.take_survey(&surveyed, asked, service, now);
                        self.queue.push(&key, false);
                    }
                }
            }
            ServiceOutcome::Executed(executed) => self.finish_job(world, settings, *executed, now),
        }
    }

    fn finish_job(&mut self, world: &mut World, settings: &Settings, mut executed: Executed, now: Timestamp) {
        if let Some(lock) = self.jobs.remove(&executed.key).flatten() {
            // No survey takes this long, so none can have begun before what is dropped here.
            self.unlocked_at.retain(|_, unlocked| *unlocked + Duration::from_secs(3600) > now);
            self.unlocked_at.insert(lock, now);
        }
        let latest = executed.latest.take();
        self.queue.push(&executed.key, true);
        let is_same =
            world.cluster.services.get(&executed.key).is_some_and(|known| known.uid == executed.uid);
        let Some(tracked) = self.tracked.get_mut(&executed.key).filter(|_| is_same) else { return };
        tracked.finish_job(executed, settings.period, now);
        if let Some(latest) = latest {
            self.store_if_newer(world, settings, latest);
        }
    }

    /// What is wrong with Services as a whole.
    pub fn finding(&self, world: &World, settings: &Settings) -> Option<Finding> {
        let (cause, fix) = match &self.watch_error {
            Some(error) => (
                error.to_string(),
                "let the controller list and watch services, or give --controllers=*,-service",
            ),
            None if self.unlisted.is_none() && Identity::of(world, settings).is_none() => (
                "there is no Service default/kubernetes to identify the cluster by".to_owned(),
                "give --cluster-id",
            ),
            None => return None,
        };
        Some(
            Finding::new(Code::ServicesUnreadable, "load balancers are not served", fix).with("cause", cause),
        )
    }

    pub fn count(&self, findings: &mut BTreeMap<Code, i64>) -> usize {
        let all = self.tracked.values().flat_map(|tracked| &tracked.told.findings);
        all.for_each(|finding| *findings.entry(finding.code).or_default() += 1);
        self.tracked.len()
    }
}
