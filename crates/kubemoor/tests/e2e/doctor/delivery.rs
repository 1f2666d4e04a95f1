//! Whether a balancer's traffic gets through: firewalls, and the PROXY protocol.

use kubemoor_sim::hetzner::Firewall;
use kubemoor_sim::openstack::Rule;

use super::*;
use crate::hetzner::balancers::{annotations, cluster, edit, serving};
use crate::openstack::fixture::Fixture;

fn on_node_port() -> Value {
    json!({"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": "http", "nodePort": 30080}]})
}

fn backend(image: &str, args: &[&str]) -> Value {
    let container = json!({"name": "app", "image": image, "args": args});
    with(
        pod("default/ingress", json!({"nodeName": "node-1", "containers": [container]})),
        json!({"metadata": {"labels": {"app": "web"}}}),
    )
}

#[tokio::test]
async fn a_hetzner_firewall_that_blocks_a_node_port_or_its_check_is_named() {
    let (k8s, sim) = cluster(2, 2).await;
    let _kubemoor = serving(&k8s, &sim).start();
    let spec = with(on_node_port(), json!({"externalTrafficPolicy": "Local", "healthCheckNodePort": 31000}));
    k8s.services().add("web", annotations(json!({"name": "web"})), spec).await;
    k8s.services().synced("web").await;
    let ask = Ask::by(&live::reader(&k8s).await).hetzner(&sim).env("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1");
    let guard = |rules: &[(&str, &str)]| {
        let tcp_rules = rules.iter().map(|&(ports, from)| (ports.to_owned(), from.to_owned())).collect();
        sim.edit(|hetzner| {
            hetzner
                .project()
                .firewalls
                .insert(7, Firewall { name: "nodes".into(), tcp_rules, servers: vec![1002] })
        });
    };
    let own = format!("{}/32", edit(&sim, "web", |balancer| balancer.ipv4.clone().unwrap()));

    guard(&[("22", "0.0.0.0/0"), ("30000-32767", "192.0.2.0/24")]);
    let blocked =
        ask.finding("NodePortBlocked", &["firewall \\\"nodes\\\" to node port 30080, 31000", "node-2"]).await;
    let command =
        format!("hcloud firewall add-rule 7 --direction in --protocol tcp --port 30080 --source-ips {own}");
    assert_eq!(blocked["commands"][0], command);
    guard(&[("30080", &own), ("31000", &own)]);
    ask.assert_healthy().await;
}

#[tokio::test]
async fn with_ovn_a_group_that_admits_only_the_subnet_is_named_and_with_amphora_it_is_enough() {
    let fixture = Fixture::start().await;
    let ask = Ask::by(&live::reader(&fixture.k8s).await).cloud("openstack", &fixture.config(""));
    let allow = |port: u16, from: &str| {
        fixture.region(|region| {
            let group = region.security_groups.keys().next().unwrap().clone();
            region.add_rule(Rule::ingress(&group, "tcp", port, from))
        })
    };
    let services = fixture.k8s.services();
    let amphora = fixture.run("");
    services.add("proxied", json!({}), json!({"ports": [{"port": 80, "nodePort": 30081}]})).await;
    services.synced("proxied").await;
    ask.finding("NodePortBlocked", &["--dst-port 30081 --remote-ip 192.0.2.0/24"]).await;
    allow(30081, "192.0.2.0/24");
    ask.assert_healthy().await;
    drop(amphora);

    let _ovn = fixture.run("lb-provider = ovn");
    services.add("web", json!({}), on_node_port()).await;
    services.synced("web").await;
    allow(30080, "192.0.2.0/24");
    let words = [
        "security group \\\"default\\\" to node port 30080",
        "keeps the client's address",
        "--remote-ip 0.0.0.0/0",
    ];
    ask.finding("NodePortBlocked", &words).await;
    allow(30080, "0.0.0.0/0");
    ask.assert_cleared("NodePortBlocked").await;
}

#[tokio::test]
async fn either_printed_command_makes_the_balancer_and_ingress_nginx_agree_on_proxy() {
    let (k8s, sim) = cluster(1, 1).await;
    let _kubemoor = serving(&k8s, &sim).start();
    let local = with(on_node_port(), json!({"externalTrafficPolicy": "Local"}));
    let services = k8s.services();
    services.add("web", annotations(json!({"uses-proxyprotocol": "true"})), local).await;
    services.synced("web").await;
    let user = live::reader(&k8s).await;
    let ask = Ask::by(&user).hetzner(&sim).env("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1");

    let story = ask.text(&["explain", "svc/web"], 0).await;
    for words in [
        "spoken on port 80",
        "on port 30080",
        "whether the pods of Service default/web expect the PROXY protocol",
    ] {
        assert!(story.contains(words), "{words}: {story}");
    }
    let nginx = backend("example/ingress-nginx/controller:v1", &["--configmap=$(POD_NAMESPACE)/nginx"]);
    k8s.create([nginx, object("v1", "ConfigMap", "default/nginx", json!({}))]).await;
    Ask::by(&user).finding("ProxyProtocolMismatch", &["which ingress-nginx does not expect"]).await;
    k8s.follow(&ask.finding("ProxyProtocolMismatch", &[]).await, 0).await;
    ask.assert_healthy().await;

    let has_mode =
        async |mode: &str| services.until("web", mode, |seen| seen.ingress[0].ends_with(mode)).await;
    services.annotate("web", annotations(json!({"uses-proxyprotocol": "false"}))).await;
    has_mode("VIP").await;
    k8s.follow(&ask.finding("ProxyProtocolMismatch", &["ingress-nginx expects", "broken header"]).await, 1)
        .await;
    has_mode("Proxy").await;
    ask.assert_healthy().await;
}

#[tokio::test]
async fn traefik_is_judged_by_the_entry_point_behind_each_port_in_a_redacted_dump_too() {
    let rest = json!({
        "metadata": {"annotations": {"loadbalancer.openstack.org/proxy-protocol": "v2"}},
        "spec": with(on_node_port(), json!({"type": "LoadBalancer"})),
        "status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.1"}]}},
    });
    let ask = async |trusting: &str| {
        let trust = format!("--entryPoints.{trusting}.proxyProtocol.trustedIPs=192.0.2.0/24");
        let traefik =
            backend("example/traefik:3", &["--entryPoints.http.address=:8000/tcp", &trust, "--token=hush"]);
        let dump = list([object("v1", "Service", "default/web", rest.clone()), traefik]);
        let dump = crate::harness::kubemoor(&["redact"], dump).await.ok();
        assert!(!dump.contains("hush"));
        Ask { dump, ..Ask::dump([]) }
    };
    ask("other")
        .await
        .finding(
            "ProxyProtocolMismatch",
            &["--entryPoints.http.proxyProtocol.trustedIPs", "proxy-protocol=false"],
        )
        .await;
    ask("http").await.assert_healthy().await;
}

#[tokio::test]
async fn a_service_on_proxmox_is_told_that_the_cloud_has_no_balancers() {
    let web = object(
        "v1",
        "Service",
        "default/web",
        json!({"spec": with(on_node_port(), json!({"type": "LoadBalancer"}))}),
    );
    let ask = Ask::dump([node(go_node(100)), web.clone()]);
    assert_eq!(ask.findings().await, ["[BalancerMissing] web"]);
    assert_snapshot!("no_balancers", findings_of(&ask.text(&["explain", "svc/web"], 1).await));
    let by_metallb = with(web, json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.240"}]}}}));
    Ask::dump([node(go_node(100)), by_metallb]).assert_healthy().await;
}
