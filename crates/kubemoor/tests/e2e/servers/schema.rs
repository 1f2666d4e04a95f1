//! What the CRD refuses, and what is imported from kOps.

use serde_json::json;

use crate::harness::{TestCluster, kubemoor};

#[tokio::test]
async fn mistakes_are_refused_at_apply() {
    let k8s = TestCluster::start(Vec::new()).await;
    k8s.install_crds().await;
    let range = |first, last| json!({"hetzner": null, "zone": "pve-1", "type": "2VCPU-4GB", "proxmox": {"vmids": {"first": first, "last": last}}});
    let (mut no_storage, mut no_size) = (range(100, 200), range(100, 200));
    (no_storage["userDataSecret"], no_size["type"]) = (json!({"name": "a", "key": "b"}), json!("large"));
    for (name, replicas, change, words) in [
        ("a", 1, json!({"max": null}), "max: Required"),
        ("a", 3, json!({}), "between their min and max"),
        ("a", 1, json!({"min": 3}), "min must not be above max"),
        ("a", 1, json!({"openstack": {}}), "exactly one of"),
        ("a", 1, json!({"maxSurge": 0}), "cannot both be 0"),
        ("a", 1, json!({"bootstrapToken": {}}), "set userDataSecret"),
        ("a.b", 1, json!({}), "with no dot"),
        ("a", 1, range(9000, 10000), "9999 is for"),
        ("a", 1, no_storage, "needs proxmox.isoStorage"),
        ("a", 1, no_size, "like 4VCPU-8GB"),
    ] {
        let mut servers = json!({"max": 2, "type": "cx23", "image": "debian-12", "hetzner": {}});
        servers.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        servers.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let spec = json!({"replicas": replicas, "servers": servers});
        let manifest = json!({"apiVersion": "kubemoor.dev/v1alpha1", "kind": "NodeGroup", "metadata": {"name": name}, "spec": spec});
        let refusal = k8s.kubectl(&["apply", "-f", "-"], &manifest.to_string()).await.err;
        assert!(refusal.contains(words), "{change}: {refusal}");
    }
    k8s.group("a", json!({"servers": {"max": 2, "type": "cx23", "image": "debian-12", "hetzner": {}}})).await;
    assert!(
        k8s.kubectl(&["scale", "nodegroup", "a", "--replicas=3"], "")
            .await
            .err
            .contains("between their min and max")
    );
    let moved = r#"{"spec":{"servers":{"hetzner":null,"openstack":{}}}}"#;
    assert!(
        k8s.kubectl(&["patch", "nodegroup", "a", "--type=merge", "-p", moved], "")
            .await
            .err
            .contains("cannot change their cloud")
    );
}

#[tokio::test]
async fn a_kops_group_of_workers_is_imported_with_its_servers() {
    let input = "
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.k8s.local}
spec: {cloudProvider: openstack, subnets: [{name: inner, zone: az-2}], rollingUpdate: {maxUnavailable: 30%}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: nodes, annotations: {openstack.kops.io/osVolumeBoot: 'true'}}
spec: {role: Node, machineType: m1.large, image: ubuntu, minSize: 7, maxSize: 9, subnets: [inner], rootVolumeSize: 50,
       associatePublicIp: true, rollingUpdate: {maxSurge: 20%}}
---
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: masters}
spec: {role: Master, machineType: m1.large, image: ubuntu}
";
    let imported = kubemoor(&["import", "kops", "--servers", "-"], input).await;
    for words in [
        "associatePublicIp of nodes is not carried over",
        "kOps deletes a server of nodes",
        "masters gets no servers",
        "Secret nodes-user-data",
    ] {
        assert!(imported.err.contains(words), "{}", imported.err);
    }
    let k8s = TestCluster::start(Vec::new()).await;
    k8s.install_crds().await;
    k8s.apply(&imported.ok()).await;
    let stored =
        k8s.kubectl(&["get", "nodegroups", "-o", "jsonpath={.items[*].spec.servers}"], "").await.ok();
    let expected = json!({
        "min": 7, "max": 9, "type": "m1.large", "image": "ubuntu", "zone": "az-2", "maxSurge": 2, "maxUnavailable": 2,
        "joinTimeoutSeconds": 900, "userDataSecret": {"name": "nodes-user-data", "key": "data"},
        "openstack": {"metadata": {"KopsInstanceGroup": "nodes"}, "rootVolume": {"sizeGiB": 50}},
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&stored).unwrap(), expected);
    let broken =
        kubemoor(&["import", "kops", "--servers", "-"], input.replace("minSize: 7", "minSize: many")).await;
    assert!(broken.out.is_empty() && broken.err.contains("this is not a count"), "{}", broken.err);
}
