//! What only looks like a fault, and what only looks sound.

use kubemoor_sim::hetzner::Hetzner;

use super::*;
use crate::harness::{REGION, ZONE};
use crate::proxmox::{in_service, joining};

fn created(object: Value, minute: u8) -> Value {
    with(object, json!({"metadata": {"creationTimestamp": format!("2026-01-01T00:{minute:02}:00Z")}}))
}

/// Dumped at minute 9.
fn cluster(objects: impl IntoIterator<Item = Value>) -> Ask {
    Ask::dump(objects.into_iter().chain([node(go_node(100)), lease("apiserver-1", "a", 9)]))
}

#[tokio::test]
async fn what_was_just_starting_when_the_dump_was_taken_is_no_fault() {
    let spec = controller_spec("proxmox", &["--leader-elect=false"]);
    let with_controller = |more: Value| cluster(installed("ccm", &spec).into_iter().chain([more]));
    with_controller(created(node(joining(101)), 9)).assert_healthy().await;
    assert_eq!(
        with_controller(created(node(joining(101)), 1)).findings().await,
        ["[NodeUninitialized] vm-101"]
    );
    with_controller(created(running(replica("ccm", "new", &spec)), 9)).assert_healthy().await;

    let starting = with(replica("ccm", "new", &spec), json!({"spec": {"nodeName": "vm-100"}}));
    cluster([workload("Deployment", "ccm", &spec), created(starting, 9)]).assert_healthy().await;
}

#[tokio::test]
async fn the_controllers_of_tenants_and_other_vendors_drivers_are_not_this_cluster_s() {
    let tenant = controller_spec("proxmox", &["--leader-elect=false", "--kubeconfig=/tenant"]);
    let ceph =
        json!({"nodeSelector": {"pool": "storage"}, "containers": [{"image": "registry.example/cephcsi:1"}]});
    let others =
        [running(pod("a/ccm", tenant.clone())), running(pod("b/ccm", tenant)), pod("ceph/provisioner", ceph)];
    cluster(installed("ccm", &controller_spec("proxmox", &[])).into_iter().chain(others))
        .assert_healthy()
        .await;
}

#[tokio::test]
async fn a_running_pod_whose_lease_has_lapsed_and_a_lone_missing_zone_are_faults() {
    let lapsed =
        installed("ccm", &controller_spec("proxmox", &[])).into_iter().chain([lease(LEASE, "host_1", 1)]);
    assert_eq!(cluster(lapsed).findings().await, ["[ControllerDown] ccm"]);

    let zoneless = node(in_service(101).label(REGION, "lab"));
    assert!(cluster([zoneless.clone()]).text(&["doctor"], 1).await.contains(ZONE));
    Ask::dump([zoneless]).assert_healthy().await;
}

#[tokio::test]
async fn an_object_that_is_asked_about_and_stuck_is_not_called_sound() {
    let ask = cluster([
        object("v1", "Service", "default/web", json!({"spec": {"type": "LoadBalancer"}})),
        object("v1", "PersistentVolumeClaim", "default/data", json!({"spec": {"storageClassName": "nope"}})),
        object("storage.k8s.io/v1", "StorageClass", "other", json!({"provisioner": "example.com/other"})),
    ]);
    assert_eq!(ask.findings().await, ["[BalancerMissing] web", "[ClaimPending] data"]);
    assert!(ask.text(&["explain", "svc/web"], 1).await.contains("[BalancerMissing]"));
    assert!(ask.text(&["explain", "pvc/data"], 1).await.contains("[ClaimPending]"));
}

#[tokio::test]
async fn with_the_network_s_name_in_a_secret_addresses_are_not_judged_and_no_plan_is_made() {
    let sim = HetznerSim::start(Hetzner::seeded(1)).await.unwrap();
    let server = NodeBuilder::new("node-1").provider_id("hcloud://1001").provided_node_ip("198.19.0.2");
    let server = node(placed(server, ["fsn1", "fsn1-dc14", "cx23"]).address("InternalIP", "198.19.0.2"));
    let by_key = json!([{"name": "HCLOUD_NETWORK", "valueFrom": {"secretKeyRef": {"name": "hcloud", "key": "network"}}}]);
    for (field, source) in [("env", by_key), ("envFrom", json!([{"secretRef": {"name": "hcloud"}}]))] {
        let mut spec = controller_spec("hcloud", &[]);
        spec["containers"][0][field] = source;
        let ask = Ask::dump(installed("ccm", &spec).into_iter().chain([server.clone()])).hetzner(&sim);
        assert!(ask.text(&["doctor"], 0).await.contains("addresses, load balancers and routes"));
        let plan = ask.run(&["plan"]).await;
        assert!(plan.code == 2 && plan.err.contains("HCLOUD_NETWORK"), "{plan:#?}");
        assert!(!ask.env("HCLOUD_NETWORK", "cluster").text(&["plan"], 1).await.contains("DESTRUCTIVE"));
    }
}
