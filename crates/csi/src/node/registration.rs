//! What the kubelet is told about this Node, once its labels allow it.

use std::collections::BTreeMap;
use std::time::Duration;

use kubemoor_cluster::{ApiError, Cluster, Event, Leadership, NodeRef, Subject, Writer};
use kubemoor_core::cluster::Node;
use kubemoor_core::keys::Topology;
use kubemoor_core::shell_word;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::NodeId;
use crate::proto::{self, NodeGetInfoResponse};

const REGION: &str = Topology::Region.keys()[0];
const ZONE: &str = Topology::Zone.keys()[0];
const OWN_REGION: &str = "topology.proxmox.sinextra.dev/region";
const OWN_ZONE: &str = "topology.proxmox.sinextra.dev/node";
const LIMIT: &str = "csi.proxmox.sinextra.dev/max-volume-attachments";

/// How long a Node has a region and no zone before that is taken to be meant.
const ZONE_GRACE: Duration = Duration::from_secs(30);
/// A kubelet waits two minutes for `NodeGetInfo`, and a failure restarts the registrar.
const PATIENCE: Duration = Duration::from_secs(100);
const POLL: Duration = Duration::from_secs(2);
const SLOW_POLL: Duration = Duration::from_secs(30);

pub(super) struct Registration {
    id: NodeId,
    api: Writer,
    wait: Mutex<Wait>,
}

#[derive(Default)]
struct Wait {
    zoneless_since: Option<Instant>,
    /// What was last said, so that it is said once.
    reason: Option<String>,
}

impl Registration {
    pub fn new(id: NodeId, cluster: &Cluster) -> Self {
        Self { id, api: Writer::new(cluster, Leadership::uncontested()), wait: Mutex::default() }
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

    /// Says what is missing whether or not a kubelet asks, and ends once nothing is.
    pub async fn follow(&self) {
        let mut pause = POLL;
        while self.look().await.is_err() {
            sleep(pause).await;
            pause = SLOW_POLL.min(pause * 2);
        }
    }

    async fn look(&self) -> Result<NodeGetInfoResponse, String> {
        let mut wait = self.wait.lock().await;
        let node = self.api.read_node(&self.id.name).await;
        let segments = node.as_ref().map_err(|error| self.unreadable(error)).and_then(|node| {
            let is_zoneless = region(node).is_some() && zone(node).is_none();
            wait.zoneless_since = is_zoneless.then(|| wait.zoneless_since.unwrap_or_else(Instant::now));
            let segments =
                segments(node, wait.zoneless_since.map(|since| since.elapsed()).unwrap_or_default());
            Ok((segments?, volume_limit(node)))
        });
        match segments {
            Ok((segments, max_volumes_per_node)) => {
                wait.reason = None;
                let zone = segments.get(ZONE).map_or("none, so only shared storage", String::as_str);
                tracing::info!(id = %self.id, region = segments.get(REGION), zone, "the topology is known");
                let accessible_topology = Some(proto::Topology { segments });
                Ok(NodeGetInfoResponse {
                    node_id: self.id.to_string(),
                    max_volumes_per_node,
                    accessible_topology,
                })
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
        let Some(node) = node else { return };
        let event = Event { is_warning: true, reason: "WaitingForTopology", message };
        // The Go chart's role allows no Event.
        if let Err(error) = self.api.announce(&Subject::from(&NodeRef::from(node)), event).await {
            tracing::debug!("cannot put an Event on the Node: {error}");
        }
    }

    fn unreadable(&self, error: &ApiError) -> String {
        let remedy = match error {
            ApiError::NotFound(_) => "; set --node-id or NODE_NAME to the Node's name",
            ApiError::Forbidden(_) => "; let the plugin's service account get nodes",
            _ => "",
        };
        format!("cannot read the labels of Node {}: {error}{remedy}", self.id.name)
    }
}

/// The standard key wins, as a kubelet refuses a plugin that contradicts it.
fn label<'a>(node: &'a Node, standard: &str, own: &str) -> Option<&'a str> {
    node.label(standard).or(node.label(own)).filter(|value| !value.is_empty())
}

fn region(node: &Node) -> Option<&str> {
    label(node, REGION, OWN_REGION)
}

fn zone(node: &Node) -> Option<&str> {
    label(node, ZONE, OWN_ZONE)
}

/// The topology, or why it is too early to tell. A kubelet asks only once, so a guess would stay.
fn segments(node: &Node, zoneless_for: Duration) -> Result<BTreeMap<String, String>, String> {
    let name = shell_word(&node.name);
    let waiting =
        |key, remedy: &str| format!("the CSI plugin waits for the label {key} on Node {name}; {remedy}");
    let by_hand = format!(
        "run a cloud controller manager, or: kubectl label --overwrite node {name} {REGION}=<cluster> {ZONE}=<host>"
    );
    let uninitialized =
        format!("no cloud controller manager has initialised it yet: kubemoor explain node/{name}");
    match (region(node), zone(node)) {
        (None, _) => Err(waiting(REGION, if node.is_uninitialized() { &uninitialized } else { &by_hand })),
        (_, None) if node.is_uninitialized() => Err(waiting(ZONE, &uninitialized)),
        (_, None) if zoneless_for < ZONE_GRACE => {
            Err(waiting(ZONE, &format!("after {ZONE_GRACE:?} it goes on without, for shared storage only")))
        }
        (region, zone) => {
            let known = [(REGION, region), (ZONE, zone)].into_iter();
            Ok(known.filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect())
        }
    }
}

fn volume_limit(node: &Node) -> i64 {
    node.label(LIMIT)
        .and_then(|limit| limit.parse().ok())
        .filter(|limit| (0..=30).contains(limit))
        .unwrap_or(24)
}

#[cfg(test)]
mod tests {
    use kubemoor_core::cluster::Taint;
    use kubemoor_core::keys::UNINITIALIZED_TAINT;

    use super::*;

    fn node(labels: &[(&str, &str)]) -> Node {
        let labels = labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Node { labels, ..Node::default() }
    }

    #[test]
    fn a_standard_label_is_never_contradicted() {
        let labelled = node(&[(OWN_REGION, "r1"), (ZONE, "group"), (OWN_ZONE, "pve1")]);
        assert_eq!(
            segments(&labelled, Duration::ZERO).map(Into::into),
            Ok(node(&[(REGION, "r1"), (ZONE, "group")]).labels)
        );
        assert!(segments(&node(&[(REGION, ""), (OWN_REGION, "r1")]), ZONE_GRACE).is_err());
    }

    #[test]
    fn a_zone_is_done_without_only_when_nobody_is_about_to_set_it() {
        let mut node = node(&[(REGION, "r1")]);
        assert!(segments(&node, ZONE_GRACE / 2).is_err());
        assert_eq!(segments(&node, ZONE_GRACE).map(Into::into).as_ref(), Ok(&node.labels));
        node.taints.push(Taint::no_schedule(UNINITIALIZED_TAINT));
        assert!(segments(&node, ZONE_GRACE * 100).is_err());
    }

    #[test]
    fn a_limit_out_of_range_is_the_default() {
        let limits = ["0", "30", "31", "-1", "many"].map(|limit| volume_limit(&node(&[(LIMIT, limit)])));
        assert_eq!(limits, [0, 30, 24, 24, 24]);
    }
}
