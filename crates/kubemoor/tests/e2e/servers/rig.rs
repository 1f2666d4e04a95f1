//! A cluster whose group `work` makes servers. The test plays each server's kubelet while it waits.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch};
use kubemoor_testbed::fixtures::{self, Ready};
use kubemoor_testbed::{eventually, rbac};
use serde_json::{Value, json};

use super::cloud::{BASE, Cloud, Kind, Machine};
use crate::groups::with_groups;
use crate::harness::{Controller, PATIENCE, Seen, TestCluster, with_failover};

pub const GROUP: &str = "work";
pub const SECRET_WORDS: &str = "the-join-secret";

/// The ID and the UUID.
type Identity = (String, Option<String>);

pub struct Rig {
    pub controller: Controller,
    pub kind: Kind,
    pub cloud: Cloud,
    pub k8s: TestCluster,
    /// Whether a server that starts now registers a Node.
    pub boots: AtomicBool,
    /// The most servers that there have been at once, beside the base.
    pub peak: AtomicUsize,
    /// The name of each machine that has started, by its identity, for as long as it has a Node that reports.
    started: Mutex<BTreeMap<Identity, Option<String>>>,
}

/// The group's status, and the machines beside the base.
#[derive(Debug)]
pub struct View {
    pub status: Value,
    pub machines: Vec<Machine>,
    pub nodes: Vec<String>,
}

impl View {
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.machines.iter().map(|machine| machine.name.clone()).collect();
        names.sort();
        names
    }

    pub fn is_settled(&self, size: usize) -> bool {
        let servers = &self.status["servers"];
        ["size", "count", "ready", "upToDate"].iter().all(|key| servers[key] == size)
            && self.status["reason"] == "Synced"
            && self.machines.len() == size
            && self.nodes == self.names()
    }
}

/// What the chart grants with `servers.enabled`.
pub fn role() -> Vec<rbac::PolicyRule> {
    let mut rules = with_failover(with_groups(rbac::openstack_ccm()));
    rules.push(rbac::rule("kubemoor.dev", "nodegroups", &["get", "patch"]));
    rules.push(rbac::rule("", "services", &["get"]));
    rules.push(rbac::rule("", "pods/eviction", &["create"]));
    rules.push(rbac::rule("", "secrets", &["get", "create"]));
    rules
}

impl Rig {
    pub async fn start(kind: Kind) -> Self {
        Self::on(kind, TestCluster::start(role()).await, &[]).await
    }

    pub async fn on(kind: Kind, k8s: TestCluster, flags: &[&str]) -> Self {
        let (cloud, ()) = tokio::join!(Cloud::start(kind), k8s.install_crds());
        for machine in cloud.machines().await {
            k8s.add(machine.node(kind).taint("base", "", "NoSchedule")).await;
        }
        let controller = Self::launch(&cloud, &k8s, flags);
        let rig = Self {
            controller,
            kind,
            cloud,
            k8s,
            boots: true.into(),
            peak: 0.into(),
            started: Mutex::default(),
        };
        rig.set_user_data(SECRET_WORDS).await;
        rig
    }

    pub fn launch(cloud: &Cloud, k8s: &TestCluster, flags: &[&str]) -> Controller {
        let own = [
            "--manage-servers",
            "--leader-elect-lease-duration=4s",
            "--leader-elect-renew-deadline=3s",
            "--leader-elect-retry-period=200ms",
        ];
        own.iter().chain(flags).fold(cloud.launch(k8s), |launch, flag| launch.arg(flag)).start()
    }

    pub fn restart(&mut self) {
        self.controller.process.kill();
        self.controller = Self::launch(&self.cloud, &self.k8s, &[]);
    }

