use k8s_openapi::api::core::v1::Service;
use kubemoor_sim::openstack::{Flavor, FloatingIp, LoadBalancer, OpenStack, Region, Server, Topology};
use kubemoor_sim::{Calls, OpenStackSim};
use kubemoor_testbed::Peer;
use kubemoor_testbed::fixtures::NodeBuilder;
use serde_json::json;

use super::environment::{Cloud, LATE, OFF, Wanted, port};
use super::facts::{Documented, Facts};
use super::handover::{Expected, Handover, KEPT, NODE_MARKS, SERVICE_MARKS, side_by_side};
use crate::harness::TestCluster;

const NAMES: [&str; 6] = ["plain", "edge", "with-id", "two-nets", OFF, LATE];
const RESERVED: &str = "203.0.113.77";

pub const HOST_LABEL: Documented = Documented {
    at: "taking-over.md lists the label of the host",
    lines: &["+ node * label topology.openstack.org/host-id *"],
};

pub struct Octavia {
    sim: OpenStackSim,
    config: String,
    certificate: String,
    is_ovn: bool,
}

fn server_id(host: u8) -> String {
    format!("5e5e5e5e-0000-4000-8000-0000000000{host}")
}

/// Both clusters get a copy, so the IDs in it agree.
pub fn project() -> (OpenStack, Topology) {
    let mut cloud = OpenStack::default();
    let region = cloud.region();
    let net = region.set_up_project("192.0.2.0/24");
    for (host, name) in (10..).zip(NAMES) {
        let server = Server::new(name).ip(&format!("192.0.2.{host}"));
        let server = match name {
            "edge" => server.floating_ip("203.0.113.11").zone("az 2").flavor(Flavor::new("7", "c4.large")),
            "with-id" => server.from_volume().flavor(Flavor::new("8", "4 cores, 8 GB")),
            "two-nets" => server.ip_on("storage", "198.51.100.13").ip_on("storage", "2001:db8::13"),
            OFF => server.status("SHUTOFF"),
            _ => server,
        };
        region.insert_server(&server_id(host), server);
    }
    region.add_floating_ip(FloatingIp::new(&net.external_network_id, RESERVED).description("by hand"));
    (cloud, net)
}

impl Octavia {
    pub async fn start((cloud, net): &(OpenStack, Topology), is_ovn: bool) -> Self {
        let sim = OpenStackSim::start(cloud.clone()).await.unwrap();
        let provider = if is_ovn {
            "lb-provider = ovn\nlb-method = SOURCE_IP_PORT\ncreate-monitor = true\n"
        } else {
            ""
        };
        // Unsorted, a server's addresses follow its ports' random IDs, and the Go program routes to the first.
        let config = format!(
            "{}[Networking]\naddress-sort-order = 192.0.2.0/24\n\
             [LoadBalancer]\nmanage-security-groups = true\n{provider}\
             [LoadBalancerClass \"dmz\"]\nfloating-subnet = public-*\nsubnet-id = {}\n[Route]\nrouter-id = {}\n",
            sim.cloud_config(),
            // Without one in the class, the Go program crashes when a Node joins.
            net.subnet_id,
            net.router_id
        );
        Self { certificate: sim.add_certificate(), sim, config, is_ovn }
    }
}

impl Cloud for Octavia {
    const PEER: Peer = Peer::Openstack;
    const PREFIX: &str = "loadbalancer.openstack.org/";

    fn flags(&self, k8s: &TestCluster) -> Vec<String> {
        let config = format!("--cloud-config={}", k8s.write("config", &self.config).display());
        vec![config, "--cluster-cidr=198.18.0.0/16".into()]
    }

    fn nodes(&self) -> Vec<(&'static str, NodeBuilder)> {
        let node = |(host, name): (u8, &'static str)| {
            let node =
                NodeBuilder::new(name).system_uuid(server_id(host)).pod_cidr(format!("198.18.{host}.0/24"));
            let node = match name {
                "edge" => node.label("tier", "edge"),
                "with-id" => node.provider_id(format!("openstack:///{}", server_id(host))),
                // The Go program passes over a Node whose provider ID it sees before its address.
                LATE => node.provided_node_ip("192.0.2.15").address("InternalIP", "192.0.2.15"),
                _ => node,
            };
            (name, node)
        };
        (10..).zip(NAMES).map(node).collect()
    }

