//! Repeats `doctor`'s storage checks, so that their Findings reach the metrics and the objects' Events.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kubemoor_cluster::{Cluster, Event, EventSubject, Leadership, Writer};
use kubemoor_controller::{FindingCounts, Metrics};
use kubemoor_core::cloud::Observer;
use kubemoor_core::{Code, Finding, Severity};
use kubemoor_support::config::Environment;
use tokio::time::{Instant, sleep};

use crate::clouds::{CloudKind, Setup};
use crate::inquiry::read_storage;

/// How often an Event is repeated, because Kubernetes deletes Events after an hour.
const REPEAT: Duration = Duration::from_secs(1800);
/// The most Events that one round writes. The rest follow in later rounds.
const MOST_EVENTS: usize = 50;

pub(super) struct Audit {
    pub cluster: Cluster,
    pub kind: CloudKind,
    pub cloud_config: Option<PathBuf>,
    pub metrics: Arc<Metrics>,
}

type Key = (EventSubject, String);

impl Audit {
    pub async fn repeat(self, period: Duration) {
        let kind = self.kind;
        let (observer, writer): (Arc<dyn Observer>, _) =
            (self.metrics.clone(), Writer::new(&self.cluster, Leadership::uncontested()));
        let (mut suspects, mut announced) = (HashSet::<Key>::new(), HashMap::<Key, Instant>::new());
        loop {
            sleep(period).await;
            let setup = Setup::One(kind, self.cloud_config.clone());
            let mut findings = match read_storage(
                &self.cluster,
                Some(setup),
                &Environment::of_process(),
                kind.as_known(),
                &observer,
            )
            .await
            {
                Ok(input) => input.audit_storage(kind.facts.csi_driver),
                Err(error) => {
                    tracing::warn!("cannot check the volumes: {error:#}");
                    continue;
                }
            };
            // The cluster and the cloud are read one after the other, so work that is under way can look like a fault.
            // Only what two rounds in a row have seen counts.
            let earlier = std::mem::replace(&mut suspects, findings.iter().map(key).collect());
            findings.retain(|found| earlier.contains(&key(found)));

            let mut counts = FindingCounts::default();
            counts.add(findings.iter().map(|(_, finding)| finding));
            self.metrics.show_findings(&counts);

            announced.retain(|key, at| suspects.contains(key) && at.elapsed() < REPEAT);
            findings.retain(|found| is_worth_an_event(&found.1) && !announced.contains_key(&key(found)));
            for found @ (subject, finding) in findings.iter().take(MOST_EVENTS) {
                tracing::warn!(code = finding.code.as_str(), "{finding}");
                let event =
                    Event { is_warning: true, reason: finding.code.as_str(), message: &finding.to_string() };
                match writer.announce(subject, event).await {
                    Ok(()) => _ = announced.insert(key(found), Instant::now()),
                    Err(error) => tracing::warn!(%error, "cannot write an Event"),
                }
            }
        }
    }
}

fn key((subject, finding): &(EventSubject, Finding)) -> Key {
    (subject.clone(), finding.message.clone())
}

/// The driver already puts the cause on each claim that waits for a class.
fn is_worth_an_event(finding: &Finding) -> bool {
    finding.severity > Severity::Info && finding.code != Code::ClaimPending
}
