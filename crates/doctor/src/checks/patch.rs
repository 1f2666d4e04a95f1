//! Builds the patch that lets a workload's pods be scheduled on the Nodes that come closest to fitting.

use crate::snapshot::{Misfit, Owner, PodPlacement};
use kubemoor_core::Fix;
use kubemoor_core::{label, shell_word};
use serde_json::{Map, Value, json};

const SPEC: &str = "/spec/template/spec";
const GENERAL: &str = "change its nodeSelector, affinity or tolerations, or the Nodes' labels and taints";

pub(super) fn remedy(
    namespace: &str,
    owner: Option<&Owner>,
    placement: &PodPlacement,
    misfits: &[Misfit<'_>],
) -> Fix {
    let Some((selector, tolerations)) = edits(misfits) else { return GENERAL.into() };
    let is_patchable = |owner: &&Owner| {
        matches!(&*owner.kind, "Deployment" | "DaemonSet" | "StatefulSet")
            && [namespace, &owner.name].into_iter().all(label::is_dns_subdomain)
    };
    let remedy = match owner.filter(is_patchable) {
        Some(Owner { kind, name }) => {
            let patch = Value::from(operations(placement, selector, tolerations)).to_string();
            let [namespace, name, patch] = [namespace, name, &patch].map(shell_word);
            Fix::command(
                "run: ",
                format!("kubectl -n {namespace} patch {} {name} --type=json -p {patch}", kind.to_lowercase()),
            )
        }
        None => {
            let mut spec = json!({"nodeSelector": selector, "tolerations": tolerations});
            if let Some(parts) = spec.as_object_mut() {
                parts.retain(|_, part| *part != json!({}) && *part != json!([]));
            }
            format!("make the pod anew, with this merged into its spec: {spec}").into()
        }
    };
    // If printing would cut or alter the command, give the general advice instead.
    if kubemoor_core::printable(&remedy) == *remedy { remedy } else { GENERAL.into() }
}

/// The selector's new values (`null` removes one), and the tolerations to add. `None` if such edits would not help.
fn edits(misfits: &[Misfit<'_>]) -> Option<(Map<String, Value>, Vec<Value>)> {
    let (mut selector, mut tolerations) = (Map::new(), Vec::new());
    for misfit in misfits {
        match *misfit {
            // Distributions set role labels differently, so these may be changed. Any other label was chosen on
            // purpose.
            Misfit::Selector { key, actual, .. }
                if key.starts_with("node-role.kubernetes.io/")
                    && label::is_valid_key(key)
                    && actual.is_none_or(label::is_valid_value) =>
            {
                selector.insert(key.to_owned(), actual.into());
            }
            Misfit::Taint(taint)
                if !tells_of_a_fault(&taint.key)
                    && label::is_valid_key(&taint.key)
                    && label::is_valid_value(&taint.effect) =>
            {
                tolerations.push(json!({"key": taint.key, "operator": "Exists", "effect": taint.effect}));
            }
            _ => return None,
        }
    }
    Some((selector, tolerations))
}

/// Whether a taint marks a faulty Node, and so should not be tolerated. `not-ready` is the exception, as a new Node
/// has it until its cloud controller has run.
fn tells_of_a_fault(key: &str) -> bool {
    key == kubemoor_core::keys::SHUTDOWN_TAINT
        || (key.starts_with("node.kubernetes.io/") && key != "node.kubernetes.io/not-ready")
}

/// A JSON patch, as any other kind would replace the tolerations that are there.
fn operations(placement: &PodPlacement, selector: Map<String, Value>, tolerations: Vec<Value>) -> Vec<Value> {
    let add = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
    let on_selector = selector.into_iter().map(|(key, value)| {
        let path = format!("{SPEC}/nodeSelector/{}", key.replace('/', "~1"));
        if value.is_null() { json!({"op": "remove", "path": path}) } else { add(path, value) }
    });
    let has_list = placement.tolerations.iter().any(|toleration| !toleration.is_default());
    let on_tolerations = if has_list || tolerations.is_empty() {
        tolerations.into_iter().map(|one| add(format!("{SPEC}/tolerations/-"), one)).collect()
    } else {
        vec![add(format!("{SPEC}/tolerations"), tolerations.into())]
    };
    on_selector.chain(on_tolerations).collect()
}
