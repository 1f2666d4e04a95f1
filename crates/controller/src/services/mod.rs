//! The work on Services: following the watch, reading the cloud, and what is under way for each.

mod executor;
mod leaks;
mod reads;
mod round;
mod tracked;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kubemoor_cluster::{ApiError, WatchChange, is_older};
use kubemoor_core::cloud::CloudId;
use kubemoor_core::cluster::Service;
use kubemoor_core::reconcile::Lock;
use kubemoor_core::services::{self, ClusterIdentity, Intent, PlanContext, ProbeResult, ServicePlacement};
use kubemoor_core::{Code, Finding, Settings, Severity, World};
use kubemoor_provider::BalancerWriter;

use self::executor::{ServiceJob, ServiceJobOutcome};
use self::leaks::{LeakSearch, Searched};
use self::reads::{BatchRead, ReadSchedule};
use self::round::{Decision, RoundInput};
use self::tracked::TrackedService;
use crate::clouds::CloudHandle;
use crate::cluster_writer::ClusterWriter;
use crate::queue::Queue;
use crate::report::{self, About};

/// Services of one cloud being written at once, there or in the cluster.
const CONCURRENT_JOBS: usize = 32;
/// How many Services are planned before the loop yields to other tasks.
const PLANS_PER_TICK: usize = 32;

pub(crate) struct ServiceWork {
    cluster_writer: ClusterWriter,
    /// The known Services that the list in progress has not returned yet. `None` once the list is complete.
    unlisted: Option<HashSet<String>>,
    watch_error: Option<ApiError>,
    queue: Queue,
    /// Those that this controller serves or releases.
    tracked: HashMap<String, TrackedService>,
    /// By Service.
    jobs: HashMap<String, RunningJob>,
    /// By cloud.
    lanes: BTreeMap<CloudId, CloudLane>,
}

struct RunningJob {
    cloud: CloudId,
    lock: Option<String>,
}

/// The state that is kept for each cloud separately, so that one that hangs delays no other.
#[derive(Default)]
struct CloudLane {
    reads: ReadSchedule,
    /// When each lock was last let go.
    unlocked_at: HashMap<String, Timestamp>,
    /// The Services that wait for room among the jobs.
    held_back: BTreeSet<String>,
    /// The credentials in use, and since when. Reads made with earlier ones are dropped, as they may show another
    /// project.
    credentials: Option<(Arc<dyn BalancerWriter>, Timestamp)>,
    leaks: LeakSearch,
}

pub(crate) enum ServiceOutcome {
    Read(BatchRead),
    Executed(Box<ServiceJobOutcome>),
    Searched(Box<Searched>),
}

impl ServiceWork {
    pub fn new(cluster_writer: ClusterWriter) -> Self {
        Self {
            cluster_writer,
            unlisted: Some(HashSet::new()),
            watch_error: Default::default(),
            queue: Default::default(),
            tracked: Default::default(),
            jobs: Default::default(),
            lanes: Default::default(),
        }
    }

