//! Settings that are bad, that cannot be enforced, or that the Go controller ignored.

use kubemoor_testbed::ControlPlane;

use super::*;

fn ports(balancer: &LoadBalancer) -> Vec<u16> {
    balancer.listeners.keys().copied().collect()
}

#[tokio::test]
async fn a_bad_setting_is_held_back_and_the_targets_follow_unless_it_decides_them() {
    let (k8s, sim) = cluster(3, 1).await;
    let (services, kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    services.add("web", annotations(json!({ "name": "web", "health-check-retries": "2" })), json!({})).await;
    let address = services.synced("web").await.ingress;
    let listeners = balancer(&sim, "web").listeners;

    let edited = json!({ "health-check-retries": "three", "algorithm-type": "least_connections" });
    services.annotate("web", annotations(edited)).await;
    services.finding("web", "AnnotationInvalid", &["health-check-retries", "held back"]).await;
    k8s.add(in_service(2)).await;
    k8s.nodes.delete("node-1", &Default::default()).await.unwrap();
    has_targets(&sim, "web", &[1002]).await;
    let held = balancer(&sim, "web");
    assert_eq!((held.listeners, &*held.algorithm), (listeners, "least_connections"));

    services.annotate("web", annotations(json!({ "node-selector": "tier: edge" }))).await;
    services.finding("web", "AnnotationInvalid", &["node-selector"]).await;
    k8s.add(in_service(3)).await;
    kubemoor.periods(3).await;
    assert_eq!(balancer(&sim, "web").server_targets(), [1002].into());
    sim.edit(|hetzner| hetzner.project().servers.remove(&1002));
    assert_eq!(services.finding("web", "UnAvailableLoadBalancer", &["has no target"]).await.ingress, address);

    // So does a balancer whose every target the cloud refuses.
    sim.inject(kubemoor_sim::Fault::status(422).path("add_target"));
    k8s.nodes.delete("node-2", &Default::default()).await.unwrap();
    services
        .annotate("web", annotations(json!({ "node-selector": null, "health-check-retries": null })))
        .await;
    let told = services.finding("web", "UpdateLoadBalancerFailed", &["add Node node-3"]).await;
    assert_eq!(told.reason, "UnAvailableLoadBalancer");

    sim.clear_faults();
    services.synced("web").await;
}

#[tokio::test]
async fn source_ranges_open_no_port_unless_the_service_opts_in_and_close_none() {
    let (k8s, sim) = cluster(2, 1).await;
    let (services, _kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    let add = async |name: &str, ranges: &[&str]| {
        services
            .add(name, annotations(json!({ "name": name })), json!({ "loadBalancerSourceRanges": ranges }))
            .await
    };
    add("private", &["198.51.100.0/24"]).await;
    add("web", &["198.51.100.0/24", "0.0.0.0/0"]).await;
    let refused =
        services.finding("private", "SettingUnsupported", &["kubemoor.dev/ignore-source-ranges"]).await;
    let address = services.synced("web").await.ingress;
    assert_eq!((refused.is_synced, refused.ingress.len()), (false, 0));
    assert_eq!(sim.edit(|hetzner| names(hetzner.project())), ["web"]);

    let two = json!([{ "name": "http", "port": 80 }, { "name": "admin", "port": 81 }]);
    services
        .edit("web", json!({ "spec": { "loadBalancerSourceRanges": ["198.51.100.0/24"], "ports": two } }))
        .await;
    assert_eq!(services.finding("web", "SettingUnsupported", &["no port is opened"]).await.ingress, address);
    k8s.add(in_service(2)).await;
    has_targets(&sim, "web", &[1001, 1002]).await;
    assert_eq!(ports(&balancer(&sim, "web")), [80]);

    for name in ["private", "web"] {
        services.annotate(name, json!({ "kubemoor.dev/ignore-source-ranges": "true" })).await;
        services.until(name, "served", |seen| seen.is_synced && !seen.ingress.is_empty()).await;
    }
    assert_eq!(ports(&balancer(&sim, "web")), [80, 81]);
}

#[tokio::test]
async fn a_takeover_keeps_a_local_service_s_health_check_until_it_is_edited_or_opts_in() {
    let (k8s, sim) = cluster(1, 1).await;
    let services = k8s.services();
    let local = json!({ "externalTrafficPolicy": "Local" });
    for name in ["edited", "opted"] {
        let service = services.add(name, annotations(json!({ "name": name })), local.clone()).await;
        let made = LoadBalancer::new(name).label(GO_LABEL, &service.uid).target(Target::server(1001));
        sim.edit(|hetzner| {
            hetzner.project().add_load_balancer(made.listener(80, Listener::tcp(service.node_ports[0])))
        });
    }
    let run = || serving(&k8s, &sim).arg("--leader-elect=false").start();
    let first = run();
    for name in ["edited", "opted"] {
        assert!(
            services
                .finding(name, "SettingKept", &["health check", "kubemoor.dev/follow-spec"])
                .await
                .is_synced
        );
    }
    drop(first);
    run().periods(4).await;
    assert_eq!(
        (sim.calls().writes, sim.calls().to("PUT /load_balancers/{id}")),
        (2, 2),
        "their labels alone"
    );

    let _kubemoor = run();
    services.annotate("opted", json!({ "kubemoor.dev/follow-spec": "true" })).await;
    services.edit("edited", json!({ "spec": { "externalTrafficPolicy": "Cluster" } })).await;
    services.synced("edited").await;
    services.edit("edited", json!({ "spec": local })).await;
    services.add("new", annotations(json!({ "name": "new" })), local).await;
    for name in ["edited", "opted", "new"] {
        let port = services.get(name).await.health_check_node_port;
        has(&sim, name, Some(port), |one| one.listeners.get(&80).map(|own| own.health_check.port)).await;
        services.synced(name).await;
    }
}

#[tokio::test]
async fn an_api_server_that_drops_ip_mode_is_told_of_and_not_written_to_for_ever() {
    let old = ControlPlane::builder().audit().api_server_flag("--emulated-version=1.31");
    let old = old.api_server_flag("--feature-gates=LoadBalancerIPMode=false").start().await.unwrap();
    let (k8s, sim) = (
        TestCluster::on(old, rbac::hcloud_ccm()).await,
        HetznerSim::start(Hetzner::seeded(1)).await.unwrap(),
    );
    k8s.add(in_service(1)).await;
    let (services, kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    services.add("web", annotations(json!({ "uses-proxyprotocol": "true" })), json!({})).await;
    services.finding("web", "SettingUnsupported", &["drops ipMode"]).await;
    kubemoor.periods(2).await;
    let writes = k8s.writes();
    kubemoor.periods(4).await;
    assert_eq!(k8s.writes(), writes);
}
