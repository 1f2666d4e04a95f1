//! The work on NodeGroups that make servers.

mod creation;
mod executor;

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kubemoor_cluster::{ApiError, Cluster, EventSubject, is_older};
use kubemoor_core::cloud::{AccountId, Reason};
use kubemoor_core::groups::NodeGroup;
use kubemoor_core::nodes::Notice;
use kubemoor_core::servers::{self, GroupMemory, Ledger, Phase, Report, ServerRecord, Shape};
use kubemoor_core::{Code, Finding, Settings, Severity, World};

use self::executor::Executor;
use crate::clouds::Clouds;
use crate::cluster_writer::ClusterWriter;

/// Groups are planned at most this often, however many Nodes change.
const ROUND_GAP: Duration = Duration::from_millis(100);

pub(crate) struct ServerWork {
    cluster: Cluster,
    cluster_writer: ClusterWriter,
    /// By the group's UID.
    groups: BTreeMap<String, Tracked>,
    due: Option<Timestamp>,
    not_before: Timestamp,
    /// When the cluster's identity is next asked for. `None` while it is being read.
    identity_due: Option<Timestamp>,
    identity_error: Option<ApiError>,
    orphans: Vec<Finding>,
}

#[derive(Default)]
struct Tracked {
    memory: GroupMemory,
    is_writing: bool,
    write_error: Option<(Timestamp, ApiError)>,
    findings: Vec<Finding>,
}

pub(crate) enum ServerOutcome {
    Identified(Result<Option<String>, ApiError>),
    /// With the ledger before the write, and the group after it.
    Stored {
        uid: String,
        before: Box<Ledger>,
        result: Result<Box<NodeGroup>, ApiError>,
    },
    Described {
        uid: String,
        generation: i64,
        result: Result<Shape, Box<Reason>>,
    },
    Reported {
        uid: String,
        reports: Vec<(ServerRecord, Report)>,
    },
}

impl ServerWork {
    pub fn new(cluster: Cluster, cluster_writer: ClusterWriter) -> Self {
        Self {
            cluster,
            cluster_writer,
            groups: BTreeMap::new(),
            due: None,
            not_before: Timestamp::UNIX_EPOCH,
            identity_due: Some(Timestamp::UNIX_EPOCH),
            identity_error: None,
            orphans: Vec::new(),
        }
    }

    /// A group, a Node or an inventory has changed.
    pub fn wake(&mut self) {
        self.due = Some(Timestamp::UNIX_EPOCH);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.due.map(|due| due.max(self.not_before))
    }

    /// Plans every group, and leaves the gravest Finding of each in `world`.
    pub fn step(
        &mut self,
        world: &mut World,
        settings: &Settings,
        clouds: &mut Clouds,
        now: Timestamp,
    ) -> Vec<BoxFuture<'static, ServerOutcome>> {
        let mut tasks = Vec::new();
        if self.next_due().is_none_or(|due| now < due) {
            return tasks;
        }
        (self.due, self.not_before) = (None, now + ROUND_GAP.min(settings.period));
        if world.cluster_id(settings).is_some() {
            self.identity_error = None;
        } else if settings.manage_servers && self.identity_due.take_if(|due| *due <= now).is_some() {
            let cluster = self.cluster.clone();
            tasks.push(async move { ServerOutcome::Identified(cluster.api_service_uid().await) }.boxed());
        }
        let (mut earlier, mut gravest) = (std::mem::take(&mut self.groups), BTreeMap::new());
        for group in world
            .groups
            .by_name
            .values()
            .filter(|group| group.servers().is_some() || group.ledger().is_some())
        {
            let mut tracked = earlier.remove(&group.uid).unwrap_or_default();
            if !tracked.is_writing {
                let plan = servers::plan(world, settings, group, &tracked.memory, now);
                let retry_at =
                    tracked.write_error.as_ref().map(|(at, _)| *at + settings.period).filter(|at| now < *at);
                self.due = self.due.into_iter().chain(plan.wake_at).chain(retry_at).min();
                tracked.findings = plan.findings;
                tracked.findings.extend(tracked.write_error.iter().map(|(_, error)| refusal(group, error)));
                if (plan.ledger.is_some() || plan.needs_stamp) && retry_at.is_none() {
                    tracked.is_writing = true;
                    let ledger = plan.ledger.filter(|_| !plan.needs_stamp);
                    tasks.push(
                        store(self.cluster_writer.clone(), group.clone(), ledger, plan.notices).boxed(),
                    );
                } else if !plan.tasks.is_empty()
                    && let Some(maker) = plan.account.and_then(|id| clouds.account(&id)?.server_maker())
                {
                    let executor = Executor::new(
                        &self.cluster,
                        &self.cluster_writer,
                        maker,
                        group,
                        &settings.lease_namespace,
                    );
                    for task in plan.tasks {
                        tracked.memory.begin(&task);
                        tasks.push(executor.clone().run(task).boxed());
                    }
                }
            }
            let first = tracked.findings.iter().rev().max_by_key(|finding| finding.severity);
            gravest.extend(first.map(|finding| (group.name.clone(), finding.clone())));
            self.groups.insert(group.uid.clone(), tracked);
        }
        self.orphans = servers::orphans(world, settings);
        world.groups.server_findings = gravest;
        tasks
    }

    /// Returns the account whose listing is now out of date, if any.
    pub fn finish(
        &mut self,
        world: &mut World,
        outcome: ServerOutcome,
        period: Duration,
        now: Timestamp,
    ) -> Option<AccountId> {
        self.wake();
        match outcome {
            ServerOutcome::Identified(result) => {
                (self.identity_due, self.identity_error) =
                    (Some(now + period), result.as_ref().err().cloned());
                world.api_service_uid = result.ok().flatten();
            }
            ServerOutcome::Described { uid, generation, result } => {
                let memory = &mut self.groups.get_mut(&uid)?.memory;
                (memory.is_describing, memory.described) = (false, Some((generation, now, result)));
            }
            ServerOutcome::Reported { uid, reports } => {
                let memory = &mut self.groups.get_mut(&uid)?.memory;
                reports.into_iter().for_each(|(record, report)| memory.finish(&record, report, now));
            }
            ServerOutcome::Stored { uid, before, result } => {
                let tracked = self.groups.get_mut(&uid)?;
                tracked.is_writing = false;
                tracked.write_error = match result {
                    Ok(group) => return tracked.stored(world, &before, *group, now),
                    // The watch brings the change.
                    Err(ApiError::Conflict | ApiError::NotFound(_)) => None,
                    Err(error) => Some((now, error)),
                };
            }
        }
        None
    }

    /// Those that no group's status carries.
    pub fn findings(&self, world: &World) -> impl Iterator<Item = Finding> {
        let unidentified = self.identity_error.iter().map(|error| {
            let fix = "let the controller get the Service default/kubernetes, or give --cluster-id";
            Finding::new(
                Code::ServersHeld,
                "no server is made, as the cluster's identity cannot be read",
                fix,
            )
            .with("answer", error.to_string())
        });
        let of_groups = self.groups.values().flat_map(|tracked| &tracked.findings);
        let others =
            of_groups.filter(|finding| !world.groups.server_findings.values().any(|shown| shown == *finding));
        unidentified.chain(others.chain(&self.orphans).cloned())
    }
}

