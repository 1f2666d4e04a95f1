//! The planner's matching, for callers that only need to know which instance a Node is.

use jiff::Timestamp;

use super::matching::{InstanceLocation, locate};
use crate::World;
use crate::cloud::{AccountView, Inventory, Listing, Profile};
use crate::cluster::Node;

/// Which instance a Node is. The strings are instance IDs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeIdentity {
    /// By provider ID or UUID.
    Certain(String),
    /// Matched by name or address, and no UUID contradicts the match.
    Likely(String),
    Ambiguous(Vec<String>),
    /// Its provider ID names another region.
    Elsewhere,
    Unknown,
}

/// The instances of one account.
pub struct Identifier(World);

impl Identifier {
    pub fn new(profile: Profile, listing: Listing) -> Self {
        let inventory = Some(Inventory::new(listing, Timestamp::UNIX_EPOCH));
        let accounts = vec![AccountView { inventory, ..AccountView::new(profile) }];
        Self(World { accounts, ..World::default() })
    }

    /// If the provider ID is foreign (such as k3s') or its instance is gone, the Node is matched as if it had none.
    pub fn identify(&self, node: &Node) -> NodeIdentity {
        match locate(&self.0, node) {
            InstanceLocation::Found(hit) if hit.basis.is_weak() => {
                NodeIdentity::Likely(hit.instance.id.clone())
            }
            InstanceLocation::Found(hit) => NodeIdentity::Certain(hit.instance.id.clone()),
            InstanceLocation::Ambiguous(hits) => {
                NodeIdentity::Ambiguous(hits.iter().map(|hit| hit.instance.id.clone()).collect())
            }
            InstanceLocation::Unserved(_) => NodeIdentity::Elsewhere,
            _ if node.provider_id.is_some() => self.identify(&Node { provider_id: None, ..node.clone() }),
            _ => NodeIdentity::Unknown,
        }
    }
}
