use super::*;

#[tokio::test]
async fn a_balancer_of_the_go_controller_is_adopted_in_place_and_goes_as_it_would_have() {
    let (k8s, sim) = cluster(1, 1).await;
    let services = k8s.services();
    let web = services.add("web", json!({}), json!({})).await;
    let made = LoadBalancer::of_go_controller(&web.uid)
        .listener(80, Listener::tcp(web.node_ports[0]))
        .target(Target::server(1001));
    sim.edit(|hetzner| hetzner.project().add_load_balancer(made.clone()));
    let _kubemoor = serving(&k8s, &sim).start();

    assert!(services.synced("web").await.ingress[0].starts_with(made.ipv4.as_ref().unwrap()));
    let adopted = balancer(&sim, &made.name);
    assert_eq!(LoadBalancer { labels: made.labels.clone(), ..adopted }, made);
    assert_eq!((sim.calls().writes, sim.calls().to("PUT /load_balancers/{id}")), (1, 1));

    let stale = |name| LoadBalancer::new(name).label(GO_LABEL, "dead");
    let by_hand = LoadBalancer::new("by-hand").listener(22, Listener::tcp(22));
    for balancer in [stale("stale"), stale("safe").protected(), by_hand.clone(), LoadBalancer::new("opted")] {
        let name = balancer.name.clone();
        sim.edit(|hetzner| hetzner.project().add_load_balancer(balancer));
        add_named(&k8s, &name).await;
        services.synced(&name).await;
    }
    assert_eq!(Vec::from_iter(balancer(&sim, "by-hand").listeners.into_keys()), [22, 80]);
    services.annotate("opted", json!({ "kubemoor.dev/delete-balancer": "true" })).await;
    for name in ["web", "stale", "safe", "by-hand", "opted"] {
        services.delete(name).await;
    }
    assert_eq!(sim.edit(|hetzner| names(hetzner.project())), ["safe", "by-hand"]);
    assert_eq!(balancer(&sim, "by-hand"), by_hand);
    assert!(k8s.event("by-hand", "BalancerLeftBehind").await.contains("kubemoor.dev/delete-balancer"));
    assert!(k8s.event("safe", "BalancerLeftBehind").await.contains("protected"));
}

#[tokio::test]
async fn what_is_another_service_s_or_another_cluster_s_is_not_taken_changed_or_deleted() {
    let (k8s, sim) = cluster(2, 1).await;
    let theirs = LoadBalancer::new("theirs").listener(22, Listener::tcp(22)).target(Target::server(1002));
    let marked = LoadBalancer::new("marked").label("kubemoor.dev/cluster", "other");
    sim.edit(|hetzner| [&theirs, &marked].map(|one| hetzner.project().add_load_balancer(one.clone())));
    let (services, _kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    add_named(&k8s, "web").await;
    services.synced("web").await;
    let before = sim.edit(|hetzner| hetzner.project().load_balancers.clone());

    for (name, whose) in [
        ("web", "belongs to Service default/web"),
        ("theirs", "server 1002"),
        ("marked", "--cluster-id=other"),
    ] {
        let wish = json!({ "name": name, "kubemoor.dev/delete-balancer": "true", "kubemoor.dev/adopt": (name != "theirs").to_string() });
        let second = format!("second-{name}");
        services.add(&second, annotations(wish), json!({})).await;
        assert_eq!(services.finding(&second, "BalancerTaken", &[whose]).await.ingress, [""; 0]);
        services.delete(&second).await;
    }
    assert_eq!(sim.edit(|hetzner| hetzner.project().load_balancers.clone()), before);

    // With consent it is shared, and what was there before stays to the end.
    let shared =
        json!({ "name": "theirs", "kubemoor.dev/adopt": "true", "kubemoor.dev/keep-foreign": "true" });
    services.add("guest", annotations(shared), json!({})).await;
    services.synced("guest").await;
    assert_eq!(balancer(&sim, "theirs").server_targets(), [1001, 1002].into());
    services.edit("guest", json!({ "spec": { "ports": [{ "port": 81 }] } })).await;
    has(&sim, "theirs", vec![22, 81], |balancer| balancer.listeners.keys().copied().collect()).await;
    services.delete("guest").await;
    let left = balancer(&sim, "theirs");
    assert_eq!((left.listeners, left.targets), (theirs.listeners, theirs.targets));
}
