//! What only the running controller knows of the whole cluster.

use anyhow::ensure;
use kubemoor_sim::Fault;
use kubemoor_testbed::{eventually, rbac};

use super::*;
use crate::harness::{PATIENCE, TestCluster};
use crate::proxmox::{joining, sim};

async fn until_doctor_says(ask: &Ask, expected: &[&str]) {
    let check = async || {
        let findings = ask.findings().await;
        ensure!(findings == expected, "{findings:?}");
        Ok(())
    };
    eventually(&format!("doctor to say {expected:?}"), PATIENCE, check).await;
}

#[tokio::test]
async fn a_revoked_token_reaches_doctor_while_every_node_is_synced_with_a_lease_or_without() {
    for has_lease in [true, false] {
        let mut rules = rbac::proxmox_ccm();
        rules.retain(|rule| has_lease || rule.resources != Some(vec!["leases".into()]));
        let (k8s, pve) = (TestCluster::start(rules).await, sim([100]).await);
        let ask = Ask::by(&live::reader(&k8s).await);
        k8s.add(joining(100)).await;
        let launch = k8s.launch("proxmox", &pve.cloud_config()).arg(&format!("--leader-elect={has_lease}"));
        // With this period, the Node's condition outlasts the test.
        let _kubemoor = launch.arg("--cloud-sync-period=2s").start();
        k8s.synced("vm-100").await;

        pve.inject(Fault::status(401));
        until_doctor_says(&ask, &["[CloudUnauthorized] cluster"]).await;
        let has_event = async || {
            let events = k8s.kubectl(&["-n", "kube-system", "get", "events"], "").await.ok();
            ensure!(events.contains("CloudUnauthorized"), "{events}");
            Ok(())
        };
        eventually("an Event", PATIENCE, has_event).await;
        pve.clear_faults();
        until_doctor_says(&ask, &[]).await;
    }
}

#[tokio::test]
async fn what_an_earlier_holder_or_another_namespace_published_does_not_count() {
    let published = |holder: &str| {
        let finding =
            json!({"code": "CloudUnauthorized", "severity": "error", "message": "refused", "fix": "renew"});
        json!({"annotations": {"kubemoor.dev/findings": json!({"holder": holder, "findings": [finding]}).to_string()}})
    };
    let ask = |metadata| {
        Ask::dump([node(go_node(100)), with(lease(LEASE, "now", 1), json!({"metadata": metadata}))])
    };
    assert_eq!(ask(published("now")).findings().await, ["[CloudUnauthorized] cluster"]);
    ask(published("before")).assert_healthy().await;
    ask(with(published("now"), json!({"namespace": "tenant"}))).assert_healthy().await;
}
