//! The invariants that hold at every moment.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kube::ResourceExt;
use kube::api::ListParams;
use kubemoor_testbed::Process;

use super::clouds::Holding;
use super::environment::ODD;
use super::model::node_name;
use super::run::{FOREIGN, Run};
use crate::harness::{Seen, SeenService};

/// How much more memory a process may come to have than it had after the opening.
const GROWTH_KIB: u64 = 5 << 10;
/// How every service account's token begins.
const KUBERNETES_TOKEN: &str = "eyJhbGci";

/// The operator's taint has no value here, so this one is Kubemoor's.
pub const FAILOVER_TAINT: &str = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";

/// The cluster at one moment.
pub struct Look {
    pub nodes: BTreeMap<String, Seen>,
    pub services: BTreeMap<String, SeenService>,
}

/// What it has allocated. The pages of its code, which come in as they are first run, do not count.
fn memory_kib(process: &Process) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).ok()?;
    status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB")?.trim().parse().ok())
}

impl Run<'_> {
    pub async fn look(&self) -> Result<Look> {
        let (all, services) = (ListParams::default(), self.environment.k8s.services().api);
        let (nodes, services) = tokio::try_join!(self.environment.k8s.nodes.list(&all), services.list(&all))?;
        let services = services
            .into_iter()
            .filter(|one| one.name_any() != "kubernetes" && !one.name_any().starts_with(ODD));
        Ok(Look {
            nodes: nodes.into_iter().map(|node| (node.name_any(), node.into())).collect(),
            services: services.map(|service| (service.name_any(), service.into())).collect(),
        })
    }

    pub fn foreign(&self, look: &Look) -> Vec<String> {
        let mut all = self.cloud.foreign();
        all.extend([format!("{:?}", look.nodes.get(FOREIGN)), format!("{:?}", look.services.get(FOREIGN))]);
        all.sort();
        all
    }

    /// A deletion or a foreign change lasts, so it shows however late this is called.
    pub async fn check_safety(&mut self) -> Result<Look> {
        let look = self.look().await?;
        for (&n, machine) in &self.model.nodes {
            let node = look.nodes.get(&node_name(n));
            let node = node.with_context(|| format!("Node {n} was deleted, though its instance lives"))?;
            let is_tainted = node.whole_taints.iter().any(|taint| taint == FAILOVER_TAINT);
            ensure!(!is_tainted || machine.has_been_stopped, "Node {n} failed over, though it never stopped");
        }
        let foreign = self.foreign(&look);
        ensure!(
            foreign == self.planted,
            "something foreign was changed\n{}",
            difference(&self.planted, &foreign)
        );
        self.check_holdings()?;
        self.check_memory()?;
        Ok(look)
    }

    pub fn check_holdings(&self) -> Result<()> {
        let double_plugs = self.cloud.double_plugs();
        ensure!(double_plugs.is_empty(), "two VMs had one disk: {double_plugs:?}");
        let (mut balancers, mut disks) = (Vec::new(), Vec::new());
        for holding in self.cloud.holdings() {
            match holding {
                Holding::Balancer { service, .. } if !self.may_have_twins => {
                    ensure!(!balancers.contains(&service), "Service {service} has two balancers");
                    balancers.push(service);
                }
                Holding::Disk { volume, nodes } => {
                    let users = nodes.iter().filter(|node| Some(**node) != self.declared_off);
                    ensure!(users.count() <= 1, "volume {volume} is attached to Nodes {nodes:?}");
                    ensure!(!disks.contains(&volume), "volume {volume} has two disks");
                    disks.push(volume);
                }
                _ => {}
            }
        }
        for volume in self.sidecars.bound() {
            ensure!(disks.contains(&volume), "the disk of volume {volume} is gone");
        }
        Ok(())
    }

    /// Of the largest replica, and of the CSI controller.
    pub fn memory_kib(&self) -> [u64; 2] {
        let replicas = self.replicas.running().iter().filter_map(|one| memory_kib(&one.process));
        let driver = memory_kib(self.sidecars.process());
        [replicas.max().unwrap_or(0), driver.unwrap_or(0)]
    }

    pub fn check_memory(&mut self) -> Result<()> {
        let process = self.sidecars.process();
        ensure!(process.exit_status().is_none(), "the CSI controller has ended\n{}", process.log_tail());
        for (warm, now) in self.warm_kib.into_iter().flatten().zip(self.memory_kib()) {
            ensure!(now <= warm + GROWTH_KIB, "memory has grown from {warm} to {now} KiB");
            self.tally.most_growth_kib = self.tally.most_growth_kib.max(now.saturating_sub(warm));
        }
        Ok(())
    }

    pub fn logs(&self) -> String {
        self.replicas.output() + &self.sidecars.output()
    }

    /// Logs and Events are kept, so this covers the whole run.
    pub async fn check_secrets(&self) -> Result<()> {
        let events = self.environment.events().list(&ListParams::default()).await?;
        let Look { nodes, services } = self.look().await?;
        let outputs = [
            ("a log", self.logs()),
            ("the plan or the metrics", self.said.concat()),
            ("an Event", serde_json::to_string(&events.items).context("encoding the Events")?),
            ("a Node or a Service", format!("{nodes:?} {services:?}")),
        ];
        for secret in self.cloud.access().secrets.into_iter().chain([KUBERNETES_TOKEN]) {
            if let Some((place, _)) = outputs.iter().find(|(_, text)| text.contains(secret)) {
                bail!("{place} has the secret {secret:?}");
            }
        }
        Ok(())
    }
}

pub fn difference<T: PartialEq + std::fmt::Debug>(expected: &[T], found: &[T]) -> String {
    let mut surplus: Vec<_> = found.iter().collect();
    let lacking = expected
        .iter()
        .filter(|one| surplus.iter().position(|own| own == one).map(|at| surplus.remove(at)).is_none());
    let mut lines: Vec<_> = lacking.map(|one| format!("  lacking: {one:?}")).collect();
    lines.extend(surplus.iter().map(|one| format!("  surplus: {one:?}")));
    lines.join("\n")
}
