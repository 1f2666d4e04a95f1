//! Where the leader publishes its Findings about the whole cluster, for `doctor` and `kubectl`.

use kubemoor_core::{Finding, PublishedFindings, keys};

use super::{Leadership, LeaseAnnotations};
use crate::{ApiError, Event, EventSubject, Writer};

pub struct FindingsBoard {
    pub(super) lease: LeaseAnnotations,
    pub(super) holder: String,
    pub(super) leadership: Leadership,
}

impl FindingsBoard {
    pub fn leadership(&self) -> Leadership {
        self.leadership.clone()
    }

    /// What Events about the whole cluster are put on.
    pub fn subject(&self) -> EventSubject {
        let record = &self.lease.0;
        EventSubject::new("coordination.k8s.io/v1", "Lease", Some(&record.namespace), &record.name, "")
    }

    /// Replaces what was published. Some of the Go controllers' roles allow no Lease, but all allow Events, so a process
    /// without a Lease puts the same annotation on an Event.
    pub async fn publish(&self, findings: Vec<Finding>) -> Result<(), ApiError> {
        let count = findings.len();
        let json = PublishedFindings { holder: self.holder.clone(), findings }.encode();
        if self.leadership.until().is_none() {
            let message = format!("Findings about the whole cluster: {count}");
            let event = Event { is_warning: false, reason: "FindingsPublished", message: &message };
            let writer = Writer::new(&self.lease.0.cluster, self.leadership.clone());
            return writer.announce_annotated(&self.subject(), event, &[(keys::FINDINGS, &json)]).await;
        }
        if !self.leadership.is_held() {
            return Err(ApiError::Unavailable("the Lease is not held".to_owned()));
        }
        self.lease
            .update(keys::FINDINGS, |_| if count == 0 { String::new() } else { json.clone() })
            .await
            .map(drop)
    }
}
