mod events;
mod rivals;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use kubemoor_cluster::{ApiError, Cluster, FindingsBoard, Writer};
use kubemoor_core::cloud::{AccountView, CloudId};
use kubemoor_core::cluster::{OddObject, Volume};
use kubemoor_core::{Code, Finding, Settings, Severity, World};
use kubemoor_provider::RouteWriter;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use self::events::Watches;
use self::rivals::Rivals;
use crate::certificates::{CertificateOutcome, CertificateWork};
use crate::clock::Clock;
use crate::clouds::{CloudHandle, CloudSource, Clouds, DirectRead, ListingOutcome};
use crate::cluster_writer::ClusterWriter;
use crate::groups::{GroupWork, StatusesWritten};
use crate::metrics::{AccountSnapshot, Gauges};
use crate::nodes::power::{self, Switched};
use crate::nodes::{LeftoversRead, NodeJobOutcome, NodeWork};
use crate::publisher::keep_publishing;
use crate::report::{self, About};
use crate::routes::{RouteOutcome, RouteWork};
use crate::servers::{ServerOutcome, ServerWork};
use crate::services::{ServiceOutcome, ServiceWork};
use crate::{Health, Metrics};

/// How often config files are checked, and gauges and the log brought up to date.
const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// How many Nodes are planned before the loop yields to other tasks.
const PLANS_PER_TICK: usize = 128;
/// Nodes that change within this time of each other wake Services and routes once.
const NETWORK_DELAY: Duration = Duration::from_millis(50);
/// Planning all Services costs Nodes × Services, so wait this long for each such pair before planning them again.
/// That leaves most of the thread to the Nodes while many of them change.
const GAP_PER_NODE_AND_SERVICE: Duration = Duration::from_micros(1);
/// How many events are handled before the next tick. A tick may cost as much for one change as for many.
const EVENTS_PER_TICK: usize = 64;
/// How long writes under way may take to finish at shutdown.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);
/// The most undecodable objects of each kind to log. Anyone who may create Services could otherwise flood the log.
const MAX_NAMED_ODD: usize = 100;
const CHECK_API_SERVER: &str = "check the API server and the way to it; Kubemoor keeps trying";

/// What a background task brings back.
enum Outcome {
    Listed(Box<ListingOutcome>),
    Read(Box<DirectRead>),
    NodeEventsSent,
    Leftovers(LeftoversRead),
    Executed(Box<NodeJobOutcome>),
    Switched(Box<Switched>),
    Certificates(CertificateOutcome),
    StatusesWritten(StatusesWritten),
    Servers(Box<ServerOutcome>),
    Service(ServiceOutcome),
    Route(CloudId, RouteOutcome),
}

struct ControlLoop {
    settings: Settings,
    clock: Clock,
    started: Timestamp,
    world: World,
    clouds: Clouds,
    nodes: NodeWork,
    groups: GroupWork,
    servers: ServerWork,
    certificates: CertificateWork,
    services: ServiceWork,
    /// By cloud.
    routes: BTreeMap<CloudId, RouteWork>,
    cluster_writer: ClusterWriter,
    /// The revision of the Nodes that Services and routes were last woken for.
    network_revision: u64,
    network_due: Option<Timestamp>,
    network_woken: Timestamp,
    tasks: JoinSet<Outcome>,
    /// The known Nodes that the list in progress has not returned yet. `None` once the list is complete.
    unlisted_nodes: Option<HashSet<String>>,
    node_watch_error: Option<ApiError>,
    service_watch_interruption: Option<ApiError>,
    /// The objects that could not be fully decoded, by kind.
    odd: BTreeMap<&'static str, Vec<OddObject>>,
    rivals: Rivals,
    /// Set if this process was not elected, so that a Go controller may still be running. The first list of Nodes
    /// clears it.
    may_have_predecessor: bool,
    /// The volumes from the list in progress, until it is complete.
    listed_volumes: BTreeMap<String, Volume>,
    /// The last known volumes, kept while the volumes count as unreadable.
    stale_volumes: BTreeMap<String, Volume>,
    awaits_volumes: bool,
    housekeeping_due: Timestamp,
    logged: Vec<Finding>,
    published: watch::Sender<Vec<Finding>>,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
}

