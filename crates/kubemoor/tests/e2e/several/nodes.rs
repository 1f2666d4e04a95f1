use kubemoor_sim::OpenStackSim;
use kubemoor_sim::hetzner::Route;
use kubemoor_sim::openstack::OpenStack;

use super::*;
use crate::harness::REGION;
use crate::proxmox;

#[tokio::test]
async fn a_hetzner_control_plane_and_proxmox_workers_each_get_what_their_own_cloud_has() {
    let (k8s, edge, home) = (start_cluster().await, project(&[11, 12]).await, proxmox::sim([100, 101]).await);
    let tunnel = Route::new("10.244.64.0/18", "198.19.0.2");
    edge.edit(|hetzner| hetzner.project().networks.get_mut(&NETWORK_ID).unwrap().routes.push(tunnel));
    k8s.add(joining(11).pod_cidr("10.244.11.0/24")).await;
    k8s.add(proxmox::joining(100).pod_cidr("10.244.100.0/24")).await;
    k8s.services().add("web", json!({}), json!({})).await;
    let clouds = [hetzner(&k8s, "edge", &edge), with_file(&k8s, "home", "proxmox", &home.cloud_config())];
    let kubemoor = run(&k8s, "", &[&clouds[0], &clouds[1]]);

    // The marks are those that each cloud gives when it is the only one.
    let (server, vm) = (k8s.synced("node-11").await, k8s.synced("vm-100").await);
    assert_eq!([&server.provider_id, &server.annotations[ACCOUNT]], ["hcloud://11", "hcloud/project-of-11"]);
    assert_eq!([&vm.provider_id, &vm.annotations[ACCOUNT]], ["proxmox://lab/100", "proxmox/lab"]);
    assert_eq!(k8s.services().synced("web").await.annotations[SERVED_IN], "edge");
    has(&edge, targets, [[11]]).await;
    k8s.until("node-11", "its route", |node| node.network_unavailable == "False RouteCreated").await;
    kubemoor.periods(10).await;
    has(&edge, routes, ["10.244.11.0/24 via 198.19.0.2", "10.244.64.0/18 via 198.19.0.2"]).await;
    assert_eq!(k8s.synced("vm-100").await.network_unavailable, "");
    for series in ["up{account=\"home:proxmox/lab\"}", "calls_total{account=\"edge:hcloud\""] {
        kubemoor.metric_until(&format!("kubemoor_cloud_{series}"), |value| value > 0.0).await;
    }

    ask(&k8s, &["plan"]).await.ok();
    let checked = ask(&k8s, &["doctor"]).await.ok();
    assert!(checked.contains("of cloud \"home\"") && checked.contains("in cloud \"edge\""), "{checked}");
    let story = ask(&k8s, &["explain", "service/web"]).await.ok();
    assert!(story.lines().any(|row| row.contains("vm-100") && row.contains("in another cloud")), "{story}");

    // Another cloud's region on a Node is a person's choice.
    k8s.add(proxmox::in_service(101).label(REGION, server.label(REGION).unwrap())).await;
    k8s.finding("vm-101", "LabelChosenByHand", &[]).await;
    kubemoor.assert_never_logged(TOKEN);
}

#[tokio::test]
async fn a_node_that_matches_in_two_clouds_is_given_to_neither_though_one_fails_at_first() {
    let (k8s, a, b) = (start_cluster().await, project(&[11]).await, project(&[21]).await);
    b.inject(Fault::status(500));
    b.edit(|hetzner| hetzner.project().servers.get_mut(&21).unwrap().name = "node-11".into());
    b.set_latency(std::time::Duration::from_millis(100));
    k8s.add(joining(11)).await;
    let _kubemoor = run(&k8s, "", &[&hetzner(&k8s, "a", &a), &hetzner(&k8s, "b", &b)]);

    k8s.finding("node-11", "ProviderIdWithheld", &["only by name", "of cloud \"b\"", "500"]).await;
    b.clear_faults();
    let node = k8s.finding("node-11", "InstanceAmbiguous", &["of cloud \"a\"", "of cloud \"b\""]).await;
    assert!(node.provider_id.is_empty() && node.is_uninitialized());
    b.edit(|hetzner| hetzner.project().servers.clear());
    assert_eq!(k8s.synced("node-11").await.provider_id, "hcloud://11");
}

