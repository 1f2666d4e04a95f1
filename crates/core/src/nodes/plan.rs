//! What the Node planner returns.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::cloud::{AccountId, CloudChange, PowerSwitch, ReadRequest};
use crate::cluster::{ConditionChange, Node, Pairs, Taint};
use crate::groups::Membership;
use crate::{Address, Finding};

/// Everything that is to be done and said about one Node. It leaves the executor nothing to decide.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodePlan {
    /// Written first, so that a Node has its addresses before it takes pods.
    pub status: StatusChange,
    pub spec: SpecChange,
    pub delete: bool,
    /// The power switch whose intent `spec` stores. A later plan sends it, as `switch`.
    pub intent: Option<CloudChange>,
    pub switch: Option<PowerSwitch>,
    /// Events to emit once the changes are made.
    pub notices: Vec<Notice>,
    /// A message that is only logged, because one edit to a NodeGroup must not cause an Event for each member.
    pub remark: Option<String>,
    /// The most severe first.
    pub findings: Vec<Finding>,
    pub membership: Membership,

    /// The plan is waiting for a cloud to answer. Until then, the Node's earlier Findings stay as they are.
    pub waiting: bool,
    /// The accounts to list at once.
    pub refresh: Vec<AccountId>,
    pub reads: Vec<ReadRequest>,
    pub leftovers: Option<LeftoversRequest>,
    /// Whether the plan is trying to prove that the instance is off or gone. If not, earlier direct reads are forgotten.
    pub seeks_proof: bool,
    /// Whether a change to another Node or to a volume could change this plan.
    pub depends_on_others: bool,
    /// When to plan again even if nothing else changes.
    pub wake_at: Option<Timestamp>,
}

/// A read of pods and VolumeAttachments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftoversRequest {
    /// Only find out whether the role allows it.
    Permission,
    OfThisNode,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusChange {
    /// The whole new list.
    pub addresses: Option<Vec<Address>>,
    pub condition: Option<ConditionChange>,
    /// Written as the condition `NetworkUnavailable`.
    pub is_routed: Option<bool>,
}

/// One write to a Node's metadata and spec. A value of `None` removes its key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SpecChange {
    pub provider_id: Option<String>,
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    /// The whole new list.
    pub taints: Option<Vec<Taint>>,
}

/// A `Normal` Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub reason: &'static str,
    pub message: String,
}

impl StatusChange {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl SpecChange {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl NodePlan {
    pub fn has_changes(&self) -> bool {
        self.delete || !self.status.is_empty() || !self.spec.is_empty()
    }

    /// The Node as this plan leaves it.
    pub fn applied_to(&self, node: &Node) -> Option<Node> {
        let mut node = node.clone();
        if let Some(addresses) = &self.status.addresses {
            node.addresses.clone_from(addresses);
        }
        match &self.status.condition {
            Some(ConditionChange::Set(condition)) => node.condition = Some(condition.clone()),
            Some(ConditionChange::Remove) => node.condition = None,
            None => {}
        }
        node.is_routed = self.status.is_routed.or(node.is_routed);
        node.provider_id = node.provider_id.or_else(|| self.spec.provider_id.clone());
        merge(&mut node.labels, &self.spec.labels);
        merge(&mut node.annotations, &self.spec.annotations);
        if let Some(taints) = &self.spec.taints {
            node.taints.clone_from(taints);
        }
        (!self.delete).then_some(node)
    }

    pub(super) fn wake_by(&mut self, at: Timestamp) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }
}

fn merge(map: &mut Pairs, edits: &BTreeMap<String, Option<String>>) {
    for (key, value) in edits {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}
