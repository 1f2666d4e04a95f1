//! What operators do to a cluster without meaning any harm to its load balancers.

use kubemoor_sim::openstack::{PROJECT_NAME, USER_ID};
use kubemoor_testbed::fixtures::Ready;

use super::*;

fn descriptions(region: &mut Region) -> Vec<String> {
    region.floating_ips.values().map(|floating| floating.description.clone()).collect()
}

#[tokio::test]
async fn with_no_octavia_another_controller_s_service_keeps_its_address_and_is_never_held_up() {
    let rig = Rig::start().await;
    rig.region(|region| region.has_octavia = false);
    let services = rig.bed.services();
    for name in ["metallb", "leaving", "pending"] {
        services.add(name, json!({}), json!({})).await;
    }
    services.add_finalizer("leaving", "kubemoor").await;
    for name in ["metallb", "leaving"] {
        services.publish(name, "speaker", &["198.51.100.9"]).await;
    }
    services.begin_deleting("leaving").await;
    let _kubemoor = rig.run("");
    services.gone("leaving").await;
    let told = services.finding("metallb", "ForeignService", &[]).await;
    assert_eq!((told.has_finalizer, told.ingress), (false, vec!["198.51.100.9 VIP".to_owned()]));
    assert!(
        !services
            .finding("pending", "BalancerMisconfigured", &["Octavia cannot be found"])
            .await
            .has_finalizer
    );
}

#[tokio::test]
async fn the_first_format_s_marks_are_read_and_the_identity_outlasts_the_kubernetes_service() {
    let (rig, other) = tokio::join!(Rig::start(), Bed::start(rbac::openstack_ccm()));
    let services = rig.bed.services();
    let mark = format!("kubemoor.dev/cluster={}", services.get("kubernetes").await.uid);
    let id = rig.add_go_balancer("web", &[A], "203.0.113.9");
    rig.region(|region| {
        balancer_of(region, "web").meta.tags.push(mark.clone());
        for floating in region.floating_ips.values_mut() {
            floating.description += &format!(" ({mark})");
        }
    });
    let port = json!({ "ports": [{ "port": 80, "nodePort": 30080 }] });
    services.add("web", json!({ ID: id, ADDRESS: "203.0.113.9" }), port).await;
    services.add_finalizer("web", "kubemoor").await;
    services.publish("web", "kubemoor", &["203.0.113.9"]).await;
    services.recreate_api_service().await;

    let kubemoor = rig.run("");
    rig.has_members("web", &[A, B]).await;
    let description = |name: &str| {
        format!("Floating IP for Kubernetes external service default/{name} ({mark}) from cluster kubernetes")
    };
    rig.sees("the description to end as the Go controller's", descriptions, [description("web")]).await;
    drop(kubemoor);
    let _kubemoor = rig.run("");
    rig.serve("later", json!({}), json!({})).await;
    assert!(
        rig.balancer("later").meta.tags.contains(&mark)
            && rig.region(descriptions).contains(&description("later"))
    );

    join(&other, &rig.sim, Server::new("c").ip(C)).await;
    rig.sim.reset_calls();
    other.services().restore(&services, "web").await;
    let _theirs = other.launch("openstack", &rig.config("")).start();
    other.services().finding("web", "BalancerTaken", &["belongs to another cluster"]).await;
    other.services().delete("web").await;
    assert_eq!(rig.sim.calls().writes, 0);

    services.delete("web").await;
    services.delete("later").await;
    rig.assert_nothing_is_left();
}

#[tokio::test]
async fn another_project_s_credentials_make_nothing_and_prove_nothing_gone() {
    let rig = Rig::start().await;
    let (services, kubemoor) = (rig.bed.services(), rig.run(""));
    let address = rig.serve("web", json!({}), json!({})).await;
    rig.serve("leaving", json!({}), json!({})).await;
    rig.sim.edit(|cloud| {
        let other = cloud.identity.add_project("other");
        cloud.identity.users.get_mut(USER_ID).unwrap().roles_on.insert(other);
    });
    rig.assert_at_rest(&kubemoor).await;

    let config = rig.config(&format!("subnet-id = {}", rig.net.subnet_id));
    rig.bed.write("config", &config.replace(&format!("tenant-name = {PROJECT_NAME}"), "tenant-name = other"));
    services.finding("web", "WrongProject", &["a, b"]).await;
    services.begin_deleting("leaving").await;
    services.add("new", json!({}), json!({})).await;
    services.finding("leaving", "WrongProject", &["keeps its finalizer"]).await;
    services.finding("new", "WrongProject", &[]).await;
    rig.sim.inject(kubemoor_sim::Fault::status(429).path("/servers/detail"));
    services.finding("leaving", "CloudRateLimited", &["keeps its finalizer"]).await;
    rig.sim.clear_faults();
    assert_eq!(
        (services.get("web").await.ingress, rig.sim.calls().writes),
        (vec![format!("{address} VIP")], 0)
    );

    rig.bed.write("config", &config);
    services.gone("leaving").await;
    for name in ["web", "new"] {
        services.synced(name).await;
        services.delete(name).await;
    }
    rig.assert_nothing_is_left();
}

