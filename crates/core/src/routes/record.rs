//! The record of which routes are this cluster's. No cloud stores an owner for a route, and a Node's annotations are
//! deleted with the Node, so a few Nodes keep the whole list in an annotation.
//!
//! This is a stored format: every later release must read it. Add fields; never change one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Route;
use crate::cluster::Node;
use crate::keys;

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct RouteRecord {
    /// The Node's system UUID when the record was written.
    #[serde(rename = "systemUUID", skip_serializing_if = "Option::is_none")]
    system_uuid: Option<String>,
    /// Each as `10.244.1.0/24 via 192.0.2.1`.
    routes: Vec<String>,
}

impl RouteRecord {
    /// A damaged record is ignored, so it never causes a route to be removed.
    pub fn on(node: &Node) -> Option<Self> {
        serde_json::from_str(node.annotation(keys::ROUTES)?).ok()
    }

    /// The annotation that lists `routes` on `node`; `None` when there is nothing to list.
    pub fn annotation(node: &Node, routes: &BTreeSet<Route>) -> Option<String> {
        let system_uuid = node.system_uuid.map(|uuid| uuid.to_string());
        let record = Self { system_uuid, routes: routes.iter().map(Route::to_string).collect() };
        serde_json::to_string(&record).ok().filter(|_| !routes.is_empty())
    }

    /// Whether another machine now reports under the Node's name, as when etcd is restored on a new server.
    pub fn is_of_another_machine(&self, node: &Node) -> bool {
        self.system_uuid.is_some() && self.system_uuid != node.system_uuid.map(|uuid| uuid.to_string())
    }

    pub fn routes(&self) -> impl Iterator<Item = Route> {
        self.routes.iter().filter_map(|text| {
            let (destination, next_hop) = text.split_once(" via ")?;
            Some(Route { destination: destination.parse().ok()?, next_hop: next_hop.parse().ok()? })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Uuid;

    #[test]
    fn the_stored_format_reads_and_writes_unchanged() {
        let uuid = "5f0c1e2a-0000-4000-8000-000000000001";
        let routes = r#"["10.244.1.0/24 via 192.0.2.1","2001:db8:1::/64 via 2001:db8::1"]"#;
        let stored = format!(r#"{{"systemUUID":"{uuid}","routes":{routes}}}"#);
        let annotations = [(keys::ROUTES.to_owned(), stored.clone())].into();
        let node = Node { system_uuid: Uuid::parse(uuid), annotations, ..Node::default() };
        let routes = RouteRecord::on(&node).unwrap().routes().collect();
        assert_eq!(RouteRecord::annotation(&node, &routes), Some(stored));
    }
}
