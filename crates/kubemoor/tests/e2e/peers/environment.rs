//! A cluster and its cloud, which either controller can be put in charge of.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Service};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use kubemoor_sim::Calls;
use kubemoor_testbed::fixtures::{NodeBuilder, Ready};
use kubemoor_testbed::{Peer, Process, User, eventually};
use serde_json::{Value, json};

use super::facts::Facts;
use crate::harness::{Controller, Launch, PATIENCE, SHUTDOWN, Seen, TestCluster};

/// The Node whose instance is stopped. Every cloud has one.
pub const OFF: &str = "off";
/// The Node that joins after a handover. Its instance is there from the start.
pub const LATE: &str = "late";

/// A Service's name, its annotations, and the fields of its spec.
pub type Wanted = (&'static str, Value, Value);

/// A simulated cloud, and the inputs that both controllers get.
pub trait Cloud {
    const PEER: Peer;
    /// For the annotations whose keys have none.
    const PREFIX: &str = "";

    fn flags(&self, k8s: &TestCluster) -> Vec<String>;
    fn variables(&self) -> Vec<(&'static str, String)> {
        Vec::new()
    }
    /// By name, [`OFF`] and [`LATE`] among them.
    fn nodes(&self) -> Vec<(&'static str, NodeBuilder)>;
    fn services(&self) -> Vec<Wanted> {
        Vec::new()
    }
    /// Services that refer to what the others have been given.
    fn guests(&self) -> Vec<Wanted> {
        Vec::new()
    }
    fn describe(&self, _facts: &mut Facts, _services: &[Service]) {}
    /// The calls since this was last asked.
    fn take_calls(&self) -> Calls;
}

pub enum Running {
    Go(Process),
    Kubemoor(Controller),
}

pub struct Environment<C> {
    pub k8s: TestCluster,
    pub cloud: C,
    binary: PathBuf,
    go_user: User,
}

/// A port with a fixed node port, so that two clusters agree on it.
pub fn port(protocol: &str, port: u16, node_port: u16) -> Value {
    json!({ "name": format!("p{node_port}"), "protocol": protocol, "port": port, "nodePort": node_port })
}

impl<C: Cloud> Environment<C> {
    pub async fn start(cloud: C, binary: &Path) -> Self {
        let k8s = TestCluster::start(C::PEER.rules()).await;
        Self {
            go_user: C::PEER.user(&k8s.control_plane).await.unwrap(),
            k8s,
            cloud,
            binary: binary.to_owned(),
        }
    }

    /// With its chart's flags, and shorter periods.
    pub async fn run_go(&self) -> Running {
        self.forget_predecessor().await;
        let program = C::PEER.program(&self.binary, &self.go_user).unwrap();
        let program = program
            .args(self.cloud.flags(&self.k8s))
            .args(["--node-status-update-frequency=2s", "--node-monitor-period=1s"])
            .arg("--route-reconciliation-period=1s")
            .envs(self.cloud.variables());
        Running::Go(program.spawn(self.k8s.control_plane.dir().path().join("go.log")).unwrap())
    }

    pub async fn run_kubemoor(&self) -> Running {
        self.run(Launch::new(&self.k8s, C::PEER.name()).arg("--failover=off")).await
    }

    /// Where the other program is an earlier release of Kubemoor.
    pub async fn run_release(&self) -> Running {
        self.run(Launch::of_binary(&self.k8s, &self.binary).arg("--cloud-provider").arg(C::PEER.name())).await
    }

    async fn run(&self, launch: Launch) -> Running {
        self.forget_predecessor().await;
        let launch = self.cloud.flags(&self.k8s).iter().fold(launch, |launch, flag| launch.arg(flag));
        let launch =
            (self.cloud.variables().into_iter()).fold(launch, |launch, (key, value)| launch.env(key, value));
        Running::Kubemoor(launch.start())
    }

    /// Its Lease would only have to expire, and its Events would pass for the next one's.
    async fn forget_predecessor(&self) {
        let client = self.k8s.control_plane.client();
        let leases = Api::<Lease>::namespaced(client.clone(), "kube-system");
        for lease in leases.list(&Default::default()).await.unwrap() {
            if lease.name_any().starts_with("cloud-controller-manager") {
                leases.delete(&lease.name_any(), &Default::default()).await.unwrap();
            }
        }
        let events = Api::<Event>::default_namespaced(client);
        events.delete_collection(&Default::default(), &Default::default()).await.unwrap();
        self.cloud.take_calls();
    }

    /// Adds the Nodes, then the Services, and waits until they are served.
    pub async fn populate(&self, running: &Running) {
        let nodes: Vec<_> = self.cloud.nodes().into_iter().filter(|(name, _)| *name != LATE).collect();
        for (_, node) in &nodes {
            self.k8s.add(node.clone().uninitialized()).await;
        }
        for (name, _) in nodes {
            self.has_joined(name).await;
        }
        self.k8s.set_ready(OFF, Ready::Unknown).await;
        self.k8s.until(OFF, "shut down", |node| node.has_taint(SHUTDOWN)).await;
        self.revisits_nodes(running).await;
        self.add_services(self.cloud.services()).await;
        self.add_services(self.cloud.guests()).await;
        self.settle(running).await;
    }

    /// Adds the late Node, and port 81 to the Service `plain`. Each of `patterns` must then begin to hold.
    pub async fn follows_changes(&self, patterns: &[&str]) {
        let before = self.facts().await;
        for pattern in patterns {
            assert!(before.matching(pattern).is_empty(), "`{pattern}` holds before the change");
        }
        self.add_late_node().await;
        if !self.services().await.is_empty() {
            let ports = [port("TCP", 80, 30080), port("TCP", 81, 30081)];
            self.k8s.services().edit("plain", json!({ "spec": { "ports": ports } })).await;
        }
        self.comes_to_show(patterns).await;
    }

    /// Deletes every Service. Each of `patterns` must then cease to hold.
    pub async fn releases_services(&self, patterns: &[&str]) {
        let before = self.facts().await;
        for service in self.services().await {
            self.k8s.services().delete(&service.name_any()).await;
        }
        let after = self.facts().await;
        for pattern in patterns {
            assert!(!before.matching(pattern).is_empty(), "`{pattern}` never held");
            assert_eq!(after.matching(pattern), [""; 0], "left behind");
        }
    }

    async fn add_late_node(&self) {
        let (_, node) = self.cloud.nodes().into_iter().find(|(name, _)| *name == LATE).unwrap();
        self.k8s.add(node.uninitialized()).await;
        self.has_joined(LATE).await;
    }

    async fn has_joined(&self, name: &str) {
        let spec = self.k8s.nodes.get(name).await.unwrap().spec.unwrap();
        let is_routed =
            |node: &Seen| spec.pod_cidr.is_none() || node.network_unavailable.starts_with("False");
        self.k8s
            .until(name, "initialised and routed", |node| !node.is_uninitialized() && is_routed(node))
            .await;
    }

    async fn add_services(&self, wanted: Vec<Wanted>) {
        let whole =
            |key: &String| if key.contains('/') { key.clone() } else { format!("{}{key}", C::PREFIX) };
        for (name, short, spec) in &wanted {
            let annotations =
                short.as_object().unwrap().iter().map(|(key, value)| (whole(key), value.clone()));
            self.k8s.services().add(name, annotations.collect(), spec.clone()).await;
        }
        for (name, ..) in wanted {
            self.k8s.services().until(name, "an address", |service| !service.ingress.is_empty()).await;
        }
    }

    pub async fn services(&self) -> Vec<Service> {
        let all = self.k8s.services().api.list(&Default::default()).await.unwrap();
        all.into_iter().filter(|service| service.name_any() != "kubernetes").collect()
    }

    /// Waits until the controller has dealt with every Node and Service since it started.
    pub async fn settle(&self, running: &Running) {
        let services = self.services().await;
        match running {
            Running::Go(_) => {
                for service in services {
                    self.k8s.event(&service.name_any(), "EnsuredLoadBalancer").await;
                }
                self.revisits_nodes(running).await;
            }
            Running::Kubemoor(kubemoor) => {
                for node in self.k8s.nodes.list(&Default::default()).await.unwrap() {
                    self.k8s.until(&node.name_any(), "a verdict", |node| !node.reason.is_empty()).await;
                }
                for service in services {
                    self.k8s
                        .services()
                        .until(&service.name_any(), "a verdict", |one| !one.reason.is_empty())
                        .await;
                }
                let is_at_rest = async || {
                    let before = self.facts().await;
                    kubemoor.periods(10).await;
                    ensure!(self.facts().await == before, "it still changes things");
                    Ok(())
                };
                eventually("Kubemoor to come to rest", PATIENCE, is_at_rest).await;
            }
        }
    }

    /// The Go programs leave no sign on a Node that is in order, so each gets an address to take away.
    async fn revisits_nodes(&self, running: &Running) {
        const STRAY: &str = "stray.example";
        let Running::Go(go) = running else { return };
        let address = json!({ "type": "ExternalDNS", "address": STRAY });
        let patch = Patch::Strategic(json!({ "status": { "addresses": [address] } }));
        for node in self.k8s.nodes.list(&Default::default()).await.unwrap() {
            self.k8s.nodes.patch_status(&node.name_any(), &PatchParams::default(), &patch).await.unwrap();
        }
        let is_gone = async || {
            let facts = self.facts().await;
            let left = facts.matching(&format!("*{STRAY}*"));
            ensure!(left.is_empty(), "{left:?}");
            Ok(())
        };
        go.wait_until("every Node to be revisited", PATIENCE, is_gone).await.unwrap();
    }

    pub async fn comes_to_show(&self, patterns: &[&str]) {
        let check = async || {
            let facts = self.facts().await;
            let lacking: Vec<_> = patterns.iter().filter(|one| facts.matching(one).is_empty()).collect();
            ensure!(lacking.is_empty(), "there is no {lacking:?}");
            Ok(())
        };
        eventually("a change to be followed", PATIENCE, check).await;
    }

    pub async fn facts(&self) -> Facts {
        let mut facts = Facts::default();
        for node in self.k8s.nodes.list(&Default::default()).await.unwrap() {
            let (subject, node) = (format!("node {}", node.name_any()), Seen::from(node));
            facts.add(&format!("{subject} provider ID"), &node.provider_id);
            facts.add(&format!("{subject} label"), &node.labels);
            facts.add(&format!("{subject} annotation"), &node.annotations);
            facts.add(&format!("{subject} taint"), &node.whole_taints);
            facts.add(&format!("{subject} addresses"), &node.addresses.join(", "));
            facts.add(&format!("{subject} NetworkUnavailable"), &node.network_unavailable);
            facts.add(
                &format!("{subject} CloudSynced"),
                &Some(node.reason).filter(|reason| !reason.is_empty()),
            );
        }
        let services = self.services().await;
        for service in &services {
            let (name, status) = (service.name_any(), service.status.clone().unwrap_or_default());
            facts.alias(service.uid().unwrap(), &format!("UID of {name}"));
            facts.add(&format!("service {name} annotation"), service.annotations());
            facts.add(&format!("service {name} finalizer"), &service.finalizers());
            for (index, ingress) in
                status.load_balancer.into_iter().flat_map(|one| one.ingress).flatten().enumerate()
            {
                facts.add(&format!("service {name} ingress {index}"), &ingress);
            }
            for condition in status.conditions.into_iter().flatten() {
                facts.add(&format!("service {name} {}", condition.type_), &condition.reason);
            }
        }
        facts.alias(self.k8s.services().get("kubernetes").await.uid, "cluster");
        self.cloud.describe(&mut facts, &services);
        facts
    }
}
