use kube::api::{Patch, PatchParams};
use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{Hetzner, Server};
use kubemoor_testbed::fixtures::NodeBuilder;

use super::*;
use crate::hetzner::launch;

pub const CLUSTER: &str = include_str!("kops.yaml");
const NODE_ROLE: &str = "node-role.kubernetes.io/node";

fn games(name: &str, cluster: &str) -> Server {
    let server = Server::new(name).ipv4("203.0.113.10").label("kops.k8s.io/cluster", cluster);
    server.label("kops.k8s.io/instance-group", "games").label("kops.k8s.io/instance-role", "Node")
}

/// Each server's Node joins.
async fn start(servers: impl IntoIterator<Item = Server>) -> (TestCluster, HetznerSim) {
    let (k8s, sim) = (k8s(rbac::hcloud_ccm()).await, HetznerSim::start(Hetzner::seeded(0)).await.unwrap());
    for (id, server) in (1..).zip(servers) {
        k8s.add(NodeBuilder::new(&server.name).uninitialized()).await;
        sim.edit(|cloud| cloud.project().servers.insert(id, server));
    }
    (k8s, sim)
}

#[tokio::test]
async fn an_imported_group_reaches_its_own_cluster_s_servers_by_kops_precedence() {
    let (k8s, sim) = start([games("ours", "prod.k8s.local"), games("theirs", "test.k8s.local")]).await;
    let _kubemoor = launch(&k8s, &sim).start();
    assert_eq!(k8s.synced("ours").await.label(NODE_ROLE), Some(""));
    let theirs = k8s.synced("theirs").await;

    k8s.import(CLUSTER).await;
    let node = k8s.labelled("ours", "kops.k8s.io/instancegroup", "games").await;
    assert_eq!(
        ["a", "b", "c", NODE_ROLE].map(|key| node.label(key).unwrap()),
        ["cluster", "kubelet", "group", ""]
    );
    assert_eq!(node.whole_taints, ["app=games:NoSchedule"]);
    k8s.group_status("games", json!({"members": ["ours"]})).await;
    assert_eq!(k8s.node("theirs").await, theirs);
}

#[tokio::test]
async fn a_label_that_the_group_has_dropped_does_not_come_back_from_the_server() {
    let frozen = games("a", "prod.k8s.local")
        .label("node-label.kops.k8s.io.kops.k8s.io/dropped", "1")
        .label("node-label.kops.k8s.io.c", "frozen");
    let (k8s, sim) = start([frozen]).await;
    // As kops-controller left it.
    k8s.edit("a", json!({"metadata": {"labels": {"c": "frozen"}}})).await;
    let first = launch(&k8s, &sim).start();
    k8s.labelled("a", "kops.k8s.io/dropped", "1").await;

    k8s.import(CLUSTER).await;
    assert_eq!(k8s.labelled("a", "c", "group").await.label("kops.k8s.io/dropped"), None);
    k8s.import(&CLUSTER.replace("    c: group\n", "").replace("      c: kubelet\n", "")).await;
    let labels = k8s.unlabelled("a", "c").await.labels;

    first.process.kill();
    k8s.control_plane.set_rules(&k8s.user, rbac::hcloud_ccm()).await.unwrap();
    let restarted = launch(&k8s, &sim).arg("--leader-elect=false").start();
    k8s.finding("a", "NodeGroupsUnreadable", &[]).await;
    restarted.periods(3).await;
    assert_eq!(k8s.node("a").await.labels, labels);
}

#[tokio::test]
async fn a_key_that_kops_controller_keeps_rewriting_is_yielded_and_the_others_are_not() {
    let (k8s, sim) = start([games("a", "prod.k8s.local").label("node-label.kops.k8s.io.c", "frozen")]).await;
    k8s.import(CLUSTER).await;
    let kubemoor = launch(&k8s, &sim).start();
    let as_kops = PatchParams { field_manager: Some("kops-controller".into()), ..PatchParams::default() };
    for _ in 0..4 {
        k8s.labelled("a", "c", "group").await;
        let patch = Patch::Strategic(json!({"metadata": {"labels": {"c": "frozen"}}}));
        k8s.nodes.patch("a", &as_kops, &patch).await.unwrap();
    }
    k8s.finding("a", "FieldContested", &["\"kops-controller\"", "label c", "rolling update"]).await;

    k8s.import(&CLUSTER.replace("b: kubelet", "b: edited")).await;
    k8s.labelled("a", "b", "edited").await;
    kubemoor.periods(3).await;
    assert_eq!(k8s.node("a").await.label("c"), Some("frozen"));
}

#[tokio::test]
async fn values_that_yaml_could_misread_arrive_as_written_and_the_server_s_labels_can_be_turned_off() {
    let (k8s, sim) = start([games("a", "prod.k8s.local")]).await;
    let _kubemoor = launch(&k8s, &sim).arg("--kops-labels=false").start();
    assert_eq!(k8s.synced("a").await.label(NODE_ROLE), None);

    let values =
        ["true", "yes", "on", "y", "N", "007", "1e3", "0x1f", "0o7", "1_000", "1.10", "2026-01-01", "null"];
    let lines: String = values.iter().map(|value| format!("    \"{value}\": \"{value}\"\n")).collect();
    k8s.import(&CLUSTER.replace("    c: group\n", &lines)).await;
    let node = k8s.labelled("a", "true", "true").await;
    assert_eq!(values.map(|key| node.label(key).unwrap_or("missing")), values);
}
