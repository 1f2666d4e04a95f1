//! A move between two projects of the real OpenStack.

use std::time::Duration;

use kubemoor_testbed::OpenStack;

use super::*;

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_service_keeps_its_real_balancer_while_the_other_project_s_quota_is_full() {
    let (k8s, cloud) = (TestCluster::start(rbac::openstack_ccm()).await, OpenStack::shared().await.unwrap());
    let (a, b) = tokio::try_join!(cloud.create_project("move-a"), cloud.create_project("move-b")).unwrap();
    let mut entries = Vec::new();
    for (name, project) in [("a", &a), ("b", &b)] {
        let server = project.server(name).create().await.unwrap();
        k8s.add(NodeBuilder::new(name).uninitialized().system_uuid(&server.id)).await;
        let config = std::fs::read_to_string(project.cloud_conf()).unwrap();
        entries.push(with_file(&k8s, name, "openstack", &config));
    }
    let config = configure(&k8s, "a", &[&entries[0], &entries[1]]);
    let _kubemoor = Launch::with_short_times(&k8s)
        .arg(&format!("--config={}", config.display()))
        .arg("--cloud-sync-period=2s")
        .start();
    let balancers = async || {
        let (in_a, in_b) = (a.octavia(), b.octavia());
        let (in_a, in_b) = tokio::try_join!(in_a.list("loadbalancers"), in_b.list("loadbalancers")).unwrap();
        (in_a.len(), in_b.len())
    };
    let mut services = k8s.services();
    services.patience = Duration::from_secs(300);
    services.add("web", json!({}), json!({})).await;
    let address = services.synced("web").await.ingress;

    b.set_balancer_quota(0).await.unwrap();
    services.annotate("web", json!({ CLOUD: "b" })).await;
    let held = services.finding("web", "SyncLoadBalancerFailed", &["Quota", "stays in cloud \"a\""]).await;
    assert_eq!((&held.ingress, balancers().await), (&address, (1, 0)));

    b.set_balancer_quota(1).await.unwrap();
    let has_moved = |seen: &crate::harness::SeenService| {
        seen.is_synced && seen.annotations[SERVED_IN] == "b" && seen.record["otherCloud"].is_null()
    };
    let moved = services.until("web", "the move to end", has_moved).await;
    assert!(!moved.ingress.is_empty() && moved.ingress != address, "{moved:?}");
    assert_eq!(balancers().await, (0, 1));
}
