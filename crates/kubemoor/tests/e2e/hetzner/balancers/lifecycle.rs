use kubemoor_sim::hetzner::{NETWORK_ID, NETWORK_NAME};

use super::*;

#[tokio::test]
async fn a_service_gets_its_balancer_rests_is_repaired_and_takes_it_along() {
    let (k8s, sim) = cluster(2, 2).await;
    let (services, kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    let uid = services.add("web", json!({}), json!({})).await.uid;
    let service = services.synced("web").await;

    let name = LoadBalancer::of_go_controller(&uid).name;
    let made = balancer(&sim, &name);
    assert_eq!(service.ingress, [&made.ipv4, &made.ipv6].map(|ip| format!("{} VIP", ip.as_ref().unwrap())));
    assert_eq!(made.listeners, [(80, Listener::tcp(service.node_ports[0]))].into());
    assert_eq!((made.server_targets(), &made.labels[GO_LABEL]), ([1001, 1002].into(), &uid));
    k8s.event("web", "EnsuringLoadBalancer").await;
    k8s.event("web", "EnsuredLoadBalancer").await;

    kubemoor.periods(2).await;
    let writes = (k8s.writes(), sim.calls().writes);
    kubemoor.periods(5).await;
    assert_eq!((k8s.writes(), sim.calls().writes), writes, "something is written at rest");

    edit(&sim, &name, |balancer| {
        balancer.remove_target(&TargetKind::Server(1001));
        balancer.listeners = [(22, Listener::tcp(22))].into();
    });
    has_targets(&sim, &name, &[1001, 1002]).await;
    has(&sim, &name, made.listeners, |balancer| balancer.listeners.clone()).await;
    assert!(k8s.event("web", "UpdatedLoadBalancer").await.contains("add Node node-1"));
    services.wipe_status("web").await;
    assert_eq!(services.synced("web").await, service);

    services.delete("web").await;
    assert_eq!(sim.edit(|hetzner| names(hetzner.project())), [""; 0]);
    k8s.event("web", "DeletingLoadBalancer").await;
    k8s.event("web", "DeletedLoadBalancer").await;
    assert!(!kubemoor.process.log().contains("left behind"));

    add_named(&k8s, "forced").await;
    services.synced("forced").await;
    services
        .edit("forced", json!({ "metadata": { "finalizers": null }, "spec": { "type": "ClusterIP" } }))
        .await;
    kubemoor.logs("lost its finalizer").await;
    kubemoor.metric_until(LEAKS, |count| count == 1.0).await;
}

#[tokio::test]
async fn a_change_of_type_and_back_or_a_balancer_deleted_first_leaves_nothing_stuck_or_leaked() {
    let (k8s, sim) = cluster(1, 1).await;
    sim.edit(|hetzner| hetzner.project().dns_zones.insert("example.com".into()));
    let (services, _kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    let managed = json!({
        "name": "web", "protocol": "https", "certificate-type": "managed", "http-managed-certificate-domains": "example.com",
    });
    services.add("web", annotations(managed), json!({})).await;
    let first = services.synced("web").await;
    let holdings = |project: &mut Project| (project.load_balancers.len(), project.certificates.len());

    services.edit("web", json!({ "spec": { "type": "ClusterIP" } })).await;
    let plain = services.until("web", "let go", |service| !service.has_finalizer).await;
    assert_eq!((plain.ingress.len(), plain.reason.as_str()), (0, ""));
    assert_eq!(sim.edit(|hetzner| holdings(hetzner.project())), (0, 0));

    services.edit("web", json!({ "spec": { "type": "LoadBalancer" } })).await;
    let second = services.synced("web").await;
    assert_ne!(second.ingress, first.ingress);

    sim.edit(|hetzner| hetzner.project().load_balancers.clear());
    services
        .until("web", "served anew", |service| service.is_synced && service.ingress != second.ingress)
        .await;
    assert_eq!(sim.edit(|hetzner| holdings(hetzner.project())), (1, 1));

    sim.go_down().await.unwrap();
    services.begin_deleting("web").await;
    services.finding("web", "CloudUnreachable", &[]).await;
    sim.edit(|hetzner| hetzner.project().load_balancers.clear());
    sim.come_back().await.unwrap();
    services.gone("web").await;
    assert_eq!(sim.edit(|hetzner| holdings(hetzner.project())), (0, 0));
}

#[tokio::test]
async fn settings_take_effect_in_place_and_a_bad_one_is_held_back() {
    let (k8s, sim) = cluster(1, 1).await;
    let (services, kubemoor) =
        (k8s.services(), serving(&k8s, &sim).env("HCLOUD_NETWORK", NETWORK_NAME).start());
    add_named(&k8s, "web").await;
    assert_eq!(services.synced("web").await.ingress.len(), 3);
    let address = balancer(&sim, "web").ipv4.unwrap();

    let private = json!({
        "name": "shop", "type": "lb21", "algorithm-type": "Least_Connections", "ipv4-rdns": "shop.example.com",
        "use-private-ip": "true", "private-ipv4": "198.19.9.9", "disable-public-network": "true",
    });
    services.annotate("web", annotations(private)).await;
    services
        .until("web", "private", |service| service.is_synced && service.ingress == ["198.19.9.9 VIP"])
        .await;
    let working = balancer(&sim, "shop");
    assert_eq!((&*working.load_balancer_type, &*working.algorithm), ("lb21", "least_connections"));
    assert_eq!(
        (&*working.dns_ptrs[&address], working.private_net.as_ref().unwrap().network),
        ("shop.example.com", NETWORK_ID)
    );
    assert_eq!(working.targets, [Target::server(1001).private()]);

    for (bad, code, words) in [
        (json!({ "type": "lb31", "protocol": "udp" }), "AnnotationInvalid", "expected tcp, http or https"),
        (json!({ "protocol": null, "private-ipv4": "192.0.2.1" }), "BalancerMisconfigured", "has no subnet"),
        (json!({ "private-ipv4": "198.19.0.2" }), "BalancerMisconfigured", "server \"node-1\" has"),
    ] {
        services.annotate("web", annotations(bad)).await;
        assert_eq!(services.finding("web", code, &[words]).await.ingress, ["198.19.9.9 VIP"]);
    }
    kubemoor.periods(2).await;
    assert_eq!(balancer(&sim, "shop"), LoadBalancer { load_balancer_type: "lb31".into(), ..working });

    let doubtful = json!({ "private-ipv4": null, "location": "hel1", "use-proxyprotocol": "true" });
    let patch = json!({ "metadata": { "annotations": annotations(doubtful) }, "spec": { "loadBalancerSourceRanges": ["192.0.2.0/24"] } });
    services.edit("web", patch).await;
    services
        .finding(
            "web",
            "AnnotationUnknown",
            &["did you mean load-balancer.hetzner.cloud/uses-proxyprotocol?"],
        )
        .await;
    services.finding("web", "SettingImmutable", &["cannot move to hel1"]).await;
    services.finding("web", "SettingUnsupported", &["source ranges"]).await;
}

#[tokio::test]
async fn a_controller_with_a_class_serves_and_releases_only_that_class() {
    let (k8s, sim) = cluster(1, 1).await;
    let services = k8s.services();
    for (name, class) in
        [("ours", Some("example.com/hetzner")), ("theirs", Some("example.com/other")), ("plain", None)]
    {
        services.add(name, annotations(json!({ "name": name })), json!({ "loadBalancerClass": class })).await;
    }
    let _kubemoor = serving(&k8s, &sim).arg("--load-balancer-class=example.com/hetzner").start();
    services.synced("ours").await;
    assert_eq!(sim.edit(|hetzner| names(hetzner.project())), ["ours"]);
    for name in ["theirs", "plain"] {
        let service = services.get(name).await;
        assert_eq!((service.has_finalizer, service.reason.as_str()), (false, ""));
    }

    services.edit("ours", json!({ "spec": { "type": "NodePort" } })).await;
    let released = services.until("ours", "let go", |service| !service.has_finalizer).await;
    assert_eq!((released.annotations.len(), sim.edit(|hetzner| names(hetzner.project()).len())), (1, 0));
}