impl Tracked {
    fn stored(
        &mut self,
        world: &mut World,
        before: &Ledger,
        group: NodeGroup,
        now: Timestamp,
    ) -> Option<AccountId> {
        self.write_error = None;
        let after = group.ledger().cloned().unwrap_or_default();
        let phases =
            |ledger: &Ledger| BTreeMap::from_iter(ledger.list.iter().map(|one| (one.serial, one.phase)));
        let (phases_before, phases_after) = (phases(before), phases(&after));
        self.memory.attempts.retain(|serial, _| phases_after.contains_key(serial));
        let mut has_news = false;
        for record in &after.list {
            let attempt = self.memory.attempts.entry(record.serial).or_default();
            match phases_before.get(&record.serial).copied() {
                None => attempt.is_unsent = true,
                // What was reported in one phase says nothing in the next.
                Some(phase) if phase != record.phase => {
                    (attempt.report, has_news) = (None, has_news || phase == Phase::Requested)
                }
                Some(_) => {}
            }
        }
        if before.list.iter().any(|record| !phases_after.contains_key(&record.serial)) {
            (world.server_dropped_at, has_news) = (Some(now), true);
        }
        let known = world.groups.by_name.get_mut(&group.name).filter(|known| known.uid == group.uid)?;
        // A new spec is left to the watch, which also wakes the Nodes.
        if known.resource_version != group.resource_version
            && !is_older(&group.resource_version, Some(&known.resource_version))
            && known.spec == group.spec
        {
            *known = group;
        }
        has_news.then(|| AccountId::new(after.account))
    }
}

/// Stores the ledger, or without one the group's stamp.
async fn store(
    cluster_writer: ClusterWriter,
    group: NodeGroup,
    ledger: Option<Ledger>,
    notices: Vec<Notice>,
) -> ServerOutcome {
    let result = match &ledger {
        Some(ledger) => {
            cluster_writer.count("nodegroup_status", cluster_writer.writer.store_ledger(&group, ledger).await)
        }
        None => cluster_writer.count("nodegroup", cluster_writer.writer.stamp_group(&group).await),
    };
    for notice in notices.iter().filter(|_| result.is_ok()) {
        tracing::info!(group = group.name, "{}", notice.message);
        cluster_writer.tell(&EventSubject::from(&group), notice).await;
    }
    ServerOutcome::Stored {
        before: Box::new(group.ledger().cloned().unwrap_or_default()),
        uid: group.uid,
        result: result.map(Box::new),
    }
}

fn refusal(group: &NodeGroup, error: &ApiError) -> Finding {
    let message = format!("NodeGroup {} cannot be written, so no server is made or destroyed", group.name);
    Finding::new(Code::WriteFailed, message, "let the controller patch nodegroups and nodegroups/status")
        .with("answer", error.to_string())
        .at(Severity::Warning)
}
