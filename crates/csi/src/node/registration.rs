//! The answer to `NodeGetInfo`, which has to wait until the Node has its topology labels.

use std::sync::Arc;
use std::time::Duration;

use kubemoor_cluster::{ApiError, Cluster, Event, EventSubject, Leadership, NodeRef, Writer};
use kubemoor_core::Backoff;
use kubemoor_core::cluster::Node;
use kubemoor_provider::volumes::{NodeFacts, NodeTopology, VolumeContext};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::machine::Machine;
use crate::proto::{self, NodeGetInfoResponse};

/// A kubelet waits two minutes for `NodeGetInfo`, and a failure restarts the registrar.
const PATIENCE: Duration = Duration::from_secs(100);
const POLL: Duration = Duration::from_secs(2);
const SLOW_POLL: Duration = Duration::from_secs(30);

pub(super) struct Registration {
    machine: Arc<Machine>,
    /// `None` if the Node's name is not known.
    api: Option<Writer>,
    wait: Mutex<Wait>,
}

#[derive(Default)]
struct Wait {
    partial_since: Option<Instant>,
    /// The last reason reported for waiting, kept so that each is reported only once.
    reason: Option<String>,
}

impl Wait {
    /// The segments to report, or why it is too early.
    fn segments(&mut self, topology: NodeTopology, now: Instant) -> Result<VolumeContext, String> {
        let since = self.partial_since.take().unwrap_or(now);
        match topology {
            NodeTopology::Known(segments) => Ok(segments),
            NodeTopology::Unknown(reason) => Err(reason),
            NodeTopology::Partial { segments, grace, reason } => {
                self.partial_since = Some(since);
                if now - since >= grace { Ok(segments) } else { Err(reason) }
            }
        }
    }
}

impl Registration {
    pub fn new(machine: Arc<Machine>, cluster: Option<&Cluster>) -> Self {
        let api = cluster.map(|cluster| Writer::new(cluster, Leadership::uncontested()));
        Self { machine, api, wait: Mutex::default() }
    }

    pub async fn info(&self) -> Result<NodeGetInfoResponse, Status> {
        let mut reason = "the API server gives no answer".to_owned();
        let looking = async {
            loop {
                match self.look().await {
                    Ok(info) => return info,
                    Err(latest) => reason = latest,
                }
                sleep(POLL).await;
            }
        };
        timeout(PATIENCE, looking).await.map_err(|_| Status::unavailable(reason))
    }

    /// Polls until the Node has its topology labels, and reports what is missing even if the kubelet never asks.
    pub async fn follow(&self) {
        let mut failures = 0;
        while self.look().await.is_err() {
            sleep(
                Backoff::new(POLL, SLOW_POLL)
                    .delay(failures, self.machine.locator.node_name().unwrap_or_default()),
            )
            .await;
            failures = failures.saturating_add(1);
        }
    }

    async fn look(&self) -> Result<NodeGetInfoResponse, String> {
        let mut wait = self.wait.lock().await;
        let (locator, node) = (&self.machine.locator, self.read_node().await);
        let drive = if node.is_err() { self.read_config_drive().await } else { None };
        let facts = NodeFacts { node: node.as_ref().ok(), config_drive: drive.as_deref() };
        let known = locator
            .node_id(facts)
            .and_then(|node_id| Ok((node_id, wait.segments(locator.topology(facts), Instant::now())?)))
            .map_err(|reason| match &node {
                Ok(_) => reason,
                Err(unreadable) => format!("{reason}; {unreadable}"),
            });
        match known {
            Ok((node_id, segments)) => {
                wait.reason = None;
                tracing::info!(id = node_id, ?segments, "the topology is known");
                let max_volumes_per_node =
                    self.machine.settings.max_volumes.map_or_else(|| locator.volume_limit(facts), i64::from);
                let accessible_topology = (!segments.is_empty()).then_some(proto::Topology { segments });
                Ok(NodeGetInfoResponse { node_id, max_volumes_per_node, accessible_topology })
            }
            Err(reason) => {
                if wait.reason.replace(reason.clone()).as_ref() != Some(&reason) {
                    self.say(node.as_ref().ok(), &reason).await;
                }
                Err(reason)
            }
        }
    }

    async fn say(&self, node: Option<&Node>, message: &str) {
        tracing::warn!("{message}");
        let Some((node, api)) = node.zip(self.api.as_ref()) else { return };
        let event = Event { is_warning: true, reason: "WaitingForTopology", message };
        // A failure is expected under the Go driver's chart, whose role may not create Events.
        if let Err(error) = api.announce(&EventSubject::from(&NodeRef::from(node)), event).await {
            tracing::debug!("cannot put an Event on the Node: {error}");
        }
    }

    async fn read_node(&self) -> Result<Node, String> {
        let Some((name, api)) = self.machine.locator.node_name().zip(self.api.as_ref()) else {
            return Err(
                "to let the plugin read its Node, set NODE_NAME from the field spec.nodeName, and let its \
                        service account get nodes"
                    .to_owned(),
            );
        };
        api.read_node(name).await.map_err(|error| {
            let remedy = match error {
                ApiError::NotFound(_) => "; set --node-id or NODE_NAME to the Node's name",
                ApiError::Forbidden(_) => "; let the plugin's service account get nodes",
                _ => "",
            };
            format!("cannot read the labels of Node {name}: {error}{remedy}")
        })
    }

    async fn read_config_drive(&self) -> Option<String> {
        let (drive, machine) = (self.machine.rules.config_drive?, Arc::clone(&self.machine));
        let text = tokio::task::spawn_blocking(move || machine.read_config_drive(drive)).await.ok()?;
        if let Some(status) = text.as_ref().err().filter(|status| status.code() != tonic::Code::NotFound) {
            tracing::warn!("the config drive cannot be read: {}", status.message());
        }
        text.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partial_topology_is_used_once_it_has_lasted_for_its_grace() {
        let grace = Duration::from_secs(30);
        let partial =
            || NodeTopology::Partial { segments: VolumeContext::new(), grace, reason: "no zone".into() };
        let (mut wait, start) = (Wait::default(), Instant::now());
        assert_eq!(wait.segments(partial(), start), Err("no zone".into()));
        assert!(wait.segments(partial(), start + grace / 2).is_err());
        assert!(wait.segments(partial(), start + grace).is_ok());

        assert!(wait.segments(NodeTopology::Unknown("tainted".into()), start + grace * 100).is_err());
        assert!(wait.segments(partial(), start + grace * 101).is_err(), "the grace begins again");
    }
}
