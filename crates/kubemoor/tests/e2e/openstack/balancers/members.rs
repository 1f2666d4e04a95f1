use super::*;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[tokio::test]
async fn members_follow_the_nodes() {
    let rig = Rig::start().await;
    let (bed, services, kubemoor) = (&rig.bed, rig.bed.services(), rig.run("node-selector = edge"));
    let label = async |node, labels: Value| bed.edit(node, json!({ "metadata": { "labels": labels } })).await;
    services.add("web", json!({}), json!({})).await;
    let seen = services.finding("web", "UnAvailableLoadBalancer", &["a, b", "node-selector"]).await;
    assert_eq!(seen.ingress.len(), 1);

    // This Node has no server yet, and so no provider ID and no address.
    bed.add(NodeBuilder::new("c").uninitialized()).await;
    for node in ["a", "b", "c"] {
        label(node, json!({ "edge": "yes" })).await;
    }
    rig.has_members("web", &[A, B]).await;
    let server = rig.region(|region| region.add_server(Server::new("c").ip(C)));
    rig.has_members("web", &[A, B, C]).await;

    let drained = |region: &mut Region| {
        balancer_of(region, "web").pools[0].members.iter().filter(|one| one.weight == 0).count()
    };
    rig.region(|region| {
        balancer_of(region, "web").pools[0].members[0].weight = 0;
        region.insert_server(&server, Server::new("c").ip("192.0.2.13"));
    });
    rig.has_members("web", &[A, B, "192.0.2.13"]).await;
    assert_eq!(rig.region(drained), 1);

    bed.edit("c", json!({ "spec": { "taints": [{ "key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule" }] } })).await;
    rig.has_members("web", &[A, B]).await;
    rig.region(|region| region.octavia.member_health.insert(B.into(), "ERROR".into()));
    services.finding("web", "TargetUnhealthy", &["unhealthy: b"]).await;

    rig.region(|region| region.down_cells.insert("cell1".into()));
    rig.assert_at_rest(&kubemoor).await;
    for endpoint in [rig.sim.nova(), rig.sim.neutron(), rig.sim.octavia()] {
        endpoint.inject(Fault::empty_list());
        kubemoor.periods(3).await;
        endpoint.clear_faults();
    }
    assert_eq!(
        (listeners(&rig.balancer("web")), rig.region(floating_ips).len()),
        (vec![format!("TCP 80 -> TCP {A} {B}")], 1)
    );
    assert_eq!(rig.sim.octavia().calls().writes, 0);

    for node in ["a", "b"] {
        label(node, json!({ EXCLUDED: "" })).await;
    }
    services.finding("web", "UnAvailableLoadBalancer", &[EXCLUDED, "autoscaler"]).await;
    rig.has_members("web", &[]).await;
    services.until("web", "its address", |now| now.ingress == seen.ingress).await;
}

#[tokio::test]
async fn a_node_that_cannot_be_a_member_is_named_and_the_others_are_served() {
    let rig = Rig::start().await;
    rig.join("c", C).await;
    rig.region(|region| region.octavia.refused_addresses.insert(A.into()));
    let far = rig.sim.edit(|cloud| cloud.region_named("Two").add_server(Server::new("far").ip("192.0.2.20")));
    rig.bed.add(NodeBuilder::new("far").uninitialized().system_uuid(far)).await;
    let (services, _kubemoor) = (rig.bed.services(), rig.run("[Global]\nregions = Two"));
    rig.bed.synced("far").await;
    services.add("web", json!({}), json!({})).await;
    let seen = services.finding("web", "UpdateLoadBalancerFailed", &["Node a", "not a valid option"]).await;
    services.finding("web", "TargetLeftOut", &["far: it is in another region"]).await;
    rig.has_members("web", &[B, C]).await;
    assert_eq!(seen.ingress.len(), 1);
    assert_eq!(
        rig.region(|region| region
            .ports
            .all()
            .values()
            .filter(|port| port.device_owner == "Octavia")
            .count()),
        1
    );

    rig.region(|region| {
        region.octavia.quotas.members = Some(2);
        region.octavia.refused_addresses.clear();
    });
    services.finding("web", "UpdateLoadBalancerFailed", &["Node a", "raise the project's quota"]).await;
    rig.region(|region| {
        region.octavia.quotas.members = None;
        region.octavia.failing_addresses.insert(A.into());
    });
    services.finding("web", "TargetLeftOut", &["a: Octavia could not set up its member"]).await;
}
