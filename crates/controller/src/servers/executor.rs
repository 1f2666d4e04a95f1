//! Carries out one task of a group.

use std::sync::Arc;
use std::time::Duration;

use kubemoor_cluster::{ApiError, Cluster, EventSubject};
use kubemoor_core::cloud::{CloudError, Reason, WriteError};
use kubemoor_core::groups::NodeGroup;
use kubemoor_core::nodes::Notice;
use kubemoor_core::servers::{Phase, Report, ServerMark, ServerRecord, ServerTask, Shape, Task};
use kubemoor_provider::ServerMaker;
use tokio::time::{Instant, sleep};

use super::ServerOutcome;
use crate::cluster_writer::ClusterWriter;

/// How long a server may take to disappear before that is reported.
const DESTROY_PATIENCE: Duration = Duration::from_secs(120);
const FIRST_POLL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Executor {
    pub cluster: Cluster,
    pub cluster_writer: ClusterWriter,
    pub maker: Arc<dyn ServerMaker>,
    pub group: Arc<NodeGroup>,
    /// That of the Secret with the user data.
    pub namespace: String,
}

pub(super) fn cloud_reason(error: &CloudError) -> Box<Reason> {
    Reason::because(&error.detail, error.finding("").fix)
}

pub(super) fn api_reason(error: &ApiError) -> Box<Reason> {
    let fix = match error {
        ApiError::Forbidden(_) => {
            "grant the permission that the answer names; see the chart's servers values"
        }
        _ => "check the API server; Kubemoor keeps trying",
    };
    Reason::because(error.to_string(), fix)
}

pub(super) fn write_reason(error: WriteError) -> Box<Reason> {
    match error {
        WriteError::Refused(reason) => reason,
        WriteError::Stale(cause) => Reason::because(cause, "wait; Kubemoor looks again"),
        WriteError::Failed(error) => cloud_reason(&error),
    }
}

impl Executor {
    pub fn new(
        cluster: &Cluster,
        cluster_writer: &ClusterWriter,
        maker: Arc<dyn ServerMaker>,
        group: &NodeGroup,
        namespace: &str,
    ) -> Self {
        let (cluster, cluster_writer) = (cluster.clone(), cluster_writer.clone());
        Self {
            cluster,
            cluster_writer,
            maker,
            group: Arc::new(group.clone()),
            namespace: namespace.to_owned(),
        }
    }

    pub fn mark(&self, record: &ServerRecord) -> ServerMark {
        let group = &self.group;
        group.ledger().map(|ledger| ledger.mark(&group.name, &group.uid, record)).unwrap_or_default()
    }

    pub async fn run(self, task: Task) -> ServerOutcome {
        let (uid, generation) = (self.group.uid.clone(), self.group.generation);
        let reports = match task {
            Task::Describe => {
                return ServerOutcome::Described { uid, generation, result: self.describe().await };
            }
            Task::Create(batch) => self.create_all(batch).await,
            Task::Server(record, task) => {
                let report = self.attend(&record, task).await.unwrap_or_else(Report::Doubt);
                vec![(*record, report)]
            }
        };
        ServerOutcome::Reported { uid, reports }
    }

    async fn describe(&self) -> Result<Shape, Box<Reason>> {
        let spec = self.group.servers().cloned().unwrap_or_default();
        Ok(Shape {
            revision: spec.revision(),
            ..self.maker.prepare(&spec).await.map_err(write_reason)?.shape()
        })
    }

