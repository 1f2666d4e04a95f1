//! The work on one cloud's routes: read the table, plan, write, and read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kubemoor_core::cloud::{Attempts, CloudError};
use kubemoor_core::routes::{self, Memory, NodeRoutes, RoutePlan, RouteTable, Routing};
use kubemoor_core::{Code, Finding, Settings, World};
use kubemoor_provider::{Router, Step, Written};

use crate::clouds::CloudHandle;
use crate::cluster_writer::ClusterWriter;
use crate::steps::{self, Tried};

pub(crate) struct RouteWork {
    cluster_writer: ClusterWriter,
    /// The credentials that the table was read with.
    reader: Option<Arc<dyn Router>>,
    /// Without `--cluster-cidr`, the table is read only to tell the Nodes with pod CIDRs what they lack.
    has_pod_cidrs: bool,
    /// `None` after a write.
    table: Option<Result<RouteTable, Finding>>,
    /// Whether the table has just been read. Nothing is written on the word of an older one.
    is_fresh: bool,
    is_busy: bool,
    is_due: bool,
    memory: Memory,
    attempts: Attempts,
    read_at: Timestamp,
    /// When to read, if before the next period.
    read_by: Option<Timestamp>,
    findings: Vec<Finding>,
    /// The Nodes whose entry in the world is this table's.
    nodes: Vec<String>,
}

pub(crate) enum RouteOutcome {
    Read(Result<RouteTable, Finding>),
    Written(Tried),
}

/// What one look at the routes sets in motion.
#[derive(Default)]
pub(crate) struct RouteStep {
    pub task: Option<BoxFuture<'static, RouteOutcome>>,
    /// The Nodes whose entry in the world has changed.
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
        let (table, memory, attempts, read_at, findings, nodes) = Default::default();
        let (is_fresh, is_busy, has_pod_cidrs) = Default::default();
        Self {
            cluster_writer,
            reader: None,
            has_pod_cidrs,
            table,
            is_fresh,
            is_busy,
            is_due: true,
            memory,
            attempts,
            read_at,
            read_by: None,
            findings,
            nodes,
        }
    }

    pub fn wake(&mut self) {
        self.is_due = true;
    }

    /// Takes back what was said, once the configuration names no table. Returns the Nodes that it was said of.
    pub fn retire(&mut self, world: &mut World) -> impl Iterator<Item = String> + use<> {
        (self.reader, self.table, self.findings) = Default::default();
        self.publish(world, BTreeMap::new()).into_iter()
    }

    /// Replaces this table's entries in the world, and returns the Nodes whose entry has changed.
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

    pub fn next_due(&self, router: &CloudHandle<dyn Router>, settings: &Settings) -> Option<Timestamp> {
        let routine = self.read_at + settings.period.max(router.pause);
        let can_read = !self.is_busy && (self.has_pod_cidrs || !settings.cluster_cidrs.is_empty());
        can_read.then(|| self.read_by.map_or(routine, |soon| soon.min(routine)))
    }

    pub fn step(
        &mut self,
        world: &mut World,
        router: &CloudHandle<dyn Router>,
        settings: &Settings,
        now: Timestamp,
    ) -> RouteStep {
        // What other credentials read may be another project's table.
        if !self.is_busy && self.reader.as_ref().is_none_or(|reader| !Arc::ptr_eq(reader, &router.api)) {
            (self.table, self.memory, self.attempts) = Default::default();
            (self.reader, self.read_by) = (Some(Arc::clone(&router.api)), Some(now));
            self.findings = no_cluster_cidr(settings).into_iter().collect();
        }
        let is_due = !self.is_busy && std::mem::take(&mut self.is_due);
        if is_due {
            self.has_pod_cidrs = world.cluster.nodes().any(|node| !node.pod_cidrs.is_empty());
        }
        let mut step = is_due.then(|| self.plan(world, router, settings, now)).flatten().unwrap_or_default();
        if step.task.is_none() && self.next_due(router, settings).is_some_and(|due| due <= now) {
            (self.read_at, self.read_by) = (now, None);
            let (api, title) = (Arc::clone(&router.api), router.profile.title.clone());
            let unreadable =
                move |error: CloudError| error.finding(&title).with("effect", "routes are left as they are");
            step.task = Some(async move { RouteOutcome::Read(api.read().await.map_err(unreadable)) }.boxed());
        }
        self.is_busy |= step.task.is_some();
        step
    }

    fn plan(
        &mut self,
        world: &mut World,
        router: &CloudHandle<dyn Router>,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<RouteStep> {
        let account = world.accounts.iter().find(|account| account.profile.id == router.profile.id)?;
        let mut plan = match self.table.as_ref()? {
            Ok(table) => {
                let routing = Routing { account, table, memory: &self.memory, attempts: &self.attempts };
                let plan = routes::plan(world, settings, &routing, now);
                self.attempts.keep_only(&plan.described, now);
                plan
            }
            Err(cause) => routes::unreadable(world, &router.profile.cloud, cause),
        };
        self.findings = std::mem::take(&mut plan.findings);
        self.findings.extend(no_cluster_cidr(settings));

        let (is_fresh, has_work) = (std::mem::take(&mut self.is_fresh), !plan.triage.runnable.is_empty());
        self.read_by = if has_work { Some(now) } else { plan.triage.retry_at };
        let task = (has_work && is_fresh).then(|| self.write(router, &plan));
        let changed = self.publish(world, plan.nodes);
        Some(RouteStep { task, changed, needs_inventory: plan.needs_inventory })
    }

    fn write(&self, router: &CloudHandle<dyn Router>, plan: &RoutePlan) -> BoxFuture<'static, RouteOutcome> {
        let step = |&at: &usize| {
            let (api, change) = (Arc::clone(&router.api), plan.changes.get(at)?.clone());
            let write = async move { api.write(&change).await.map(|()| Written::Done) };
            Some(Step::new(plan.described.get(at)?.clone(), write))
        };
        let (cluster_writer, steps) =
            (self.cluster_writer.clone(), plan.triage.runnable.iter().filter_map(step).collect());
        async move { RouteOutcome::Written(steps::take(&cluster_writer, "routes", steps).await) }.boxed()
    }

    pub fn finish(&mut self, outcome: RouteOutcome, settings: &Settings, now: Timestamp) {
        self.is_busy = false;
        self.table = None;
        match outcome {
            RouteOutcome::Read(table) => {
                table.iter().for_each(|table| self.memory.observe(table, now));
                (self.table, self.is_fresh, self.is_due) = (Some(table), true, true);
            }
            RouteOutcome::Written(tried) => {
                tried.record(&mut self.attempts, settings.period, now);
                self.read_by = Some(now);
            }
        }
    }
}
