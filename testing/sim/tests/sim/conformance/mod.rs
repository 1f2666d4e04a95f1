//! Holds the simulators to the vendors' schemas and to answers recorded from real OpenStack and Proxmox.
//!
//! Those files are other people's and are not in this repository. `KUBEMOOR_SCHEMAS` names their folder.

mod hetzner;
mod openstack;
mod proxmox;
mod proxmox_recordings;

use std::path::PathBuf;

use serde_json::Value;

fn folder() -> PathBuf {
    std::env::var_os("KUBEMOOR_SCHEMAS").expect("KUBEMOOR_SCHEMAS must name the vendors' schemas").into()
}

fn read_json(path: PathBuf) -> Value {
    let bytes =
        std::fs::read(&path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
    serde_json::from_slice(&bytes).unwrap()
}

/// Every way in which `instance` breaks `schema`, which is plain JSON Schema.
fn violations(schema: &Value, instance: &Value) -> Vec<String> {
    let validator = jsonschema::validator_for(schema).unwrap();
    validator.iter_errors(instance).map(|error| format!("{}: {error}", error.instance_path())).collect()
}

/// Copies of `body` that each have one thing wrong: a member set to a value, or with none, removed.
fn spoiled(body: &Value, defects: &[(&str, Option<Value>)]) -> Vec<Value> {
    let spoil = |(pointer, value): &(&str, Option<Value>)| {
        let mut body = body.clone();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let parent = body.pointer_mut(parent).unwrap().as_object_mut().unwrap();
        match value {
            Some(value) => parent.insert(key.into(), value.clone()),
            None => parent.remove(key),
        };
        body
    };
    defects.iter().map(spoil).collect()
}
