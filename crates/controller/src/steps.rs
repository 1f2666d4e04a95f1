//! The one place where a cloud is written to.

use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cloud::{Attempts, CloudChange, WriteError};
use kubemoor_provider::{Step, Written};

use crate::cluster_writer::ClusterWriter;

/// Steps taken on one reading of the cloud. After them it is read again, and what was done is published.
const MOST_STEPS: usize = 25;

/// The changes that were tried, each with its error.
#[derive(Default)]
pub(crate) struct Tried(Vec<(CloudChange, Option<WriteError>)>);

/// Takes the steps one after another, for as long as the reading that they came from holds.
pub(crate) async fn take(cluster_writer: &ClusterWriter, subject: &str, steps: Vec<Step>) -> Tried {
    let mut tried = Tried::default();
    for Step { change, write } in steps.into_iter().take(MOST_STEPS) {
        if !cluster_writer.writer.is_leader() {
            break;
        }
        let outcome = write.await;
        match &outcome {
            Ok(Written::Deferred) => break,
            Ok(_) => tracing::info!(subject, "done: {}", change.summary),
            Err(error) => tracing::warn!(subject, cause = error.cause(), "could not {}", change.summary),
        }
        let goes_on = match &outcome {
            Ok(written) => *written == Written::Done,
            Err(error) => matches!(error, WriteError::Refused(_)) && !change.gates_rest,
        };
        tried.0.push((change, outcome.err()));
        if !goes_on {
            break;
        }
    }
    tried
}

impl Tried {
    pub fn done(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, error)| error.is_none()).map(|(change, _)| change.summary.as_str())
    }

    pub fn record(self, attempts: &mut Attempts, period: Duration, now: Timestamp) {
        self.0.into_iter().for_each(|(change, error)| attempts.record(&change, error, period, now));
    }
}
