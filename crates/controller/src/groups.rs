//! The work on NodeGroups: following the watch, and keeping their status up to date.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use kubemoor_cluster::{ApiError, EventSubject, WatchChange, is_older};
use kubemoor_core::groups::{self, Groups, Membership, NodeGroup, Outage};
use kubemoor_core::{Code, Finding, Severity};

use crate::cluster_writer::ClusterWriter;
use crate::report::{self, About};

/// Statuses are written at most this often, however many Nodes join.
const STATUS_GAP: Duration = Duration::from_secs(1);

pub(crate) struct GroupWork {
    cluster_writer: ClusterWriter,
    /// The groups from the list in progress, until it is complete.
    listed: Vec<NodeGroup>,
    is_stale: bool,
    is_writing: bool,
    not_before: Timestamp,
    findings: Vec<Finding>,
    refusal: Option<Finding>,
}

/// The first error among a round of status writes.
pub(crate) struct StatusesWritten(Option<ApiError>);

impl GroupWork {
    pub fn new(cluster_writer: ClusterWriter) -> Self {
        Self {
            cluster_writer,
            listed: Default::default(),
            is_stale: false,
            is_writing: false,
            not_before: Default::default(),
            findings: Default::default(),
            refusal: None,
        }
    }

    /// Tells whether a Node's plan could have changed.
    pub fn observe(&mut self, groups: &mut Groups, change: WatchChange<NodeGroup>) -> bool {
        self.is_stale = true;
        match change {
            WatchChange::ListBegun => self.listed.clear(),
            WatchChange::Listed(_, group) => self.listed.push(group),
            WatchChange::ListDone => {
                *groups = Groups::listed(self.listed.drain(..));
                return true;
            }
            WatchChange::Applied(name, group) => {
                let known = groups.by_name.get(&name);
                // The answer to a write of ours can come before the watch's news of an earlier one.
                if known.is_some_and(|known| {
                    known.uid == group.uid && is_older(&group.resource_version, Some(&known.resource_version))
                }) {
                    return false;
                }
                let is_changed = known.is_none_or(|old| old.spec != group.spec);
                groups.by_name.insert(name, group);
                return is_changed;
            }
            WatchChange::Removed(name) => return groups.by_name.remove(&name).is_some(),
            WatchChange::Failed(error) => {
                let outage = Some(match error {
                    ApiError::NotFound(_) => Outage::NotInstalled,
                    ApiError::Forbidden(cause) => Outage::Forbidden(cause),
                    error => Outage::Failing(error.to_string()),
                });
                return std::mem::replace(&mut groups.outage, outage) != groups.outage;
            }
        }
        false
    }

    pub fn membership_changed(&mut self) {
        self.is_stale = true;
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        (self.is_stale && !self.is_writing).then_some(self.not_before)
    }

    /// Begins to write the statuses that differ. Call it when every Node's plan is current.
    pub fn sync<'a>(
        &mut self,
        groups: &'a Groups,
        nodes: impl IntoIterator<Item = (&'a str, &'a Membership)>,
    ) -> Option<BoxFuture<'static, StatusesWritten>> {
        self.is_stale = false;
        let (mut findings, mut writes) = (Vec::new(), Vec::new());
        for (group, status, finding) in groups::statuses(groups, nodes) {
            if group.status.as_ref() != Some(&status) && groups.outage.is_none() {
                let is_new = group.status.as_ref().is_none_or(|old| old.reason != status.reason);
                let news = finding.clone().filter(|finding| is_new && finding.severity > Severity::Info);
                writes.push((EventSubject::from(group), status, news));
            }
            findings.extend(finding);
        }
        report::log_changes(About::Whole, &self.findings, &findings);
        self.findings = findings;
        self.is_writing = !writes.is_empty();
        let cluster_writer = self.cluster_writer.clone();
        let writes = async move {
            let mut first_error = None;
            for (group, status, news) in writes {
                match cluster_writer.count(
                    "nodegroup_status",
                    cluster_writer.writer.patch_group_status(&group.name, &status).await,
                ) {
                    Ok(()) => _ = cluster_writer.announce_findings(&group, news).await,
                    Err(ApiError::NotFound(_)) => {}
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
            StatusesWritten(first_error)
        };
        self.is_writing.then(|| writes.boxed())
    }

    pub fn finish(&mut self, StatusesWritten(error): StatusesWritten, period: Duration, now: Timestamp) {
        self.is_writing = false;
        self.is_stale |= error.is_some();
        self.not_before = now + if error.is_some() { period } else { STATUS_GAP.min(period) };
        self.refusal = error.map(|error| {
            let fix = "let the controller patch nodegroups/status; Nodes get their labels all the same";
            Finding::new(Code::WriteFailed, "the status of a NodeGroup cannot be written", fix)
                .with("answer", error.to_string())
                .at(Severity::Warning)
        });
    }

    pub fn refusal(&self) -> Option<Finding> {
        self.refusal.clone()
    }

    pub fn count(&self, counts: &mut crate::FindingCounts) {
        counts.add(&self.findings);
    }
}
