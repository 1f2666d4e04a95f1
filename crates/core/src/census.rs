//! How many of the Nodes' instances the accounts list. One missing instance is a machine that is gone, but
//! many are more likely a fault of the cloud or of the credentials.

use std::collections::BTreeMap;

use crate::cloud::AccountId;
use crate::cloud::AccountView;
use crate::cluster::{MassLoss, Node};
use crate::nodes::{self, InstancePresence};
use crate::{World, keys};

/// Up to this many missing instances never count as a mass loss, however small the cluster is.
const FEW: usize = 3;

/// The Nodes that have a provider ID, counted at the latest listing so that no Node's plan has to count.
#[derive(Debug, Default)]
pub struct Census {
    cluster: CensusTally,
    by_account: BTreeMap<AccountId, CensusTally>,
}

#[derive(Clone, Copy, Debug, Default)]
struct CensusTally {
    listed: usize,
    /// Nodes that are initialised and Ready but whose instances are not listed. Those instances must exist somewhere.
    missing_but_ready: usize,
    missing_and_unready: usize,
}

impl CensusTally {
    fn count(&mut self, node: &Node, is_listed: bool) {
        match is_listed {
            true => self.listed += 1,
            false if !node.is_ready() => self.missing_and_unready += 1,
            // A Node that is still registering may simply have been given a wrong provider ID.
            false => self.missing_but_ready += usize::from(!node.is_uninitialized()),
        }
    }

    fn mass_loss(self, gone: usize) -> Option<MassLoss> {
        let of = self.listed + self.missing_but_ready + self.missing_and_unready;
        (gone > FEW && 3 * gone > of).then_some(MassLoss { gone, of })
    }
}

impl Census {
    pub(crate) fn of(world: &World) -> Self {
        let tallies =
            world.accounts.iter().map(|account| (account.profile.id.clone(), CensusTally::default()));
        let mut census = Self { cluster: CensusTally::default(), by_account: tallies.collect() };
        for node in world.cluster.nodes() {
            let (is_listed, mut homes) = match nodes::presence(world, node) {
                InstancePresence::Listed(account) => (true, vec![account]),
                InstancePresence::Missing(candidates) => (false, candidates),
                InstancePresence::NotApplicable => continue,
            };
            let mark = node.annotation(keys::ACCOUNT);
            let is_marked = |account: &&AccountView| mark.is_some() && account.mark.as_deref() == mark;
            if homes.iter().any(is_marked) {
                homes.retain(is_marked);
            }
            // An account that has never been listed may have the instance.
            if homes.iter().any(|account| account.inventory.is_none()) {
                continue;
            }
            census.cluster.count(node, is_listed);
            for account in homes {
                if let Some(tally) = census.by_account.get_mut(&account.profile.id) {
                    tally.count(node, is_listed);
                }
            }
        }
        census
    }

    fn tally(&self, account: &AccountView) -> CensusTally {
        self.by_account.get(&account.profile.id).copied().unwrap_or_default()
    }

    /// Whether the credentials seem to be another project's: they list no Node's instance, though some of
    /// those Nodes are Ready.
    pub fn is_another_project(&self, account: &AccountView) -> bool {
        let tally = self.tally(account);
        tally.listed == 0 && tally.missing_but_ready > 0
    }

    /// The Nodes whose instances are not listed, if they are many for this account or for the cluster.
    pub(crate) fn many_missing(&self, account: &AccountView) -> Option<MassLoss> {
        let many = |tally: CensusTally| tally.mass_loss(tally.missing_but_ready + tally.missing_and_unready);
        many(self.tally(account)).or_else(|| many(self.cluster))
    }

    /// Like `many_missing`, but counts only the Nodes that are also not Ready.
    pub(crate) fn many_down(&self, account: &AccountView) -> Option<MassLoss> {
        let many = |tally: CensusTally| tally.mass_loss(tally.missing_and_unready);
        many(self.tally(account)).or_else(|| many(self.cluster))
    }
}
