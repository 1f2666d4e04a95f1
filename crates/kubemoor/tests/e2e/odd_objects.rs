//! One odd object costs only itself, and is named.

use anyhow::ensure;
use kubemoor_testbed::fixtures::NodeBuilder;
use kubemoor_testbed::{eventually, rbac};
use serde_json::{Value, json};

use crate::csi::Fixture;
use crate::harness::{PATIENCE, Proxy, Spoil, TestCluster, kubemoor, odd};
use crate::hetzner::balancers::{add_named, cluster, edit, serving};

/// Each `ObjectUnreadable` of `doctor`, as its severity and its object.
async fn named_by_doctor(source: &str, dump: String) -> Vec<String> {
    let ran = kubemoor(&["doctor", source, "-o", "json"], dump).await;
    let report: Value = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:#?}"));
    let findings =
        report["findings"].as_array().unwrap().iter().filter(|one| one["code"] == "ObjectUnreadable");
    let brief =
        |one: &Value| format!("{} {} {}", one["severity"], one["object"]["kind"], one["object"]["name"]);
    let mut named: Vec<_> = findings.map(|one| brief(one).replace('"', "")).collect();
    named.sort();
    named
}

#[tokio::test]
async fn the_controller_goes_on_beside_odd_objects_and_keeps_what_it_knew_of_one_that_turns_unreadable() {
    let (k8s, sim) = cluster(3, 2).await;
    let (client, proxy) = (k8s.control_plane.client(), Proxy::before(&k8s).await);
    odd::plant(&client, "listed").await;
    odd::plant_node(&client, "listed").await;
    let spec =
        json!({"holderIdentity": "gone", "leaseDurationSeconds": 1, "renewTime": odd::LAST_MICRO_TIME});
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    odd::create(&client, leases, "cloud-controller-manager", json!({"spec": spec})).await;
    // No real API server sends a number for a label, so the proxy does.
    proxy.replace(r#""spoil":"me""#, r#""spoil":1"#);
    let kubemoor = serving(&k8s, &sim).arg("--leader-elect-retry-period=200ms").start();
    add_named(&k8s, "web").await;
    k8s.services().synced("web").await;
    kubemoor.logs("Service default/listed has a value out of range at spec.ports[0].nodePort").await;

    odd::plant(&client, "watched").await;
    odd::plant_node(&client, "watched").await;
    kubemoor.logs("Service default/watched has a value out of range").await;
    k8s.edit("node-2", json!({"metadata": {"labels": {"spoil": "me"}}})).await;
    kubemoor.logs("Node node-2 cannot be decoded at metadata.labels.spoil, so it is left out").await;

    proxy.spoil(&["/nodes?", "watch=true"], Spoil::Status(410, None));
    proxy.end_watches();
    proxy.until_all_is_spoiled().await;
    k8s.add(NodeBuilder::new("node-3").uninitialized()).await;
    k8s.synced("node-3").await;
    let targets = async || {
        let targets = edit(&sim, "web", |balancer| balancer.server_targets());
        ensure!(targets.iter().eq(&[1001, 1002, 1003]), "{targets:?}");
        Ok(())
    };
    eventually("three targets", PATIENCE, targets).await;

    let series = "kubemoor_findings{code=\"ObjectUnreadable\"}";
    kubemoor.metric_until(series, |count| count == 3.0).await;
    k8s.edit("node-2", json!({"metadata": {"labels": {"spoil": null}}})).await;
    k8s.kubectl(&["delete", "service", "listed", "watched"], "").await.ok();
    kubemoor.metric_until(series, |count| count == 0.0).await;
    assert!(!kubemoor.process.log().contains("ServicesUnreadable"));
}

#[tokio::test]
async fn doctor_names_odd_objects_alike_in_a_cluster_and_in_its_dumps() {
    let k8s = TestCluster::start(vec![rbac::rule("*", "*", &["get", "list"])]).await;
    let (client, proxy) = (k8s.control_plane.client(), Proxy::before(&k8s).await);
    odd::plant(&client, "odd").await;
    odd::plant_node(&client, "odd").await;
    proxy.replace(r#""provisioner":"example.com/odd""#, r#""provisioner":1"#);
    let live =
        named_by_doctor(&format!("--kubeconfig={}", k8s.user.kubeconfig().display()), String::new()).await;
    assert_eq!(live, ["info Lease odd", "info Service odd", "warning StorageClass odd"]);

    let kinds = kubemoor_doctor::DUMP_COMMAND.split(' ').nth(2).unwrap();
    for format in ["-ojson", "-oyaml"] {
        let dump = k8s.kubectl(&["get", kinds, "-A", format], "").await.ok();
        let dump = dump.replace("provisioner\": \"example.com/odd\"", "provisioner\": 1");
        let dump = dump.replace("provisioner: example.com/odd", "provisioner: 1");
        assert_eq!(named_by_doctor("--from-file=-", dump).await, live, "{format}");
    }
}

#[tokio::test]
async fn the_csi_controller_serves_volumes_beside_odd_objects() {
    let mut fixture = Fixture::start().await;
    let (client, proxy) = (fixture.k8s.control_plane.client(), Proxy::before(&fixture.k8s).await);
    odd::plant(&client, "odd").await;
    odd::plant_node(&client, "odd").await;
    proxy.replace(r#""hostPath":{"#, r#""csi":1,"hostPath":{"#);
    fixture.restart().await;

    let volume = fixture.volume("pvc-a", "storage=ceph").await;
    fixture.publish(&volume, "vm-101").await.unwrap();
    assert_eq!(fixture.listed_on(&volume).await, ["vm-101"]);
    assert!(fixture.process.log().contains("persistentvolumes odd cannot be decoded at spec.csi"));

    fixture.unpublish(&volume, "vm-101").await.unwrap();
    let refusal = fixture.delete(&volume).await.unwrap_err();
    assert!(refusal.message().contains("odd cannot be decoded"), "it could be the one that has the disk");
}
