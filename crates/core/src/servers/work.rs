//! What the planner asks of the executor, and what it hears back.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{ServerRecord, Shape, Sighting};
use crate::cloud::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Task {
    /// Looks up the type and the image.
    Describe,
    /// Each with whether an earlier request may have reached the cloud, so that it must be searched for first.
    Create(Vec<(ServerRecord, bool)>),
    Server(Box<ServerRecord>, ServerTask),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ServerTask {
    /// Searches for a server whose request has no known end.
    Find,
    /// Reads a server that is not listed.
    Probe,
    /// Takes this Node out of the balancers and cordons it. Each flag says that a person has not already done so.
    Cordon {
        node: String,
        excludes: bool,
    },
    Uncordon {
        node: String,
        includes: bool,
        schedules: bool,
    },
    Evict {
        node: String,
    },
    /// With the name and UID of the Node to delete afterwards. A stray one also goes if the server is gone already.
    Destroy {
        node: Option<(String, String)>,
        is_stray: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    Seen(Sighting),
    Absent,
    /// The request was not sent. There is no reason if another server of the batch had been refused.
    NotSent(Option<Box<Reason>>),
    Refused(Box<Reason>),
    /// Another guest has the VMID.
    Taken,
    /// The task may or may not have had its effect.
    Doubt(Box<Reason>),
    Done,
    /// What still keeps the Node. It is empty once the Node is drained.
    Left(Vec<Obstacle>),
    Destroyed,
    /// Something else is where the server was, and is left alone.
    Stranger(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A pod, as `namespace/name`, with the API server's answer.
    EvictionRefused(String, String),
    /// A pod that nothing would make again.
    Unmanaged(String),
    Terminating(String),
    /// A PersistentVolume, with the error of its detach.
    Attached(String, Option<String>),
}

/// What this leader has tried for one group.
#[derive(Clone, Debug, Default)]
pub struct GroupMemory {
    /// The revision that was last looked up, with the generation and the time.
    pub described: Option<(i64, Timestamp, Result<Shape, Box<Reason>>)>,
    pub is_describing: bool,
    /// By serial.
    pub attempts: BTreeMap<u32, Attempt>,
    /// When each VMID was found to be a guest's that no listing shows.
    pub taken: BTreeMap<String, Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub is_busy: bool,
    /// This leader stored the record, and has not yet asked the cloud for it.
    pub is_unsent: bool,
    pub report: Option<(Timestamp, Report)>,
    /// The first of an unbroken run of reads that found no server.
    pub absent_since: Option<Timestamp>,
}

impl GroupMemory {
    pub fn begin(&mut self, task: &Task) {
        let serials = match task {
            Task::Describe => return self.is_describing = true,
            Task::Create(records) => records.iter().map(|(record, _)| record.serial).collect(),
            Task::Server(record, _) => vec![record.serial],
        };
        for serial in serials {
            let attempt = self.attempts.entry(serial).or_default();
            (attempt.is_busy, attempt.is_unsent) = (true, false);
        }
    }

    pub fn finish(&mut self, record: &ServerRecord, report: Report, now: Timestamp) {
        self.taken.extend(record.id.clone().filter(|_| report == Report::Taken).map(|id| (id, now)));
        let Some(attempt) = self.attempts.get_mut(&record.serial) else { return };
        attempt.absent_since = (report == Report::Absent).then(|| attempt.absent_since.unwrap_or(now));
        (attempt.is_busy, attempt.report) = (false, Some((now, report)));
    }
}