#[tokio::test]
async fn a_restored_copy_changes_nothing_of_production_s_and_a_real_cluster_replaces_a_hung_node() {
    let rig = Rig::start().await;
    let config = "manage-security-groups = true";
    let (services, production) = (rig.bed.services(), rig.run(config));
    rig.serve("web", json!({}), json!({})).await;
    rig.serve("deleted", json!({}), json!({})).await;
    rig.serve("monitored", json!({ "enable-health-monitor": "true" }), json!({})).await;
    rig.assert_at_rest(&production).await;
    drop(production);

    rig.bed.set_ready("a", Ready::Unknown).await;
    rig.bed.nodes.delete("b", &Default::default()).await.unwrap();
    rig.join("c", C).await;
    let copy = rig.run(config);
    rig.bed.synced("c").await;
    services.finding("monitored", "BalancerTaken", &["may be a copy"]).await;
    let told = services.finding("web", "BalancerTaken", &[A, B, "kubemoor.dev/take-over"]).await;
    services.delete("deleted").await;
    copy.periods(3).await;
    assert_eq!(rig.sim.calls().writes, 0, "{:#?}", rig.sim.calls().by_route);

    let command: Vec<_> = told.message.split("run: kubectl ").nth(1).unwrap().split(' ').collect();
    rig.bed.kubectl(&command, "").await.ok();
    rig.has_members("web", &[A, C]).await;

    // Members that fail their check have hung, and serve nobody.
    rig.region(|region| {
        region.octavia.member_health = [A, B].map(|ip| (ip.to_owned(), "ERROR".to_owned())).into()
    });
    rig.has_members("monitored", &[A, C]).await;
}

#[tokio::test]
async fn a_bad_setting_is_held_back_and_a_leak_shows_in_the_metrics() {
    let rig = Rig::start().await;
    // This gateway sends the list of Octavia's versions to a login page.
    rig.sim.octavia().inject(Fault::status(302).method("GET").times(1));
    let (services, kubemoor) = (rig.bed.services(), rig.run(""));
    let address =
        rig.serve("web", json!({ "proxy-protocol": "v2", "connection-limit": "9" }), json!({})).await;
    assert!(!kubemoor.process.log().contains("CloudBadAnswer"));
    rig.annotate("web", json!({ "proxy-protocol": "V3", "connection-limit": "many" })).await;
    services.finding("web", "AnnotationInvalid", &["proxy-protocol", "connection-limit"]).await;
    rig.join("c", C).await;
    rig.bed.nodes.delete("a", &Default::default()).await.unwrap();
    rig.serves("web", &[format!("TCP 80 -> PROXYV2 {B} {C}")]).await;
    assert_eq!(rig.balancer("web").listeners[0].connection_limit, 9);
    assert_eq!(services.get("web").await.ingress, [format!("{address} Proxy")]);

    services
        .edit("web", json!({ "metadata": { "finalizers": null }, "spec": { "type": "ClusterIP" } }))
        .await;
    let leaks = "kubemoor_findings{code=\"BalancerLeaked\"}";
    kubemoor.metric_until(leaks, |count| count == 1.0).await;
    rig.region(|region| region.balancers.clear());
    kubemoor.metric_until(leaks, |count| count == 0.0).await;
}

#[tokio::test]
async fn a_takeover_keeps_the_address_and_adds_no_monitor_and_a_later_edit_is_followed() {
    let rig = Rig::start().await;
    let id = rig.add_go_balancer("web", &[A, B], "203.0.113.9");
    for address in ["203.0.113.7", "203.0.113.8"] {
        rig.region(|region| region.add_floating_ip(FloatingIp::new(&rig.net.external_network_id, address)));
    }
    let (services, kubemoor) = (rig.bed.services(), rig.run(""));
    rig.bed.synced("a").await;
    rig.bed.synced("b").await;
    let spec = json!({
        "ports": [{ "port": 80, "nodePort": 30080 }], "externalTrafficPolicy": "Local", "loadBalancerIP": "203.0.113.8",
    });
    services.add("web", json!({ ID: id }), spec).await;
    let told = services.finding("web", "SettingKept", &["no health monitor", "move to 203.0.113.8"]).await;
    assert_eq!((told.is_synced, told.ingress), (true, vec!["203.0.113.9 VIP".to_owned()]));
    drop(kubemoor);
    let kubemoor = rig.run("");
    kubemoor.periods(4).await;
    assert_eq!(
        (rig.sim.calls().writes, rig.sim.calls().to("PUT /lbaas/loadbalancers/{id}")),
        (1, 1),
        "its tags alone"
    );

    services.edit("web", json!({ "spec": { "loadBalancerIP": "203.0.113.7" } })).await;
    rig.is_published_at("web", "203.0.113.7 VIP").await;
    assert!(rig.balancer("web").pools[0].monitor.is_none());
    rig.annotate("web", json!({ "kubemoor.dev/follow-spec": "true" })).await;
    services.synced("web").await;
    assert_eq!(rig.balancer("web").pools[0].monitor.as_ref().unwrap().kind, "HTTP");
}
