//! The work on Nodes: which to plan, what is under way for each, and what has been reported.

mod backlog;
mod executor;
mod leftovers;
pub(crate) mod power;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_cluster::{ApiError, Cluster, NodeRef, is_older};
use kubemoor_core::Backoff;
use kubemoor_core::cloud::{AccountId, PowerSwitch, ReadRequest, SwitchAttempt, WriteError};
use kubemoor_core::cluster::Node;
use kubemoor_core::groups::Membership;
use kubemoor_core::nodes::{self, NodePlan};
use kubemoor_core::{Settings, Severity, World};

use self::backlog::EventBacklog;
pub(crate) use self::executor::NodeJobOutcome;
pub(crate) use self::leftovers::LeftoversRead;
use self::leftovers::LeftoversReader;
use self::power::Switched;
use crate::cluster_writer::{ClusterWriter, refusal};
use crate::metrics::Gauges;
use crate::queue::Queue;
use crate::report::{About, ReportedFindings};

/// Nodes being written at once.
const CONCURRENT_WRITES: usize = 32;
/// How many rounds of writes in a row have no pause. A Node that needs more is probably being fought over.
const FREE_ATTEMPTS: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
/// Plans that depend on other objects are redone at most this often, however busy those are.
const DEPENDANTS_DELAY: Duration = Duration::from_millis(500);

pub(crate) struct NodeWork {
    cluster_writer: ClusterWriter,
    leftovers: LeftoversReader,
    events: EventBacklog,
    queue: Queue,
    /// The values are boxed to save memory, as half of a hash table's slots can be empty.
    tracked: HashMap<String, Box<TrackedNode>>,
    /// The Nodes being written. `World` shows a write only afterwards, so this keeps two from making the same claim.
    writing: HashMap<String, Option<Claim>>,
    dependants: HashSet<String>,
    dependants_due: Option<Timestamp>,
}

/// What only one Node may have.
#[derive(PartialEq, Eq)]
enum Claim {
    ProviderId(String),
    PowerCycle,
}

#[derive(Default)]
struct TrackedNode {
    uid: String,
    reported: ReportedFindings,
    membership: Membership,
    /// The accounts in which a direct read is under way.
    reading: Vec<AccountId>,
    /// Those of them whose read began before a power switch ended, and so may tell of the time before it.
    outdated: Vec<AccountId>,
    attempts: u32,
    not_before: Timestamp,
}

/// The listings, reads and writes that planning one Node asks for.
pub(crate) struct NodeStep<F> {
    pub refresh: Vec<AccountId>,
    pub reads: Vec<ReadRequest>,
    pub writes: Option<F>,
    pub switch: Option<(NodeRef, PowerSwitch)>,
}

impl NodeWork {
    pub fn new(cluster: Cluster, cluster_writer: ClusterWriter) -> Self {
        Self {
            cluster_writer,
            leftovers: LeftoversReader::new(cluster),
            events: EventBacklog::default(),
            queue: Queue::default(),
            tracked: Default::default(),
            writing: Default::default(),
            dependants: Default::default(),
            dependants_due: None,
        }
    }

    /// Stores a version of a Node, from a watch or from the response to a write. Returns whether anything that a plan
    /// depends on has changed, which is false for a heartbeat.
    pub fn observe(&mut self, world: &mut World, node: Node, now: Timestamp) -> bool {
        if self.tracked.get(&node.name).is_none_or(|tracked| tracked.uid != node.uid) {
            self.forget(world, &node.name, now);
            let reported = ReportedFindings::before(node.condition.as_ref());
            let tracked = TrackedNode { uid: node.uid.clone(), reported, ..TrackedNode::default() };
            self.tracked.insert(node.name.clone(), Box::new(tracked));
        }
        let (name, is_urgent) = (node.name.clone(), node.is_uninitialized());
        if node.is_ready() && world.switches.get(&name).is_some_and(|attempt| attempt.outcome.is_some()) {
            world.switches.remove(&name);
        }
        let is_news = world.cluster.upsert(node, now);
        if is_news {
            self.queue.push(&name, is_urgent);
            self.wake_dependants(now);
        }
        is_news
    }

    /// As `observe`, unless a newer version is known: a watch lags behind the answers to writes.
    pub fn observe_if_newer(&mut self, world: &mut World, node: Node, now: Timestamp) -> bool {
        let known = world.cluster.node(&node.name).map(|known| known.resource_version.as_str());
        !is_older(&node.resource_version, known) && self.observe(world, node, now)
    }

