use kubemoor_sim::hetzner::Certificate;

use super::*;

#[tokio::test]
async fn ports_switch_between_tcp_http_and_tls_each_on_its_own() {
    let (k8s, sim) = cluster(1, 1).await;
    let certificate = sim
        .edit(|hetzner| hetzner.project().add_certificate(Certificate::uploaded("shop", &["example.com"])));
    let (services, _kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    let ports = json!({ "ports": [{ "name": "http", "port": 80 }, { "name": "tls", "port": 443 }] });
    let nodes = services.add("web", annotations(json!({ "name": "web" })), ports).await.node_ports;
    let listens = async |expected: Vec<(u16, Listener)>| {
        has(&sim, "web", expected, |balancer| balancer.listeners.clone().into_iter().collect()).await;
    };
    let plain = vec![(80, Listener::tcp(nodes[0])), (443, Listener::tcp(nodes[1]))];
    listens(plain.clone()).await;

    let mixed = json!({ "protocol": "http", "kubemoor.dev/port-tls.protocol": "https", "kubemoor.dev/port-443.http-certificates": "shop" });
    services.annotate("web", annotations(mixed)).await;
    let mut secure = Listener::https(nodes[1], &[certificate]);
    listens(vec![(80, Listener::http(nodes[0])), (443, secure.clone())]).await;

    services.annotate("web", annotations(json!({ "http-redirect-http": "true" }))).await;
    secure.http.redirect_http = true;
    listens(vec![(443, secure)]).await;

    services
        .annotate("web", annotations(json!({ "protocol": null, "kubemoor.dev/port-tls.protocol": null })))
        .await;
    listens(plain).await;

    let proxied = json!({ "kubemoor.dev/port-443.uses-proxyprotocol": "true" });
    services
        .edit(
            "web",
            json!({ "metadata": { "annotations": proxied }, "spec": { "externalTrafficPolicy": "Local" } }),
        )
        .await;
    let local = services
        .until("web", "proxied", |service| service.ingress.iter().any(|ip| ip.ends_with(" Proxy")))
        .await;
    let probed = Listener::tcp(nodes[0]).http_check(local.health_check_node_port, "/healthz");
    listens(vec![(80, probed), (443, Listener::tcp(nodes[1]).proxyprotocol())]).await;
}

#[tokio::test]
async fn a_managed_certificate_is_reissued_for_new_domains_and_the_old_one_serves_until_then() {
    let (k8s, sim) = cluster(1, 1).await;
    sim.edit(|hetzner| {
        hetzner.project().dns_zones.insert("example.com".into());
        hetzner
            .project()
            .add_certificate(Certificate::managed("shop", &["example.com"]).label(GO_LABEL, "dead"));
    });
    let (services, _kubemoor) = (k8s.services(), serving(&k8s, &sim).start());
    let managed = json!({
        "name": "web", "protocol": "https", "certificate-type": "managed",
        "http-managed-certificate-name": "shop", "http-managed-certificate-domains": "example.com",
    });
    services.add("web", annotations(managed), json!({})).await;
    services.synced("web").await;
    let served = |project: &mut Project| {
        let ids = project.load_balancer_named("web").unwrap().certificates();
        let domains = ids.iter().flat_map(|id| project.certificates[id].domain_names.clone());
        (domains.collect::<Vec<_>>().join(" "), project.certificates.len())
    };
    until(&sim, ("example.com".into(), 2), served).await;

    services
        .annotate(
            "web",
            annotations(json!({ "http-managed-certificate-domains": "example.org, example.com" })),
        )
        .await;
    services.finding("web", "CertificateFailed", &["dns_zone_not_found"]).await;
    assert_eq!(sim.edit(|hetzner| served(hetzner.project()).0), "example.com");

    sim.edit(|hetzner| hetzner.project().dns_zones.insert("example.org".into()));
    until(&sim, ("example.com example.org".into(), 2), served).await;
    services.synced("web").await;
    services.delete("web").await;
    until(&sim, vec!["shop".to_owned()], |project| {
        project.certificates.values().map(|one| one.name.clone()).collect()
    })
    .await;
}