    fn services(&self) -> Vec<Wanted> {
        let on = |number, node_port| json!({ "ports": [port("TCP", number, node_port)] });
        let local = |node_port| {
            let ports = [port("TCP", 80, node_port)];
            json!({ "ports": ports, "externalTrafficPolicy": "Local", "healthCheckNodePort": node_port + 1 })
        };
        let monitored = json!({
            "enable-health-monitor": "true", "health-monitor-delay": "10", "health-monitor-timeout": "2",
            "health-monitor-max-retries": "2", "health-monitor-max-retries-down": "5",
        });
        let limited = json!({
            "ports": [port("TCP", 22, 30004)], "sessionAffinity": "ClientIP", "loadBalancerIP": RESERVED,
            "loadBalancerSourceRanges": ["198.51.100.0/24", "203.0.113.8/32"],
        });
        let selected = json!({ "node-selector": "tier=edge", "hostname": "lb.example.com", "class": "dmz" });
        let internal = json!({ "service.beta.kubernetes.io/openstack-internal-load-balancer": "true" });
        let mut services = vec![
            ("plain", json!({}), json!({ "ports": [port("TCP", 80, 30080), port("TCP", 443, 30443)] })),
            ("mixed", monitored, json!({ "ports": [port("TCP", 53, 30001), port("UDP", 53, 30002)] })),
            ("internal", internal, on(80, 30003)),
            ("limited", json!({}), limited),
            ("selected", selected, on(80, 30005)),
            ("watched", json!({ "enable-health-monitor": "true" }), local(30010)),
        ];
        let http = json!({
            "x-forwarded-for": "true", "lb-method": "LEAST_CONNECTIONS", "connection-limit": "1000",
            "timeout-client-data": "60000", "timeout-member-data": "70000", "timeout-member-connect": "2000",
            "timeout-tcp-inspect": "100",
        });
        if !self.is_ovn {
            services.extend([
                ("http", http, on(80, 30006)),
                ("proxied", json!({ "proxy-protocol": "v2" }), on(80, 30007)),
                ("tls", json!({ "default-tls-container-ref": self.certificate }), on(443, 30008)),
                ("local", json!({}), local(30012)),
            ]);
        }
        services
    }

    fn guests(&self) -> Vec<Wanted> {
        let id = self
            .sim
            .edit(|cloud| crate::openstack::fixture::balancer_of(cloud.region(), "plain").meta.id.clone());
        // The Go program names a guest's monitor after the Service or the balancer, whichever of its loops ran last.
        let annotations = json!({ "load-balancer-id": id, "enable-health-monitor": "false" });
        vec![("guest", annotations, json!({ "ports": [port("TCP", 8080, 30020)] }))]
    }

    fn describe(&self, facts: &mut Facts, _: &[Service]) {
        let region = self.sim.edit(|cloud| cloud.region().clone());
        facts.alias(&self.certificate, "certificate");
        for balancer in region.balancers.values() {
            describe_balancer(facts, balancer.clone());
        }
        describe_network(facts, &region);
    }

    fn take_calls(&self) -> Calls {
        (self.sim.calls(), self.sim.reset_calls()).0
    }
}

/// Of a name such as `pool_0_kube_service_kubernetes_default_web`, what tells it from the others.
fn short(name: &str) -> String {
    name.replace("kube_service_kubernetes_default_", "")
}

fn describe_balancer(facts: &mut Facts, mut balancer: LoadBalancer) {
    let name = short(&balancer.meta.name);
    facts.alias(&balancer.meta.id, &format!("balancer {name}"));
    facts.alias(&balancer.vip.address, &format!("VIP of {name}"));
    facts.alias(&balancer.vip.port_id, &format!("port of {name}"));
    for listener in balancer.listeners.drain(..) {
        facts.alias(&listener.meta.id, "ID");
        facts.add(&format!("balancer {name} {}", short(&listener.meta.name)), &listener);
    }
    for mut pool in balancer.pools.drain(..) {
        let subject = format!("balancer {name} {}", short(&pool.meta.name));
        facts.alias(&pool.meta.id, &short(&pool.meta.name));
        for monitor in pool.monitor.iter() {
            facts.alias(&monitor.meta.id, "ID");
        }
        for member in pool.members.drain(..) {
            facts.alias(&member.meta.id, "ID");
            facts.add(&format!("{subject} member {}", member.meta.name), &member);
        }
        facts.add(&subject, &pool);
    }
    facts.add(&format!("balancer {name}"), &balancer);
}

fn describe_network(facts: &mut Facts, region: &Region) {
    for route in region.routers.values().flat_map(|router| &router.routes) {
        facts.add(&format!("route {} via", route.destination), &route.nexthop);
    }
    for port in region.ports.all().values() {
        facts.add(&format!("port {}", port.fixed_ips.join(",")), &(&port.allowed_address_pairs, &port.tags));
        facts.add(&format!("port {} group", port.fixed_ips.join(",")), &port.security_groups);
    }
    for (id, floating) in &region.floating_ips {
        let holder =
            region.balancers.values().find(|one| Some(&one.vip.port_id) == floating.port_id.as_ref());
        let name = holder.map_or_else(|| floating.address.clone(), |balancer| short(&balancer.meta.name));
        if floating.address != RESERVED {
            facts.alias(&floating.address, &format!("floating IP of {name}"));
        }
        facts.alias(id, "ID");
        facts.add(&format!("floating IP {name} id"), id);
        facts.add(&format!("floating IP {name}"), floating);
    }
    for (id, group) in &region.security_groups {
        let name = group.name.rsplit('-').next().unwrap();
        facts.alias(id, &format!("group of {name}"));
        facts.add(&format!("group {name}"), group);
        for (id, rule) in region.rules_of(id) {
            let (port, from) =
                (rule.port_min.unwrap_or(0), rule.remote_ip_prefix.as_deref().unwrap_or("anywhere"));
            facts.alias(id, "ID");
            facts.add(&format!("group {name} rule for {port} from {from}"), &(id, rule));
        }
    }
}

