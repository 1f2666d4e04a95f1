//! Without Robot, whose address the Go program does not let anyone set.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kubemoor_sim::hetzner::{Certificate, Hetzner, LoadBalancer, NETWORK_ID, NETWORK_NAME, Route, Server};
use kubemoor_sim::{Calls, HetznerSim};
use kubemoor_testbed::Peer;
use kubemoor_testbed::fixtures::NodeBuilder;
use serde_json::json;

use super::environment::{Cloud, LATE, OFF, Wanted, port};
use super::facts::{Documented, Facts};
use super::handover::{Edit, Expected, Handover, KEPT, NODE_MARKS, SERVICE_MARKS, side_by_side};
use crate::harness::TestCluster;

const NAMES: [&str; 6] = ["plain", "edge", "with-id", "no-public", OFF, LATE];

pub struct Hcloud(pub HetznerSim);

pub fn project() -> Hetzner {
    let mut hetzner = Hetzner::default();
    let project = hetzner.project();
    for (id, name) in (1..).zip(NAMES) {
        let server = Server::new(name).private_ip(NETWORK_ID, &format!("198.19.1.{id}"));
        let public = server.clone().ipv4(&format!("198.18.0.{id}")).ipv6(&format!("2001:db8:0:{id}::/64"));
        let server = match name {
            "edge" => public.at("hel1").of_type("cax31"),
            "with-id" => public.at("nbg1"),
            "no-public" => server,
            OFF => public.status("off"),
            _ => public,
        };
        project.servers.insert(id, server);
    }
    project.networks.get_mut(&NETWORK_ID).unwrap().routes.push(Route::new("0.0.0.0/0", "198.19.1.200"));
    project.add_certificate(Certificate::uploaded("shop", &["shop.example.com"]));
    project.dns_zones.insert("example.com".into());
    hetzner
}

impl Cloud for Hcloud {
    const PEER: Peer = Peer::Hcloud;
    const PREFIX: &str = "load-balancer.hetzner.cloud/";

    fn flags(&self, _: &TestCluster) -> Vec<String> {
        vec!["--allocate-node-cidrs=true".into(), "--cluster-cidr=10.244.0.0/16".into()]
    }

    fn variables(&self) -> Vec<(&'static str, String)> {
        let own = [
            ("HCLOUD_NETWORK", NETWORK_NAME),
            ("HCLOUD_LOAD_BALANCERS_LOCATION", "fsn1"),
            ("HCLOUD_INSTANCES_ADDRESS_FAMILY", "dualstack"),
        ];
        self.0.cloud_env().into_iter().chain(own.map(|(key, value)| (key, value.into()))).collect()
    }

    fn nodes(&self) -> Vec<(&'static str, NodeBuilder)> {
        let node = |(id, name): (u8, &'static str)| {
            let node = NodeBuilder::new(name).pod_cidr(format!("10.244.{id}.0/24"));
            let node = match name {
                "edge" => node.label("tier", "edge").provided_node_ip("198.19.1.2"),
                "with-id" => node.provider_id("hcloud://3"),
                "no-public" => node.label("node.kubernetes.io/exclude-from-external-load-balancers", ""),
                _ => node,
            };
            (name, node)
        };
        (1..).zip(NAMES).map(node).collect()
    }

    fn services(&self) -> Vec<Wanted> {
        let on = |number, node_port| json!({ "ports": [port("TCP", number, node_port)] });
        let named = json!({
            "name": "by-hand", "type": "lb21", "location": "hel1", "algorithm-type": "least_connections",
            "ipv4-rdns": "four.example.com", "ipv6-rdns": "six.example.com", "disable-private-ingress": "true",
        });
        let private = json!({ "use-private-ip": "true", "disable-public-network": "true", "private-ipv4": "198.19.2.7" });
        let proxied = json!({
            "uses-proxyprotocol": "true", "ipv6-disabled": "true", "health-check-port": "8080",
            "health-check-interval": "20s", "health-check-timeout": "5s", "health-check-retries": "2",
        });
        let http = json!({
            "protocol": "http", "http-sticky-sessions": "true", "http-cookie-name": "SESSION",
            "http-cookie-lifetime": "1h", "http-timeout-idle": "2m", "health-check-protocol": "http",
            "health-check-http-domain": "example.com", "health-check-http-path": "/ready",
            "http-status-codes": "2??,401", "health-check-http-validate-certificate": "true",
        });
        let uploaded =
            json!({ "protocol": "https", "http-certificates": "shop", "http-redirect-http": "true" });
        let managed = json!({
            "protocol": "https", "certificate-type": "managed",
            "http-managed-certificate-domains": "example.com,*.example.com",
        });
        let selected = json!({
            "node-selector": "tier in (edge)", "hostname": "lb.example.com",
            "location": "", "network-zone": "eu-central",
        });
        let local = json!({
            "ports": [port("TCP", 80, 30010)], "externalTrafficPolicy": "Local", "healthCheckNodePort": 30011,
        });
        vec![
            ("plain", json!({}), json!({ "ports": [port("TCP", 80, 30080), port("TCP", 443, 30443)] })),
            ("named", named, on(80, 30001)),
            ("private", private, on(80, 30002)),
            ("proxied", proxied, on(80, 30003)),
            ("http", http, on(80, 30004)),
            ("bare-http", json!({ "protocol": "http" }), on(80, 30005)),
            ("timed", json!({ "protocol": "http", "health-check-retries": "5" }), on(80, 30006)),
            ("uploaded", uploaded, on(443, 30007)),
            ("managed", managed, on(443, 30008)),
            ("selected", selected, on(80, 30009)),
            ("local", json!({}), local),
            ("mixed", json!({}), json!({ "ports": [port("TCP", 53, 30012), port("UDP", 54, 30013)] })),
        ]
    }

