//! Tests of the planner on snapshots that are written out here. Each changes one thing in a scene that needs no
//! change.

mod ownership;
mod safety;
mod settings;
mod variants;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kubemoor_core::cluster::{Node, Protocol, Readiness, ServicePort, ServiceRecord, ServiceSpec};
use kubemoor_core::services::{self, ClusterIdentity, NodeCandidates};
use kubemoor_core::{Address, World};
use kubemoor_support::annotations::Annotation;
use kubemoor_support::config::Sources;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::balancers::annotations::TABLE;
use crate::balancers::operation::MemberBatch;
use crate::balancers::snapshot::{NetworkLayout, PoolTree, Ports};
use crate::config::OpenStackConfig;

const NAME: &str = "kube_service_kubernetes_shop_web";
const MARK: &str = "kubemoor.dev/cluster=ours";
const GO_DESCRIPTION: &str = "Floating IP for Kubernetes external service shop/web from cluster kubernetes";
const BALANCER: &str = "1b1b1b1b-0000-4000-8000-000000000001";
const MEMBER: &str = "3e3e3e3e-0000-4000-8000-000000000001";
const SERVER: &str = "5e5e5e5e-0000-4000-8000-000000000001";
const OTHER_SERVER: &str = "5e5e5e5e-0000-4000-8000-000000000002";

fn subnet(suffix: &str) -> String {
    format!("5b5b5b5b-0000-4000-8000-0000000000{suffix}")
}

fn network(suffix: &str) -> String {
    format!("4e4e4e4e-0000-4000-8000-0000000000{suffix}")
}

/// The cluster and the cloud. The first balancer has the one listener and pool.
#[derive(Clone)]
struct Scene {
    /// The body of `[LoadBalancer]`.
    config: String,
    service: Service,
    other_services: Vec<Service>,
    nodes: Vec<Node>,
    version: u32,
    balancers: Value,
    listener: Value,
    pool: Value,
    members: Value,
    monitor: Value,
    floating_ips: Value,
    ports: Value,
    groups: Value,
    external_networks: &'static [&'static str],
}

/// The result of a plan.
#[derive(Debug)]
struct Outcome {
    summaries: Vec<String>,
    /// All that would be sent.
    calls: String,
    /// Each change's batch.
    batches: Vec<Option<Arc<MemberBatch>>>,
    ingress: Option<Vec<String>>,
    /// The Findings as `Code: text`, one a line.
    said: String,
    awaits: Option<String>,
}

fn parse<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn port(id: &str, server: &str, ip: &str, subnet_suffix: &str) -> Value {
    let fixed = json!([{"ip_address": ip, "subnet_id": subnet(subnet_suffix)}]);
    json!({"id": id, "device_id": server, "device_owner": "compute:nova", "fixed_ips": fixed})
}

fn node(name: &str, server: Option<&str>, ip: Option<&str>) -> Node {
    Node {
        name: name.into(),
        uid: Annotation::<()>::TAKE_OVER.example.into(),
        readiness: Readiness::Ready,
        provider_id: server.map(|id| format!("openstack:///{id}")),
        addresses: ip.map(|ip| Address::internal(ip.parse().unwrap())).into_iter().collect(),
        ..Node::default()
    }
}

