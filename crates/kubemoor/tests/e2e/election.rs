use anyhow::ensure;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kubemoor_sim::ProxmoxSim;
use kubemoor_testbed::{Signal, eventually};
use serde_json::json;

use crate::harness::{Controller, PATIENCE, TestCluster};
use crate::proxmox::{joining, sim, start_cluster};

const LEASE: &str = "cloud-controller-manager";
const IS_LEADER: &str = "leader_election_master_status";

fn replica(k8s: &TestCluster, sim: &ProxmoxSim, lease_duration: &str) -> Controller {
    let launch = k8s
        .launch("proxmox", &sim.cloud_config())
        .arg(&format!("--leader-elect-lease-duration={lease_duration}"));
    launch.arg("--leader-elect-renew-deadline=5s").arg("--leader-elect-retry-period=200ms").start()
}

/// Writes the Lease as client-go does, from a machine whose clock is years behind.
async fn hold_as_go(k8s: &TestCluster, seconds: u32) {
    let spec = json!({"holderIdentity": "go_1", "leaseDurationSeconds": seconds, "renewTime": "2020-01-01T00:00:00.000000Z"});
    let lease = Patch::Apply(
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LEASE}, "spec": spec}),
    );
    let leases = Api::<Lease>::namespaced(k8s.control_plane.client(), "kube-system");
    leases.patch(LEASE, &PatchParams::apply("go").force(), &lease).await.unwrap();
}

#[tokio::test]
async fn a_go_controller_s_lease_is_respected_taken_when_it_expires_and_given_up_when_lost() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    hold_as_go(&k8s, 3600).await;
    k8s.add(joining(100)).await;
    let kubemoor = replica(&k8s, &sim, "6s");
    eventually("ten looks at the Lease", PATIENCE, async || {
        ensure!(k8s.control_plane.requests(&k8s.user)?.count("get", "leases") >= 10);
        Ok(())
    })
    .await;
    kubemoor.answers("/readyz", None, 200).await;
    assert_eq!((k8s.writes().len(), sim.calls().total, kubemoor.metric(IS_LEADER).await), (0, 0, 0.0));

    hold_as_go(&k8s, 1).await;
    k8s.synced("vm-100").await;
    assert_eq!(kubemoor.metric(IS_LEADER).await, 1.0);

    hold_as_go(&k8s, 3600).await;
    assert_eq!(kubemoor.process.wait(PATIENCE).await.unwrap().code(), Some(1));
    kubemoor.logs("\"go_1\" has taken it").await;
}

#[tokio::test]
async fn a_clean_shutdown_hands_the_lease_over_without_its_expiring() {
    let (k8s, sim) = (start_cluster().await, sim([100]).await);
    let first = replica(&k8s, &sim, "1h");
    first.logs("became the leader").await;
    let second = replica(&k8s, &sim, "1h");
    second.logs("standing by").await;

    first.process.signal(Signal::TERM).unwrap();
    assert!(first.process.wait(PATIENCE).await.unwrap().success());
    k8s.add(joining(100)).await;
    k8s.synced("vm-100").await;
}

#[tokio::test]
async fn a_leader_frozen_past_its_lease_writes_nothing_when_it_wakes() {
    let (k8s, sim) = (start_cluster().await, sim([100, 101]).await);
    k8s.add(joining(100)).await;
    let frozen = replica(&k8s, &sim, "6s");
    k8s.event("vm-100", "Synced").await;
    frozen.process.signal(Signal::STOP).unwrap();
    let successor = replica(&k8s, &sim, "6s");
    successor.logs("became the leader").await;
    drop(successor);

    k8s.add(joining(101)).await;
    frozen.process.signal(Signal::CONT).unwrap();
    assert_eq!(frozen.process.wait(PATIENCE).await.unwrap().code(), Some(1));
    assert_eq!(k8s.node("vm-101").await.reason, "");
}