    fn describe(&self, facts: &mut Facts, services: &[Service]) {
        let project = self.0.edit(|hetzner| hetzner.project().clone());
        for route in &project.networks[&NETWORK_ID].routes {
            facts.add(&format!("route {} via", route.destination), &route.gateway);
        }
        for (id, balancer) in project.load_balancers {
            let uid = balancer.labels.get("hcloud-ccm/service-uid");
            let owner = services.iter().find(|service| service.metadata.uid.as_ref() == uid);
            let name = owner.map_or_else(|| balancer.name.clone(), ResourceExt::name_any);
            facts.alias(id, "ID");
            facts
                .alias(LoadBalancer::of_go_controller(uid.unwrap()).name, &format!("default name of {name}"));
            let private =
                balancer.private_net.as_ref().map(|net| &net.ip).filter(|ip| ip.starts_with("198.19.0."));
            for (ip, kind) in
                [(balancer.ipv4.as_ref(), "IPv4"), (balancer.ipv6.as_ref(), "IPv6"), (private, "private IP")]
            {
                if let Some(ip) = ip {
                    facts.alias(ip, &format!("{kind} of {name}"));
                }
            }
            for target in &balancer.targets {
                facts.add(&format!("balancer {name} target {:?}", target.kind), target);
            }
            facts.add(&format!("balancer {name} id"), &id);
            facts.add(&format!("balancer {name}"), &LoadBalancer { targets: Vec::new(), ..balancer });
        }
        for (id, certificate) in project.certificates {
            let subject = format!("certificate {}", certificate.domain_names.iter().max().unwrap());
            facts.alias(id, &subject);
            facts.add(&format!("{subject} id"), &id);
            facts.add(&subject, &Certificate { pem: None, ..certificate });
        }
    }

    fn take_calls(&self) -> Calls {
        (self.0.calls(), self.0.reset_calls()).0
    }
}

const LABELS: Documented = Documented {
    at: "hetzner-load-balancers.md lists Kubemoor's labels",
    lines: &["+ balancer * labels kubemoor.dev/*"],
};
const CERTIFICATE_LABELS: Documented = Documented {
    at: "hetzner-load-balancers.md gives Kubemoor's labels to the certificates that it orders",
    lines: &["+ certificate example.com labels kubemoor.dev/*"],
};
const FINDINGS: Documented = Documented {
    at: "differences.md has a Finding where the Go program has a line in its log",
    lines: &["+ service mixed CloudSynced SettingUnsupported", "+ service * CloudSynced TargetUnhealthy"],
};
const LOCAL: Documented = Documented {
    at: "differences.md has `externalTrafficPolicy: Local` checked on `healthCheckNodePort`",
    lines: &[
        "- balancer local listeners 80 health_check protocol tcp",
        "+ balancer local listeners 80 health_check protocol http",
        "- balancer local listeners 80 health_check port 30010",
        "+ balancer local listeners 80 health_check port 30011",
        "- balancer local listeners 80 health_check http path /",
        "+ balancer local listeners 80 health_check http path /healthz",
    ],
};
pub const FOLLOWED: &[&str] = &[
    "route 10.244.6.0/24 via 198.19.1.6",
    "balancer private target Server(6) use_private_ip true",
    "balancer plain listeners 81 destination_port 30081",
];
pub const RELEASED: &[&str] = &["balancer *"];
const UPDATE_LISTENER: &str = "POST /load_balancers/{id}/actions/update_service";

#[tokio::test]
#[ignore = "needs the program in KUBEMOOR_PEER_HCLOUD"]
async fn the_same_inputs_give_the_same_nodes_balancers_and_routes() {
    // It orders the certificate every time, and is told that the name is taken. It also sends every
    // listener again, changed or not.
    let to_go = Handover { differences: &[LOCAL], writes: &["POST /certificates", UPDATE_LISTENER] };
    let expected = Expected {
        made: &[NODE_MARKS, SERVICE_MARKS, LABELS, CERTIFICATE_LABELS, FINDINGS, LOCAL],
        to_kubemoor: Handover {
            differences: &[NODE_MARKS, SERVICE_MARKS, LABELS, FINDINGS, KEPT],
            writes: &["PUT /load_balancers/{id}"],
        },
        back_to_go: Handover { differences: &[], ..to_go },
        to_go,
        edit: Some(Edit {
            service: "managed",
            annotation: ("load-balancer.hetzner.cloud/http-managed-certificate-domains", "www.example.com"),
            shows: "certificate www.example.com issuance Completed",
        }),
        followed: FOLLOWED,
        released: RELEASED,
    };
    let project = project();
    side_by_side(async || Hcloud(HetznerSim::start(project.clone()).await.unwrap()), expected).await;
}
