//! Several clouds in one cluster: which of them a Node is in.
//!
//! A cloud is the accounts that share a name in the config file. With no such file there is one cloud,
//! which has no name.

use crate::cloud::{AccountView, CloudId, InstanceRef};
use crate::cluster::Node;
use crate::{World, keys, nodes};

/// The clouds that a Service can go to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BalancerClouds {
    /// In the order of the config file.
    pub all: Vec<CloudId>,
    pub default: Option<CloudId>,
}

/// Whether a Node is in a given cloud.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    Here,
    Elsewhere,
    /// It is not known. The Node gets no new route or target in this cloud, and keeps those that it has.
    Unknown,
}

impl World {
    pub fn accounts_in<'w>(&'w self, cloud: &CloudId) -> impl Iterator<Item = &'w AccountView> + Clone {
        self.accounts.iter().filter(move |account| account.profile.cloud == *cloud)
    }

    pub fn has_several_clouds(&self) -> bool {
        self.accounts.windows(2).any(|pair| pair[0].profile.cloud != pair[1].profile.cloud)
    }

    /// Whether every account of one cloud has answered, with an inventory or with an error.
    pub fn has_asked(&self, cloud: &CloudId) -> bool {
        self.accounts_in(cloud).all(AccountView::has_answered)
    }

    /// With only one cloud, every Node counts as being in it.
    pub fn whereabouts(&self, node: &Node, cloud: &CloudId) -> Whereabouts {
        if !self.has_several_clouds() {
            return Whereabouts::Here;
        }
        let homes = self.possible_homes(node);
        match homes.iter().filter(|account| account.profile.cloud == *cloud).count() {
            0 if !homes.is_empty() => Whereabouts::Elsewhere,
            here if here > 0 && here == homes.len() => Whereabouts::Here,
            // The account mark is enough to count a Node as here, but not to rule it out: that takes another cloud's
            // listing.
            _ if homes.iter().any(|account| account.profile.cloud == *cloud && is_marked(node, account)) => {
                Whereabouts::Here
            }
            _ => Whereabouts::Unknown,
        }
    }

    /// The account that lists the Node's instance, or else every account that its provider ID could belong to.
    fn possible_homes(&self, node: &Node) -> Vec<&AccountView> {
        if let Some(found) = nodes::identify(self, node) {
            return vec![found.account];
        }
        let could_hold = |account: &&AccountView| {
            account.reference(node).is_some_and(|reference| !matches!(reference, InstanceRef::Unserved(_)))
        };
        self.accounts.iter().filter(could_hold).collect()
    }
}

fn is_marked(node: &Node, account: &AccountView) -> bool {
    account.mark.is_some() && node.annotation(keys::ACCOUNT) == account.mark.as_deref()
}