/// Runs the controller until `shutdown`. Call it only as the leader.
pub async fn run(
    cluster: Cluster,
    board: FindingsBoard,
    source: CloudSource,
    settings: Settings,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
    shutdown: CancellationToken,
) {
    if !(settings.describe_nodes
        || settings.node_lifecycle
        || settings.serve_balancers
        || settings.manage_routes
        || settings.approve_certificates)
    {
        return shutdown.cancelled().await;
    }
    let mut watches = Watches::new(&cluster, &settings);
    let leadership = board.leadership();
    let may_have_predecessor = !leadership.is_elected();
    let cluster_writer =
        ClusterWriter { writer: Writer::new(&cluster, leadership), metrics: Arc::clone(&metrics) };
    let published = watch::Sender::default();
    tokio::spawn(keep_publishing(board, cluster_writer.clone(), published.subscribe(), settings.period));
    let clock = Clock::start();
    let mut this = ControlLoop {
        awaits_volumes: settings.describe_nodes,
        settings,
        clock,
        started: clock.now(),
        world: World { leading_since: Some(clock.now()), ..World::default() },
        logged: source.findings(),
        published,
        clouds: Clouds::new(source),
        nodes: NodeWork::new(cluster.clone(), cluster_writer.clone()),
        groups: GroupWork::new(cluster_writer.clone()),
        servers: ServerWork::new(cluster.clone(), cluster_writer.clone()),
        certificates: CertificateWork::new(cluster.clone(), cluster_writer.clone()),
        services: ServiceWork::new(cluster_writer.clone()),
        routes: BTreeMap::new(),
        cluster_writer,
        network_revision: 0,
        network_due: None,
        network_woken: Timestamp::UNIX_EPOCH,
        tasks: JoinSet::new(),
        unlisted_nodes: Some(HashSet::new()),
        node_watch_error: None,
        service_watch_interruption: None,
        odd: BTreeMap::new(),
        rivals: Rivals::default(),
        may_have_predecessor,
        stale_volumes: BTreeMap::new(),
        listed_volumes: BTreeMap::new(),
        housekeeping_due: clock.now(),
        metrics,
        health,
    };
    loop {
        let due = this.tick();
        // Yield, or a long queue of events would starve the Lease's renewal and the writes.
        tokio::task::yield_now().await;
        let pause = async {
            if due > clock.now() {
                sleep_until(clock.instant(due)).await;
            }
        };
        tokio::select! {
            biased;
            () = shutdown.cancelled() => return this.drain().await,
            () = this.receive(&mut watches) => {
                _ = (1..EVENTS_PER_TICK).try_for_each(|_| this.receive(&mut watches).now_or_never());
            }
            () = pause => {}
        }
    }
}

impl ControlLoop {
    /// Starts whatever is due, and returns when the next thing will be.
    fn tick(&mut self) -> Timestamp {
        let now = self.clock.now();
        if self.housekeeping_due <= now {
            self.housekeeping_due = now + HOUSEKEEPING.min(self.settings.period);
            self.keep_house();
        }
        // Wait for the whole list. A Node that is not yet listed may claim the same instance, or be the witness.
        if self.unlisted_nodes.is_some()
            || self.node_watch_error.is_some()
            || !self.cluster_writer.writer.is_leader()
        {
            return self.housekeeping_due;
        }
        for listing in self.clouds.begin_listings(&self.world, &self.settings, now) {
            self.tasks.spawn(listing.map(|listed| Outcome::Listed(Box::new(listed))));
        }
        // Routes come first, as they may wake Nodes.
        let next_for_network = self.tend_network(now);
        let mut next_plan = None;
        let groups = &self.world.groups;
        let awaits_groups = self.settings.describe_nodes && !groups.was_listed && groups.outage.is_none();
        if !self.awaits_volumes && !awaits_groups {
            self.plan_nodes(now);
            self.send_node_events(false);
            if let Some(read) = self.nodes.begin_leftovers(now) {
                self.tasks.spawn(read.map(Outcome::Leftovers));
            }
            next_plan = [self.tend_servers(now), self.nodes.next_due(now), self.sum_up_groups(now)]
                .into_iter()
                .flatten()
                .min();
        }
        next_plan
            .into_iter()
            .chain(next_for_network)
            .chain(self.judge_certificates(now))
            .chain(self.clouds.next_due(self.settings.period))
            .fold(self.housekeeping_due, Timestamp::min)
    }

