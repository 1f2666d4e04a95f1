use super::*;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[tokio::test]
async fn members_follow_the_nodes() {
    let fixture = Fixture::start().await;
    let (k8s, services, kubemoor) =
        (&fixture.k8s, fixture.k8s.services(), fixture.run("node-selector = edge"));
    let label = async |node, labels: Value| k8s.edit(node, json!({ "metadata": { "labels": labels } })).await;
    services.add("web", json!({}), json!({})).await;
    let seen = services.finding("web", "UnAvailableLoadBalancer", &["a, b", "node-selector"]).await;
    assert_eq!(seen.ingress.len(), 1);

    // This Node has no server yet, and so no provider ID and no address.
    k8s.add(NodeBuilder::new("c").uninitialized()).await;
    for node in ["a", "b", "c"] {
        label(node, json!({ "edge": "yes" })).await;
    }
    fixture.has_members("web", &[A, B]).await;
    let server = fixture.region(|region| region.add_server(Server::new("c").ip(C)));
    fixture.has_members("web", &[A, B, C]).await;

    let drained = |region: &mut Region| {
        balancer_of(region, "web").pools[0].members.iter().filter(|one| one.weight == 0).count()
    };
    fixture.region(|region| {
        balancer_of(region, "web").pools[0].members[0].weight = 0;
        region.insert_server(&server, Server::new("c").ip("192.0.2.13"));
    });
    fixture.has_members("web", &[A, B, "192.0.2.13"]).await;
    assert_eq!(fixture.region(drained), 1);

    k8s.edit("c", json!({ "spec": { "taints": [{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }] } })).await;
    fixture.has_members("web", &[A, B]).await;
    fixture.region(|region| region.octavia.member_health.insert(B.into(), "ERROR".into()));
    services.finding("web", "TargetUnhealthy", &["unhealthy: b"]).await;

    fixture.region(|region| region.down_cells.insert("cell1".into()));
    fixture.assert_at_rest(&kubemoor).await;
    for endpoint in [fixture.sim.nova(), fixture.sim.neutron(), fixture.sim.octavia()] {
        endpoint.inject(Fault::empty_list());
        kubemoor.periods(3).await;
        endpoint.clear_faults();
    }
    assert_eq!(
        (listeners(&fixture.balancer("web")), fixture.region(floating_ips).len()),
        (vec![format!("TCP 80 -> TCP {A} {B}")], 1)
    );
    assert_eq!(fixture.sim.octavia().calls().writes, 0);

    for node in ["a", "b"] {
        label(node, json!({ EXCLUDED: "" })).await;
    }
    services.finding("web", "UnAvailableLoadBalancer", &[EXCLUDED, "autoscaler"]).await;
    fixture.has_members("web", &[]).await;
    services.until("web", "its address", |now| now.ingress == seen.ingress).await;
}

#[tokio::test]
async fn a_node_that_cannot_be_a_member_is_named_and_the_others_are_served() {
    let fixture = Fixture::start().await;
    fixture.join("c", C).await;
    fixture.region(|region| region.octavia.refused_addresses.insert(A.into()));
    let far =
        fixture.sim.edit(|cloud| cloud.region_named("Two").add_server(Server::new("far").ip("192.0.2.20")));
    fixture.k8s.add(NodeBuilder::new("far").uninitialized().system_uuid(far)).await;
    let (services, _kubemoor) = (fixture.k8s.services(), fixture.run("[Global]\nregions = Two"));
    fixture.k8s.synced("far").await;
    services.add("web", json!({}), json!({})).await;
    let seen = services.finding("web", "UpdateLoadBalancerFailed", &["Node a", "not a valid option"]).await;
    services.finding("web", "TargetLeftOut", &["far: it is in another region"]).await;
    fixture.has_members("web", &[B, C]).await;
    assert_eq!(seen.ingress.len(), 1);
    assert_eq!(
        fixture.region(|region| region
            .ports
            .all()
            .values()
            .filter(|port| port.device_owner == "Octavia")
            .count()),
        1
    );

    fixture.region(|region| {
        region.octavia.quotas.members = Some(2);
        region.octavia.refused_addresses.clear();
    });
    services.finding("web", "UpdateLoadBalancerFailed", &["Node a", "raise the project's quota"]).await;
    fixture.region(|region| {
        region.octavia.quotas.members = None;
        region.octavia.failing_addresses.insert(A.into());
    });
    services.finding("web", "TargetLeftOut", &["a: Octavia could not set up its member"]).await;
}

#[tokio::test]
async fn among_many_services_few_pools_are_read_each_period_and_every_kind_of_drift_is_still_seen() {
    let fixture = Fixture::start().await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    let names: Vec<_> = (0..12).map(|n| format!("web-{n}")).collect();
    let ports = json!({ "ports": [{ "name": "a", "port": 80 }, { "name": "b", "port": 81 }] });
    for name in &names {
        services.add(name, json!({}), ports.clone()).await;
    }
    let served = [80, 81].map(|port| format!("TCP {port} -> TCP {A} {B}"));
    for name in &names {
        fixture.serves(name, &served).await;
        services.synced(name).await;
    }
    kubemoor.periods(3).await;
    fixture.sim.reset_calls();
    kubemoor.periods(10).await;
    let calls = fixture.sim.octavia().calls().by_route;
    let to = |end: &str| {
        calls.iter().filter(|(route, _)| route.ends_with(end)).map(|(_, count)| count).sum::<u64>()
    };
    assert!((1..=8 * (to("/pools") + 1)).contains(&to("/members")), "{calls:#?}");

    // Neither edit sets `updated_at`, as if each came in the same second as the one before.
    fixture.region(|region| {
        balancer_of(region, "web-3").pools[0].members.pop();
        balancer_of(region, "web-7").pools[1].members[0].monitor_port = Some(9);
    });
    fixture.serves("web-3", &served).await;
    let monitor_port = |region: &mut Region| balancer_of(region, "web-7").pools[1].members[0].monitor_port;
    fixture.sees("the monitor port to go", monitor_port, None).await;
    fixture.region(|region| region.octavia.member_health.insert(B.into(), "ERROR".into()));
    for name in &names {
        services.finding(name, "TargetUnhealthy", &["unhealthy: b"]).await;
    }
}
