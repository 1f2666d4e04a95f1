//! Writes to the cluster, and counts each write in the metrics.

use std::sync::Arc;
use std::time::Duration;

use kubemoor_cluster::{ApiError, Event, EventSubject, Writer};
use kubemoor_core::nodes::Notice;
use kubemoor_core::{Code, Finding, Severity};

use crate::Metrics;

/// The pause before retrying an Event about a change. No later plan would emit that Event again.
const EVENT_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct ClusterWriter {
    pub writer: Writer,
    pub metrics: Arc<Metrics>,
}

impl ClusterWriter {
    pub fn count<T>(&self, kind: &str, outcome: Result<T, ApiError>) -> Result<T, ApiError> {
        self.metrics.count_write(kind, outcome.is_ok());
        outcome
    }

    /// Returns false if the Event is worth another try.
    pub async fn announce(&self, subject: &EventSubject, event: Event<'_>) -> bool {
        let Err(error) = self.count("event", self.writer.announce(subject, event).await) else { return true };
        tracing::warn!(kind = subject.kind, name = subject.name, %error, "cannot write an Event");
        matches!(error, ApiError::Forbidden(_) | ApiError::Refused(_) | ApiError::NotFound(_))
    }

    pub async fn tell(&self, subject: &EventSubject, Notice { reason, message }: &Notice) {
        self.metrics.count_change(reason);
        let event = || Event { is_warning: false, reason, message };
        if !self.announce(subject, event()).await {
            tokio::time::sleep(EVENT_RETRY).await;
            self.announce(subject, event()).await;
        }
    }

    /// Emits an Event for each Finding, and returns the codes of those that need no retry.
    pub async fn announce_findings(
        &self,
        subject: &EventSubject,
        findings: impl IntoIterator<Item = Finding>,
    ) -> Vec<Code> {
        let mut announced = Vec::new();
        for finding in findings {
            let (is_warning, message) = (finding.severity > Severity::Info, finding.to_string());
            if self
                .announce(subject, Event { is_warning, reason: finding.code.as_str(), message: &message })
                .await
            {
                announced.push(finding.code);
            }
        }
        announced
    }
}

/// The Finding for a write to an object of this kind that the API server refuses.
pub(crate) fn refusal(kind: &str, cause: &str) -> Finding {
    let fix =
        "grant the permission, or change the admission policy, that the answer names; Kubemoor keeps trying";
    Finding::new(Code::WriteFailed, format!("the API server refuses a change to this {kind}"), fix)
        .with("answer", cause)
}
