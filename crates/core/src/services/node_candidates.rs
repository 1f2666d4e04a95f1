//! The Nodes that could be targets of a load balancer, by the rules that all clouds share.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use super::TargetStatus;
use crate::cloud::{AccountView, CloudId, Instance, InstanceRef};
use crate::cluster::{Node, Operator, Requirement};
use crate::{Whereabouts, World, keys, nodes};

/// The Nodes of one cloud, in order of name. Services that are planned together share it, and the full list is built
/// only when one of them needs it.
pub struct NodeCandidates<'w> {
    pub cloud: CloudId,
    pub(super) world: &'w World,
    has_every_node: bool,
    candidates: OnceLock<Vec<Candidate<'w>>>,
    elsewhere: OnceLock<Vec<&'w Node>>,
}

#[derive(Clone, Copy)]
pub struct Candidate<'w> {
    pub node: &'w Node,
    /// Why Kubernetes' own rules keep it out of every balancer.
    pub exclusion: Option<&'static str>,
    /// It may be another cloud's.
    is_in_doubt: bool,
    world: &'w World,
}

/// Whether a Node may be a target of a balancer. A cloud may have further reasons against it.
pub enum Admission {
    Welcome,
    /// The Node stays if it is a target already, but is not made one.
    Tolerated(TargetStatus),
    Barred(TargetStatus),
}

/// What is known of a Node's instance.
#[derive(Clone, Copy, Debug)]
pub enum NodeInstance<'w> {
    Listed(&'w AccountView, &'w Instance),
    /// Its provider ID is this cloud's, but no inventory shows the instance. That does not prove that it is gone.
    Unlisted,
    /// It has no provider ID yet.
    Unbound,
    Foreign,
}

impl<'w> NodeCandidates<'w> {
    /// Every Node, whatever its cloud.
    pub fn of(world: &'w World) -> Self {
        Self { has_every_node: true, ..Self::in_cloud(world, &CloudId::UNNAMED) }
    }

    pub fn in_cloud(world: &'w World, cloud: &CloudId) -> Self {
        Self {
            cloud: cloud.clone(),
            world,
            has_every_node: !world.has_several_clouds(),
            candidates: Default::default(),
            elsewhere: Default::default(),
        }
    }

    pub fn candidates(&self) -> &[Candidate<'w>] {
        self.candidates
            .get_or_init(|| self.world.cluster.nodes().filter_map(|node| self.admit(node)).collect())
    }

    /// Narrows the candidates by the rarest label that a selector demands, so each still needs its
    /// [`admission`](Candidate::admission). If no Node has that label, it returns all candidates, so that each can be
    /// reported with the reason that excludes it.
    pub fn shortlist(&self, selector: &[Requirement]) -> Cow<'_, [Candidate<'w>]> {
        let cluster = &self.world.cluster;
        let demands = selector.iter().filter(|one| one.operator == Operator::In);
        let labels = demands.map(|one| (one.key.as_str(), one.values.as_slice()));
        let rarest = labels.min_by_key(|&(key, values)| cluster.count_labelled(key, values));
        let nodes = rarest.map(|(key, values)| cluster.labelled(key, values));
        let few: Vec<_> = nodes.into_iter().flatten().filter_map(|node| self.admit(node)).collect();
        if few.is_empty() { self.candidates().into() } else { few.into() }
    }

    /// The Nodes of the other clouds.
    pub fn elsewhere(&self) -> &[&'w Node] {
        if self.has_every_node {
            return &[];
        }
        self.elsewhere
            .get_or_init(|| self.world.cluster.nodes().filter(|node| self.admit(node).is_none()).collect())
    }

    fn admit(&self, node: &'w Node) -> Option<Candidate<'w>> {
        let world = self.world;
        let place =
            if self.has_every_node { Whereabouts::Here } else { world.whereabouts(node, &self.cloud) };
        (place != Whereabouts::Elsewhere).then(|| Candidate::new(world, node, place == Whereabouts::Unknown))
    }
}

impl<'w> Candidate<'w> {
    fn new(world: &'w World, node: &'w Node, is_in_doubt: bool) -> Self {
        Self { node, exclusion: exclusion(node), is_in_doubt, world }
    }

    pub fn node_instance(&self) -> NodeInstance<'w> {
        let Self { node, world, .. } = *self;
        let listed = |account| Some(NodeInstance::Listed(account, nodes::bound_instance(account, node)?));
        let is_served = |account: &AccountView| {
            account.reference(node).is_some_and(|reference| !matches!(reference, InstanceRef::Unserved(_)))
        };
        match world.accounts.iter().find_map(listed) {
            Some(node_instance) => node_instance,
            None if node.provider_id.is_none() => NodeInstance::Unbound,
            None if world.accounts.iter().any(is_served) => NodeInstance::Unlisted,
            None => NodeInstance::Foreign,
        }
    }

    pub fn admission(&self, selector: &[Requirement]) -> Admission {
        let excluded = |why: &'static str| TargetStatus::Excluded(why.into());
        if let Some(why) = self.exclusion {
            Admission::Barred(excluded(why))
        } else if !selector.iter().all(|requirement| requirement.holds(self.node.label(&requirement.key))) {
            Admission::Barred(excluded("node-selector does not select it"))
        } else if self.is_in_doubt {
            Admission::Tolerated(excluded("it is not known to be in this cloud"))
        } else {
            Admission::Welcome
        }
    }

    /// Whether `instance` is this Node's, or could turn out to be.
    pub fn could_be(&self, instance: &Instance) -> bool {
        match self.node_instance() {
            NodeInstance::Listed(_, own) => std::ptr::eq(own, instance),
            NodeInstance::Unlisted => false,
            NodeInstance::Unbound | NodeInstance::Foreign => {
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

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn a_shortlist_goes_by_the_rarest_label_and_is_everyone_if_nobody_has_that() {
        let mut world = World::default();
        for (name, pool) in [("a", "web"), ("b", "db"), ("c", "web")] {
            let labels = [("os", "linux"), ("pool", pool)].into_iter().collect();
            world
                .cluster
                .upsert(Node { name: name.into(), labels, ..Node::default() }, Timestamp::UNIX_EPOCH);
        }
        let nodes = NodeCandidates::of(&world);
        let demand = |key: &str, value: &str| Requirement {
            key: key.into(),
            operator: Operator::In,
            values: vec![value.into()],
        };
        let listed = |pool: &str| -> String {
            let shortlist = nodes.shortlist(&[demand("os", "linux"), demand("pool", pool)]);
            shortlist.iter().map(|candidate| &*candidate.node.name).collect()
        };
        assert_eq!((&*listed("web"), nodes.candidates.get().is_none()), ("ac", true));
        assert_eq!(listed("none"), "abc");
    }
}