    async fn attend(&self, record: &ServerRecord, task: ServerTask) -> Result<Report, Box<Reason>> {
        let (counter, writer) = (&self.cluster_writer, &self.cluster_writer.writer);
        let (by_api, by_cloud) = (|error| api_reason(&error), |error| cloud_reason(&error));
        Ok(match task {
            ServerTask::Find => self
                .maker
                .find(record, &self.mark(record))
                .await
                .map_err(by_cloud)?
                .map_or(Report::Absent, Report::Seen),
            ServerTask::Probe => {
                let seen =
                    self.maker.read(record.id.as_deref().unwrap_or_default()).await.map_err(by_cloud)?;
                seen.filter(|seen| record.has_uuid(seen.uuid)).map_or(Report::Absent, Report::Seen)
            }
            ServerTask::Cordon { node, excludes } => {
                counter
                    .count("cordon", writer.cordon(&self.cluster, &node, excludes).await)
                    .map_err(by_api)?;
                Report::Done
            }
            ServerTask::Uncordon { node, includes, schedules } => {
                counter.count("cordon", writer.uncordon(&node, includes, schedules).await).map_err(by_api)?;
                Report::Done
            }
            ServerTask::Evict { node } => Report::Left(
                counter.count("drain", writer.evict_from(&self.cluster, &node).await).map_err(by_api)?,
            ),
            ServerTask::Destroy { node, is_stray } => {
                let report = self.destroy(record).await?;
                let is_gone = report == Report::Destroyed || (report == Report::Absent && is_stray);
                if let Some((name, uid)) = node.filter(|_| is_gone) {
                    counter
                        .count("node_delete", writer.delete_node_of_destroyed_server(&name, &uid).await)
                        .map_err(by_api)?;
                }
                self.announce(record, &report).await;
                report
            }
        })
    }

    /// Destroys the server only if the record and then the server, each read directly, say that it is ours to destroy.
    async fn destroy(&self, record: &ServerRecord) -> Result<Report, Box<Reason>> {
        let stored = self.cluster.group(&self.group.name).await.map_err(|error| api_reason(&error))?;
        let stored = stored.filter(|group| group.uid == self.group.uid && !group.deleting);
        let is_on_record =
            stored.as_ref().and_then(NodeGroup::ledger).is_some_and(|ledger| ledger.list.contains(record));
        if !is_on_record || record.phase != Phase::Destroying {
            return Err(write_reason(WriteError::Stale("its record has changed".to_owned())));
        }
        let (id, mark) = (record.id.as_deref().unwrap_or_default(), self.mark(record));
        let read = async || self.maker.read(id).await.map_err(|error| cloud_reason(&error));
        let clean_up =
            async |report| self.maker.clean_up(record).await.map(|()| report).map_err(write_reason);
        let Some(seen) = read().await? else { return clean_up(Report::Absent).await };
        if let Some(objection) = mark.objection(record, &seen) {
            // A server that a person has taken over may not start without its user data.
            let report = Report::Stranger(objection);
            return if record.has_uuid(seen.uuid) { Ok(report) } else { clean_up(report).await };
        }
        if !self.cluster_writer.writer.is_leader() {
            return Err(api_reason(&ApiError::NotLeader));
        }
        self.maker.destroy(record, &mark).await.map_err(write_reason)?;
        let began = Instant::now();
        while read().await?.is_some_and(|seen| record.has_uuid(seen.uuid)) {
            if began.elapsed() > DESTROY_PATIENCE {
                return Err(Reason::because(
                    "the cloud accepted the request, and still has the server",
                    "look at it in the cloud",
                ));
            }
            sleep(began.elapsed().max(FIRST_POLL)).await;
        }
        clean_up(Report::Destroyed).await
    }

    async fn announce(&self, record: &ServerRecord, report: &Report) {
        let notice = match report {
            Report::Destroyed => {
                Notice { reason: "ServerDestroyed", message: format!("Destroyed {}", record.name) }
            }
            Report::Stranger(objection) => Notice {
                reason: "ServerLeftAlone",
                message: format!("Took {} off the record and destroyed nothing: {objection}", record.name),
            },
            _ => return,
        };
        tracing::info!(group = self.group.name, "{}", notice.message);
        self.cluster_writer.tell(&EventSubject::from(&*self.group), &notice).await;
    }
}
