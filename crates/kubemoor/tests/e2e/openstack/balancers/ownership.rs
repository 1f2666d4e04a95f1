use super::*;

#[tokio::test]
async fn the_go_controllers_balancer_is_adopted_in_place_and_follows_a_new_cluster_name() {
    let fixture = Fixture::start().await;
    let id = fixture.add_go_balancer("web", &[A, B], "203.0.113.9");
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    fixture.k8s.synced("a").await;
    fixture.k8s.synced("b").await;
    let address =
        fixture.serve("web", json!({}), json!({ "ports": [{ "port": 80, "nodePort": 30080 }] })).await;
    assert_eq!((&*address, &services.get("web").await.annotations[ID]), ("203.0.113.9", &id));
    assert_eq!((fixture.sim.calls().writes, fixture.sim.calls().to("PUT /lbaas/loadbalancers/{id}")), (1, 1));

    drop(kubemoor);
    let kubemoor = fixture.launch("").arg("--cluster-name=prod").start();
    let renamed = "kube_service_prod_default_web";
    let tags = |region: &mut Region| region.balancers[&id].listeners[0].meta.tags.clone();
    fixture.sees("the listener's new tag", tags, [renamed]).await;
    let meta = fixture.region(|region| region.balancers[&id].meta.clone());
    assert_eq!((&*meta.name, meta.tags.len(), &*meta.tags[0]), (renamed, 2, renamed));
    fixture.assert_at_rest(&kubemoor).await;
    services.delete("web").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn an_unmarked_balancer_of_other_servers_is_taken_only_when_asked_for() {
    let fixture = Fixture::start().await;
    fixture.region(|region| region.add_server(Server::new("theirs").ip(C)));
    let id = fixture.add_go_balancer("web", &[C], "203.0.113.9");
    fixture.add_go_balancer("old", &["192.0.2.99"], "203.0.113.8");
    let (services, _kubemoor) = (fixture.k8s.services(), fixture.run(""));
    services.add("web", json!({}), json!({})).await;
    services.finding("web", "BalancerTaken", &[C, "kubemoor.dev/adopt"]).await;
    services.delete("web").await;
    services.add("web", json!({ ID: id }), json!({})).await;
    services.finding("web", "BalancerTaken", &[C]).await;
    assert_eq!(fixture.sim.calls().writes, 0);

    fixture.annotate("web", json!({ "kubemoor.dev/adopt": "true" })).await;
    fixture.is_published_at("web", "203.0.113.9 VIP").await;
    fixture.has_members("web", &[A, B]).await;
    assert_eq!(fixture.serve("old", json!({}), json!({})).await, "203.0.113.8", "its members are dead");
}

#[tokio::test]
async fn two_clusters_of_the_same_name_never_touch_each_others() {
    let (fixture, other) = tokio::join!(Fixture::start(), TestCluster::start(rbac::openstack_ccm()));
    join(&other, &fixture.sim, Server::new("c").ip(C)).await;
    let (ours, theirs) = (fixture.k8s.services(), other.services());
    let (kubemoor, _theirs) = (fixture.run(""), other.launch("openstack", &fixture.config("")).start());
    tokio::join!(ours.add("web", json!({}), json!({})), theirs.add("web", json!({}), json!({})));
    let (web, their_web) = (ours.synced("web").await, theirs.synced("web").await);
    assert!(web.ingress != their_web.ingress && web.annotations[ID] != their_web.annotations[ID]);
    let their_listeners = |region: &mut Region| listeners(&region.balancers[&their_web.annotations[ID]]);
    fixture.sees("their members", their_listeners, [format!("TCP 80 -> TCP {C}")]).await;

    // Their manifest, as `kubectl get` prints it, is applied here.
    ours.delete("web").await;
    fixture.sim.reset_calls();
    ours.add("web", json!(their_web.annotations), json!({})).await;
    fixture.annotate("web", json!({ "kubemoor.dev/adopt": "true" })).await;
    ours.finding(
        "web",
        "BalancerTaken",
        &["belongs to another cluster", &theirs.get("kubernetes").await.uid],
    )
    .await;
    ours.delete("web").await;
    kubemoor.periods(2).await;
    assert_eq!(
        (fixture.sim.calls().writes, fixture.region(floating_ips)),
        (0, vec![their_web.annotations[ADDRESS].clone()])
    );
    theirs.delete("web").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn a_balancer_is_shared_within_limits_and_goes_with_its_last_service() {
    let fixture = Fixture::start().await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    let address = fixture.serve("owner", json!({}), json!({})).await;
    let id = fixture.balancer("owner").meta.id;
    services.add("guest", json!({ ID: id }), json!({})).await;
    services.finding("guest", "BalancerTaken", &["port 80/TCP", "is in use"]).await;
    services.edit("guest", json!({ "spec": on_port(81) })).await;
    assert_eq!(services.synced("guest").await.annotations[ADDRESS], address);
    let line = |port: u16| format!("TCP {port} -> TCP {A} {B}");
    fixture.serves("owner", &[line(80), line(81)]).await;
    fixture.assert_at_rest(&kubemoor).await;

    services.add("third", json!({ ID: id }), on_port(82)).await;
    services.finding("third", "BalancerTaken", &["max-shared-lb", "default/guest, default/owner"]).await;
    services.delete("third").await;
    assert_eq!(fixture.sim.calls().writes, 0);

    services.delete("owner").await;
    fixture.k8s.event("owner", "BalancerLeftBehind").await;
    fixture.serves("owner", &[line(81)]).await;
    assert_eq!(fixture.region(floating_ips), [&*address]);
    services.delete("guest").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn a_balancer_that_a_person_made_outlives_its_service_unless_that_opts_in() {
    let fixture = Fixture::start().await;
    let id = fixture.region(|region| {
        let balancer = LoadBalancer::new("by-hand", &fixture.net.subnet_id).tag("theirs");
        region.add_balancer(balancer.listener(Listener::new("ssh", "TCP", 22), Pool::new("ssh", "TCP")))
    });
    let (services, _kubemoor) = (fixture.k8s.services(), fixture.run(""));
    services.add("web", json!({ ID: "1b1b1b1b-0000-4000-8000-000000000002" }), json!({})).await;
    services.finding("web", "BalancerMisconfigured", &["does not exist"]).await;
    fixture.annotate("web", json!({ ID: id })).await;
    services.finding("web", "FloatingIpUnavailable", &["not this Service's to expose"]).await;
    fixture.region(|region| {
        let port_id = region.balancers[&id].vip.port_id.clone();
        region
            .add_floating_ip(FloatingIp::new(&fixture.net.external_network_id, "203.0.113.9").port(&port_id))
    });
    fixture.is_published_at("web", "203.0.113.9 VIP").await;

    services.edit("web", json!({ "spec": { "type": "ClusterIP" } })).await;
    let seen = services.until("web", "released", |seen| !seen.has_finalizer).await;
    let left = fixture.region(|region| region.balancers[&id].clone());
    assert_eq!((listeners(&left), left.pools.len()), (vec!["TCP 22 -> TCP ".to_owned()], 1));
    assert_eq!((left.meta.tags, seen.annotations), (vec!["theirs".to_owned()], [(ID.to_owned(), id)].into()));

    fixture.annotate("web", json!({ "kubemoor.dev/delete-balancer": "true" })).await;
    services.edit("web", json!({ "spec": { "type": "LoadBalancer" } })).await;
    services.synced("web").await;
    services.delete("web").await;
    assert_eq!(
        fixture.region(|region| (region.balancers.len(), floating_ips(region))),
        (0, vec!["203.0.113.9 detached".to_owned()])
    );
}