/// A Service whose balancer needs nothing.
fn settled() -> Scene {
    let ports =
        vec![ServicePort { name: String::new(), protocol: Protocol::Tcp, port: 80, node_port: Some(30080) }];
    let spec = ServiceSpec { is_load_balancer: true, ports, ..ServiceSpec::default() };
    Scene {
        config: String::new(),
        service: Service {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "u-1".into(),
            spec,
            record: Some(ServiceRecord { kept: Some(Default::default()), ..Default::default() }),
            ..Service::default()
        },
        other_services: Vec::new(),
        nodes: vec![node("a", Some(SERVER), Some("192.0.2.10"))],
        version: 30,
        balancers: json!([{
            "id": BALANCER, "name": NAME, "tags": [NAME, MARK], "provisioning_status": "ACTIVE", "provider": "amphora",
            "vip_address": "192.0.2.200", "vip_port_id": "vip", "vip_subnet_id": subnet("01"),
            "vip_network_id": network("01"), "created_at": "2026-01-01T00:00:00",
        }]),
        listener: json!({
            "id": "listener", "tags": [NAME], "protocol": "TCP", "protocol_port": 80, "default_pool_id": "pool",
            "timeout_client_data": 50000, "timeout_member_data": 50000, "timeout_member_connect": 5000,
            "timeout_tcp_inspect": 0,
        }),
        pool: json!({"id": "pool", "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN", "listeners": [{"id": "listener"}]}),
        members: json!([{"id": MEMBER, "name": "a", "address": "192.0.2.10", "protocol_port": 30080}]),
        monitor: Value::Null,
        floating_ips: json!([{
            "id": "floating", "floating_ip_address": "203.0.113.9", "floating_network_id": network("e1"),
            "port_id": "vip", "description": GO_DESCRIPTION,
        }]),
        ports: json!([port("port-a", SERVER, "192.0.2.10", "01")]),
        groups: json!([]),
        external_networks: &["e1"],
    }
}

/// A Service with nothing in the cloud yet.
fn fresh() -> Scene {
    Scene { balancers: json!([]), floating_ips: json!([]), ..settled() }
}

impl Scene {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn annotated(self, name: &str, value: &str) -> Self {
        let key = if name.contains('/') { name.to_owned() } else { format!("{}{name}", TABLE.prefix) };
        self.with(|scene| _ = scene.service.annotations.insert(key, value.to_owned()))
    }

    fn configured(self, lines: &str) -> Self {
        Self { config: format!("{}\n{lines}", self.config), ..self }
    }

    fn deleted(self) -> Self {
        self.with(|scene| scene.service.deleting = true)
    }

    /// Kubemoor has not served the Service before.
    fn unrecorded(self) -> Self {
        self.with(|scene| scene.service.record = None)
    }

    /// A Node has joined, and is no member yet.
    fn joined(self) -> Self {
        self.with(|scene| scene.nodes.push(node("b", None, Some("192.0.2.11"))))
    }

    /// Asserts that the plan reports `words`, changes only the members, and keeps the address.
    #[track_caller]
    fn holds_back(self, words: &str) {
        let outcome = self.joined().does(&["add Node b"]);
        outcome.says(words);
        assert_eq!(outcome.ingress.unwrap(), ["203.0.113.9"]);
    }

    fn unmarked(self) -> Self {
        self.with(|scene| scene.balancers[0]["tags"] = json!([NAME]))
    }