    pub fn forget(&mut self, world: &mut World, name: &str, now: Timestamp) {
        world.cluster.remove(name);
        world.reads.forget_node(name);
        world.leftovers.forget_node(name);
        world.switches.remove(name);
        world.refused_writes.remove(name);
        world.routes.remove(name);
        self.tracked.remove(name);
        self.dependants.remove(name);
        self.queue.set_alarm(name, None);
        self.wake_dependants(now);
    }

    pub fn wake(&mut self, name: &str) {
        self.queue.push(name, false);
    }

    pub fn wake_all(&mut self, world: &World) {
        for node in world.cluster.nodes() {
            self.queue.push(&node.name, node.is_uninitialized());
        }
    }

    pub fn wake_dependants(&mut self, now: Timestamp) {
        if !self.dependants.is_empty() {
            self.dependants_due.get_or_insert(now + DEPENDANTS_DELAY);
        }
    }

    /// Whether every Node that is due has been planned.
    pub fn is_current(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn memberships(&self) -> impl Iterator<Item = (&str, &Membership)> {
        self.tracked.iter().map(|(name, tracked)| (name.as_str(), &tracked.membership))
    }

    pub fn len(&self) -> usize {
        self.tracked.len()
    }

    pub fn is_writing(&self) -> bool {
        !self.writing.is_empty() || !self.events.is_empty()
    }

    pub fn next_due(&self, now: Timestamp) -> Option<Timestamp> {
        let has_room = self.writing.len() < CONCURRENT_WRITES;
        self.queue.next_due(now).into_iter().chain(self.dependants_due).min().filter(|_| has_room)
    }

    /// Plans the next Node, if there is one and room to write it.
    pub fn step(
        &mut self,
        world: &mut World,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<NodeStep<impl Future<Output = NodeJobOutcome> + use<>>> {
        if self.dependants_due.take_if(|due| *due <= now).is_some() {
            for name in self.dependants.drain() {
                self.queue.push(&name, false);
            }
        }
        let (name, mut plan) = self.next_plan(world, settings, now)?;
        let tracked = self.tracked.get_mut(&name)?;

        self.queue.set_alarm(&name, plan.wake_at);
        if !plan.seeks_proof {
            world.reads.forget_node(&name);
        }
        if let Some(request) = plan.leftovers {
            self.leftovers.request(&name, request);
        }
        let mut step = NodeStep {
            refresh: std::mem::take(&mut plan.refresh),
            reads: std::mem::take(&mut plan.reads),
            writes: None,
            switch: None,
        };
        step.reads.retain(|read| !tracked.reading.contains(&read.account));
        tracked.reading.extend(step.reads.iter().map(|read| read.account.clone()));
        if plan.waiting {
            return Some(step);
        }

        tracked.membership = std::mem::take(&mut plan.membership);
        let unannounced = tracked.reported.update(About::Node(&name), &plan.findings);
        if let Some(switch) = plan.switch.take() {
            let attempt = SwitchAttempt { intent: switch.intent, is_on: switch.is_on, outcome: None };
            world.switches.insert(name.clone(), attempt);
            step.switch = Some((world.cluster.node(&name)?.into(), switch));
        }
        let claim = plan.spec.provider_id.clone().map(Claim::ProviderId);
        let claim = plan.intent.as_ref().map(|_| Claim::PowerCycle).or(claim);
        let is_being_given_away = claim.is_some() && self.writing.values().any(|other| *other == claim);
        if plan.depends_on_others || is_being_given_away {
            self.dependants.insert(name.clone());
        }
        if !plan.has_changes() && unannounced.is_empty() {
            tracked.attempts = 0;
            if world.refused_writes.remove(&name).is_some() {
                self.queue.push(&name, false);
            }
        } else if !is_being_given_away {
            let node = world.cluster.node(&name)?;
            self.writing.insert(name, claim);
            let (writer, is_burst) =
                (self.cluster_writer.clone(), node.is_uninitialized() && self.queue.has_urgent());
            step.writes = Some(executor::execute(writer, NodeRef::from(node), plan, unannounced, is_burst));
        }
        Some(step)
    }

    fn next_plan(
        &mut self,
        world: &World,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<(String, NodePlan)> {
        while self.writing.len() < CONCURRENT_WRITES {
            let name = self.queue.pop(now)?;
            // Skip a Node that is being written. It is queued again when the write ends.
            let known = world.cluster.node(&name).zip(self.tracked.get(&name));
            let Some((node, tracked)) = known.filter(|_| !self.writing.contains_key(&name)) else { continue };
            if tracked.not_before <= now {
                return Some((name, nodes::plan(world, settings, node, now)));
            }
            self.queue.set_alarm(&name, Some(tracked.not_before));
        }
        None
    }

    /// Returns whether the read still concerns the Node that now has this name, and its instance as it is now.
    pub fn finish_read(&mut self, request: &ReadRequest) -> bool {
        let name = &request.subject.node;
        self.queue.push(name, false);
        let Some(tracked) = self.tracked.get_mut(name).filter(|tracked| tracked.uid == request.node_uid)
        else {
            return false;
        };
        tracked.reading.retain(|account| *account != request.account);
        tracked.outdated.extract_if(.., |account| *account == request.account).count() == 0
    }

    pub fn finish_switch(&mut self, world: &mut World, Switched { node, outcome }: Switched, now: Timestamp) {
        self.queue.push(&node.name, false);
        if let Some(tracked) = self.tracked.get_mut(&node.name) {
            tracked.outdated.clone_from(&tracked.reading);
        }
        let Some(attempt) = world.switches.get_mut(&node.name) else { return };
        // Read the power again at once. After a refusal, this also makes the next try wait its whole time.
        if !matches!(outcome, Err(WriteError::Failed(_))) {
            world.reads.forget_node(&node.name);
        }
        attempt.outcome = Some((now, outcome));
    }

    pub fn begin_leftovers(&mut self, now: Timestamp) -> Option<impl Future<Output = LeftoversRead> + use<>> {
        self.leftovers.begin(now)
    }

    pub fn finish_leftovers(&mut self, world: &mut World, read: LeftoversRead) {
        world.leftovers.record(read.answer, read.began);
        for name in self.leftovers.finish() {
            self.queue.push(&name, false);
        }
    }

    /// Sends some of the Events that were put off, unless new Nodes still wait.
    pub fn begin_events(&mut self, is_stopping: bool) -> Option<impl Future<Output = ()> + use<>> {
        (is_stopping || !self.queue.has_urgent()).then(|| self.events.begin(&self.cluster_writer))?
    }

    pub fn finish_events(&mut self) {
        self.events.finish();
    }

    pub fn finish_writes(
        &mut self,
        world: &mut World,
        settings: &Settings,
        executed: NodeJobOutcome,
        now: Timestamp,
    ) {
        let NodeJobOutcome { node, latest, is_gone, error, announced, untold } = executed;
        self.events.add(&node, untold);
        let NodeRef { name, uid, .. } = node;
        self.writing.remove(&name);
        self.queue.push(&name, false);
        self.wake_dependants(now);
        let Some(tracked) = self.tracked.get_mut(&name).filter(|tracked| tracked.uid == uid) else { return };

        tracked.reported.announced.extend(announced);
        tracked.attempts = tracked.attempts.saturating_add(1);
        // A deleted Node gets the longest back-off, as there is nothing to do until the watch removes it.
        let excess = if is_gone { Some(u32::MAX) } else { tracked.attempts.checked_sub(FREE_ATTEMPTS) };
        if let Some(excess) = excess {
            tracked.not_before =
                now + Backoff::new(FIRST_BACKOFF, settings.period).delay(excess, (&name, now));
        }
        match error {
            None => _ = world.refused_writes.remove(&name),
            Some(ApiError::Forbidden(cause) | ApiError::Refused(cause)) => {
                _ = world.refused_writes.insert(name, refusal("Node", &cause))
            }
            Some(ApiError::Unavailable(cause)) => {
                tracing::warn!(node = name, cause, "a write failed and will be retried")
            }
            Some(ApiError::Conflict | ApiError::NotFound(_) | ApiError::NotLeader) => {}
        }
        if let Some(latest) = latest {
            self.observe_if_newer(world, latest, now);
        }
    }

    pub fn count(&self, world: &World, snapshot: &mut Gauges) {
        for node in world.cluster.nodes() {
            let findings = self.tracked.get(&node.name).map_or(&[][..], |tracked| &tracked.reported.findings);
            let is_held_up = findings.iter().any(|finding| finding.severity == Severity::Error);
            snapshot.nodes += 1;
            snapshot.uninitialized += i64::from(node.is_uninitialized());
            snapshot.stuck += i64::from(node.is_uninitialized() && is_held_up);
            snapshot.findings.add(findings);
        }
    }
}
