//! Where the real scheduler puts the chart's pods, on Nodes as each distribution registers them.

use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams};
use kubemoor_testbed::fixtures::{NodeBuilder, PodBuilder, Ready};

use super::*;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MASTER: &str = "node-role.kubernetes.io/master";
const ETCD: &str = "node-role.kubernetes.io/etcd";
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Before the cloud controller and the CNI have run.
fn new_node(name: &str) -> NodeBuilder {
    NodeBuilder::new(name).uninitialized().ready(Ready::False)
}

fn kubeadm(name: &str) -> NodeBuilder {
    new_node(name).label(CONTROL_PLANE, "").taint(CONTROL_PLANE, "", "NoSchedule")
}

/// With default values the controller starts on `first`, the only Node, where no other pod can.
async fn bootstraps_on(first: NodeBuilder) {
    let k8s = TestCluster::with_workloads().await;
    k8s.add(first).await;
    assert!(k8s.node("first").await.has_taint(NOT_READY));
    let notes = k8s.helm("install", &values(json!({"csi": {"enabled": true}}))).await;
    assert!(
        notes.contains("there is one replica") && notes.trim_end().ends_with("kubemoor doctor"),
        "{notes}"
    );
    k8s.placed("controller", &["first"]).await;
    k8s.placed("csi-node", &["first"]).await;

    let pod = k8s.pods_of("controller").await.remove(0).spec.unwrap();
    assert_eq!((pod.host_network, pod.dns_policy.as_deref()), (Some(true), Some("Default")));
    let create = async || PodBuilder::new("web").create(&k8s.control_plane.client()).await;
    eventually("the default service account", PATIENCE, create).await;
    k8s.unschedulable("web", "untolerated taint").await;

    // The CSI controller needs the CNI, and then fits with the distribution's own taints left.
    k8s.placed("csi-controller", &["Pending"]).await;
    k8s.set_ready("first", Ready::True).await;
    let passing =
        k8s.node("first").await.taints.into_iter().filter(|key| key != NOT_READY && key.starts_with("node."));
    for key in passing {
        let untaint = async || {
            let ran = k8s.kubectl(&["taint", "node", "first", &format!("{key}-")], "").await;
            ensure!(ran.code == 0, "{ran:?}");
            Ok(())
        };
        eventually("a write with no conflict", PATIENCE, untaint).await;
    }
    k8s.placed("csi-controller", &["first"]).await;
}

#[tokio::test]
async fn kubeadm_bootstraps() {
    bootstraps_on(kubeadm("first")).await;
}

#[tokio::test]
async fn kops_with_cilium_bootstraps() {
    let node = kubeadm("first").label("kops.k8s.io/kops-controller-pki", "");
    bootstraps_on(node.taint("node.cilium.io/agent-not-ready", "", "NoSchedule")).await;
}

#[tokio::test]
async fn talos_under_cluster_api_bootstraps() {
    let node = kubeadm("first").label("node.kubernetes.io/exclude-from-external-load-balancers", "");
    bootstraps_on(node.taint("node.cluster.x-k8s.io/uninitialized", "", "NoSchedule")).await;
}

#[tokio::test]
async fn k3s_with_a_tainted_server_bootstraps() {
    let node = new_node("first").label(CONTROL_PLANE, "true").label(MASTER, "true");
    bootstraps_on(node.taint("CriticalAddonsOnly", "true", "NoExecute")).await;
}

#[tokio::test]
async fn rke2_under_rancher_bootstraps() {
    let node = new_node("first").label(CONTROL_PLANE, "true").label(ETCD, "true");
    bootstraps_on(node.taint(CONTROL_PLANE, "true", "NoSchedule").taint(ETCD, "true", "NoExecute")).await;
}

#[tokio::test]
async fn k0s_with_a_controller_that_is_a_node_bootstraps() {
    bootstraps_on(new_node("first").label(CONTROL_PLANE, "true").taint(MASTER, "", "NoSchedule")).await;
}

#[tokio::test]
async fn k0s_with_only_workers_bootstraps() {
    bootstraps_on(new_node("first")).await;
}

