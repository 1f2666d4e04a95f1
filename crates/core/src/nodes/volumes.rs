//! Which volumes a change of topology would cut off.

use super::draft::Draft;
use super::matching::{self, InstanceLocation};
use crate::World;
use crate::cluster::{Node, Volume};
use crate::keys::Topology;

/// Describes each volume that this Node can use now, could not with `wanted` as its `topology`, and
/// that is either attached here or usable nowhere else.
pub(super) fn stranded<'a>(
    draft: &Draft<'_>,
    volumes: impl Iterator<Item = &'a Volume>,
    topology: Topology,
    wanted: &str,
) -> Vec<String> {
    let (world, node) = (draft.world, draft.node);
    let changed = |key: &str| if topology.keys().contains(&key) { Some(wanted) } else { draft.label(key) };
    volumes
        .filter(|volume| {
            volume.admits(&node.name, |key| draft.label(key)) && !volume.admits(&node.name, changed)
        })
        .filter_map(|volume| {
            let is_attached = volume.unique_name.as_ref().is_some_and(|name| node.volumes.contains(name));
            let is_other = |other: &&Node| other.name != node.name && !other.deleting;
            let why = if is_attached {
                "attached here"
            } else if world.cluster.nodes().filter(is_other).any(|other| keeps_serving(world, other, volume))
            {
                return None;
            } else {
                "no other Node can use it"
            };
            Some(format!("volume {} of claim {} ({why})", volume.name, volume.claim))
        })
        .collect()
}

/// Whether `node` can use the volume, and still can once its labels follow its instance. Without the second check, two
/// Nodes that move together would each count on the other to serve the volume.
fn keeps_serving(world: &World, node: &Node, volume: &Volume) -> bool {
    if !volume.admits(&node.name, |key| node.label(key)) {
        return false;
    }
    match matching::locate_any(world, node) {
        Some(InstanceLocation::Found(found)) => volume.admits(&node.name, |key| {
            let topology = Topology::ALL.into_iter().find(|topology| topology.keys().contains(&key));
            topology.and_then(|topology| found.instance.topology(topology)).or_else(|| node.label(key))
        }),
        Some(InstanceLocation::Absent { .. }) => false,
        _ => true,
    }
}
