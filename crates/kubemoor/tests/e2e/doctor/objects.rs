//! Objects as `kubectl get -o json` prints them.

use kubemoor_testbed::rbac::PolicyRule;

use super::*;
use crate::harness::{REGION, TYPE, ZONE};
use crate::proxmox::in_service;

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const LEASE: &str = "cloud-controller-manager";

pub fn list(objects: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "items": objects.into_iter().collect::<Vec<_>>(), "kind": "List"}).to_string()
}

/// Merges `patch` in, as JSON merge patch does.
pub fn with(mut object: Value, patch: Value) -> Value {
    let (Some(members), Value::Object(patch)) = (object.as_object_mut(), patch.clone()) else { return patch };
    for (key, value) in patch {
        let merged = with(members.remove(&key).unwrap_or_default(), value);
        members.extend((!merged.is_null()).then_some((key, merged)));
    }
    object
}

pub fn object(api_version: &str, kind: &str, key: &str, rest: Value) -> Value {
    let metadata = match key.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": key}),
    };
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), rest)
}

pub fn node(builder: NodeBuilder) -> Value {
    serde_json::to_value(builder.build().unwrap()).unwrap()
}

pub fn placed(node: NodeBuilder, topology: [&str; 3]) -> NodeBuilder {
    [REGION, ZONE, TYPE].into_iter().zip(topology).fold(node, |node, (key, value)| node.label(key, value))
}

/// As Proxmox's Go controller leaves it.
pub fn go_node(vmid: u32) -> NodeBuilder {
    placed(in_service(vmid), ["lab", "pve-1", "4VCPU-8GB"])
        .provided_node_ip(format!("192.0.2.{}", vmid % 250))
}

/// One that waits for a Node.
pub fn pod(key: &str, spec: Value) -> Value {
    let spec = with(json!({"containers": [{"name": "app", "image": "registry.example/app:1"}]}), spec);
    object("v1", "Pod", key, json!({"spec": spec, "status": {"phase": "Pending"}}))
}

/// The spec of a Go controller's pod.
pub fn controller_spec(provider: &str, args: &[&str]) -> Value {
    let image = format!("registry.example/{provider}-cloud-controller-manager:v1");
    let args: Vec<_> =
        [&*format!("--cloud-provider={provider}")].iter().chain(args).map(|arg| arg.to_string()).collect();
    json!({"serviceAccountName": "ccm", "containers": [{"name": "ccm", "image": image, "args": args}]})
}

pub fn workload(kind: &str, name: &str, spec: &Value) -> Value {
    let labels = json!({"app": name});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}});
    object("apps/v1", kind, &format!("kube-system/{name}"), json!({"spec": spec}))
}

/// A Deployment's pod that waits for a Node.
pub fn replica(deployment: &str, suffix: &str, spec: &Value) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{deployment}-6d4b9"), "uid": "1"});
    let metadata = json!({"labels": {"pod-template-hash": "6d4b9"}, "ownerReferences": [owner]});
    with(
        pod(&format!("kube-system/{deployment}-6d4b9-{suffix}"), spec.clone()),
        json!({"metadata": metadata}),
    )
}

pub fn running(pod: Value) -> Value {
    with(pod, json!({"spec": {"nodeName": "somewhere"}, "status": {"phase": "Running"}}))
}

pub fn installed(name: &str, spec: &Value) -> [Value; 2] {
    [workload("Deployment", name, spec), running(replica(name, "x2x7k", spec))]
}

/// Renewed at a minute of one day long past.
pub fn lease(name: &str, holder: &str, minute: u8) -> Value {
    let renewed = format!("2026-01-01T00:{minute:02}:00.000000Z");
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
    object("coordination.k8s.io/v1", "Lease", &format!("kube-system/{name}"), json!({"spec": spec}))
}

/// Gives the rules to the account `ccm`: those on Leases by a Role, and the others by a ClusterRole.
pub fn granted(rules: Vec<PolicyRule>) -> Vec<Value> {
    let (local, wide): (Vec<_>, Vec<_>) =
        rules.into_iter().partition(|rule| rule.resources == Some(vec!["leases".into()]));
    let group = "rbac.authorization.k8s.io";
    let pair = |(kind, key, rules): (&str, &str, Vec<PolicyRule>)| {
        let subjects = json!([{"kind": "ServiceAccount", "namespace": "kube-system", "name": "ccm"}]);
        let binding =
            json!({"roleRef": {"apiGroup": group, "kind": kind, "name": "ccm"}, "subjects": subjects});
        let version = format!("{group}/v1");
        [
            object(&version, kind, key, json!({"rules": rules})),
            object(&version, &format!("{kind}Binding"), key, binding),
        ]
    };
    [("Role", "kube-system/ccm", local), ("ClusterRole", "ccm", wide)].into_iter().flat_map(pair).collect()
}

/// A Warning on the object that `kind` and `key` name.
pub fn warning(kind: &str, key: &str, reason: &str, message: &str) -> Value {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    let own_key = format!(
        "{}/{name}.{}",
        if namespace.is_empty() { "default" } else { namespace },
        reason.to_lowercase()
    );
    let involved = json!({"kind": kind, "namespace": namespace, "name": name});
    object(
        "v1",
        "Event",
        &own_key,
        json!({"type": "Warning", "reason": reason, "message": message, "involvedObject": involved}),
    )
}