    fn balancing(&self) -> Balancing {
        let login = "auth-url = https://keystone.example\nuser-id = u\npassword = p\ntenant-id = t";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, format!("[Global]\n{login}\n[LoadBalancer]\n{}\n", self.config)).unwrap();
        let mut sources = Sources::new([("HOME", "/nonexistent")].into_iter().collect());
        let config = OpenStackConfig::read(&mut sources, Some(file.path()));
        let (errors, warnings, _) = sources.into_parts();
        assert!(errors.is_empty() && warnings.is_empty(), "{errors:?} {warnings:?}");
        config.unwrap().balancing
    }

    fn snapshot(&self) -> OctaviaSnapshot {
        let layout = |suffix, name, cidr, tags: &[&str]| json!({"id": subnet(suffix), "network_id": network(suffix), "name": name, "cidr": cidr, "tags": tags});
        let subnets = json!([
            layout("01", "nodes", "192.0.2.0/24", &[]),
            layout("02", "side", "198.51.100.0/24", &[]),
            layout("03", "twin", "192.0.2.0/24", &[]),
            layout("e1", "public", "203.0.113.0/24", &[]),
            layout("e2", "dmz-1", "198.18.0.0/24", &["dmz"]),
        ]);
        let external = |suffix| parse(&json!({"id": network(suffix), "subnets": [subnet(suffix)]}));
        let external_networks = self.external_networks.iter().copied().map(external).collect();
        let balancers: Vec<Balancer> = parse(&self.balancers);
        let backend = PoolTree {
            pool: parse(&self.pool),
            members: parse::<Vec<_>>(&self.members).into(),
            monitor: parse(&self.monitor),
        };
        let trees = [Tree { listeners: vec![parse(&self.listener)], pools: vec![backend] }, Tree::default()];
        OctaviaSnapshot {
            account: "openstack".into(),
            period: Duration::from_secs(30),
            version: Version(self.version),
            trees: balancers.iter().map(|balancer| balancer.id.clone()).zip(trees.map(Ok)).collect(),
            balancers,
            foreign_ids: Default::default(),
            unreadable_ids: Default::default(),
            certificates: Default::default(),
            neutron: Some(Arc::new(Neutron {
                layout: Arc::new(NetworkLayout { subnets: parse(&subnets), external_networks }),
                floating_ips: parse(&self.floating_ips),
                groups: parse(&self.groups),
                ports: Arc::new(Ports::new(parse(&self.ports))),
            })),
        }
    }

    fn plan(&self) -> Outcome {
        let (mut world, now) = (World::default(), "2026-01-01T00:01:00Z".parse::<Timestamp>().unwrap());
        for node in self.nodes.iter() {
            world.cluster.upsert(node.clone(), now);
        }
        for one in self.other_services.iter().chain([&self.service]) {
            world.cluster.services.upsert(one.clone());
        }
        let request = Request {
            service: &self.service,
            intent: if self.service.deleting { Intent::Release } else { Intent::Serve },
            identity: &ClusterIdentity {
                name: "kubernetes".into(),
                id: "ours".into(),
                ..ClusterIdentity::default()
            },
            nodes: &NodeCandidates::of(&world),
            refused_nodes: &["refused".to_owned()],
            world: &world,
            now,
        };
        let OctaviaPlan { mut assessment, mut changes } = plan(&request, &self.snapshot(), &self.balancing());
        if !services::review(&mut assessment, &request, !changes.is_empty()) {
            changes.clear();
        }
        Outcome {
            batches: changes.iter().map(|(_, operation)| operation.batch()).collect(),
            summaries: changes.iter().map(|(change, _)| change.summary.clone()).collect(),
            calls: changes.iter().map(|(_, operation)| format!("{operation:?}\n")).collect(),
            ingress: assessment.ingress.map(|entries| entries.iter().map(ToString::to_string).collect()),
            said: assessment
                .findings
                .iter()
                .map(|finding| format!("{}: {finding}\n", finding.code))
                .collect(),
            awaits: assessment.awaits,
        }
    }

    /// The plan has exactly these changes, each given by how its summary begins.
    #[track_caller]
    fn does(&self, expected: &[&str]) -> Outcome {
        let outcome = self.plan();
        let agree = outcome.summaries.iter().zip(expected).all(|(summary, start)| summary.starts_with(start));
        assert!(agree && outcome.summaries.len() == expected.len(), "{outcome:#?}");
        outcome
    }

    /// The plan changes nothing, not even the status, and says this.
    #[track_caller]
    fn halts(&self, words: &str) {
        let outcome = self.does(&[]);
        assert!(outcome.said.contains(words) && outcome.ingress.is_none(), "{outcome:#?}");
    }
}

impl Outcome {
    #[track_caller]
    fn says(&self, words: &str) {
        assert!(self.said.contains(words), "{self:#?}");
    }
}

#[test]
fn a_settled_service_needs_nothing() {
    let outcome = settled().does(&[]);
    assert_eq!((outcome.ingress.unwrap(), &*outcome.said), (vec!["203.0.113.9".to_owned()], ""));
}
