//! The hypervisors under the Nodes.

use std::collections::BTreeMap;

use kubemoor_core::cluster::Node;
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, Finding, abridged, nodes};

use crate::input::DoctorInput;
use crate::{Object, Report};

/// The Node's host, as the cloud has it, or else as its label does.
pub(crate) fn host_of<'c>(input: &'c DoctorInput, node: &'c Node) -> Option<&'c str> {
    let mut keys = input.clouds.iter().filter_map(|cloud| cloud.hosts).map(|hosts| hosts.label);
    match nodes::identify(&input.world, node).filter(|found| found.instance.unreadable.is_none()) {
        Some(found) => {
            keys.find_map(|key| Some(&*found.instance.labels.iter().find(|label| label.key == key)?.value))
        }
        None => keys.find_map(|key| node.label(key)),
    }
}

pub(super) fn check(input: &DoctorInput, report: &mut Report) {
    let members: Vec<_> =
        input.world.cluster.nodes().filter(|node| node.is_control_plane() && !node.deleting).collect();
    // Two Proxmox clusters may each have a host of the same name.
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for node in &members {
        if let Some(host) = host_of(input, node) {
            by_host.entry((host, node.label(Topology::Region.keys()[0]))).or_default().push(&node.name);
        }
    }
    for ((host, _), names) in by_host {
        if names.len() > 1 && 2 * names.len() > members.len() {
            let finding = Finding::new(
                Code::ControlPlaneOnOneHost,
                format!("host {host} runs {} of the {} control-plane Nodes", names.len(), members.len()),
                "migrate their instances so that no host has more than half, and keep them apart with an anti-affinity rule",
            );
            let effect = "if that host fails, etcd loses its quorum and nothing can fail over";
            report.add(
                Some(Object::new("Host", "", host)),
                finding.with("Nodes", abridged(names)).with("effect", effect),
                None,
            );
        }
    }
}
