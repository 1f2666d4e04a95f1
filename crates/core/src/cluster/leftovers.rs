//! What a Node that is out of service still holds. Pods are too many to watch, so they are listed for such Nodes only.

use std::collections::BTreeMap;

use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leftovers {
    /// The pods that are Terminating, as `namespace/name`.
    pub pods: Vec<String>,
    pub attachments: Vec<LeftAttachment>,
}

impl Leftovers {
    /// Whether the evicted pods and their attachments are gone. A pod that tolerates the taint keeps its own.
    pub fn are_cleared(&self) -> bool {
        self.pods.is_empty() && self.attachments.iter().all(|attachment| attachment.is_used)
    }
}

/// A VolumeAttachment on the Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftAttachment {
    /// The name of the PersistentVolume.
    pub volume: String,
    /// Whether a pod that is not Terminating uses the volume on this Node.
    pub is_used: bool,
    pub detach_error: Option<String>,
}

#[derive(Clone, Debug)]
pub enum LeftoversAnswer {
    /// By Node name. It is empty if only the permissions were tried.
    Listed(BTreeMap<String, Leftovers>),
    Forbidden,
    Failed,
}

/// The latest reads.
#[derive(Debug, Default)]
pub struct LeftoverReads {
    /// Whether the role may list pods and VolumeAttachments. `None` until the API server has said.
    pub is_allowed: Option<bool>,
    /// When the latest read began, if it brought nothing.
    pub failed_at: Option<Timestamp>,
    by_node: BTreeMap<String, (Timestamp, Leftovers)>,
}

impl LeftoverReads {
    pub fn record(&mut self, answer: LeftoversAnswer, began: Timestamp) {
        match answer {
            LeftoversAnswer::Listed(nodes) => {
                (self.is_allowed, self.failed_at) = (Some(true), None);
                self.by_node.extend(nodes.into_iter().map(|(name, leftovers)| (name, (began, leftovers))));
            }
            LeftoversAnswer::Forbidden => (self.is_allowed, self.failed_at) = (Some(false), Some(began)),
            LeftoversAnswer::Failed => self.failed_at = Some(began),
        }
    }

    /// The latest read of this Node, with the time at which it began.
    pub fn of(&self, node: &str) -> Option<&(Timestamp, Leftovers)> {
        self.by_node.get(node)
    }

    pub fn forget_node(&mut self, node: &str) {
        self.by_node.remove(node);
    }
}
