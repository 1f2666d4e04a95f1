use kubemoor_sim::openstack::Rule;

use super::*;

/// The rules of the Services' groups, as `tcp 30080 192.0.2.0/24`.
fn rules(region: &mut Region) -> Vec<String> {
    let is_ours = |rule: &&Rule| region.security_groups[&rule.group_id].name.starts_with("lb-sg-");
    let line = |rule: &Rule| {
        let (protocol, from) =
            (rule.protocol.as_deref().unwrap_or("any"), rule.remote_ip_prefix.as_deref().unwrap_or("any"));
        format!("{protocol} {} {from}", rule.port_min.unwrap_or(0))
    };
    let mut lines: Vec<_> = region.rules.values().filter(is_ours).map(line).collect();
    lines.sort();
    lines
}

/// The addresses of the ports that have a group beside the default one.
fn guarded(region: &mut Region) -> Vec<String> {
    let ports = region.ports.all().values().filter(|port| port.security_groups.len() > 1);
    let mut addresses: Vec<_> = ports.flat_map(|port| port.fixed_ips.clone()).collect();
    addresses.sort();
    addresses
}

#[tokio::test]
async fn the_security_group_follows_the_ports_the_nodes_and_the_config() {
    let fixture = Fixture::start().await;
    fixture
        .k8s
        .add(NodeBuilder::new("metal").provider_id("metal://1").address("InternalIP", "192.0.2.50"))
        .await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run("manage-security-groups = true"));
    let spec = json!({
        "ports": [{ "port": 80, "nodePort": 30080 }],
        "externalTrafficPolicy": "Local",
        "healthCheckNodePort": 30099,
    });
    fixture.serve("web", json!({}), spec).await;
    fixture.has_members("web", &[A, B, "192.0.2.50"]).await;
    let wanted = ["tcp 30080 192.0.2.0/24", "tcp 30099 192.0.2.0/24"];
    assert_eq!(fixture.region(rules), wanted);
    assert_eq!(fixture.region(guarded), [A, B]);
    fixture.assert_at_rest(&kubemoor).await;

    fixture.region(|region| {
        let rule = region.rules.values_mut().find(|rule| rule.port_min == Some(30080)).unwrap();
        rule.remote_ip_prefix = None;
        for id in region.ports.all().keys().cloned().collect::<Vec<_>>() {
            region.ports.edit(&id, |port| port.security_groups.truncate(1));
        }
    });
    fixture.sees("the rules", rules, wanted).await;
    fixture.sees("the ports", guarded, [A, B]).await;

    fixture.annotate("web", json!({ "node-selector": "kubernetes.io/hostname=b" })).await;
    fixture.sees("the group to leave a former member", guarded, [B]).await;
    fixture.k8s.write("config", &fixture.config("manage-security-groups = false"));
    fixture.sees("the group to go", |region| region.security_groups.len(), 1).await;
    services.synced("web").await;
}

#[tokio::test]
async fn ovn_gets_what_it_can_do_and_the_service_hears_of_the_rest() {
    let fixture = Fixture::start().await;
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run("lb-provider = ovn"));
    let spec = json!({ "ports": [{ "port": 80, "nodePort": 30080 }], "loadBalancerSourceRanges": ["198.51.100.0/24"] });
    services.add("web", json!({}), spec).await;
    services.finding("web", "SettingUnsupported", &["source ranges", "manage-security-groups"]).await;
    assert_eq!(fixture.sim.calls().writes, 0);

    fixture.k8s.write("config", &fixture.config("lb-provider = ovn\nmanage-security-groups = true"));
    services.synced("web").await;
    fixture.has_members("web", &[A, B]).await;
    assert_eq!(fixture.balancer("web").pools[0].algorithm, "SOURCE_IP_PORT");
    assert_eq!(fixture.region(rules), ["tcp 30080 198.51.100.0/24"]);
    services.edit("web", json!({ "spec": { "externalTrafficPolicy": "Local" } })).await;
    let monitor =
        |region: &mut Region| balancer_of(region, "web").pools[0].monitor.clone().map(|monitor| monitor.kind);
    fixture.sees("a monitor", monitor, Some("TCP".to_owned())).await;
    fixture.assert_at_rest(&kubemoor).await;

    fixture.annotate("web", json!({ "proxy-protocol": "true" })).await;
    services.finding("web", "SettingUnsupported", &["proxy-protocol"]).await;
    assert_eq!(fixture.sim.calls().writes, 0);
}

#[tokio::test]
async fn serial_mode_works_on_an_octavia_from_before_tags() {
    let fixture = Fixture::start().await;
    fixture.region(|region| (region.octavia.max_version, region.octavia.url_suffix) = (2, "/v2.0".into()));
    let (services, kubemoor) =
        (fixture.k8s.services(), fixture.run("provider-requires-serial-api-calls = true\ncreate-monitor"));
    fixture.serve("web", json!({}), json!({})).await;
    fixture.has_members("web", &[A, B]).await;
    let calls = fixture.sim.calls();
    let counts = ["listeners", "pools", "pools/{pool_id}/members", "healthmonitors"]
        .map(|path| calls.to(&format!("POST /lbaas/{path}")));
    assert_eq!((counts, calls.to("PUT /lbaas/pools/{pool_id}/members")), ([1, 1, 2, 1], 0));
    fixture.assert_at_rest(&kubemoor).await;

    let ports = json!([{ "name": "http", "port": 80 }, { "name": "admin", "port": 81 }]);
    services
        .edit("web", json!({ "spec": { "loadBalancerSourceRanges": ["198.51.100.0/24"], "ports": ports } }))
        .await;
    let told = services.finding("web", "SettingUnsupported", &["Octavia 2.12", "no port is opened"]).await;
    assert_eq!((told.is_synced, told.ingress.len()), (false, 1));
    services.add("guest", json!({ ID: fixture.balancer("web").meta.id }), on_port(81)).await;
    services.finding("guest", "SettingUnsupported", &["sharing", "Octavia 2.5"]).await;
    services.delete("guest").await;
    assert_eq!(fixture.sim.calls().writes, 0);
    services.delete("web").await;
    fixture.assert_nothing_is_left();
}