    fn plan_nodes(&mut self, now: Timestamp) {
        for _ in 0..PLANS_PER_TICK {
            let Some(step) = self.nodes.step(&mut self.world, &self.settings, now) else { return };
            self.groups.membership_changed();
            self.servers.wake();
            for account in step.refresh.iter() {
                self.clouds.refresh_now(account);
            }
            for read in step.reads.into_iter().filter_map(|request| self.clouds.begin_read(request)) {
                self.tasks.spawn(read.map(|read| Outcome::Read(Box::new(read))));
            }
            if let Some(writes) = step.writes {
                self.tasks.spawn(writes.map(|executed| Outcome::Executed(Box::new(executed))));
            }
            if let Some((node, switch)) = step.switch {
                let account = self.clouds.account(&switch.account);
                let switching = power::switch(self.cluster_writer.clone(), account, node, switch);
                self.tasks.spawn(switching.map(|switched| Outcome::Switched(Box::new(switched))));
            }
        }
    }

    /// Returns when to come back.
    fn tend_servers(&mut self, now: Timestamp) -> Option<Timestamp> {
        if self.servers.next_due()? <= now {
            let shown = self.world.groups.server_findings.clone();
            for task in self.servers.step(&mut self.world, &self.settings, &mut self.clouds, now) {
                self.tasks.spawn(task.map(|outcome| Outcome::Servers(Box::new(outcome))));
            }
            if shown != self.world.groups.server_findings {
                self.groups.membership_changed();
            }
        }
        self.servers.next_due()
    }

    /// Returns when to come back.
    fn judge_certificates(&mut self, now: Timestamp) -> Option<Timestamp> {
        if !self.world.has_asked_clouds() {
            return None;
        }
        let step = self.certificates.step(&self.world, self.settings.period, now);
        for account in &step.refresh {
            self.clouds.refresh_now(account);
        }
        if let Some(task) = step.task {
            self.tasks.spawn(task.map(Outcome::Certificates));
        }
        self.certificates.next_due()
    }

    fn serves_balancers(&self) -> bool {
        self.settings.serve_balancers && !self.world.balancer_clouds.all.is_empty()
    }

    /// Starts what is due for load balancers and routes, and returns when to come back.
    fn tend_network(&mut self, now: Timestamp) -> Option<Timestamp> {
        if let Some(&(until, _)) = self.rivals.pause(now) {
            return Some(until);
        }
        let knows_services = self.serves_balancers() && self.service_watch_interruption.is_none();
        let mut balancers = if knows_services { self.clouds.balancers() } else { Vec::new() };
        let mut routers = if self.settings.manage_routes { self.clouds.routers() } else { Vec::new() };
        for (cloud, work) in &mut self.routes {
            if routers.iter().all(|router| router.profile.cloud != *cloud) {
                for node in work.retire(&mut self.world) {
                    self.nodes.wake(&node);
                }
            }
        }
        if balancers.is_empty() && routers.is_empty() {
            return None;
        }
        if self.network_revision != self.world.cluster.network_revision() {
            let pairs = u32::try_from(self.services.len() * self.nodes.len()).unwrap_or(u32::MAX);
            let gap = (GAP_PER_NODE_AND_SERVICE * pairs).min(self.settings.period);
            self.network_due.get_or_insert((now + NETWORK_DELAY).max(self.network_woken + gap));
        }
        if self.network_due.take_if(|due| *due <= now).is_some() {
            (self.network_revision, self.network_woken) = (self.world.cluster.network_revision(), now);
            self.services.wake_all();
            for work in self.routes.values_mut() {
                work.wake();
            }
        }
        // Skip a cloud until it has answered its first listing. A slow cloud does not hold up the others.
        balancers.retain(|offer| self.world.has_asked(&offer.profile.cloud));
        routers.retain(|offer| self.world.has_asked(&offer.profile.cloud));

        let (tasks, for_services) = self.services.tick(&self.world, &self.settings, &balancers, now);
        for task in tasks {
            self.tasks.spawn(task.map(Outcome::Service));
        }
        let for_routes = routers.iter().filter_map(|router| self.tend_routes(router, now)).min();
        [self.network_due, for_services, for_routes].into_iter().flatten().min()
    }

    fn tend_routes(&mut self, router: &CloudHandle<dyn RouteWriter>, now: Timestamp) -> Option<Timestamp> {
        let cloud = router.profile.cloud.clone();
        let work =
            self.routes.entry(cloud.clone()).or_insert_with(|| RouteWork::new(self.cluster_writer.clone()));
        let step = work.step(&mut self.world, router, &self.settings, now);
        if let Some(task) = step.task {
            self.tasks.spawn(task.map(|outcome| Outcome::Route(cloud, outcome)));
        }
        for node in step.changed.iter() {
            self.nodes.wake(node);
        }
        if step.needs_inventory {
            self.clouds.refresh_now(&router.profile.id);
        }
        work.next_due(router, &self.settings)
    }

