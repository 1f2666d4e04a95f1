//! The planner's matching, for callers that only need to know which instance a Node is.

use jiff::Timestamp;

use super::matching::{Location, locate};
use crate::World;
use crate::cloud::{AccountView, Inventory, Listing, Profile};
use crate::cluster::Node;

/// Instances go by their IDs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Identity {
    /// By provider ID or UUID.
    Certain(String),
    /// By name or address, and no UUID speaks against it.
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

    /// A provider ID that is foreign, such as k3s', or that has outlived its instance, is passed over.
    pub fn identify(&self, node: &Node) -> Identity {
        match locate(&self.0, node) {
            Location::Found(hit) if hit.basis.is_weak() => Identity::Likely(hit.instance.id.clone()),
            Location::Found(hit) => Identity::Certain(hit.instance.id.clone()),
            Location::Ambiguous(hits) => {
                Identity::Ambiguous(hits.iter().map(|hit| hit.instance.id.clone()).collect())
            }
            Location::Unserved(_) => Identity::Elsewhere,
            _ if node.provider_id.is_some() => self.identify(&Node { provider_id: None, ..node.clone() }),
            _ => Identity::Unknown,
        }
    }
}