#[tokio::test]
async fn each_project_routes_its_own_nodes_and_only_its_own_word_deletes_one() {
    let (k8s, a, b) = (start_cluster().await, project(&[11, 12]).await, project(&[21, 22]).await);
    for id in [11, 12, 21, 22] {
        k8s.add(joining(id).pod_cidr(format!("10.244.{id}.0/24"))).await;
    }
    let clouds = [hetzner(&k8s, "a", &a), hetzner(&k8s, "b", &b)];
    let kubemoor = run(&k8s, "", &[&clouds[0], &clouds[1]]);
    has(&a, routes, ["10.244.11.0/24 via 198.19.0.2", "10.244.12.0/24 via 198.19.0.3"]).await;
    has(&b, routes, ["10.244.21.0/24 via 198.19.0.2", "10.244.22.0/24 via 198.19.0.3"]).await;
    for id in [11, 12, 21, 22] {
        k8s.synced(&format!("node-{id}")).await;
    }

    // Project a would call server 22 gone, and has a witness.
    drop(kubemoor);
    b.inject(Fault::status(500));
    k8s.set_ready("node-22", Ready::Unknown).await;
    k8s.set_ready("node-12", Ready::Unknown).await;
    a.edit(|hetzner| hetzner.project().servers.remove(&12));
    let kubemoor = run(&k8s, "", &[&clouds[0], &clouds[1]]);
    k8s.gone("node-12").await;
    has(&a, routes, ["10.244.11.0/24 via 198.19.0.2"]).await;
    k8s.finding("node-22", "CloudBadAnswer", &["of cloud \"b\""]).await;

    configure(&k8s, "", &[&clouds[0]]);
    k8s.finding("node-22", "DeletionUnproven", &["hcloud/project-of-21"]).await;
    kubemoor.periods(10).await;
    assert_eq!(k8s.node("node-22").await.provider_id, "hcloud://22");

    b.clear_faults();
    b.edit(|hetzner| hetzner.project().servers.remove(&22));
    configure(&k8s, "", &[&clouds[0], &clouds[1]]);
    k8s.gone("node-22").await;
    has(&b, routes, ["10.244.21.0/24 via 198.19.0.2"]).await;
}

#[tokio::test]
async fn a_cloud_that_hangs_from_the_start_holds_up_only_a_node_that_matches_by_name_alone() {
    let (k8s, edge, home) = (start_cluster().await, project(&[11, 12, 13]).await, proxmox::sim([100]).await);
    let slow = OpenStackSim::start(OpenStack::default()).await.unwrap();
    slow.inject(Fault::hang());
    // Its first call outlasts the test.
    let endless = format!("{}[Metadata]\nrequest-timeout = 1h\n", slow.cloud_config());
    k8s.add(joining(11).provider_id("hcloud://11").pod_cidr("10.244.11.0/24")).await;
    k8s.add(joining(13)).await;
    k8s.add(proxmox::joining(100)).await;
    k8s.add(NodeBuilder::new("of-the-slow-cloud").uninitialized()).await;
    k8s.services().add("waits", json!({ CLOUD: "slow" }), json!({})).await;
    k8s.services().add("web", json!({}), json!({})).await;
    let clouds = [
        with_file(&k8s, "slow", "openstack", &endless),
        hetzner(&k8s, "edge", &edge),
        with_file(&k8s, "home", "proxmox", &home.cloud_config()),
    ];
    let kubemoor = run(&k8s, "edge", &[&clouds[0], &clouds[1], &clouds[2]]);

    k8s.synced("vm-100").await;
    k8s.synced("node-11").await;
    k8s.services().synced("web").await;
    has(&edge, routes, ["10.244.11.0/24 via 198.19.0.2"]).await;
    k8s.add(joining(12).provided_node_ip("203.0.113.12")).await;
    has(&edge, targets, [[11, 12]]).await;
    k8s.set_ready("node-12", Ready::Unknown).await;
    edge.edit(|hetzner| hetzner.project().servers.remove(&12));
    k8s.gone("node-12").await;
    k8s.services().delete("web").await;

    let words = ["of cloud \"slow\": it has not answered yet", "kubectl patch node node-13 -p"];
    let waiting = k8s.finding("node-13", "ProviderIdWithheld", &words).await;
    assert!(waiting.provider_id.is_empty() && waiting.is_uninitialized());
    k8s.edit("node-13", json!({"spec": {"providerID": "hcloud://13"}})).await;
    k8s.synced("node-13").await;

    assert_eq!(kubemoor.metric("kubemoor_inventory_attempts_total{account=\"slow:").await, 0.0);
    assert!(!k8s.services().get("waits").await.has_finalizer);
    assert_eq!(k8s.node("of-the-slow-cloud").await.reason, "", "no one has said that it is missing");
}
