//! A kubelet can say anything about itself, so an instance goes to one live Node only.

use jiff::Timestamp;

use super::matching::{self, Basis, InstanceLocation, InstanceMatch};
use crate::World;
use crate::cluster::Node;
use crate::index::Clue;

/// The live Node that has a better claim to the matched instance than `node` has.
pub(super) fn stronger_claimant<'a>(
    world: &'a World,
    node: &Node,
    found: &InstanceMatch<'_>,
) -> Option<&'a Node> {
    let instance = found.instance;
    let provider_ids = found.account.profile.conventions.provider_ids(instance);
    let clues = (provider_ids.iter().map(|id| Clue::provider_id(id)))
        .chain(instance.uuid.map(Clue::Uuid))
        .chain(Clue::seeking_name(&instance.name))
        .chain(instance.ips.iter().copied().map(Clue::Ip));

    clues
        .flat_map(|clue| world.cluster.claimants(&clue))
        .filter(|other| other.name != node.name && other.is_live())
        .filter_map(|other| {
            Some((rank(other, &claim(world, other).filter(|claim| claim.is_same_instance(found))?), other))
        })
        .filter(|(rival, _)| *rival < rank(node, found))
        .min_by_key(|&(rank, _)| rank)
        .map(|(_, other)| other)
}

fn claim<'a>(world: &'a World, node: &Node) -> Option<InstanceMatch<'a>> {
    match matching::locate_any(world, node)? {
        InstanceLocation::Found(found) if node.is_uninitialized() || !found.basis.is_weak() => Some(found),
        _ => None,
    }
}

/// Ranks a Node's claim to an instance, and lower wins. In order, it prefers a live Node, an initialised one, the
/// stronger kind of match, the same name as the instance, and the older Node.
fn rank<'a>(node: &'a Node, found: &InstanceMatch<'_>) -> (bool, bool, Basis, bool, Timestamp, &'a str) {
    let in_service = node.provider_id.is_some() && !node.is_uninitialized();
    (!node.is_live(), !in_service, found.basis, found.instance.name != node.name, node.created, &node.name)
}
