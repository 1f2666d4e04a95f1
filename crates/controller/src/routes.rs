//! The work on one cloud's routes: read the table, plan, write, and read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kubemoor_core::cloud::{CloudError, Step};
use kubemoor_core::reconcile::{Lock, Next, Planned, Read, Reconciler};
use kubemoor_core::routes::{self, NodeRoutes, RouteMemory, RoutePlan, RouteTable, Routing};
use kubemoor_core::{Code, Finding, Settings, World};
use kubemoor_provider::{RouteWriter, Written};

use crate::clouds::CloudHandle;
use crate::cluster_writer::ClusterWriter;
use crate::steps::{self, Tried};

pub(crate) struct RouteWork {
    cluster_writer: ClusterWriter,
    /// The credentials that the table was read with.
    reader: Option<Arc<dyn RouteWriter>>,
    /// Without `--cluster-cidr`, the table is read only to tell the Nodes with pod CIDRs what they lack.
    has_pod_cidrs: bool,
    reconciler: Reconciler<RouteTable>,
    is_reading: bool,
    /// Something that a plan depends on has changed.
    needs_plan: bool,
    memory: RouteMemory,
    /// When the latest read began.
    read_at: Timestamp,
    /// When to read, if before the next period.
    read_by: Option<Timestamp>,
    findings: Vec<Finding>,
    /// The Nodes whose entries in `World::routes` come from this table.
    nodes: Vec<String>,
}

pub(crate) enum RouteOutcome {
    Read(Result<RouteTable, Finding>),
    Written(Tried),
}

/// The task and the other work that one step of route reconciliation asks for.
#[derive(Default)]
pub(crate) struct RouteStep {
    pub task: Option<BoxFuture<'static, RouteOutcome>>,
    /// The Nodes whose entries in `World::routes` have changed.
    pub changed: Vec<String>,
    pub needs_inventory: bool,
}

fn no_cluster_cidr(settings: &Settings) -> Option<Finding> {
    let fix = "give --cluster-cidr, or turn routes off with --configure-cloud-routes=false";
    let message = "routes are not managed, as there is no --cluster-cidr";
    settings.cluster_cidrs.is_empty().then(|| Finding::new(Code::ConfigSuspect, message, fix))
}

impl RouteWork {
    pub fn new(cluster_writer: ClusterWriter) -> Self {
        Self {
            cluster_writer,
            reader: None,
            has_pod_cidrs: false,
            reconciler: Reconciler::new(Timestamp::UNIX_EPOCH),
            is_reading: false,
            needs_plan: true,
            memory: RouteMemory::default(),
            read_at: Timestamp::UNIX_EPOCH,
            read_by: None,
            findings: Vec::new(),
            nodes: Vec::new(),
        }
    }

    pub fn wake(&mut self) {
        self.needs_plan = true;
    }

    fn is_busy(&self) -> bool {
        self.is_reading || self.reconciler.is_writing()
    }

    /// Withdraws this table's Findings once it is no longer configured. Returns the Nodes that are affected.
    pub fn retire(&mut self, world: &mut World) -> impl Iterator<Item = String> + use<> {
        self.reader = None;
        self.reconciler.reset();
        self.findings.clear();
        self.publish(world, BTreeMap::new()).into_iter()
    }

