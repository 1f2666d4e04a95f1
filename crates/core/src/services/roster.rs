//! The Nodes as every load balancer sees them.

use std::fmt;

use super::Standing;
use crate::cloud::{AccountView, Instance, Reference};
use crate::cluster::Node;
use crate::{Whereabouts, World, keys, nodes};

/// The Nodes of one cloud, in order of name. It is made once for all the Services that are planned together.
#[derive(Debug, Default)]
pub struct Roster<'w> {
    pub cloud: String,
    pub candidates: Vec<Candidate<'w>>,
    /// The Nodes of the other clouds.
    pub elsewhere: Vec<&'w Node>,
}

#[derive(Clone, Copy)]
pub struct Candidate<'w> {
    pub node: &'w Node,
    /// Why Kubernetes' own rules keep it out of every balancer.
    pub exclusion: Option<&'static str>,
    /// It may be another cloud's, so it stays if it is a target, and is not made one.
    pub is_in_doubt: bool,
    world: &'w World,
}

/// What stands behind a Node.
#[derive(Clone, Copy, Debug)]
pub enum Backing<'w> {
    Listed(&'w AccountView, &'w Instance),
    /// Its provider ID is this cloud's, but no inventory shows the instance. That proves nothing.
    Unlisted,
    /// It has no provider ID yet.
    Unbound,
    Foreign,
}

impl<'w> Roster<'w> {
    /// Every Node, whatever its cloud.
    pub fn of(world: &'w World) -> Self {
        let candidates = world.cluster.nodes().map(|node| Candidate::new(world, node, false)).collect();
        Self { candidates, ..Self::default() }
    }

    pub fn in_cloud(world: &'w World, cloud: &str) -> Self {
        let mut roster = Self { cloud: cloud.to_owned(), ..Self::default() };
        for node in world.cluster.nodes() {
            match world.whereabouts(node, cloud) {
                Whereabouts::Elsewhere => roster.elsewhere.push(node),
                known => roster.candidates.push(Candidate::new(world, node, known == Whereabouts::Unknown)),
            }
        }
        roster
    }
}

impl<'w> Candidate<'w> {
    fn new(world: &'w World, node: &'w Node, is_in_doubt: bool) -> Self {
        Self { node, exclusion: exclusion(node), is_in_doubt, world }
    }

    /// Looked up on demand: in a large cluster, a Service mostly selects few of the Nodes.
    pub fn backing(&self) -> Backing<'w> {
        let Self { node, world, .. } = *self;
        let listed = |account| Some(Backing::Listed(account, nodes::bound_instance(account, node)?));
        let is_served = |account: &AccountView| {
            account.reference(node).is_some_and(|reference| !matches!(reference, Reference::Unserved(_)))
        };
        match world.accounts.iter().find_map(listed) {
            Some(backing) => backing,
            None if node.provider_id.is_none() => Backing::Unbound,
            None if world.accounts.iter().any(is_served) => Backing::Unlisted,
            None => Backing::Foreign,
        }
    }

    /// Why it is not made a target, if its cloud is in doubt.
    pub fn doubt(&self) -> Option<Standing> {
        self.is_in_doubt.then(|| Standing::Excluded("it is not known to be in this cloud".into()))
    }

    /// Whether `instance` is this Node's, or could turn out to be.
    pub fn could_be(&self, instance: &Instance) -> bool {
        match self.backing() {
            Backing::Listed(_, own) => std::ptr::eq(own, instance),
            Backing::Unlisted => false,
            Backing::Unbound | Backing::Foreign => {
                let short = |name: &str| name.split('.').next().unwrap_or_default().to_lowercase();
                instance.uuid.is_some_and(|uuid| self.node.system_uuid == Some(uuid))
                    || short(&instance.name) == short(&self.node.name)
                    || self.node.claimed_ips().iter().any(|ip| instance.ips.contains(ip))
            }
        }
    }
}

impl fmt::Debug for Candidate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Candidate").field(&self.node.name).finish()
    }
}

fn exclusion(node: &Node) -> Option<&'static str> {
    // Go's spellings of false; any other value excludes, the empty one too.
    let excludes = |value| !matches!(value, "0" | "f" | "F" | "false" | "False" | "FALSE");
    if node.deleting {
        Some("it is being deleted")
    } else if node.has_taint(keys::AUTOSCALER_TAINT) {
        Some("the autoscaler is about to delete it")
    } else if node.label(keys::EXCLUDE_FROM_BALANCERS).is_some_and(excludes) {
        Some("it has the label node.kubernetes.io/exclude-from-external-load-balancers")
    } else {
        None
    }
}