    pub async fn set_user_data(&self, words: &str) {
        let data =
            format!("#cloud-config\n# {words} as __KUBEMOOR_SERVER_NAME__ by __KUBEMOOR_BOOTSTRAP_TOKEN__\n");
        let metadata = json!({"name": "join", "namespace": "kube-system"});
        self.k8s.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"data": data}}).to_string()).await;
    }

    pub fn spec(&self, replicas: Option<usize>, max: usize) -> Value {
        let mut servers = self.cloud.servers();
        (servers["max"], servers["bootstrapToken"]) = (json!(max), json!({}));
        servers["userDataSecret"] = json!({"name": "join", "key": "data"});
        let taints = json!([{"key": "games", "effect": "NoSchedule"}]);
        let mut spec = json!({"labels": {"role": "games"}, "taints": taints, "servers": servers});
        replicas.iter().for_each(|replicas| spec["replicas"] = json!(replicas));
        spec
    }

    pub async fn with_servers(&self, replicas: usize, max: usize) -> View {
        self.k8s.group(GROUP, self.spec(Some(replicas), max)).await;
        self.settled(replicas).await
    }

    pub fn groups(&self) -> Api<DynamicObject> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("kubemoor.dev", "v1alpha1", "NodeGroup"));
        Api::all_with(self.k8s.control_plane.client(), &kind)
    }

    pub async fn change(&self, servers: Value) {
        self.groups()
            .patch(GROUP, &Default::default(), &Patch::Merge(json!({"spec": {"servers": servers}})))
            .await
            .unwrap();
    }

    pub async fn scale(&self, replicas: usize) {
        self.k8s.kubectl(&["scale", "nodegroup", GROUP, &format!("--replicas={replicas}")], "").await.ok();
    }

    /// Registers the Nodes of machines that have started, silences those of machines that are gone, and runs pods.
    pub async fn look(&self) -> Result<View> {
        let (client, mut machines) = (self.k8s.control_plane.client(), self.cloud.machines().await);
        machines.retain(|machine| !BASE.contains(&&*machine.name));
        self.peak.fetch_max(machines.len(), Ordering::Relaxed);
        let identity = |machine: &Machine| (machine.id.clone(), machine.uuid.clone());
        let is_gone = |key: &_| machines.iter().all(|machine| identity(machine) != *key);
        let silent: Vec<_> = self
            .started
            .lock()
            .unwrap()
            .iter_mut()
            .filter(|(key, _)| is_gone(key))
            .filter_map(|(_, name)| name.take())
            .collect();
        for name in silent {
            // Kubemoor may have deleted it already.
            _ = fixtures::set_ready(&client, &name, Ready::Unknown).await;
        }
        for machine in machines.iter().filter(|machine| machine.is_running && machine.name.starts_with(GROUP))
        {
            let name = self.boots.load(Ordering::Relaxed).then(|| machine.name.clone());
            let is_new = !self.started.lock().unwrap().contains_key(&identity(machine));
            if is_new {
                // Of two servers with one name, only the first gets a Node. A successor takes that of one that is gone.
                let is_held = self.started.lock().unwrap().values().any(|held| *held == name);
                let has_node = name.is_some() && !is_held;
                if has_node {
                    _ = self.k8s.nodes.delete(&machine.name, &Default::default()).await;
                    machine.node(self.kind).create(&client).await?;
                }
                self.started.lock().unwrap().insert(identity(machine), name.filter(|_| has_node));
            }
        }
        let pods = Api::<Pod>::default_namespaced(client);
        for pod in pods.list(&Default::default()).await? {
            let (name, is_placed) = (pod.metadata.name.unwrap(), pod.spec.unwrap().node_name.is_some());
            if pod.metadata.deletion_timestamp.is_some() {
                pods.delete(&name, &DeleteParams::default().grace_period(0)).await?;
            } else if is_placed && pod.status.unwrap().phase.as_deref() == Some("Pending") {
                let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
                pods.patch_status(&name, &Default::default(), &Patch::Strategic(status)).await?;
            }
        }
        let nodes = self
            .k8s
            .nodes
            .list_metadata(&Default::default())
            .await?
            .into_iter()
            .filter_map(|node| node.metadata.name);
        let group = self.groups().get_opt(GROUP).await?;
        let is_current = |group: &DynamicObject| {
            group.data["status"]["observedGeneration"].as_i64() == group.metadata.generation
        };
        let status = group.filter(is_current).map(|group| group.data["status"].clone()).unwrap_or_default();
        Ok(View { status, machines, nodes: nodes.filter(|name| !BASE.contains(&&**name)).collect() })
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&View) -> bool) -> View {
        let check = async || {
            let view = self.look().await?;
            if !holds(&view) {
                let nodes = self.k8s.nodes.list(&Default::default()).await?.into_iter().map(Seen::from);
                let troubled = Vec::from_iter(
                    nodes.filter(|node| node.reason != "Synced").map(|node| (node.taints, node.message)),
                );
                bail!(
                    "servers {:?}, Nodes {:?}, of which {troubled:?}; {}",
                    view.names(),
                    view.nodes,
                    view.status
                );
            }
            Ok(view)
        };
        // Real Nova takes ten seconds or more for each server of a roll.
        let patience = if self.kind == Kind::RealNova { 4 * PATIENCE } else { PATIENCE };
        eventually(what, patience, check).await
    }

    pub async fn settled(&self, size: usize) -> View {
        self.until(&format!("{size} servers"), |view| view.is_settled(size)).await
    }

    /// Waits until none of `old` is left.
    pub async fn replaced(&self, size: usize, old: &[String]) -> View {
        self.until("the servers to be replaced", |view| {
            view.is_settled(size) && view.names().iter().all(|name| !old.contains(name))
        })
        .await
    }

    /// Returns the Finding's text.
    pub async fn finding(&self, code: &str, words: &str) -> String {
        let message = |view: &View| view.status["message"].as_str().unwrap_or_default().to_owned();
        message(
            &self
                .until(&format!("{code}: {words}"), |view| {
                    view.status["reason"] == code && message(view).contains(words)
                })
                .await,
        )
    }

    /// Fails unless exactly these servers exist some periods later.
    pub async fn keeps(&self, names: &[String]) {
        self.controller.periods(8).await;
        assert_eq!(self.look().await.unwrap().names(), names);
    }

    /// What `doctor`, `plan` or `explain` prints, with the credentials of the controller.
    pub async fn ask(&self, command: &[&str]) -> String {
        let config = self.k8s.control_plane.dir().path().join("config");
        let mut run = std::process::Command::new(env!("CARGO_BIN_EXE_kubemoor"));
        run.env_clear()
            .args(command)
            .arg("--manage-servers")
            .arg("--kubeconfig")
            .arg(self.k8s.control_plane.kubeconfig());
        match &self.cloud {
            Cloud::Hetzner(sim) => run
                .arg("--cloud-provider=hcloud")
                .env("HCLOUD_ENDPOINT", sim.cloud().url())
                .env("HCLOUD_TOKEN", kubemoor_sim::hetzner::TOKEN),
            Cloud::Proxmox(_) => run.arg("--cloud-provider=proxmox").arg("--cloud-config").arg(config),
            Cloud::Nova(_) | Cloud::RealNova(_) => {
                run.arg("--cloud-provider=openstack").arg("--cloud-config").arg(config)
            }
        };
        let ran = crate::harness::run(run, "").await;
        Vec::from_iter(ran.out.split_whitespace().chain(ran.err.split_whitespace())).join(" ")
    }
}
