//! Whether each CSI driver takes each Node for the machine that it is.

use std::collections::HashMap;

use kubemoor_core::cluster::Node;
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, Finding, abridged, nodes};

use crate::Report;
use crate::input::DoctorInput;

const OWN_METADATA: &str = "the Go driver's node plugin asks the metadata service who it is: route 169.254.169.254 through this machine's own \
                            interface, not through a gateway; then restart the plugin, and detach its volumes from the other machine";

/// Returns, by Node name, the index of the report entry that says why that Node gets no disks.
pub(super) fn check<'c>(input: &'c DoctorInput, report: &mut Report) -> HashMap<&'c str, usize> {
    let mut obstacles = HashMap::new();
    for driver in input.drivers_in_use() {
        let mut by_id = HashMap::<&str, Vec<&Node>>::new();
        let registered = input.snapshot.csi_nodes.iter().filter_map(|one| {
            Some((input.world.cluster.node(&one.name)?, &*one.registration(driver)?.node_id))
        });
        for (node, id) in registered.clone().filter(|(node, _)| node.is_ready()) {
            by_id.entry(id).or_default().push(node);
        }
        for (node, id) in registered {
            let finding = if input.finds_nodes_by_name(driver) {
                in_unknown_region(input, driver, node)
            } else {
                as_another(input, driver, node, id, by_id.get(id).map_or(&[], Vec::as_slice))
            };
            obstacles
                .extend(finding.map(|finding| (&*node.name, report.add(Some(node.into()), finding, None))));
        }
    }
    obstacles
}

/// The drivers for Hetzner and OpenStack register a Node under its instance's ID, which ends its provider ID.
fn as_another(
    input: &DoctorInput,
    driver: &str,
    node: &Node,
    id: &str,
    sharers: &[&Node],
) -> Option<Finding> {
    let is_its_cloud = input.cloud_of(node).is_some_and(|cloud| cloud.csi_driver == driver);
    let own = node
        .provider_id
        .as_deref()
        .filter(|_| is_its_cloud)
        .and_then(|provider_id| provider_id.rsplit('/').next());
    let finding = Finding::new(
        Code::DriverMistakesNode,
        format!("{driver} takes Node {} for instance {id}", node.name),
        OWN_METADATA,
    );
    match own {
        Some(own) => (own != id).then(|| finding.with("its provider ID", format!("names instance {own}"))),
        None => (sharers.len() > 1)
            .then(|| finding.with("Nodes with that ID", abridged(sharers.iter().map(|one| &one.name)))),
    }
}

/// The driver finds a Node's cluster by its region label.
fn in_unknown_region(input: &DoctorInput, driver: &str, node: &Node) -> Option<Finding> {
    let key = Topology::Region.keys()[0];
    let actual = nodes::identify(&input.world, node)?.instance.topology(Topology::Region)?;
    let labelled = node.label(key).filter(|labelled| *labelled != actual)?;
    let message = format!(
        "{driver} looks for Node {} in region {labelled:?}, and the config calls its cluster {actual:?}",
        node.name
    );
    let fix = format!(
        "call the cluster {labelled:?} in the driver's config; or set {key} to {actual:?}, and restart the node plugin"
    );
    Some(Finding::new(Code::DriverMistakesNode, message, fix))
}
