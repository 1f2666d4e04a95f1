//! Kubemoor's writes, worked out from what they left in the cluster, for the floor to repeat.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Node};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kubemoor_testbed::fixtures::NodeBuilder;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::controller::{condition, provider_id, taints};

/// By the name of the Node.
pub type Script = HashMap<String, Writes>;

/// The bodies of the requests that initialise one Node, without their preconditions.
#[derive(Serialize, Deserialize)]
pub struct Writes {
    pub status: Value,
    pub spec: Value,
    pub event: Value,
}

pub fn record(registered: &[NodeBuilder], nodes: &[Node], events: &HashMap<String, Event>) -> Result<Script> {
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.name_any(), node)).collect();
    let entry = |registered: &NodeBuilder| {
        let before = registered.build()?;
        let name = before.name_any();
        let (after, event) = nodes
            .get(&name)
            .zip(events.get(&name))
            .with_context(|| format!("{name} or its Event is gone"))?;
        Ok((name, Writes::between(&before, after, event)))
    };
    registered.iter().map(entry).collect()
}

impl Writes {
    fn between(before: &Node, after: &Node, event: &Event) -> Self {
        let addresses = after.status.iter().flat_map(|status| status.addresses.iter().flatten());
        let addresses: Value =
            addresses.map(|address| json!(address)).chain([json!({"$patch": "replace"})]).collect();
        let metadata = ObjectMeta { name: event.metadata.name.clone(), ..ObjectMeta::default() };
        Self {
            status: json!({"status": {"addresses": addresses, "conditions": [condition(after)]}}),
            spec: json!({
                "metadata": {
                    "labels": added(before.labels(), after.labels()),
                    "annotations": added(before.annotations(), after.annotations()),
                },
                "spec": {"providerID": provider_id(after), "taints": taints(after)},
            }),
            event: json!(Event { metadata, ..event.clone() }),
        }
    }
}

fn added(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> Value {
    let is_new = |(key, value): &(&String, &String)| before.get(*key) != Some(value);
    after.iter().filter(is_new).map(|(key, value)| (key, value.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_second_write_holds_only_what_was_changed() {
        let before = NodeBuilder::new("a").uninitialized().build().unwrap();
        let after = NodeBuilder::new("a").provider_id("hcloud://1").label("zone", "z").build().unwrap();
        assert_eq!(
            Writes::between(&before, &after, &Event::default()).spec,
            json!({
                "metadata": {"labels": {"zone": "z"}, "annotations": {}},
                "spec": {"providerID": "hcloud://1", "taints": []},
            })
        );
    }
}
