//! Watches, writes and the Lease, behind a proxy that spoils the API server's answers.

use std::time::Duration;

use kubemoor_testbed::fixtures::NodeBuilder;
use serde_json::json;

use crate::harness::{Proxy, Spoil};
use crate::hetzner::balancers::{add_named, cluster, serving};
use crate::proxmox::{joining, sim, start_cluster};

const WATCH: &[&str] = &["/nodes?", "watch=true"];
const WHOLE_LIST: &[&str] = &["/nodes?", "limit=200"];

#[tokio::test]
async fn a_watch_is_resumed_from_its_version_and_only_a_useless_version_costs_a_list() {
    let (k8s, sim) = (start_cluster().await, sim(100..110).await);
    let proxy = Proxy::before(&k8s).await;
    let kubemoor = k8s.launch("proxmox", &sim.cloud_config()).arg("--cloud-sync-period=30s").start();
    k8s.add(joining(100)).await;
    k8s.synced("vm-100").await;
    let error =
        |code| Spoil::Answer(json!({"type": "ERROR", "object": {"code": code, "message": "spoiled"}}));
    let restored = Spoil::Answer(json!({"metadata": {"resourceVersion": "1"}, "items": []}));
    let cases = [
        (vec![(WATCH, Spoil::Status(429, Some(2))), (WATCH, Spoil::Status(429, None))], 1),
        (vec![(WATCH, Spoil::Status(500, None)), (WATCH, error(500))], 1),
        (vec![(WATCH, error(410)), (WHOLE_LIST, Spoil::Status(429, Some(1)))], 3),
        (vec![(WATCH, Spoil::Status(503, None)), (&["/nodes?", "limit=1 "], restored)], 4),
    ];
    for (vmid, (spoils, lists)) in (101..).zip(cases) {
        for (words, spoil) in spoils {
            proxy.spoil(words, spoil);
        }
        proxy.end_watches();
        k8s.add(joining(vmid)).await;
        k8s.synced(&format!("vm-{vmid}")).await;
        proxy.until_all_is_spoiled().await;
        assert_eq!(proxy.seen(WHOLE_LIST).len(), lists, "for vm-{vmid}");
    }
    let watches = proxy.seen(WATCH);
    assert!(watches[2] - watches[1] >= Duration::from_secs(2), "Retry-After was not obeyed");
    let log = kubemoor.process.log();
    assert!(!log.contains(" ERROR ") && !log.contains(" WARN "), "{log}");
}

#[tokio::test]
async fn a_silent_watch_a_hanging_renewal_and_passing_errors_stop_nothing() {
    let (k8s, sim) = cluster(2, 1).await;
    let proxy = Proxy::before(&k8s).await;
    let kubemoor = serving(&k8s, &sim).start();
    k8s.synced("node-1").await;

    // All at once, as each takes some seconds.
    proxy.spoil(&["PUT ", "/leases/"], Spoil::Hang);
    proxy.spoil(&["PATCH ", "/nodes/node-2"], Spoil::Status(500, None));
    proxy.spoil(&["POST ", "/events", "node-2"], Spoil::Status(500, None));
    proxy.silence_watches();
    k8s.add(NodeBuilder::new("node-2").uninitialized()).await;
    k8s.synced("node-2").await;
    k8s.event("node-2", "Synced").await;
    proxy.until_all_is_spoiled().await;
    assert_eq!(k8s.events("node-2", "WriteFailed").await, [""; 0]);

    // An outage that lasts is reported with the remedy that fits, and still costs no list.
    for _ in 0..6 {
        proxy.spoil(&["/services?", "watch=true"], Spoil::Status(429, None));
    }
    proxy.end_watches();
    kubemoor.logs("load balancers are not served — cause: spoiled. Fix: check the API server").await;
    add_named(&k8s, "web").await;
    k8s.services().synced("web").await;
    assert_eq!([proxy.seen(WHOLE_LIST).len(), proxy.seen(&["/services?", "limit=200"]).len()], [1, 1]);
    assert_eq!(kubemoor.process.exit_status(), None);
}