impl TestCluster {
    /// Does a kubelet's part in a rolling update until that has ended. Returns the fewest ready pods seen.
    async fn roll_out(&self, available: i32) -> usize {
        let pods = Api::<Pod>::namespaced(self.control_plane.client(), NAMESPACE);
        let ready = Patch::Strategic(
            json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
        );
        let mut fewest = usize::MAX;
        let step = async || {
            let mut running = 0;
            for pod in self.pods_of("controller").await.iter().filter(|pod| node_of(pod).is_some()) {
                if pod.metadata.deletion_timestamp.is_some() {
                    pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await?;
                } else if pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running") {
                    running += 1;
                } else {
                    pods.patch_status(&pod.name_any(), &PatchParams::default(), &ready).await?;
                }
            }
            fewest = fewest.min(running);
            self.is_rolled_out(available).await
        };
        eventually("the update to end", PATIENCE, step).await;
        fewest
    }

    async fn has_disruption_budget(&self) -> bool {
        self.kubectl(&["get", "pdb", "--all-namespaces", "--output=name"], "").await.ok().contains("kubemoor")
    }
}

#[tokio::test]
async fn one_node_has_one_replica_that_rolls_and_a_second_comes_with_room_on_the_control_plane() {
    let k8s = TestCluster::with_workloads().await;
    let tagged = |tag| values(json!({"image": {"repository": REPOSITORY, "tag": tag}}));
    k8s.add(kubeadm("first")).await;
    k8s.add(new_node("reserved").taint("dedicated", "db", "NoSchedule")).await;
    k8s.add(new_node("windows").label("kubernetes.io/os", "windows")).await;
    for (verb, tag) in [("install", "1"), ("upgrade", "2")] {
        k8s.helm(verb, &tagged(tag)).await;
        k8s.roll_out(1).await;
        k8s.placed("controller", &["first"]).await;
    }
    assert!(!k8s.has_disruption_budget().await);

    // The label's value makes no difference.
    k8s.add(kubeadm("second").label(CONTROL_PLANE, "true")).await;
    for name in ["worker-1", "worker-2", "worker-3"] {
        k8s.add(NodeBuilder::new(name)).await;
    }
    k8s.helm("upgrade", &tagged("2")).await;
    k8s.roll_out(2).await;
    k8s.placed("controller", &["first", "second"]).await;
    assert!(k8s.has_disruption_budget().await);

    k8s.helm("upgrade", &tagged("3")).await;
    assert!(k8s.roll_out(2).await >= 1, "both replicas were down at once");
}

#[tokio::test]
async fn the_plain_manifests_let_a_single_node_be_drained_and_never_take_both_replicas() {
    let k8s = TestCluster::with_workloads().await;
    k8s.add(kubeadm("first")).await;
    let manifests = std::fs::read_to_string(in_checkout("deploy/proxmox-csi.yaml")).unwrap();
    k8s.apply(&manifests).await;
    k8s.roll_out(1).await;
    k8s.placed("controller", &["Pending", "first"]).await;
    assert!(!k8s.has_disruption_budget().await);

    k8s.add(kubeadm("second")).await;
    k8s.roll_out(2).await;
    k8s.apply(&manifests.replace(REPOSITORY, "registry.example/new")).await;
    assert!(k8s.roll_out(2).await >= 1, "both replicas were down at once");
    for pod in k8s.pods_of("controller").await {
        assert_eq!(pod.spec.unwrap().containers[0].image, Some(format!("registry.example/new:{VERSION}")));
    }
}

#[tokio::test]
async fn the_replicas_take_different_hosts_and_the_csi_controller_leaves_a_dead_node_within_the_minute() {
    let k8s = TestCluster::with_workloads().await;
    // The first relies on an index that the second makes.
    let _evictions =
        k8s.control_plane.run_controllers(&["taint-eviction-controller", "nodelifecycle"]).unwrap();
    for (name, host) in [("a-1", "a"), ("a-2", "a"), ("a-3", "a"), ("b-1", "b")] {
        k8s.add(NodeBuilder::new(name).label(crate::harness::ZONE, host)).await;
        k8s.until(name, "no taint", |node| node.taints.is_empty()).await;
    }
    k8s.helm("install", &values(json!({"csi": {"enabled": true}}))).await;
    let homes = async |component, count, unwanted: &str| {
        let placed = async || {
            let pods = k8s.pods_of(component).await;
            let nodes: Vec<_> =
                pods.iter().filter_map(node_of).filter(|node| *node != unwanted).map(str::to_owned).collect();
            ensure!(nodes.len() == count, "they are on {nodes:?}");
            Ok(nodes)
        };
        eventually(&format!("the pods of {component}"), PATIENCE, placed).await
    };
    assert!(homes("controller", 2, "").await.contains(&"b-1".to_owned()));

    // Nothing proves this Node off, so only the pod's own toleration moves it.
    let dead = homes("csi-controller", 1, "").await.remove(0);
    k8s.set_ready(&dead, Ready::Unknown).await;
    homes("csi-controller", 1, &dead).await;
}
