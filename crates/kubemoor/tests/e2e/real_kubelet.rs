use anyhow::ensure;
use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{Hetzner, NETWORK_ID, NETWORK_NAME, Server};
use kubemoor_testbed::fixtures::PodBuilder;
use kubemoor_testbed::{Kubelet, eventually, rbac};

use crate::harness::{PATIENCE, TestCluster};

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_real_kubelet_s_node_is_initialised_and_then_runs_a_waiting_pod() {
    let (k8s, sim) = (
        TestCluster::with_scheduler(rbac::hcloud_ccm()).await,
        HetznerSim::start(Hetzner::default()).await.unwrap(),
    );
    let server = Server::new("worker").ipv4("203.0.113.20").private_ip(NETWORK_ID, "198.18.0.20");
    sim.edit(|hetzner| hetzner.project().servers.insert(20, server));
    let _kubelet = Kubelet::builder("worker").start(&k8s.control_plane).await.unwrap();
    PodBuilder::new("web").create(&k8s.control_plane.client()).await.unwrap();
    k8s.unschedulable("web", "untolerated taint").await;
    assert!(k8s.node("worker").await.is_uninitialized());

    let _kubemoor = crate::hetzner::launch(&k8s, &sim).env("HCLOUD_NETWORK", NETWORK_NAME).start();
    assert_eq!(k8s.synced("worker").await.provider_id, "hcloud://20");
    let host_ip = eventually("the pod to run", PATIENCE, async || {
        let status = k8s.pod("web").await.status.unwrap_or_default();
        ensure!(status.phase.as_deref() == Some("Running") && status.host_ip.is_some(), "{status:?}");
        Ok(status.host_ip)
    });
    assert_eq!(host_ip.await.as_deref(), Some("198.18.0.20"));
    assert_eq!(
        k8s.synced("worker").await.addresses,
        ["Hostname worker", "ExternalIP 203.0.113.20", "InternalIP 198.18.0.20"]
    );
}
