use kubemoor_sim::openstack::{PROJECT_ID, Port, Subnet};

use super::*;

#[tokio::test]
async fn the_floating_ip_follows_the_service() {
    let fixture = Fixture::start().await;
    fixture.region(|region| {
        region.add_floating_ip(FloatingIp::new(&fixture.net.external_network_id, "203.0.113.9"))
    });
    let (services, _kubemoor) = (fixture.k8s.services(), fixture.run(""));
    let first = fixture.serve("web", json!({}), json!({})).await;
    let ask_for = async |name, address: Value| {
        services.edit(name, json!({ "spec": { "loadBalancerIP": address } })).await
    };

    ask_for("web", json!("203.0.113.7")).await;
    let seen = services.finding("web", "SyncLoadBalancerFailed", &["203.0.113.7", "already has"]).await;
    assert_eq!(seen.ingress, [format!("{first} VIP")]);
    ask_for("web", json!("203.0.113.9")).await;
    fixture.is_published_at("web", "203.0.113.9 VIP").await;
    assert_eq!(fixture.region(floating_ips), ["203.0.113.9"]);

    services.add("rival", json!({}), json!({ "loadBalancerIP": "203.0.113.9" })).await;
    services.finding("rival", "FloatingIpUnavailable", &["is in use"]).await;
    services.delete("rival").await;

    ask_for("web", Value::Null).await;
    fixture.annotate("web", json!({ INTERNAL: "true" })).await;
    fixture.is_published_at("web", &format!("{} VIP", fixture.balancer("web").vip.address)).await;
    assert_eq!(fixture.region(floating_ips), ["203.0.113.9 detached"]);

    // An address that was kept is not deleted with the next Service either.
    fixture.annotate("web", json!({ INTERNAL: null, "keep-floatingip": "true" })).await;
    let kept =
        services.until("web", "a new address", |seen| seen.annotations[ADDRESS].starts_with("203.")).await;
    let kept = &kept.annotations[ADDRESS];
    services.delete("web").await;
    assert_eq!(&fixture.serve("web", json!({}), json!({ "loadBalancerIP": kept })).await, kept);
    services.delete("web").await;
    assert_eq!(fixture.region(floating_ips), [format!("{kept} detached"), "203.0.113.9 detached".to_owned()]);
}

#[tokio::test]
async fn an_address_from_the_go_controller_outlives_a_service_that_names_it() {
    let fixture = Fixture::start().await;
    fixture.add_go_balancer("named", &[A, B], "203.0.113.7");
    fixture.add_go_balancer("unnamed", &[A, B], "203.0.113.8");
    let _kubemoor = fixture.run("");
    for (name, address) in [("named", json!("203.0.113.7")), ("unnamed", Value::Null)] {
        fixture.serve(name, json!({}), json!({ "loadBalancerIP": address })).await;
        fixture.k8s.services().delete(name).await;
    }
    assert_eq!(fixture.region(floating_ips), ["203.0.113.7 detached"]);
}

#[tokio::test]
async fn classes_and_annotations_place_the_addresses() {
    let fixture = Fixture::start().await;
    let net = &fixture.net;
    let side = fixture.region(|region| {
        region.add_subnet(
            Subnet::new("dmz-1", &net.external_network_id, "198.18.1.0/24").tag("edge").exhausted(),
        );
        region.add_subnet(Subnet::new("dmz-2", &net.external_network_id, "198.18.2.0/24").tag("edge"));
        region.add_subnet(Subnet::new("dmz-3", &net.external_network_id, "198.18.3.0/24"));
        let side = region.add_subnet(Subnet::new("side", &net.network_id, "198.51.100.0/24"));
        region.connect(&net.router_id, &side);
        side
    });
    let config = format!(
        "subnet-id = {}\nfloating-subnet-id = {}\n[LoadBalancerClass \"Dmz\"]\nsubnet-id = {side}\nfloating-subnet = dmz-*\nfloating-subnet-tags = edge",
        net.subnet_id, net.external_subnet_id
    );
    let (services, _kubemoor) = (fixture.k8s.services(), fixture.run(&config));
    assert!(fixture.serve("plain", json!({}), json!({})).await.starts_with("203.0.113."));

    services.add("dmz", prefixed(json!({ "class": "dmz" })), json!({})).await;
    services.finding("dmz", "BalancerMisconfigured", &["classes: Dmz"]).await;
    fixture.annotate("dmz", json!({ "class": "Dmz" })).await;
    assert!(services.synced("dmz").await.annotations[ADDRESS].starts_with("198.18.2."));
    fixture.has_members("dmz", &[A, B]).await;
    let balancer = fixture.balancer("dmz");
    assert_eq!(
        (&balancer.vip.subnet_id, balancer.pools[0].members[0].subnet_id.as_ref()),
        (&side, Some(&net.subnet_id))
    );

    let inside = json!({ INTERNAL: "true", "subnet-id": side });
    assert_eq!(
        fixture.serve("inside", inside, json!({ "loadBalancerIP": "198.51.100.7" })).await,
        "198.51.100.7"
    );
    fixture.annotate("inside", json!({ "subnet-id": net.subnet_id })).await;
    services.finding("inside", "SettingImmutable", &["subnet-id", &side]).await;

    let port = Port::new(&net.network_id, PROJECT_ID, &["192.0.2.77", "198.51.100.77"]);
    let port = fixture.region(|region| region.ports.add(port));
    assert_eq!(
        fixture.serve("pinned", json!({ INTERNAL: "true", "port-id": port }), json!({})).await,
        "192.0.2.77"
    );
}