    pub fn observe(&mut self, world: &mut World, settings: &Settings, change: WatchChange<Service>) {
        match change {
            WatchChange::ListBegun => {
                self.unlisted = Some(world.cluster.services.iter().map(Service::key).collect())
            }
            WatchChange::Listed(key, service) => {
                self.unlisted.as_mut().map(|unlisted| unlisted.remove(&key));
                self.store(world, settings, service);
            }
            WatchChange::ListDone => {
                for key in self.unlisted.take().into_iter().flatten() {
                    self.forget(world, &key);
                }
                self.watch_error = None;
            }
            WatchChange::Applied(_, service) => self.store_if_newer(world, settings, service),
            WatchChange::Removed(key) => self.forget(world, &key),
            WatchChange::Failed(error) => {
                (self.unlisted, self.watch_error) = (Some(HashSet::new()), Some(error))
            }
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
        if Intent::towards(&service, settings).is_none() && services::withdrawn(&service).is_none() {
            self.untrack(&key);
        } else {
            match known.zip(self.tracked.get_mut(&key)) {
                Some((known, tracked)) => tracked.follow(known, &service),
                None => _ = self.tracked.insert(key.clone(), TrackedService::new(&service)),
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
            if !tracked.status.is_released {
                for lane in self.lanes.values_mut() {
                    lane.leaks.refresh_now();
                }
                let message =
                    "the Service lost its finalizer, so any load balancer that it had is left behind";
                let finding = Finding::new(
                    Code::BalancerLeftBehind,
                    message,
                    "delete it in the cloud; kubemoor doctor --credentials-from-cluster prints the command",
                );
                report::log_changes(About::Service(key), &[], &[finding.at(Severity::Warning)]);
            }
            self.queue.set_alarm(key, None);
            for lane in self.lanes.values_mut() {
                lane.reads.forget(key);
            }
        }
    }

    pub fn wake_all(&mut self) {
        for key in self.tracked.keys() {
            self.queue.push(key, false);
        }
    }

    pub fn len(&self) -> usize {
        self.tracked.len()
    }

    pub fn is_writing(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Starts whatever is due. Returns the tasks, and when the next thing will be.
    pub fn tick(
        &mut self,
        world: &World,
        settings: &Settings,
        clouds: &[CloudHandle<dyn BalancerWriter>],
        now: Timestamp,
    ) -> (Vec<BoxFuture<'static, ServiceOutcome>>, Option<Timestamp>) {
        // Wait for the whole list. A Service that is not yet listed may own the same balancer.
        let Some(context) = PlanContext::new(world, settings, now).filter(|_| self.unlisted.is_none()) else {
            return (Vec::new(), None);
        };
        for cloud in clouds {
            self.follow_credentials(cloud, now);
        }
        let mut tasks = Vec::new();
        let has_room = |this: &Self| this.jobs.len() < CONCURRENT_JOBS * clouds.len();
        let next_plan = |this: &Self| this.queue.next_due(now).filter(|_| has_room(this));
        let is_plan_due = |this: &Self| next_plan(this).is_some_and(|due| due <= now);
        for _ in 0..PLANS_PER_TICK {
            let Some(key) = is_plan_due(self).then(|| self.queue.pop(now)).flatten() else { break };
            if let Some((cloud, job)) = self.plan(&key, &context) {
                self.jobs.insert(key, RunningJob { cloud: cloud.clone(), lock: job.lock.clone() });
                let executed = job.execute(self.cluster_writer.clone());
                tasks.push(executed.map(|executed| ServiceOutcome::Executed(Box::new(executed))).boxed());
            }
        }

        let mut next_due = next_plan(self);
        for cloud in clouds {
            let (name, pace) = (&cloud.profile.cloud, settings.period.max(cloud.pause));
            let is_idle =
                |(key, one): &(&String, &TrackedService)| one.concerns(name) && !self.jobs.contains_key(*key);
            let idle = || self.tracked.iter().filter(is_idle).map(|(key, _)| key);
            let CloudLane { reads, leaks, .. } = self.lanes.entry(name.clone()).or_default();
            if let Some(search) = leaks.begin_if_due(world, cloud, &context.identity, settings.period, now) {
                tasks.push(search.map(|searched| ServiceOutcome::Searched(Box::new(searched))).boxed());
            }
            while let Some(batch) = reads.next_batch(idle(), pace, now) {
                let read = batch.take(world, cloud, context.identity.clone(), settings.period);
                tasks.push(read.map(ServiceOutcome::Read).boxed());
            }
            next_due = next_due.into_iter().chain(reads.next_due(pace)).min();
        }
        (tasks, next_due)
    }

    fn follow_credentials(&mut self, cloud: &CloudHandle<dyn BalancerWriter>, now: Timestamp) {
        let lane = self.lanes.entry(cloud.profile.cloud.clone()).or_default();
        if lane.credentials.as_ref().is_none_or(|(api, _)| !Arc::ptr_eq(api, &cloud.api)) {
            lane.credentials = Some((Arc::clone(&cloud.api), now));
            lane.leaks.refresh_now();
            for tracked in self.tracked.values_mut() {
                tracked.forget_cloud(&cloud.profile.cloud);
            }
            self.wake_all();
        }
    }

    /// Returns the job to begin, with the cloud that it counts against.
    fn plan<'w>(&mut self, key: &str, context: &PlanContext<'w>) -> Option<(&'w CloudId, ServiceJob)> {
        let PlanContext { world, settings, now, .. } = *context;
        let service = world.cluster.services.get(key)?;
        // Skip a Service that is being written. It is queued again when the write ends.
        let tracked = self.tracked.get_mut(key).filter(|_| !self.jobs.contains_key(key))?;
        let is_backing_off = tracked.status.not_before > now;
        if is_backing_off {
            self.queue.set_alarm(key, Some(tracked.status.not_before));
        }
        let Some(intent) = Intent::towards(service, settings) else {
            let plan = services::withdrawn(service).filter(|_| !is_backing_off)?;
            return Some((&CloudId::UNNAMED, tracked.status.publish(service, plan)?));
        };

        let clouds_to_probe = services::clouds_to_probe(world, service);
        tracked.probes.retain(|cloud, _| clouds_to_probe.contains(cloud));
        let mut probes = BTreeMap::new();
        for cloud in clouds_to_probe.iter().filter(|cloud| world.has_asked(cloud)) {
            let result = match tracked.probes.entry(cloud.clone()).or_default() {
                Some(Ok(observed)) => context.probe(service, cloud, &**observed),
                Some(Err(failure)) => ProbeResult::Obstacle(Some(failure.clone())),
                None => {
                    self.lanes.entry(cloud.clone()).or_default().reads.want(key, now);
                    continue;
                }
            };
            probes.insert(cloud.clone(), result);
        }
        let placement = services::choose_cloud(world, service, intent, &probes);
        // Skip a cloud that has not answered its first listing. Every Service is queued again when it does.
        let asked = |placement: Option<&ServicePlacement<'w>>| {
            placement.map(|one| one.cloud).filter(|name| world.has_asked(name))
        };
        let home = placement.as_ref().ok();
        tracked.enter(asked(home), asked(home.and_then(|home| home.other.as_deref())), now);
        if is_backing_off {
            return None;
        }
        self.queue.set_alarm(key, None);
        let mut home = match placement {
            Ok(home) => home,
            // With no cause, a probe is still under way, so leave the Service's status as it is.
            Err(cause) => {
                return Some((
                    &CloudId::UNNAMED,
                    tracked.status.publish(service, services::unassessed(service, cause?))?,
                ));
            }
        };
        if let Some(plan) = home.record_cloud(service) {
            return Some((home.cloud, tracked.status.publish(service, plan)?));
        }

        let mut wake_at = None;
        if let Some(other) = &home.other {
            let decision = self.decide(service, other, context);
            if let Some(job) = decision.job {
                return Some((other.cloud, job));
            }
            wake_at = decision.wake_at;
            home.add_objections(&self.tracked.get(key)?.other_findings);
        }
        let decision = self.decide(service, &home, context);
        self.queue.set_alarm(key, wake_at.into_iter().chain(decision.wake_at).min());
        Some((home.cloud, decision.job?))
    }

    /// Decides the next step for a Service in one cloud, unless that cloud already has its maximum of jobs.
    fn decide<'w>(
        &mut self,
        service: &Service,
        placement: &ServicePlacement<'w>,
        context: &PlanContext<'w>,
    ) -> Decision {
        let (key, cloud) = (service.key(), placement.cloud);
        let lane = self.lanes.entry(cloud.clone()).or_default();
        let (Some(tracked), Some((writer, _))) = (self.tracked.get_mut(&key), &lane.credentials) else {
            return Decision::default();
        };
        let in_cloud = || self.jobs.values().filter(|busy| busy.cloud == *cloud);
        if in_cloud().count() >= CONCURRENT_JOBS {
            lane.held_back.insert(key);
            return Decision::default();
        }
        let lock = |name: &str| {
            if in_cloud().any(|busy| busy.lock.as_deref() == Some(name)) {
                Lock::Held
            } else {
                Lock::FreeSince(lane.unlocked_at.get(name).copied().unwrap_or_default())
            }
        };
        let decision = tracked.decide(&RoundInput { context, service, placement, writer, lock: &lock });
        if decision.needs_read {
            lane.reads.want(&key, context.now);
        }
        decision
    }

