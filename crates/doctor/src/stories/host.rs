//! What a reboot of one hypervisor would touch, and how to prepare for it.

use kubemoor_core::cluster::Node;
use kubemoor_core::{abridged, nodes, shell_word};

use crate::Object;
use crate::checks::drivers::volumes_by_node;
use crate::input::DoctorInput;
use crate::report::Story;
use crate::snapshot::Pod;

/// `guests` are the Nodes on the host.
pub(super) fn tell(input: &DoctorInput, host: &str, guests: &[&Node]) -> Story {
    let mut story = Story::of(Object::new("Host", "", host));
    story.parts.extend(guests.iter().map(|node| Object::from(*node)));
    let here = guests.iter().filter(|node| node.is_control_plane()).count();
    let in_all = input.world.cluster.nodes().filter(|node| node.is_control_plane()).count();
    story.fact("Nodes", format!("{} of {}", guests.len(), input.world.cluster.nodes().count()));
    if in_all > 0 {
        story.fact("control plane", format!("{here} of {in_all}"));
    }

    let followed = input.followed();
    let mut by_node = volumes_by_node(input, &followed);
    let (mut node_rows, mut pod_rows, mut volume_rows) = (Vec::new(), Vec::new(), Vec::new());
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for node in guests {
        let (seat, found) = (input.seat_of(node), nodes::identify(&input.world, node));
        let mut is_pinned = false;
        for volume in by_node.remove(&*node.name).unwrap_or_default() {
            let pins = volume.pins(node, seat);
            is_pinned |= pins;
            let migration = if pins { "blocks it" } else { "-" };
            volume_rows.push([
                volume.object().key(),
                volume.disk_name().to_owned(),
                node.name.clone(),
                migration.to_owned(),
            ]);
        }
        pod_rows.extend(
            pods_on(input, node)
                .map(|pod| [Object::from(pod).key(), node.name.clone(), abridged(&pod.claims)]),
        );
        let instance = found.as_ref().map_or("?".to_owned(), |found| found.title.clone());
        let rules = input.cloud_of(node).and_then(|cloud| cloud.hosts);
        let migration =
            found.zip(rules).map(|(found, rules)| (rules.migration)(&shell_word(&found.instance.id)));
        let way = match migration.filter(|_| !is_pinned) {
            Some(command) => {
                before.push(command);
                "migrate it"
            }
            None => {
                let name = shell_word(&node.name);
                before.push(format!("kubectl drain {name} --ignore-daemonsets --delete-emptydir-data"));
                after.push(format!("kubectl uncordon {name}"));
                if is_pinned { "drain it; pods with local volumes wait" } else { "drain it" }
            }
        };
        node_rows.push([node.name.clone(), instance, way.to_owned()]);
    }
    story.table(&["NODE", "INSTANCE", "BEFORE A REBOOT"], node_rows);
    story.table(&["POD", "NODE", "CLAIMS"], pod_rows);
    story.table(&["CLAIM", "DISK", "NODE", "MIGRATION"], volume_rows);
    story.commands = [&*before, &*after].concat();
    let steps = before.into_iter().chain(["(reboot the host)".to_owned()]).chain(after);
    story.table(
        &["STEP", "COMMAND"],
        (1..).zip(steps).map(|(step, command): (u32, _)| [step.to_string(), command]),
    );
    story
}

/// A drain leaves the pods of DaemonSets alone.
fn pods_on<'c>(input: &'c DoctorInput, node: &'c Node) -> impl Iterator<Item = &'c Pod> {
    input.snapshot.pods.iter().filter(|pod| {
        pod.node.as_ref() == Some(&node.name)
            && !matches!(&*pod.phase, "Succeeded" | "Failed")
            && pod.owner.as_ref().is_none_or(|owner| owner.kind != "DaemonSet")
    })
}
