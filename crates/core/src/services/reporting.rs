//! Whether a Node's kubelet reports to this cluster.
//!
//! Nodes restored from an etcd snapshot seem Ready until kube-controller-manager notices that their kubelets are
//! silent. Until then, only the age of their heartbeats shows that they are stale.

use jiff::{SignedDuration, Timestamp};

use crate::World;
use crate::cluster::Node;

/// A kubelet writes its heartbeat on the Node every five minutes, unless it is configured otherwise.
const HEARTBEAT_GAP: SignedDuration = SignedDuration::from_secs(330);
/// Within this time of a start, kube-controller-manager has marked every Node whose kubelet is silent.
const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(90);

impl World {
    /// Whether a heartbeat is too recent to have come with a snapshot.
    pub(super) fn is_live_heartbeat(&self, heartbeat: Option<Timestamp>) -> bool {
        self.leading_since
            .zip(heartbeat)
            .is_none_or(|(since, beat)| since.duration_since(beat) <= HEARTBEAT_GAP)
    }

    /// Whether the Node is Ready, and that can be believed.
    pub(super) fn is_reporting(&self, node: &Node, now: Timestamp) -> bool {
        let has_settled =
            || self.leading_since.is_none_or(|since| now.duration_since(since) >= SETTLING_TIME);
        node.is_ready() && (self.is_live_heartbeat(node.heartbeat) || has_settled())
    }
}