    /// Replaces this table's entries in `World::routes`, and returns the Nodes whose entries have changed.
    fn publish(&mut self, world: &mut World, entries: BTreeMap<String, NodeRoutes>) -> Vec<String> {
        let mut changed = std::mem::replace(&mut self.nodes, entries.keys().cloned().collect());
        changed.retain(|name| !entries.contains_key(name) && world.routes.remove(name).is_some());
        for (name, routes) in entries {
            if world.routes.get(&name) != Some(&routes) {
                changed.push(name.clone());
                world.routes.insert(name, routes);
            }
        }
        changed
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    pub fn next_due(&self, router: &CloudHandle<dyn RouteWriter>, settings: &Settings) -> Option<Timestamp> {
        let routine = self.read_at + settings.period.max(router.pause);
        let can_read = !self.is_busy() && (self.has_pod_cidrs || !settings.cluster_cidrs.is_empty());
        can_read.then(|| self.read_by.map_or(routine, |soon| soon.min(routine)))
    }

    pub fn step(
        &mut self,
        world: &mut World,
        router: &CloudHandle<dyn RouteWriter>,
        settings: &Settings,
        now: Timestamp,
    ) -> RouteStep {
        // Start afresh when the credentials change, as the old ones may have read another project's table.
        if !self.is_busy() && self.reader.as_ref().is_none_or(|reader| !Arc::ptr_eq(reader, &router.api)) {
            self.reader = Some(Arc::clone(&router.api));
            self.reconciler = Reconciler::new(now);
            self.memory = RouteMemory::default();
            self.read_by = Some(now);
            self.findings = no_cluster_cidr(settings).into_iter().collect();
        }
        let mut step = RouteStep::default();
        if self.needs_plan && !self.is_busy() {
            self.needs_plan = false;
            self.has_pod_cidrs = world.cluster.nodes().any(|node| !node.pod_cidrs.is_empty());
            step = self.plan(world, router, settings, now).unwrap_or_default();
        }
        if self.next_due(router, settings).is_some_and(|due| due <= now) {
            self.is_reading = true;
            self.read_at = now;
            self.read_by = None;
            let (api, title) = (Arc::clone(&router.api), router.profile.title.clone());
            let unreadable =
                move |error: CloudError| error.finding(&title).with("effect", "routes are left as they are");
            step.task = Some(async move { RouteOutcome::Read(api.read().await.map_err(unreadable)) }.boxed());
        }
        step
    }

    fn plan(
        &mut self,
        world: &mut World,
        router: &CloudHandle<dyn RouteWriter>,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<RouteStep> {
        let account = world.accounts.iter().find(|account| account.profile.id == router.profile.id)?;
        let mut task = None;
        let plan = if let Some(cause) = self.reconciler.read_failure() {
            routes::unreadable(world, &router.profile.cloud, cause)
        } else {
            let (table, attempts) = (self.reconciler.observed()?, self.reconciler.attempts());
            let plan = routes::plan(
                world,
                settings,
                &Routing { account, table, memory: &self.memory, attempts },
                now,
            );
            let planned = Planned { changes: &plan.described, awaits_cloud: false, lock: Lock::UNSHARED };
            match self.reconciler.next(planned, settings.period, now) {
                Next::Write(positions) => task = Some(self.write(router, &plan, &positions)),
                Next::Report(status) if !status.needs_read => self.read_by = status.wake_at,
                Next::Report(_) | Next::Read => self.read_by = Some(now),
                Next::Wait(until) => self.read_by = Some(until),
            }
            plan
        };
        self.findings = plan.findings;
        self.findings.extend(no_cluster_cidr(settings));
        let changed = self.publish(world, plan.nodes);
        Some(RouteStep { task, changed, needs_inventory: plan.needs_inventory })
    }

    fn write(
        &self,
        router: &CloudHandle<dyn RouteWriter>,
        plan: &RoutePlan,
        positions: &[usize],
    ) -> BoxFuture<'static, RouteOutcome> {
        let step =
            |&at: &usize| Some(Step::new(plan.described.get(at)?.clone(), plan.changes.get(at)?.clone()));
        let steps = positions.iter().filter_map(step).collect();
        let (api, cluster_writer) = (Arc::clone(&router.api), self.cluster_writer.clone());
        let written = async move {
            let api = &api;
            let send = |change| async move { api.write(&change).await.map(|()| Written::Done) };
            RouteOutcome::Written(
                steps::take("routes", steps, || cluster_writer.writer.is_leader(), send).await,
            )
        };
        written.boxed()
    }

    pub fn finish(&mut self, outcome: RouteOutcome, settings: &Settings, now: Timestamp) {
        match outcome {
            RouteOutcome::Read(table) => {
                if let Ok(table) = &table {
                    self.memory.observe(table, now);
                }
                let read = |observed| Read { observed, began: self.read_at, ended: now, is_routine: false };
                self.reconciler.finish_read(table.map(read));
                self.is_reading = false;
                self.needs_plan = true;
            }
            RouteOutcome::Written(tried) => {
                self.reconciler.finish_writes(tried, settings.period, now);
                self.read_by = Some(now);
            }
        }
    }
}
