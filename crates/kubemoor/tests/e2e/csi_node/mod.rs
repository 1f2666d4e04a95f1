//! The node plugin as a kubelet first meets it. What it does with disks is in `csi_guest`.

use std::collections::BTreeMap;

use anyhow::ensure;
use kubemoor_csi::proto::identity_client::IdentityClient;
use kubemoor_csi::proto::node_client::NodeClient;
use kubemoor_csi::proto::{NodeGetInfoRequest, NodeGetInfoResponse, NodeStageVolumeRequest, ProbeRequest};
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{Process, Program, Signal, eventually, rbac};
use serde_json::json;
use tonic::transport::{Channel, Endpoint};

use crate::harness::{PATIENCE, REGION, TestCluster, ZONE};

/// Started as the Go chart starts it.
async fn start(k8s: &TestCluster, node: &str) -> (Process, Channel) {
    let directory = k8s.control_plane.dir().path();
    let (program, address) =
        (directory.join("proxmox-csi-node"), format!("unix://{}/csi.sock", directory.display()));
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_kubemoor"), &program).unwrap();
    let program = Program::new(program).arg("-v=5").flag("--csi-address", &address).env("NODE_NAME", node);
    let process = program.env("KUBECONFIG", k8s.user.kubeconfig()).spawn(directory.join("node.log")).unwrap();
    let endpoint = Endpoint::from_shared(address).unwrap();
    let channel = process.wait_until("its socket", PATIENCE, async || Ok(endpoint.connect().await?)).await;
    (process, channel.unwrap())
}

async fn info(channel: Channel) -> NodeGetInfoResponse {
    NodeClient::new(channel).node_get_info(NodeGetInfoRequest {}).await.unwrap().into_inner()
}

async fn logged(process: &Process, words: &str) {
    let check = async || {
        ensure!(process.log().contains(words));
        Ok(())
    };
    eventually(words, PATIENCE, check).await;
}

#[tokio::test]
async fn it_waits_for_its_labels_alive_under_the_go_role() {
    let k8s = TestCluster::start(rbac::proxmox_csi_node()).await;
    k8s.add(NodeBuilder::new("web-1").uninitialized()).await;
    let (process, channel) = start(&k8s, "web-1/120").await;
    let asked = tokio::spawn(info(channel.clone()));
    logged(&process, "waits for the label topology.kubernetes.io/region on Node web-1").await;
    let probe = IdentityClient::new(channel.clone()).probe(ProbeRequest {}).await.unwrap();
    assert_eq!(probe.into_inner().ready, Some(true));
    assert!(!asked.is_finished());

    let labels = json!({
        "topology.proxmox.sinextra.dev/region": "r1",
        "topology.proxmox.sinextra.dev/node": "pve1",
        ZONE: "ha-group",
        "csi.proxmox.sinextra.dev/max-volume-attachments": "7",
    });
    k8s.edit("web-1", json!({"metadata": {"labels": labels}})).await;
    let info = asked.await.unwrap();
    assert_eq!((&*info.node_id, info.max_volumes_per_node), ("web-1/120", 7));
    let segments = BTreeMap::from([(REGION.into(), "r1".into()), (ZONE.into(), "ha-group".into())]);
    assert_eq!(info.accessible_topology.unwrap().segments, segments);

    NodeClient::new(channel).node_stage_volume(NodeStageVolumeRequest::default()).await.unwrap_err();
    process.signal(Signal::TERM).unwrap();
    assert!(process.wait(PATIENCE).await.unwrap().success());
    let log = process.log();
    let failures: Vec<_> = log.lines().filter(|line| line.contains("NodeStageVolume")).collect();
    assert!(
        matches!(failures[..], [line] if line.contains("lacks volume_id") && line.contains("InvalidArgument"))
    );
}

#[tokio::test]
async fn a_node_with_only_a_region_says_so_and_then_registers() {
    let rules = [rbac::proxmox_csi_node(), vec![rbac::rule("", "events", &["create"])]].concat();
    let k8s = TestCluster::start(rules).await;
    k8s.add(NodeBuilder::new("web-1").label(REGION, "r1")).await;
    let (_process, channel) = start(&k8s, "web-1").await;
    assert!(k8s.event("web-1", "WaitingForTopology").await.contains(ZONE));
    let segments = info(channel).await.accessible_topology.unwrap().segments;
    assert_eq!(segments, BTreeMap::from([(REGION.into(), "r1".into())]));
    assert_eq!(k8s.events("web-1", "WaitingForTopology").await.len(), 1);
}
