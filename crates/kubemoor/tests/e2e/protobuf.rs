//! Nodes are listed as JSON, and their changes come as Protobuf. Both must give the same model.

use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kubemoor_cluster::{Cluster, ConnectOptions, Update, Watch, WatchChange};
use kubemoor_core::cluster::{Node, Readiness};
use kubemoor_testbed::fixtures::{NodeBuilder, Ready};
use kubemoor_testbed::rbac;
use serde_json::json;

use crate::harness::{PATIENCE, TestCluster};

struct Watched {
    k8s: TestCluster,
    cluster: Cluster,
    changes: Watch<Node>,
}

impl Watched {
    async fn start() -> Self {
        let k8s = TestCluster::start(rbac::openstack_ccm()).await;
        let options = ConnectOptions { kubeconfig: Some(k8s.user.kubeconfig().into()), ..Default::default() };
        let cluster = Cluster::connect(&options).await.unwrap();
        let mut this = Self { changes: cluster.watch_nodes(), k8s, cluster };
        assert!(matches!(
            [this.next().await, this.next().await],
            [WatchChange::ListBegun, WatchChange::ListDone]
        ));
        this
    }

    async fn next(&mut self) -> WatchChange<Node> {
        loop {
            match tokio::time::timeout(PATIENCE, self.changes.next()).await.unwrap().unwrap() {
                Update::Change(change) => return change,
                Update::Odd(_, odd) if odd.is_empty() => {}
                other => panic!("{other:?}"),
            }
        }
    }

    /// The only Node, once the watch has shown it just as a list does.
    async fn node(&mut self) -> Node {
        let listed = self.cluster.nodes().await.unwrap().remove(0);
        loop {
            let WatchChange::Applied(_, watched) = self.next().await else { panic!("the watch has broken") };
            if watched.resource_version == listed.resource_version {
                assert_eq!(watched, listed);
                return watched;
            }
        }
    }
}

#[tokio::test]
async fn every_field_of_a_node_reads_the_same_from_a_watch_as_from_a_list() {
    let mut watched = Watched::start().await;
    let node = NodeBuilder::new("a").ready(Ready::True).system_uuid("0a1b2c3d-1111-4222-8333-444455556666");
    watched.k8s.add(node.address("InternalIP", "192.0.2.1").pod_cidr("198.18.1.0/24")).await;
    let marks = json!({ "reverts": { "rack": { "count": 1, "last": "2026-01-01T00:00:00Z" } } });
    let taint =
        json!({ "key": "k", "value": "v", "effect": "NoExecute", "timeAdded": "2026-01-02T03:04:05Z" });
    let spec = json!({
        "metadata": {
            "labels": { "rack": "7", "empty": "" },
            "annotations": { "kubemoor.dev/managed": marks.to_string(), "note": "größer" },
            "finalizers": ["example.com/hold"],
        },
        "spec": { "providerID": "openstack:///1", "taints": [taint, { "key": "plain", "effect": "NoSchedule" }] },
    });
    let status = json!({ "status": {
        "conditions": [
            { "type": "CloudSynced", "status": "False", "reason": "Why", "message": "Because" },
            { "type": "NetworkUnavailable", "status": "False" },
        ],
        "volumesInUse": ["used"],
        "volumesAttached": [{ "name": "attached", "devicePath": "/dev/sdb" }],
    } });
    let nodes = &watched.k8s.nodes;
    let params = PatchParams { field_manager: Some("cloud-controller-manager".into()), ..Default::default() };
    nodes.patch("a", &params, &Patch::Merge(spec)).await.unwrap();
    nodes.patch_status("a", &params, &Patch::Strategic(status)).await.unwrap();
    nodes.delete("a", &Default::default()).await.unwrap();

    // Two empty models would be equal too.
    let node = watched.node().await;
    assert!(node.deleting && node.rival.is_some() && node.condition.is_some() && node.system_uuid.is_some());
    assert_eq!((node.readiness, node.is_routed, node.volumes.len()), (Readiness::Ready, Some(true), 2));
    assert_eq!(node.taints[0].time_added.as_deref(), Some("2026-01-02T03:04:05Z"));
    assert_eq!((node.writers.len(), node.pod_cidrs.len()), (1, 1), "{node:#?}");

    watched.k8s.edit("a", json!({ "metadata": { "finalizers": null } })).await;
    assert!(matches!(watched.next().await, WatchChange::Removed(name) if name == "a"));
}

#[tokio::test]
async fn an_annotation_that_is_not_utf_8_does_not_break_the_watch() {
    let mut watched = Watched::start().await;
    let field =
        |number: u8, bytes: &[u8]| [&[number << 3 | 2, bytes.len().try_into().unwrap()], bytes].concat();
    let metadata = [field(1, b"a"), field(12, &[field(1, b"note"), field(2, b"x\xffy")].concat())].concat();
    let kind = [field(1, b"v1"), field(2, b"Node")].concat();
    let body = [b"k8s\0".to_vec(), field(1, &kind), field(2, &field(1, &metadata))].concat();
    let mut request = kube::core::Request::new("/api/v1/nodes").create(&Default::default(), body).unwrap();
    request.headers_mut().insert("content-type", "application/vnd.kubernetes.protobuf".parse().unwrap());
    watched.k8s.control_plane.client().request_text(request).await.unwrap();

    assert_eq!(watched.node().await.annotations.get("note"), Some("x\u{fffd}y"));
}
