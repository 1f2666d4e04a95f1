//! What operators do to a cluster without meaning any harm to its load balancers.

use kubemoor_sim::openstack::{PROJECT_NAME, USER_ID};
use kubemoor_testbed::fixtures::Ready;

use super::*;

fn descriptions(region: &mut Region) -> Vec<String> {
    region.floating_ips.values().map(|floating| floating.description.clone()).collect()
}

#[tokio::test]
async fn with_no_octavia_another_controller_s_service_keeps_its_address_and_is_never_held_up() {
    let fixture = Fixture::start().await;
    fixture.region(|region| region.has_octavia = false);
    let services = fixture.k8s.services();
    for name in ["metallb", "leaving", "pending"] {
        services.add(name, json!({}), json!({})).await;
    }
    services.add_finalizer("leaving", "kubemoor").await;
    for name in ["metallb", "leaving"] {
        services.publish(name, "speaker", &["198.51.100.9"]).await;
    }
    services.begin_deleting("leaving").await;
    let _kubemoor = fixture.run("");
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
    let (fixture, other) = tokio::join!(Fixture::start(), TestCluster::start(rbac::openstack_ccm()));
    let services = fixture.k8s.services();
    let mark = format!("kubemoor.dev/cluster={}", services.get("kubernetes").await.uid);
    let id = fixture.add_go_balancer("web", &[A], "203.0.113.9");
    fixture.region(|region| {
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

    let kubemoor = fixture.run("");
    fixture.has_members("web", &[A, B]).await;
    let description = |name: &str| {
        format!("Floating IP for Kubernetes external service default/{name} ({mark}) from cluster kubernetes")
    };
    fixture.sees("the description to end as the Go controller's", descriptions, [description("web")]).await;
    drop(kubemoor);
    let _kubemoor = fixture.run("");
    fixture.serve("later", json!({}), json!({})).await;
    assert!(
        fixture.balancer("later").meta.tags.contains(&mark)
            && fixture.region(descriptions).contains(&description("later"))
    );

    join(&other, &fixture.sim, Server::new("c").ip(C)).await;
    fixture.sim.reset_calls();
    other.services().restore(&services, "web").await;
    let _theirs = other.launch("openstack", &fixture.config("")).start();
    other.services().finding("web", "BalancerTaken", &["belongs to another cluster"]).await;
    other.services().delete("web").await;
    assert_eq!(fixture.sim.calls().writes, 0);

    services.delete("web").await;
    services.delete("later").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn another_project_s_credentials_make_nothing_and_prove_nothing_gone() {
    let fixture = Fixture::start().await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    let address = fixture.serve("web", json!({}), json!({})).await;
    fixture.serve("leaving", json!({}), json!({})).await;
    fixture.sim.edit(|cloud| {
        let other = cloud.identity.add_project("other");
        cloud.identity.users.get_mut(USER_ID).unwrap().roles_on.insert(other);
    });
    fixture.assert_at_rest(&kubemoor).await;

    let config = fixture.config(&format!("subnet-id = {}", fixture.net.subnet_id));
    fixture
        .k8s
        .write("config", &config.replace(&format!("tenant-name = {PROJECT_NAME}"), "tenant-name = other"));
    services.finding("web", "WrongProject", &["a, b"]).await;
    services.begin_deleting("leaving").await;
    services.add("new", json!({}), json!({})).await;
    services.finding("leaving", "WrongProject", &["keeps its finalizer"]).await;
    services.finding("new", "WrongProject", &[]).await;
    fixture.sim.inject(kubemoor_sim::Fault::status(429).path("/servers/detail"));
    services.finding("leaving", "CloudRateLimited", &["keeps its finalizer"]).await;
    fixture.sim.clear_faults();
    assert_eq!(
        (services.get("web").await.ingress, fixture.sim.calls().writes),
        (vec![format!("{address} VIP")], 0)
    );

    fixture.k8s.write("config", &config);
    services.gone("leaving").await;
    for name in ["web", "new"] {
        services.synced(name).await;
        services.delete(name).await;
    }
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn a_restored_copy_changes_nothing_of_production_s_and_a_real_cluster_replaces_a_hung_node() {
    let fixture = Fixture::start().await;
    let config = "manage-security-groups = true";
    let (services, production) = (fixture.k8s.services(), fixture.run(config));
    fixture.serve("web", json!({}), json!({})).await;
    fixture.serve("deleted", json!({}), json!({})).await;
    fixture.serve("monitored", json!({ "enable-health-monitor": "true" }), json!({})).await;
    fixture.assert_at_rest(&production).await;
    drop(production);

    fixture.k8s.set_ready("a", Ready::Unknown).await;
    fixture.k8s.nodes.delete("b", &Default::default()).await.unwrap();
    fixture.join("c", C).await;
    let copy = fixture.run(config);
    fixture.k8s.synced("c").await;
    services.finding("monitored", "BalancerTaken", &["may be a copy"]).await;
    let told = services.finding("web", "BalancerTaken", &[A, B, "kubemoor.dev/take-over"]).await;
    services.delete("deleted").await;
    copy.periods(3).await;
    assert_eq!(fixture.sim.calls().writes, 0, "{:#?}", fixture.sim.calls().by_route);

    let command: Vec<_> = told.message.split("run: kubectl ").nth(1).unwrap().split(' ').collect();
    fixture.k8s.kubectl(&command, "").await.ok();
    fixture.has_members("web", &[A, C]).await;

    // Members that fail their check have hung, and serve nobody.
    fixture.region(|region| {
        region.octavia.member_health = [A, B].map(|ip| (ip.to_owned(), "ERROR".to_owned())).into()
    });
    fixture.has_members("monitored", &[A, C]).await;
}

#[tokio::test]
async fn a_bad_setting_is_held_back_and_a_leak_shows_in_the_metrics() {
    let fixture = Fixture::start().await;
    // This gateway sends the list of Octavia's versions to a login page.
    fixture.sim.octavia().inject(Fault::status(302).method("GET").times(1));
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    let address =
        fixture.serve("web", json!({ "proxy-protocol": "v2", "connection-limit": "9" }), json!({})).await;
    assert!(!kubemoor.process.log().contains("CloudBadAnswer"));
    fixture.annotate("web", json!({ "proxy-protocol": "V3", "connection-limit": "many" })).await;
    services.finding("web", "AnnotationInvalid", &["proxy-protocol", "connection-limit"]).await;
    fixture.join("c", C).await;
    fixture.k8s.nodes.delete("a", &Default::default()).await.unwrap();
    fixture.serves("web", &[format!("TCP 80 -> PROXYV2 {B} {C}")]).await;
    assert_eq!(fixture.balancer("web").listeners[0].connection_limit, 9);
    assert_eq!(services.get("web").await.ingress, [format!("{address} Proxy")]);

    services
        .edit("web", json!({ "metadata": { "finalizers": null }, "spec": { "type": "ClusterIP" } }))
        .await;
    let leaks = "kubemoor_findings{code=\"BalancerLeaked\"}";
    kubemoor.metric_until(leaks, |count| count == 1.0).await;
    fixture.region(|region| region.balancers.clear());
    kubemoor.metric_until(leaks, |count| count == 0.0).await;
}

#[tokio::test]
async fn a_takeover_keeps_the_address_and_adds_no_monitor_and_a_later_edit_is_followed() {
    let fixture = Fixture::start().await;
    let id = fixture.add_go_balancer("web", &[A, B], "203.0.113.9");
    for address in ["203.0.113.7", "203.0.113.8"] {
        fixture.region(|region| {
            region.add_floating_ip(FloatingIp::new(&fixture.net.external_network_id, address))
        });
    }
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    fixture.k8s.synced("a").await;
    fixture.k8s.synced("b").await;
    let spec = json!({
        "ports": [{ "port": 80, "nodePort": 30080 }], "externalTrafficPolicy": "Local", "loadBalancerIP": "203.0.113.8",
    });
    services.add("web", json!({ ID: id }), spec).await;
    let told = services.finding("web", "SettingKept", &["no health monitor", "move to 203.0.113.8"]).await;
    assert_eq!((told.is_synced, told.ingress), (true, vec!["203.0.113.9 VIP".to_owned()]));
    drop(kubemoor);
    let kubemoor = fixture.run("");
    kubemoor.periods(4).await;
    assert_eq!(
        (fixture.sim.calls().writes, fixture.sim.calls().to("PUT /lbaas/loadbalancers/{id}")),
        (1, 1),
        "its tags alone"
    );

    services.edit("web", json!({ "spec": { "loadBalancerIP": "203.0.113.7" } })).await;
    fixture.is_published_at("web", "203.0.113.7 VIP").await;
    assert!(fixture.balancer("web").pools[0].monitor.is_none());
    fixture.annotate("web", json!({ "kubemoor.dev/follow-spec": "true" })).await;
    services.synced("web").await;
    assert_eq!(fixture.balancer("web").pools[0].monitor.as_ref().unwrap().kind, "HTTP");
}