    pub fn finish(
        &mut self,
        world: &mut World,
        settings: &Settings,
        outcome: ServiceOutcome,
        now: Timestamp,
    ) {
        match outcome {
            ServiceOutcome::Read(read) => {
                let CloudLane { reads, credentials, .. } = self.lanes.entry(read.cloud.clone()).or_default();
                let is_current = credentials.as_ref().is_some_and(|(_, since)| *since <= read.began);
                if let Some(kept_since) = reads.finish(&read, now) {
                    for one in self.tracked.values_mut() {
                        one.evict_before(&read.cloud, kept_since);
                    }
                }
                for asked in &read.services {
                    let key = asked.key();
                    let known = world.cluster.services.get(&key).zip(self.tracked.get_mut(&key));
                    if let Some((service, tracked)) = known {
                        if is_current {
                            tracked.finish_read(&read, asked, service, now);
                        }
                        self.queue.push(&key, false);
                    }
                }
            }
            ServiceOutcome::Executed(executed) => self.finish_job(world, settings, *executed, now),
            ServiceOutcome::Searched(searched) => {
                self.lanes.entry(searched.cloud.clone()).or_default().leaks.finish(*searched, world, now);
            }
        }
    }

    fn finish_job(
        &mut self,
        world: &mut World,
        settings: &Settings,
        mut executed: ServiceJobOutcome,
        now: Timestamp,
    ) {
        let Some(RunningJob { cloud, lock }) = self.jobs.remove(&executed.key) else { return };
        let lane = self.lanes.entry(cloud.clone()).or_default();
        for key in std::mem::take(&mut lane.held_back).iter() {
            self.queue.push(key, false);
        }
        if let Some(lock) = lock {
            // No read takes an hour, so older entries can no longer make one stale.
            lane.unlocked_at.retain(|_, unlocked| *unlocked + Duration::from_secs(3600) > now);
            lane.unlocked_at.insert(lock, now);
        }
        let latest = executed.latest.take();
        self.queue.push(&executed.key, true);
        let is_same =
            world.cluster.services.get(&executed.key).is_some_and(|known| known.uid == executed.uid);
        let Some(tracked) = self.tracked.get_mut(&executed.key).filter(|_| is_same) else { return };
        tracked.finish_job(&cloud, executed, settings.period, now);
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
            None if self.unlisted.is_none() && ClusterIdentity::of(world, settings).is_none() => (
                "there is no Service default/kubernetes to identify the cluster by".to_owned(),
                "give --cluster-id",
            ),
            None => return None,
        };
        Some(
            Finding::new(Code::ServicesUnreadable, "load balancers are not served", fix).with("cause", cause),
        )
    }

    pub fn leaks(&self) -> impl Iterator<Item = &Finding> {
        self.lanes.values().flat_map(|lane| &lane.leaks.findings)
    }

    pub fn count(&self, counts: &mut crate::FindingCounts) -> usize {
        counts.add(self.tracked.values().flat_map(|tracked| &tracked.status.reported.findings));
        self.tracked.len()
    }
}
