//! The work on kubelets' requests for serving certificates.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use kubemoor_cluster::{ApiError, Cluster, EventSubject, Update, WatchChange};
use kubemoor_core::certificates::{self, ApiServerAddresses, Decision, SigningRequest};
use kubemoor_core::cloud::AccountId;
use kubemoor_core::nodes::Notice;
use kubemoor_core::{Code, Finding, World};

use crate::cluster_writer::ClusterWriter;

/// Requests are judged at most this often, however many Nodes join.
const ROUND_GAP: Duration = Duration::from_secs(1);
const CONCURRENT_WRITES: usize = 8;
/// Anyone with a bootstrap token may make requests, so only this many get a Finding.
const MOST_FINDINGS: usize = 100;

pub(crate) struct CertificateWork {
    cluster: Cluster,
    cluster_writer: ClusterWriter,
    /// By name, each with the time at which it was first seen.
    pending: BTreeMap<String, (Timestamp, SigningRequest)>,
    is_listing: bool,
    api_server: Option<(Timestamp, ApiServerAddresses)>,
    is_stale: bool,
    is_busy: bool,
    not_before: Timestamp,
    withheld: Vec<Finding>,
    /// The UIDs of the withheld requests that have had their Event.
    announced: HashSet<String>,
    watch_error: Option<ApiError>,
    call_error: Option<ApiError>,
}

pub(crate) enum CertificateOutcome {
    Read(Result<ApiServerAddresses, ApiError>),
    /// The result of each approval, by the name of its request.
    Written(Vec<(String, Result<(), ApiError>)>),
}

#[derive(Default)]
pub(crate) struct CertificateStep {
    pub refresh: Vec<AccountId>,
    pub task: Option<BoxFuture<'static, CertificateOutcome>>,
}

impl CertificateWork {
    pub fn new(cluster: Cluster, cluster_writer: ClusterWriter) -> Self {
        Self {
            cluster,
            cluster_writer,
            pending: BTreeMap::new(),
            is_listing: false,
            api_server: None,
            is_stale: false,
            is_busy: false,
            not_before: Timestamp::UNIX_EPOCH,
            withheld: Vec::new(),
            announced: HashSet::new(),
            watch_error: None,
            call_error: None,
        }
    }

    pub fn observe(&mut self, update: Update<Option<SigningRequest>>, now: Timestamp) {
        self.is_stale = true;
        let change = match update {
            Update::Change(change) => change,
            Update::Interrupted(error) => return self.watch_error = Some(error),
            Update::Resumed => return self.watch_error = None,
            Update::Skipped(_) | Update::Odd(..) => return,
        };
        match change {
            WatchChange::ListBegun => (self.pending, self.is_listing) = (BTreeMap::new(), true),
            WatchChange::ListDone => (self.watch_error, self.is_listing) = (None, false),
            WatchChange::Listed(name, Some(request)) | WatchChange::Applied(name, Some(request)) => {
                self.pending.insert(name, (now, request));
            }
            WatchChange::Listed(name, None)
            | WatchChange::Applied(name, None)
            | WatchChange::Removed(name) => {
                self.pending.remove(&name);
            }
            WatchChange::Failed(error) => self.watch_error = Some(error),
        }
    }

    /// A Node or an inventory has changed.
    pub fn wake(&mut self) {
        self.is_stale |= !self.pending.is_empty();
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        (self.is_stale && !self.is_busy && !self.is_listing).then_some(self.not_before)
    }

    pub fn step(&mut self, world: &World, period: Duration, now: Timestamp) -> CertificateStep {
        let mut step = CertificateStep::default();
        if self.next_due().is_none_or(|due| now < due) {
            return step;
        }
        let api_server =
            self.api_server.as_ref().filter(|(read_at, _)| now < *read_at + period.max(ROUND_GAP));
        let Some((_, api_server)) = api_server.filter(|_| !self.pending.is_empty()) else {
            if self.pending.is_empty() {
                (self.is_stale, self.call_error, self.withheld) = (false, None, Vec::new());
            } else {
                let cluster = self.cluster.clone();
                self.is_busy = true;
                step.task = Some(
                    async move { CertificateOutcome::Read(cluster.api_server_addresses().await) }.boxed(),
                );
            }
            return step;
        };

        let (mut approvals, mut news, mut withheld, mut announced) =
            (Vec::new(), Vec::new(), Vec::new(), HashSet::new());
        for request in certificates::latest(self.pending.values().map(|(_, request)| request)) {
            let seen_at = self.pending.get(&request.name).map_or(now, |(seen_at, _)| *seen_at);
            match certificates::judge(world, api_server, request, seen_at) {
                Decision::Approve(message) => approvals.push((request.clone(), message)),
                Decision::Wait(account) => step.refresh.push(account),
                Decision::Withhold(finding) if withheld.len() < MOST_FINDINGS => {
                    if !self.announced.contains(&request.uid) {
                        news.push((EventSubject::from(request), finding.clone()));
                    }
                    announced.insert(request.uid.clone());
                    withheld.push(finding);
                }
                Decision::Withhold(_) => {}
            }
        }
        (self.withheld, self.announced, self.is_stale, self.is_busy) = (withheld, announced, false, true);
        step.task = Some(write(self.cluster_writer.clone(), approvals, news).boxed());
        step
    }

    pub fn finish(&mut self, outcome: CertificateOutcome, period: Duration, now: Timestamp) {
        self.is_busy = false;
        match outcome {
            CertificateOutcome::Read(Ok(addresses)) => return self.api_server = Some((now, addresses)),
            CertificateOutcome::Read(Err(error)) => self.call_error = Some(error),
            CertificateOutcome::Written(results) => {
                self.call_error = None;
                for (name, result) in results {
                    match result {
                        Ok(()) => drop(self.pending.remove(&name)),
                        // The watch brings the change.
                        Err(ApiError::Conflict | ApiError::NotFound(_)) => {}
                        Err(error) => self.call_error = Some(error),
                    }
                }
            }
        }
        self.is_stale |= self.call_error.is_some();
        self.not_before = now + if self.call_error.is_some() { period } else { ROUND_GAP.min(period) };
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let blocked = self.watch_error.as_ref().or(self.call_error.as_ref()).map(|error| {
            let fix = match error {
                ApiError::Forbidden(_) => {
                    "grant the permission that the answer names; the chart's approveKubeletCertificates does"
                }
                _ => "check the API server and the way to it; Kubemoor keeps trying",
            };
            Finding::new(
                Code::CertificateApprovalFailed,
                "kubelets' serving certificates cannot be approved",
                fix,
            )
            .with("answer", error.to_string())
        });
        blocked.into_iter().chain(self.withheld.iter().cloned())
    }
}

async fn write(
    cluster_writer: ClusterWriter,
    approvals: Vec<(SigningRequest, String)>,
    news: Vec<(EventSubject, Finding)>,
) -> CertificateOutcome {
    let cluster_writer = &cluster_writer;
    let approve = |(request, message): (SigningRequest, String)| async move {
        let result = cluster_writer
            .count("certificate_approval", cluster_writer.writer.approve(&request, &message).await);
        if result.is_ok() {
            tracing::info!(request = request.name, node = request.node_name(), "approved: {message}");
            cluster_writer.tell(&(&request).into(), &Notice { reason: "CertificateApproved", message }).await;
        }
        (request.name, result)
    };
    let results = stream::iter(approvals).map(approve).buffer_unordered(CONCURRENT_WRITES).collect().await;
    for (subject, finding) in news {
        cluster_writer.announce_findings(&subject, [finding]).await;
    }
    CertificateOutcome::Written(results)
}
