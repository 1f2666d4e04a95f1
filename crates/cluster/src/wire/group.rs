use std::collections::BTreeMap;

use kubemoor_core::groups::{NodeGroup, NodeGroupSpec};
use kubemoor_core::keys;
use serde::Deserialize;
use serde_json::Value;

use super::Wire;

/// Its parts are decoded on their own, so that one odd group does not fail the list.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireGroup {
    metadata: WireGroupMeta,
    spec: Value,
    status: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireGroupMeta {
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    deletion_timestamp: Option<String>,
    annotations: BTreeMap<String, String>,
}

impl Wire for WireGroup {
    const GROUP: &str = "kubemoor.dev";
    const VERSION: &str = "v1alpha1";
    const KIND: &str = "NodeGroup";
    const PLURAL: &str = "nodegroups";
    type Model = NodeGroup;

    fn identity(&self) -> (String, &str) {
        (self.metadata.name.clone(), &self.metadata.resource_version)
    }

    fn reduce(self) -> NodeGroup {
        let WireGroupMeta { name, uid, resource_version, generation, deletion_timestamp, mut annotations } =
            self.metadata;
        let spec = NodeGroupSpec::deserialize(self.spec).map_err(|error| error.to_string());
        let spec = spec.and_then(NodeGroupSpec::checked).and_then(|spec| {
            spec.servers.as_ref().and_then(|servers| servers.problem(&name)).map_or(Ok(spec), Err)
        });
        NodeGroup {
            name,
            uid,
            resource_version,
            generation,
            deleting: deletion_timestamp.is_some(),
            stamp: annotations.remove(keys::GROUP_UID),
            spec,
            ledger: Option::deserialize(&self.status["servers"]).map_err(|error| error.to_string()),
            status: serde_json::from_value(self.status).ok(),
        }
    }
}