    /// Updates the NodeGroups' status once every cloud has answered, and returns when to do so next.
    fn sum_up_groups(&mut self, now: Timestamp) -> Option<Timestamp> {
        let is_listed = self.world.accounts.iter().any(AccountView::is_up) && self.world.has_asked_clouds();
        let is_known = self.nodes.is_current() && is_listed;
        let due = self.groups.next_due().filter(|_| is_known)?;
        if due > now {
            return Some(due);
        }
        let writes = self.groups.sync(&self.world.groups, self.nodes.memberships())?;
        self.tasks.spawn(writes.map(Outcome::StatusesWritten));
        None
    }

    fn keep_house(&mut self) {
        if self.clouds.reload(&mut self.world) {
            self.nodes.wake_all(&self.world);
            self.network_due = Some(self.clock.now());
        }
        let mut findings = self.clouds.findings();
        findings.extend(self.world.accounts.iter().flat_map(|account| account.findings()));
        findings.extend(self.node_watch_error.iter().map(|error| {
            let fix = match error {
                ApiError::Forbidden(_) => "let the controller list and watch nodes; Kubemoor keeps trying",
                _ => CHECK_API_SERVER,
            };
            Finding::new(Code::ClusterUnreadable, "Nodes cannot be read, so nothing is done", fix)
                .with("cause", error.to_string())
        }));
        findings.extend(self.service_watch_interruption.iter().map(|error| {
            Finding::new(Code::ServicesUnreadable, "load balancers are not served", CHECK_API_SERVER)
                .with("cause", error.to_string())
        }));
        findings
            .extend(self.odd.values().flat_map(|odd| odd.iter().take(MAX_NAMED_ODD)).map(OddObject::finding));
        findings.extend(self.rivals.pause(self.clock.now()).map(|(_, finding)| finding.clone()));
        findings.extend(self.world.groups.outage_finding().into_iter().chain(self.groups.refusal()));
        findings.extend(self.services.finding(&self.world, &self.settings));
        findings.extend(self.services.leaks().cloned());
        findings.extend(self.routes.values().flat_map(RouteWork::findings).cloned());
        findings.extend(self.certificates.findings());
        findings.extend(self.servers.findings(&self.world));
        findings.dedup();
        report::log_changes(About::Whole, &self.logged, &findings);
        let faults: Vec<_> =
            findings.iter().filter(|finding| finding.severity > Severity::Info).cloned().collect();
        if *self.published.borrow() != faults {
            self.published.send_replace(faults);
        }

        let mut snapshot = Gauges::default();
        self.nodes.count(&self.world, &mut snapshot);
        self.groups.count(&mut snapshot.findings);
        snapshot.services = self.services.count(&mut snapshot.findings).try_into().unwrap_or(i64::MAX);
        snapshot.findings.add(&findings);
        snapshot.accounts.extend(self.world.accounts.iter().map(|account| {
            AccountSnapshot {
                id: account.profile.id.to_string(),
                is_up: account.is_up(),
                instances: account.instance_count().try_into().unwrap_or(i64::MAX),
                taken_at: self
                    .clock
                    .instant(account.inventory.as_ref().map_or(self.started, |inventory| inventory.taken_at)),
            }
        }));
        self.metrics.show(snapshot);
        self.health.set_cluster_error(self.node_watch_error.as_ref().map(ToString::to_string));
        self.health.record_tick();
        self.logged = findings;
    }

    fn send_node_events(&mut self, is_stopping: bool) {
        if let Some(events) = self.nodes.begin_events(is_stopping) {
            self.tasks.spawn(events.map(|()| Outcome::NodeEventsSent));
        }
    }

    /// At shutdown, lets writes to Nodes and Services finish. If they do not, the next leader completes them.
    async fn drain(mut self) {
        let finish = async {
            self.send_node_events(true);
            while (self.nodes.is_writing() || self.services.is_writing())
                && let Some(joined) = self.tasks.join_next().await
            {
                self.on_task(joined);
                self.send_node_events(true);
            }
        };
        if timeout(DRAIN_DEADLINE, finish).await.is_err() {
            tracing::warn!("stopping with writes still under way");
        }
    }
}
