use super::*;

#[tokio::test]
async fn a_balancer_is_made_follows_its_service_is_repaired_and_goes() {
    let fixture = Fixture::start().await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    tokio::join!(fixture.k8s.synced("a"), fixture.k8s.synced("b"));
    let ports =
        json!({ "ports": [{ "name": "web", "port": 80 }, { "name": "dns", "port": 53, "protocol": "UDP" }] });
    let address = fixture.serve("web", json!({}), ports).await;
    let whole = [format!("TCP 80 -> TCP {A} {B}"), format!("UDP 53 -> UDP {A} {B}")];
    fixture.serves("web", &whole).await;
    let (seen, balancer) = (services.get("web").await, fixture.balancer("web"));
    assert_eq!((&seen.ingress, &seen.annotations[ID]), (&vec![format!("{address} VIP")], &balancer.meta.id));
    assert_eq!(
        (fixture.region(floating_ips), &balancer.vip.subnet_id),
        (vec![address.clone()], &fixture.net.subnet_id)
    );
    assert_eq!(balancer.pool_on(80).unwrap().members[0].port, seen.node_ports[0]);
    let cluster = services.get("kubernetes").await.uid;
    assert_eq!(balancer.meta.tags, [name_of("web"), format!("kubemoor.dev/cluster={cluster}")]);
    assert_eq!(fixture.sim.calls().writes, 4, "one creation, a batch for each pool, and the floating IP");
    fixture.assert_at_rest(&kubemoor).await;

    fixture.region(|region| {
        for floating in region.floating_ips.values_mut() {
            floating.port_id = None;
        }
        let balancer = balancer_of(region, "web");
        balancer.listeners.retain(|listener| listener.port == 80);
        for pool in balancer.pools.iter_mut() {
            drop(pool.members.pop());
        }
        balancer.meta.tags.clear();
    });
    services.wipe_status("web").await;
    fixture.serves("web", &whole).await;
    assert_eq!(services.synced("web").await.ingress, seen.ingress);
    fixture.sees("the floating IP", floating_ips, [&*address]).await;
    assert_eq!(
        (fixture.balancer("web").pools.len(), fixture.balancer("web").meta.tags),
        (2, balancer.meta.tags)
    );

    let settings =
        json!({ "lb-method": "least_connections", "connection-limit": "7", "timeout-client-data": "9000" });
    let spec = json!({
        "ports": [{ "name": "web", "port": 80 }],
        "sessionAffinity": "ClientIP",
        "externalTrafficPolicy": "Local",
        "loadBalancerSourceRanges": ["198.51.100.0/24", "2001:db8::/32"],
    });
    services.edit("web", json!({ "metadata": { "annotations": prefixed(settings) }, "spec": spec })).await;
    let monitor = |region: &mut Region| balancer_of(region, "web").pool_on(80)?.monitor.clone()?.url_path;
    fixture.sees("the monitor", monitor, Some("/healthz".to_owned())).await;
    fixture.has_members("web", &[A, B]).await;
    let (balancer, health_port) = (fixture.balancer("web"), services.get("web").await.health_check_node_port);
    let (listener, pool) = (&balancer.listeners[0], &balancer.pools[0]);
    assert_eq!((listener.connection_limit, listener.timeout_client_data), (7, 9000));
    assert_eq!(listener.allowed_cidrs, ["198.51.100.0/24"]);
    assert_eq!((&*pool.algorithm, pool.persistence.as_deref()), ("LEAST_CONNECTIONS", Some("SOURCE_IP")));
    assert!(pool.members.iter().all(|member| member.monitor_port == Some(health_port)));
    fixture.assert_at_rest(&kubemoor).await;

    fixture.annotate("web", json!({ "connection-limit": "many", "lb-methd": "SOURCE_IP" })).await;
    services.finding("web", "AnnotationInvalid", &["connection-limit", "did you mean"]).await;
    assert_eq!((fixture.sim.calls().writes, services.get("web").await.ingress), (0, seen.ingress));
    services.delete("web").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn nothing_leaks_when_the_type_changes_or_the_balancer_goes_first() {
    let fixture = Fixture::start().await;
    let (services, _kubemoor) =
        (fixture.k8s.services(), fixture.run("manage-security-groups = true\ncascade-delete = false"));
    fixture.serve("web", json!({ "enable-health-monitor": "true" }), json!({})).await;
    services.edit("web", json!({ "spec": { "type": "ClusterIP" } })).await;
    let seen = services.until("web", "released", |seen| !seen.has_finalizer).await;
    assert!(seen.annotations.len() == 1 && seen.ingress.is_empty(), "{seen:#?}");
    assert_eq!(fixture.sim.calls().to("DELETE /lbaas/healthmonitors/{id}"), 1);
    fixture.assert_nothing_is_left();

    services.edit("web", json!({ "spec": { "type": "LoadBalancer" } })).await;
    let first = services.synced("web").await;
    fixture.region(|region| region.remove_balancer(&first.annotations[ID]));
    let second =
        services.until("web", "a new balancer", |seen| seen.annotations[ID] != first.annotations[ID]).await;
    assert_eq!(
        (&second.ingress, fixture.region(floating_ips)),
        (&first.ingress, vec![first.annotations[ADDRESS].clone()])
    );

    fixture.sim.octavia().go_down().await.unwrap();
    services.begin_deleting("web").await;
    services.finding("web", "CloudUnreachable", &[]).await;
    fixture.region(|region| region.remove_balancer(&second.annotations[ID]));
    fixture.sim.octavia().come_back().await.unwrap();
    services.gone("web").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn a_port_switches_between_tcp_http_tls_and_proxy() {
    let fixture = Fixture::start().await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run("enable-ingress-hostname = true"));
    let address = fixture.serve("web", json!({ "x-forwarded-for": "true" }), json!({})).await;
    let http = [format!("HTTP 80 -> HTTP {A} {B}")];
    fixture.serves("web", &http).await;
    assert_eq!(fixture.balancer("web").listeners[0].insert_headers["X-Forwarded-For"], "true");

    let (certificate, renewed) = (fixture.sim.add_certificate(), fixture.sim.add_certificate());
    fixture.annotate("web", json!({ "default-tls-container-ref": format!("{certificate}0") })).await;
    services.finding("web", "BalancerMisconfigured", &["Barbican has no"]).await;
    assert_eq!(listeners(&fixture.balancer("web")), http);
    fixture.sim.inject(Fault::status(400).method("POST").path("/listeners"));
    fixture.annotate("web", json!({ "default-tls-container-ref": certificate })).await;
    services.finding("web", "SyncLoadBalancerFailed", &["try the certificate"]).await;
    assert_eq!(listeners(&fixture.balancer("web")), http);
    fixture.sim.clear_faults();
    fixture.serves("web", &[format!("TERMINATED_HTTPS 80 -> HTTP {A} {B}")]).await;
    fixture.is_published_at("web", &format!("{address} Proxy")).await;

    let listener_id = fixture.balancer("web").listeners[0].meta.id.clone();
    let change =
        json!({ "default-tls-container-ref": renewed, "x-forwarded-for": null, "proxy-protocol": "v2" });
    fixture.annotate("web", change).await;
    fixture.serves("web", &[format!("TERMINATED_HTTPS 80 -> PROXYV2 {A} {B}")]).await;
    fixture.is_published_at("web", &format!("{address}.nip.io")).await;
    let listener = fixture.balancer("web").listeners.remove(0);
    assert_eq!((listener.meta.id, listener.default_tls_container_ref), (listener_id, Some(renewed)));
    assert!(listener.insert_headers.is_empty());
    fixture.assert_at_rest(&kubemoor).await;

    let change =
        json!({ "default-tls-container-ref": null, "proxy-protocol": null, "hostname": "shop.example" });
    fixture.annotate("web", change).await;
    fixture.has_members("web", &[A, B]).await;
    fixture.is_published_at("web", "shop.example").await;
    assert_eq!(fixture.balancer("web").pools.len(), 1);
}

#[tokio::test]
async fn many_services_are_read_from_paged_lists_of_their_own_project() {
    let fixture = Fixture::start().await;
    let stranger = fixture.region(|region| {
        (region.octavia.page_size, region.neutron_page_size) = (2, Some(2));
        region.add_balancer(LoadBalancer::new(&name_of("web-0"), &fixture.net.subnet_id).project("another"))
    });
    let (services, kubemoor) =
        (fixture.k8s.services(), fixture.run("create-monitor = true\nmanage-security-groups = true"));
    let names: Vec<_> = (0..6).map(|n| format!("web-{n}")).collect();
    for name in &names {
        services.add(name, json!({}), json!({})).await;
    }
    for name in &names {
        services.synced(name).await;
    }
    fixture.join("c", C).await;
    let members = |region: &mut Region| -> usize {
        let active =
            region.balancers.values().filter(|balancer| balancer.meta.provisioning_status == "ACTIVE");
        active.flat_map(|balancer| &balancer.pools).map(|pool| pool.members.len()).sum()
    };
    fixture.sees("every Node in every pool", members, 18).await;
    let in_all_groups = |region: &mut Region| {
        region.ports.all().values().filter(|port| port.security_groups.len() == 7).count()
    };
    fixture.sees("every group on every Node", in_all_groups, 3).await;
    fixture.assert_at_rest(&kubemoor).await;

    // One long name stands for a pool too large to restate. The two members that it loses come back in one call.
    let id = fixture.balancer("web-1").meta.id;
    fixture.region(|region| {
        let members = &mut region.balancers.get_mut(&id).unwrap().pools[0].members;
        members.truncate(1);
        members[0].meta.name = "n".repeat(120_000);
    });
    fixture.sees("the members to be back", members, 18).await;
    assert_eq!(fixture.sim.calls().to("POST /lbaas/pools/{pool_id}/members"), 0);
    assert_eq!(fixture.balancer("web-1").pools[0].members[0].meta.name.len(), 120_000);

    for name in &names {
        services.begin_deleting(name).await;
    }
    for name in &names {
        services.gone(name).await;
    }
    assert!(fixture.region(|region| region.remove_balancer(&stranger)).unwrap().meta.tags.is_empty());
    fixture.assert_nothing_is_left();
}
