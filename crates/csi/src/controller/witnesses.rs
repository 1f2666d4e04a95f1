//! The record by which the controller tells its cluster from a restored copy: some Nodes that were Ready here. Their
//! kubelets do not report to a copy. It is a stored format.

use std::collections::BTreeMap;

use kubemoor_core::Uuid;
use kubemoor_core::cluster::Node;
use serde::{Deserialize, Serialize};

/// How many are recorded for each scheme of provider ID, so that every cloud of a mixed cluster has some.
const FOR_EACH_CLOUD: usize = 10;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Witness {
    pub name: String,
    uid: String,
    #[serde(rename = "systemUUID", default, skip_serializing_if = "Option::is_none")]
    system_uuid: Option<String>,
    /// The CSI node ID, or else the end of the provider ID.
    #[serde(rename = "serverID", default, skip_serializing_if = "Option::is_none")]
    pub server_id: Option<String>,
}

impl Witness {
    fn of(node_id: &str, node: &Node) -> Self {
        let provided = || node.provider_id.as_deref()?.rsplit('/').next();
        Self {
            name: node.name.clone(),
            uid: node.uid.clone(),
            system_uuid: node.system_uuid.map(|uuid| uuid.to_string()),
            server_id: Some(node_id).filter(|id| *id != node.name).or_else(provided).map(str::to_owned),
        }
    }

    pub fn system_uuid(&self) -> Option<Uuid> {
        Uuid::parse(self.system_uuid.as_deref()?)
    }

    /// It goes by the machine. A copy is often restored on a machine of the same name, whose kubelet takes over the
    /// Node; and a machine may register again, as a new Node.
    pub fn is(&self, node: &Node) -> bool {
        self.system_uuid().map_or(self.uid == node.uid, |uuid| node.system_uuid == Some(uuid))
    }
}

/// Picks the Ready Nodes that are likeliest to stay: those of the control plane, and then the oldest.
pub(super) fn choose(registered: &[(String, Node)]) -> Vec<Witness> {
    let mut by_cloud = BTreeMap::<_, Vec<_>>::new();
    for (node_id, node) in registered.iter().filter(|(_, node)| node.is_ready()) {
        let scheme = node.provider_id.as_deref().and_then(|id| id.split(':').next());
        by_cloud.entry(scheme).or_default().push((node_id, node));
    }
    let likeliest = by_cloud.into_values().flat_map(|mut nodes| {
        nodes.sort_by_key(|(_, node)| (!node.is_control_plane(), node.created, &node.name));
        nodes.into_iter().take(FOR_EACH_CLOUD)
    });
    likeliest.map(|(node_id, node)| Witness::of(node_id, node)).collect()
}

/// The Node's system UUID, unless another Node has it too, as when a template gives every VM the same.
pub(super) fn own_uuid(node: &Node, nodes: &[Node]) -> Option<Uuid> {
    let is_shared =
        nodes.iter().any(|other| other.system_uuid == node.system_uuid && other.name != node.name);
    node.system_uuid.filter(|_| !is_shared)
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use kubemoor_core::cluster::Readiness;
    use kubemoor_core::keys;

    use super::*;

    fn node(scheme: &str, number: i64) -> (String, Node) {
        let name = format!("{scheme}-{number}");
        let node = Node {
            name: name.clone(),
            uid: format!("uid-{name}"),
            created: Timestamp::from_second(number).unwrap(),
            provider_id: Some(format!("{scheme}://{number}")),
            system_uuid: Uuid::parse(&format!("{number:032}")),
            readiness: Readiness::Ready,
            ..Node::default()
        };
        (name, node)
    }

    #[test]
    fn each_cloud_has_its_control_plane_and_its_oldest_ready_nodes_recorded() {
        let mut nodes: Vec<_> = (1..=20).rev().map(|number| node("hcloud", number)).collect();
        nodes[0].1.labels = [(keys::CONTROL_PLANE_ROLES[0], "")].into_iter().collect();
        nodes[19].1.readiness = Readiness::Silent;
        nodes.push(node("proxmox", 21));

        let servers: Vec<_> = choose(&nodes).into_iter().map(|one| one.server_id.unwrap()).collect();
        assert_eq!(servers, ["20", "2", "3", "4", "5", "6", "7", "8", "9", "10", "21"]);
    }

    #[test]
    fn a_witness_is_its_machine_and_not_its_name() {
        let (_, original) = node("hcloud", 1);
        let witness = Witness::of("7", &original);
        assert!(witness.is(&Node { uid: "again".into(), ..original.clone() }));
        assert!(!witness.is(&Node { system_uuid: node("hcloud", 2).1.system_uuid, ..original.clone() }));

        let without_uuid = Node { system_uuid: None, ..original };
        let witness = Witness::of("7", &without_uuid);
        assert!(witness.is(&without_uuid) && !witness.is(&Node { uid: "again".into(), ..without_uuid }));
    }

    #[test]
    fn a_uuid_that_two_nodes_share_is_neither_s_own() {
        let mut nodes = [1, 2, 3].map(|number| node("proxmox", number).1);
        nodes[2].system_uuid = nodes[1].system_uuid;
        assert_eq!(nodes.each_ref().map(|node| own_uuid(node, &nodes)), [nodes[0].system_uuid, None, None]);
    }

    #[test]
    fn the_stored_form_is_fixed() {
        let stored = r#"{"name":"hcloud-1","uid":"uid-hcloud-1","systemUUID":"00000000-0000-0000-0000-000000000001","serverID":"7"}"#;
        assert_eq!(serde_json::from_str::<Witness>(stored).unwrap(), Witness::of("7", &node("hcloud", 1).1));
    }
}
