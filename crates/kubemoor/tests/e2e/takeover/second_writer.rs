use anyhow::ensure;

use super::hetzner::{PROGRAM, left_by_go, start};
use super::*;
use crate::bed::kubemoor;

#[tokio::test]
async fn a_go_controller_that_goes_on_writing_is_named_and_what_it_wrote_before_is_not() {
    let bed = Bed::start(rbac::hcloud_ccm()).await;
    let container = Container { bed: &bed, program: PROGRAM };
    let (sim, services) = (left_by_go(&container).await.sim, bed.services());
    let controller = start(&container, &sim, None);
    bed.synced("node-1").await;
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
    assert!(bed.event("web", "SecondWriter").await.contains(PROGRAM));

    // The Go controller gets to this Node first.
    sim.go_down().await.unwrap();
    bed.add(NodeBuilder::new("node-2").uninitialized()).await;
    let initialised = Patch::Merge(json!({"spec": {"providerID": "hcloud://2", "taints": null}}));
    bed.nodes.patch("node-2", &as_manager(PROGRAM), &initialised).await.unwrap();
    sim.come_back().await.unwrap();
    bed.finding("node-2", "SecondWriter", &[PROGRAM, "--leader-elect=true"]).await;

    let kubeconfig = format!("--kubeconfig={}", bed.cluster.kubeconfig().display());
    let diagnosis = kubemoor(&["doctor", &kubeconfig], "").await;
    assert!(diagnosis.code == 1 && diagnosis.out.contains("warning[SecondWriter]"), "{diagnosis:#?}");
}
