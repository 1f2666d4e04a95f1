use kubemoor_sim::hetzner::{NETWORK_NAME, TOKEN};
use kubemoor_testbed::tools::hcloud;

use super::*;

#[tokio::test]
#[ignore = "needs Hetzner's Python client: cargo xtask test --all"]
async fn hetzner_s_own_client_reads_back_what_kubemoor_made_and_what_it_removes_returns() {
    let (k8s, sim) = cluster(1, 0).await;
    sim.edit(|hetzner| hetzner.project().dns_zones.insert("example.com".into()));
    k8s.add(joining("node-1").pod_cidr("10.244.1.0/24")).await;
    let launch = serving(&k8s, &sim).env("HCLOUD_NETWORK", NETWORK_NAME);
    let _kubemoor = launch.arg("--cluster-cidr=10.244.0.0/16").arg("--cluster-id=test").start();
    let wishes = json!({
        "name": "web", "use-private-ip": "true", "kubemoor.dev/port-443.protocol": "https",
        "certificate-type": "managed", "http-managed-certificate-domains": "example.com",
    });
    let ports = json!([{ "name": "ssh", "port": 22 }, { "name": "tls", "port": 443 }]);
    k8s.services()
        .add("web", annotations(wishes), json!({ "ports": ports, "externalTrafficPolicy": "Local" }))
        .await;
    let service = k8s.services().synced("web").await;
    k8s.until("node-1", "routed", |node| node.network_unavailable.starts_with("False")).await;

    let check = json!(["http", service.health_check_node_port]);
    let expected = json!({
        "ipv4": service.ingress[0].trim_end_matches(" VIP"),
        "labels": { GO_LABEL: service.uid, "kubemoor.dev/service-uid": service.uid, "kubemoor.dev/cluster": "test" },
        "listeners": [
            { "protocol": "tcp", "ports": [22, service.node_ports[0]], "certificates": [], "check": check },
            { "protocol": "https", "ports": [443, service.node_ports[1]], "certificates": [["example.com"]], "check": check },
        ],
        "targets": [["node-1", true]],
        "routes": [["10.244.1.0/24", "198.19.0.2"]],
    });
    assert_eq!(hcloud::read_back(sim.cloud().url(), TOKEN, "web").await.unwrap(), expected);
    let last_two = |project: &mut Project| {
        project.actions.commands().into_iter().rev().take(2).collect::<Vec<_>>().join(" ")
    };
    until(&sim, "add_target remove_target".to_owned(), last_two).await;
}
