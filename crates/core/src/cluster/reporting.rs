//! Whether a Node's kubelet reports to this cluster.
//!
//! Nodes restored from an etcd snapshot seem Ready until kube-controller-manager notices that their kubelets are
//! silent. Until then, only the age of their heartbeats shows that they are stale.

use jiff::{SignedDuration, Timestamp};

use super::Node;
use crate::World;

/// A kubelet writes its heartbeat on the Node every five minutes, unless it is configured otherwise.
const HEARTBEAT_GAP: SignedDuration = SignedDuration::from_secs(330);
/// Within this time of a start, kube-controller-manager has marked every Node whose kubelet is silent.
pub const SETTLING_TIME: SignedDuration = SignedDuration::from_secs(90);

/// Whether a heartbeat is too recent to have come with a snapshot that was restored before `started`.
fn is_live_heartbeat(heartbeat: Option<Timestamp>, started: Timestamp) -> bool {
    heartbeat.is_none_or(|beat| started.duration_since(beat) <= HEARTBEAT_GAP)
}

impl Node {
    /// Whether the Node is Ready, and a process that began at `started` can believe that.
    pub fn is_reporting(&self, started: Timestamp, now: Timestamp) -> bool {
        self.is_ready()
            && (is_live_heartbeat(self.heartbeat, started) || now.duration_since(started) >= SETTLING_TIME)
    }
}

/// The same for the leader, which counts from when it began to lead. A command that only looks believes what it sees.
impl World {
    pub(crate) fn is_live_heartbeat(&self, heartbeat: Option<Timestamp>) -> bool {
        self.leading_since.is_none_or(|since| is_live_heartbeat(heartbeat, since))
    }

    pub(crate) fn is_reporting(&self, node: &Node, now: Timestamp) -> bool {
        self.leading_since.map_or(node.is_ready(), |since| node.is_reporting(since, now))
    }
}