const TAGS: Documented = Documented {
    at: "octavia.md lists Kubemoor's marks",
    lines: &["+ balancer * meta tags kubemoor.dev/cluster=*"],
};
const DESCRIPTIONS: Documented = Documented {
    at: "octavia.md lists Kubemoor's marks",
    lines: &[
        "- floating IP * description * from cluster kubernetes",
        "+ floating IP * description * (kubemoor.dev/cluster=*) from cluster kubernetes",
    ],
};
const LOCAL: Documented = Documented {
    at: "octavia.md has `Local` turn monitors on",
    lines: &[
        "+ balancer local pool_0_local monitor *",
        "+ balancer local pool_0_local member * monitor_port 30013",
        "- balancer local pool_0_local member * operating_status NO_MONITOR",
        "+ balancer local pool_0_local member * operating_status ONLINE",
    ],
};
const TLS: Documented = Documented {
    at: "octavia.md has `ipMode: Proxy` with TLS",
    lines: &["- service tls ingress 0 ip_mode VIP", "+ service tls ingress 0 ip_mode Proxy"],
};
const OPEN: Documented = Documented {
    at: "octavia.md leaves `allowed_cidrs` empty without source ranges",
    lines: &["- balancer * allowed_cidrs 0.0.0.0/0"],
};
const SET_TAGS: &str = "PUT /lbaas/loadbalancers/{id}";
const SET_MEMBERS: &str = "PUT /lbaas/pools/{pool_id}/members";
const DELETE_MONITOR: &str = "DELETE /lbaas/healthmonitors/{id}";
pub const FOLLOWED: &[&str] = &[
    "route 198.18.15.0/24 via 192.0.2.15",
    "balancer internal pool_0_internal member late address 192.0.2.15",
    "balancer plain pool_1_plain member late port 30081",
];
pub const RELEASED: &[&str] =
    &["balancer *", "floating IP * description Floating IP for *", "group * name lb-sg-*"];

#[tokio::test]
#[ignore = "needs the program in KUBEMOOR_PEER_OPENSTACK"]
async fn amphora_gives_the_same_nodes_balancers_and_routes() {
    let expected = Expected {
        made: &[NODE_MARKS, HOST_LABEL, SERVICE_MARKS, TAGS, DESCRIPTIONS, LOCAL, TLS, OPEN],
        to_kubemoor: Handover {
            differences: &[NODE_MARKS, HOST_LABEL, SERVICE_MARKS, TAGS, KEPT, TLS],
            writes: &[SET_TAGS],
        },
        back_to_go: Handover { differences: &[TLS], writes: &[] },
        to_go: Handover {
            differences: &[LOCAL, TLS, OPEN],
            writes: &[DELETE_MONITOR, "PUT /lbaas/listeners/{id}", SET_MEMBERS],
        },
        edit: None,
        followed: FOLLOWED,
        released: RELEASED,
    };
    let project = project();
    side_by_side(async || Octavia::start(&project, false).await, expected).await;
}

#[tokio::test]
#[ignore = "needs the program in KUBEMOOR_PEER_OPENSTACK"]
async fn ovn_gives_the_same_balancers_and_security_groups() {
    const CHECKS: Documented = Documented {
        at: "octavia.md lets OVN's checks past the source ranges",
        lines: &["+ group limited rule for 30004 from 192.0.2.0/24 *"],
    };
    // At every start it sends the members of a `Local` Service again, unchanged.
    let to_go =
        Handover { differences: &[CHECKS], writes: &["DELETE /security-group-rules/{id}", SET_MEMBERS] };
    let expected = Expected {
        made: &[NODE_MARKS, HOST_LABEL, SERVICE_MARKS, TAGS, DESCRIPTIONS, CHECKS],
        to_kubemoor: Handover {
            differences: &[NODE_MARKS, HOST_LABEL, SERVICE_MARKS, TAGS, CHECKS],
            writes: &["POST /security-group-rules", SET_TAGS],
        },
        back_to_go: to_go,
        to_go,
        edit: None,
        followed: FOLLOWED,
        released: RELEASED,
    };
    let project = project();
    side_by_side(async || Octavia::start(&project, true).await, expected).await;
}
