use std::time::{Duration, Instant};

use anyhow::ensure;
use kubemoor_testbed::Signal;

use super::hetzner::{PROGRAM, left_by_go, start};
use super::*;
use crate::harness::kubemoor;

#[tokio::test]
async fn a_go_controller_that_goes_on_writing_is_named_and_what_it_wrote_before_is_not() {
    let k8s = TestCluster::start(rbac::hcloud_ccm()).await;
    let container = Container { k8s: &k8s, program: PROGRAM };
    let (sim, services) = (left_by_go(&container).await.sim, k8s.services());
    let controller = start(&container, &sim, None);
    k8s.synced("node-1").await;
    services.synced("web").await;
    container.assert_all_is_well(&controller, || sim.calls()).await;

    // The API server keeps whole seconds, so the first write may seem to be from before the start.
    let host = std::cell::Cell::new(0);
    eventually("the write to be noticed", PATIENCE, async || {
        host.set(host.get() % 200 + 1);
        container.serve("web", &[&format!("192.0.2.{}", host.get())]).await;
        ensure!(controller.process.log().contains("SecondWriter"), "it is not");
        Ok(())
    })
    .await;
    assert!(k8s.event("web", "SecondWriter").await.contains(PROGRAM));

    // The Go controller gets to this Node first.
    sim.go_down().await.unwrap();
    k8s.add(NodeBuilder::new("node-2").uninitialized()).await;
    let initialised = Patch::Merge(json!({"spec": {"providerID": "hcloud://2", "taints": null}}));
    k8s.nodes.patch("node-2", &as_manager(PROGRAM), &initialised).await.unwrap();
    sim.come_back().await.unwrap();
    k8s.finding("node-2", "SecondWriter", &[PROGRAM, "--leader-elect=true"]).await;

    let kubeconfig = format!("--kubeconfig={}", k8s.control_plane.kubeconfig().display());
    let diagnosis = kubemoor(&["doctor", &kubeconfig], "").await;
    assert!(diagnosis.code == 1 && diagnosis.out.contains("warning[SecondWriter]"), "{diagnosis:#?}");
}

#[tokio::test]
async fn balancers_are_left_to_a_go_controller_while_it_may_be_at_work_and_no_longer() {
    let k8s = TestCluster::start(rbac::hcloud_ccm()).await;
    let container = Container { k8s: &k8s, program: PROGRAM };
    let (sim, services) = (left_by_go(&container).await.sim, k8s.services());
    let address =
        Patch::Strategic(json!({"status": {"addresses": [{"type": "InternalDNS", "address": "a"}]}}));
    k8s.nodes.patch_status("node-1", &as_manager(PROGRAM), &address).await.unwrap();
    let period = Duration::from_secs(3);
    let launch = crate::hetzner::launch(&k8s, &sim).arg("--leader-elect=false").arg("--cloud-sync-period=3s");
    let first_cloud_write_after = async |began: Instant| {
        let has_written = async || (sim.calls().writes > 0).then_some(()).context("it has not written");
        eventually("a write to the cloud", PATIENCE, has_written).await;
        began.elapsed()
    };

    let (began, controller) = (Instant::now(), launch.start());
    // The rolling update goes on meanwhile.
    controller.answers("/readyz", None, 200).await;
    assert!(first_cloud_write_after(began).await >= period);
    services.synced("web").await;

    sim.reset_calls();
    let began = Instant::now();
    container.serve("web", &["192.0.2.1"]).await;
    services.edit("web", json!({"spec": {"ports": [{"name": "https", "port": 443}]}})).await;
    controller.logs("is at work too, so load balancers and routes are left to it").await;
    assert!(first_cloud_write_after(began).await >= period * 2);
}

#[tokio::test]
async fn with_election_off_pods_that_do_the_same_work_take_turns_and_nothing_else_waits() {
    let (k8s, sim) = crate::hetzner::balancers::cluster(3, 1).await;
    let pod = |args: &[&str]| {
        let launch = crate::hetzner::launch(&k8s, &sim)
            .arg("--leader-elect=false")
            .arg("--leader-elect-retry-period=200ms");
        // A Lease that had to expire would outlast the test.
        args.iter()
            .fold(launch.arg("--leader-elect-lease-duration=1h"), |launch, arg| launch.arg(arg))
            .start()
    };
    let listings = async |pod: &Controller| pod.metric("kubemoor_inventory_attempts_total").await;
    let old = pod(&[]);
    k8s.synced("node-1").await;
    let new = pod(&[]);
    new.logs("standing by").await;
    new.answers("/readyz", None, 200).await;
    old.periods(3).await;
    assert_eq!(listings(&new).await, 0.0);
    pod(&["--controllers=service", "--load-balancer-class=example.com/other"]).periods(1).await;

    old.process.signal(Signal::TERM).unwrap();
    new.periods(1).await;
    new.process.kill();
    let restarted = pod(&[]);
    k8s.add(NodeBuilder::new("node-2").uninitialized()).await;
    k8s.synced("node-2").await;

    let mut rules = rbac::hcloud_ccm();
    rules.retain(|rule| rule.resources != Some(vec!["leases".to_owned()]));
    k8s.control_plane.set_rules(&k8s.user, rules).await.unwrap();
    restarted.logs("working without a Lease").await;
    drop(restarted);
    let _without_a_lease = pod(&[]);
    k8s.add(NodeBuilder::new("node-3").uninitialized()).await;
    k8s.synced("node-3").await;
}
