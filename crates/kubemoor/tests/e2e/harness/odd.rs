//! Objects that the API server accepts, with values at the ends of Kubernetes' own types.

use kube::Client;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::{Value, json};

/// Later than the last time that `jiff` can hold.
pub const LAST_TIME: &str = "9999-12-31T23:59:59Z";
pub const LAST_MICRO_TIME: &str = "9999-12-31T23:59:59.000000Z";

/// Makes an odd Service, Lease, pod, Deployment, Role, claim, PersistentVolume and StorageClass, all called `name`
/// and in `default`. None of them asks anything of a cloud. [`plant_node`] adds a Node.
pub async fn plant(client: &Client, name: &str) {
    let pod = json!({
        "nodeSelector": {"example.com/nowhere": ""},
        "tolerations": [{"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": i64::MIN}],
        "containers": [{"name": "a", "image": "a"}],
    });
    let labels = json!({"odd": name});
    let objects = [
        (
            "/api/v1/namespaces/default/services",
            json!({"spec": {"type": "ExternalName", "externalName": "db.example", "ports": [
                {"name": "a", "port": 80, "nodePort": 70_000}, {"name": "b", "port": 81, "nodePort": i32::MIN},
            ]}}),
        ),
        (
            "/apis/coordination.k8s.io/v1/namespaces/default/leases",
            json!({"spec": {
                "renewTime": LAST_MICRO_TIME, "acquireTime": "0000-01-01T00:00:00.000000Z",
                "leaseDurationSeconds": i32::MAX, "leaseTransitions": i32::MAX,
            }}),
        ),
        ("/api/v1/namespaces/default/pods", json!({"spec": pod})),
        (
            "/apis/apps/v1/namespaces/default/deployments",
            json!({"spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": {
                "metadata": {"labels": labels, "creationTimestamp": LAST_TIME}, "spec": pod,
            }}}),
        ),
        ("/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles", json!({"rules": null})),
        (
            "/api/v1/namespaces/default/persistentvolumeclaims",
            json!({"spec": {
                "storageClassName": "", "accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "9e99"}},
            }}),
        ),
        (
            "/api/v1/persistentvolumes",
            json!({"spec": {
                "capacity": {"storage": "1n"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/nowhere"},
                "claimRef": {},
                "nodeAffinity": {"required": {"nodeSelectorTerms": [{}]}},
            }}),
        ),
        (
            "/apis/storage.k8s.io/v1/storageclasses",
            json!({"provisioner": "example.com/odd", "parameters": {"\0": ""}}),
        ),
    ];
    for (collection, object) in objects {
        create(client, collection, name, object).await;
    }
}

/// Makes a Node of no cloud, whose times are at the ends of their range.
pub async fn plant_node(client: &Client, name: &str) {
    let node = json!({
        "spec": {
            "providerID": format!("elsewhere://{name}"),
            "taints": [{"key": "example.com/odd", "effect": "NoExecute", "timeAdded": LAST_TIME}],
        },
        "status": {"conditions": [{
            "type": "Ready", "status": "", "lastHeartbeatTime": "0000-01-01T00:00:00Z", "lastTransitionTime": LAST_TIME,
        }]},
    });
    create(client, "/api/v1/nodes", name, node).await;
}

/// The answer stays text, as k8s-openapi's types cannot hold it.
pub async fn create(client: &Client, collection: &str, name: &str, mut object: Value) {
    object["metadata"] = json!({"name": name});
    let request = Request::new(collection).create(&PostParams::default(), object.to_string().into_bytes());
    client.request_text(request.unwrap()).await.unwrap_or_else(|error| panic!("{collection}: {error}"));
}
