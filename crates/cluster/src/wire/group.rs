use kubemoor_core::groups::{NodeGroup, NodeGroupSpec};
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
        let WireGroupMeta { name, uid, generation, .. } = self.metadata;
        let spec = NodeGroupSpec::deserialize(self.spec).map_err(|error| error.to_string());
        let status = serde_json::from_value(self.status).ok();
        NodeGroup { name, uid, generation, spec: spec.and_then(NodeGroupSpec::checked), status }
    }
}
