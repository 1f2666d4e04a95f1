use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;

use jiff::Timestamp;

use super::label_index::LabelIndex;
use super::{Node, Services, Volumes};
use crate::Code;
use crate::index::Clue;

/// How many Nodes are remembered that were deleted while they were Ready.
const MOST_DEPARTED: usize = 256;

/// The cluster's Nodes, Services and volumes, with the indexes that keep one Node's plan cheap.
#[derive(Debug, Default)]
pub struct ClusterView {
    nodes: BTreeMap<String, Box<NodeEntry>>,
    /// Pairs of a clue's hash and the name of a Node that has the clue.
    claims: BTreeSet<(u64, String)>,
    labels: LabelIndex,
    network_revision: u64,
    departed: VecDeque<Departed>,
    pub volumes: Volumes,
    pub services: Services,
}

#[derive(Debug)]
struct NodeEntry {
    node: Node,
    known_since: Timestamp,
}

/// A Node that was deleted while it was Ready.
#[derive(Debug)]
pub(crate) struct Departed {
    pub provider_id: Option<String>,
    pub ips: Vec<IpAddr>,
    pub heartbeat: Option<Timestamp>,
}

impl ClusterView {
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.get(name).map(|entry| &entry.node)
    }

    /// In order of name.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(|entry| &entry.node)
    }

    /// Whether any Node's `CloudSynced` condition holds a Finding with this code.
    pub fn any_node_reports(&self, code: Code) -> bool {
        self.nodes()
            .filter_map(|node| node.condition.as_ref())
            .any(|condition| condition.codes().contains(&code))
    }

    /// How many Nodes have the label, with one of these values.
    pub(crate) fn count_labelled(&self, key: &str, values: &[String]) -> usize {
        self.labels.look(key, values, self.nodes(), |names| names.into_iter().map(BTreeSet::len).sum())
    }

    /// The Nodes that have the label with one of these values, in order of name.
    pub(crate) fn labelled(&self, key: &str, values: &[String]) -> Vec<&Node> {
        self.labels.look(key, values, self.nodes(), |names| {
            let names: BTreeSet<_> = names.into_iter().flatten().collect();
            names.into_iter().filter_map(|name| self.node(name)).collect()
        })
    }

    /// Whether any Node has a label with this key.
    pub(crate) fn has_label(&self, key: &str) -> bool {
        self.labels.has(key, self.nodes())
    }

    /// When the Node was first seen with its present identity, by our clock and not the cluster's.
    pub fn known_since(&self, node: &Node) -> Timestamp {
        self.nodes.get(&node.name).map_or(Timestamp::UNIX_EPOCH, |entry| entry.known_since)
    }

    /// Changes whenever a Node changes in a way that a load balancer or a route could depend on.
    pub fn network_revision(&self) -> u64 {
        self.network_revision
    }

    /// Stores a Node, and tells whether anything that a plan depends on has changed.
    pub fn upsert(&mut self, mut node: Node, now: Timestamp) -> bool {
        let (mut known_since, mut revision) = (now, self.network_revision + 1);
        if let Some(entry) = self.nodes.get_mut(&node.name) {
            entry.node.resource_version.clone_from(&node.resource_version);
            entry.node.heartbeat = node.heartbeat;
            let old = &entry.node;
            if *old == node {
                return false;
            }
            if (&old.uid, &old.provider_id, old.system_uuid)
                == (&node.uid, &node.provider_id, node.system_uuid)
            {
                known_since = entry.known_since;
            }
            if old.is_networked_like(&node) {
                revision = self.network_revision;
            }
            self.take_out(&node.name);
        }
        self.network_revision = revision;
        for clue in clues(&node) {
            self.claims.insert((clue.digest(), node.name.clone()));
        }
        self.labels.insert(&node);
        node.addresses.shrink_to_fit();
        node.taints.shrink_to_fit();
        self.nodes.insert(node.name.clone(), Box::new(NodeEntry { node, known_since }));
        true
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(node) = self.take_out(name).filter(Node::is_ready) {
            self.departed.truncate(MOST_DEPARTED - 1);
            self.departed.push_front(Departed {
                ips: node.claimed_ips(),
                heartbeat: node.heartbeat,
                provider_id: node.provider_id,
            });
        }
    }

    fn take_out(&mut self, name: &str) -> Option<Node> {
        let node = self.nodes.remove(name)?.node;
        self.network_revision += 1;
        self.labels.remove(&node);
        for clue in clues(&node) {
            self.claims.remove(&(clue.digest(), node.name.clone()));
        }
        Some(node)
    }

    /// The Nodes that this process has lately seen deleted while they were Ready.
    pub(crate) fn departed(&self) -> impl Iterator<Item = &Departed> {
        self.departed.iter()
    }

    /// The Nodes that could be matched to an instance through `clue`.
    pub(crate) fn claimants(&self, clue: &Clue) -> impl Iterator<Item = &Node> + use<'_> {
        let (digest, clue) = (clue.digest(), clue.clone());
        let alike =
            self.claims.range((digest, String::new())..).take_while(move |(other, _)| *other == digest);
        alike.filter_map(|(_, name)| self.node(name)).filter(move |node| clues(node).contains(&clue))
    }
}

fn clues(node: &Node) -> Vec<Clue> {
    let uuid = node.system_uuid.map(Clue::Uuid).into_iter();
    match &node.provider_id {
        Some(_) if node.has_distribution_id() => uuid.collect(),
        Some(id) => vec![Clue::provider_id(id)],
        None => {
            let ips = node.claimed_ips().into_iter().map(Clue::Ip);
            uuid.chain(Clue::filing_name(&node.name)).chain(ips).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_found_by_label_through_every_change_and_however_many_keys_are_asked_for() {
        let mut view = ClusterView::default();
        let put = |view: &mut ClusterView, name: &str, key, value| {
            let node =
                Node { name: name.into(), labels: [(key, value)].into_iter().collect(), ..Node::default() };
            view.upsert(node, Timestamp::UNIX_EPOCH);
        };
        let values = ["y", "x", "y"].map(String::from);
        let found = |view: &ClusterView, key: &str| -> String {
            view.labelled(key, &values).into_iter().map(|node| &*node.name).collect()
        };
        for (name, value) in [("a", "x"), ("b", "y"), ("c", "z")] {
            put(&mut view, name, "pool", value);
        }
        assert_eq!(found(&view, "pool"), "ab");
        put(&mut view, "a", "other", "x");
        put(&mut view, "c", "pool", "x");
        put(&mut view, "d", "pool", "y");
        view.remove("b");
        assert_eq!((&*found(&view, "pool"), view.count_labelled("pool", &values[..2])), ("cd", 2));
        assert!((0..100).all(|key| found(&view, &key.to_string()).is_empty()));
        assert_eq!([found(&view, "pool"), found(&view, "other")], ["cd", "a"]);
    }

    #[test]
    fn a_heartbeat_changes_nothing_but_is_remembered_for_the_next_write() {
        let mut view = ClusterView::default();
        let node =
            |version: &str| Node { name: "a".into(), resource_version: version.into(), ..Node::default() };
        assert!(view.upsert(node("1"), Timestamp::UNIX_EPOCH));
        assert!(!view.upsert(node("2"), Timestamp::UNIX_EPOCH));
        assert_eq!(view.node("a").unwrap().resource_version, "2");
    }
}