#[tokio::test]
async fn a_dual_stack_service_gets_an_address_of_each_family() {
    let fixture = Fixture::on(TestCluster::dual_stack(rbac::openstack_ccm()).await).await;
    let server = join(&fixture.k8s, &fixture.sim, Server::new("a").ip(A).ip("2001:db8::a")).await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run("manage-security-groups = true"));
    fixture.k8s.synced("a").await;
    let ports = json!([{ "name": "web", "port": 80 }, { "name": "dns", "port": 53, "protocol": "UDP" }]);
    let spec =
        json!({ "ipFamilyPolicy": "RequireDualStack", "ipFamilies": ["IPv6", "IPv4"], "ports": ports });
    let address = fixture.serve("both", json!({}), spec.clone()).await;
    fixture
        .serves("both", &["TCP 80 -> TCP 2001:db8::a".to_owned(), format!("UDP 53 -> UDP {A} 2001:db8::a")])
        .await;
    let vip = fixture.balancer("both").vip.address;
    assert!(address.starts_with("203.0.113.") && vip.starts_with("2001:db8:"));
    assert_eq!(services.get("both").await.ingress, [format!("{vip} VIP"), format!("{address} VIP")]);
    assert!(fixture.region(|region| {
        region.ports.of_device(&server).iter().all(|id| region.ports.all()[id].security_groups.len() == 2)
    }));

    assert!(
        fixture.serve("six", json!({}), json!({ "ipFamilies": ["IPv6"] })).await.starts_with("2001:db8:")
    );
    assert_eq!(fixture.region(floating_ips), [address]);
    fixture.assert_at_rest(&kubemoor).await;
    services.edit("six", json!({ "spec": { "ipFamilyPolicy": "PreferDualStack" } })).await;
    services.finding("six", "SettingImmutable", &["no IPv4 address"]).await;

    // On OVN the IPv4 address has a port of its own, which this Octavia does not show. Nor does it cap its pages.
    drop(kubemoor);
    fixture.region(|region| (region.octavia.max_version, region.octavia.page_size) = (28, 0));
    let _kubemoor = fixture.run("lb-provider = ovn\nmanage-security-groups = true");
    assert!(fixture.serve("ovn", json!({}), spec).await.starts_with("203.0.113."));
    let balancer = fixture.balancer("ovn");
    assert_ne!(balancer.additional_vips[0].port_id, balancer.vip.port_id);

    // A request that is too large, here for a batch of two members, is a refusal like any other.
    fixture.region(|region| region.octavia.max_body_bytes = Some(200));
    let ports = json!([{ "name": "web", "port": 80, "nodePort": 30999 }]);
    services.edit("ovn", json!({ "spec": { "ports": ports } })).await;
    let node_ports = |region: &mut Region| -> Vec<u16> {
        balancer_of(region, "ovn")
            .pools
            .iter()
            .flat_map(|pool| &pool.members)
            .map(|member| member.port)
            .collect()
    };
    fixture.sees("the members to move", node_ports, [30999; 2]).await;
}
