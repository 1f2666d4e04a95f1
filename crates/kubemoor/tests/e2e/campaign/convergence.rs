//! The invariant that holds once the faults are over: within three periods, all is as the model says.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::clouds::{Forwarding, Holding};
use super::model::{Health, SPOILT_SERVICE, Wish, node_name, pod_cidr, service_name};
use super::run::{FOREIGN, Run, group_key};
use super::safety::{FAILOVER_TAINT, Look, difference};
use super::script::Vendor;
use super::{TICK, TICKS_PER_PERIOD};
use crate::harness::{PATIENCE, SHUTDOWN, SeenService, ZONE};

const PERIODS: u32 = 3;
/// When many instances seem gone at once, deletion waits ten times its grace, which is half a period here.
const SLOWED_DELETION_PERIODS: u32 = 5;

impl Run<'_> {
    /// A period is a listing and ten ticks. A tick is a pause and then an answer from both the API server and the
    /// leader, so a busy machine stretches it as it does Kubemoor's work.
    pub async fn settle(&mut self) -> Result<()> {
        // The opening follows no fault, and may take as long as processes take to start.
        let is_opening = self.warm_kib.is_none();
        let end = Instant::now() + 2 * PATIENCE;
        let (mut ticks, mut start, mut has_planned) = (0, None, false);
        let mut ticks_slowed = 0;
        loop {
            ensure!(Instant::now() < end, "no leader lasts for three periods");
            self.pause(Instant::now() + TICK, |_| false).await?;
            let Ok((leader, listings)) = self.leader_metric("kubemoor_inventory_attempts_total").await else {
                continue;
            };
            // A leader that loses its Lease is one more fault.
            if start.is_none_or(|(earlier, _)| earlier != leader) {
                (ticks, start) = (0, Some((leader, listings)));
            }
            ticks += 1;
            let has_listed = start.is_some_and(|(_, before)| listings >= before + PERIODS);
            // Nor may a leader gain time by listing seldom.
            let allowed = PERIODS * TICKS_PER_PERIOD * if is_opening { 5 } else { 2 - u32::from(has_listed) };

            let look = self.check_safety().await?;
            let is_slowed = look.nodes.values().any(|node| node.reason == "DeletionSlowed");
            if is_slowed && ticks_slowed < SLOWED_DELETION_PERIODS * TICKS_PER_PERIOD {
                (ticks, ticks_slowed) = (ticks - 1, ticks_slowed + 1);
                continue;
            }
            let mut outcome = self.check_state(&look).await;
            if outcome.is_ok() && (!has_planned || ticks >= allowed) {
                (outcome, has_planned) = (self.check_plan().await, true);
                if outcome.is_ok() {
                    break;
                }
            }
            if ticks >= allowed {
                return outcome.context("three periods after the last fault, the state has not converged");
            }
        }
        if is_opening {
            self.warm_kib = Some(self.memory_kib())
        } else {
            self.tally.slowest_convergence = self.tally.slowest_convergence.max(ticks)
        }
        self.check_secrets().await
    }

    /// The leader's process ID, and the sum of one of its metrics.
    pub async fn leader_metric(&mut self, name: &str) -> Result<(u32, u32)> {
        let leader = self.replicas.leader()?;
        let (_, metrics) = leader.fetch(&leader.url("/metrics"), None).await?;
        let counts = metrics.lines().filter(|line| line.starts_with(name));
        let sum = counts.filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum();
        self.said.push(metrics);
        Ok((leader.process.pid(), sum))
    }

    async fn check_plan(&mut self) -> Result<()> {
        let ran = self.replicas.plan(self.environment).await;
        self.said.extend([ran.out.clone(), ran.err.clone()]);
        let plan: Value = serde_json::from_str(&ran.out).with_context(|| format!("plan fails: {ran:?}"))?;
        ensure!(plan["changes"] == json!([]), "the plan has changes: {:#}", plan["changes"]);
        // A plan that could not read something is empty too.
        let is_expected = |finding: &&Value| {
            let is_foreign = finding["object"]["name"] == FOREIGN;
            let code = finding["code"].as_str().unwrap_or_default();
            let is_spoilt =
                code == "AnnotationInvalid" && finding["object"]["name"] == *service_name(SPOILT_SERVICE);
            is_foreign
                || is_spoilt
                || ["BalancerTaken", "TargetUnhealthy"].contains(&code)
                || finding["severity"] == "info"
        };
        let unexpected: Vec<_> =
            plan["findings"].as_array().into_iter().flatten().filter(|one| !is_expected(one)).collect();
        ensure!(unexpected.is_empty(), "the plan has Findings: {:#}", json!(unexpected));
        Ok(())
    }

    async fn check_state(&self, look: &Look) -> Result<()> {
        self.sidecars.check_at_rest()?;
        self.check_nodes(look)?;
        let mut expected = self.check_services(look)?;
        let disk =
            |(&volume, node): (&u8, &Option<u8>)| Holding::Disk { volume, nodes: Vec::from_iter(*node) };
        expected.extend(self.model.volumes.iter().map(disk));
        let routed = self.model.nodes.keys().filter(|_| self.vendor != Vendor::Proxmox);
        expected.extend(routed.map(|&n| Holding::Route { destination: pod_cidr(n), node: Some(n) }));
        let wrong = difference(&expected, &self.cloud.holdings());
        ensure!(wrong.is_empty(), "the cloud does not hold what it should\n{wrong}");
        self.check_groups().await
    }

    fn check_nodes(&self, look: &Look) -> Result<()> {
        check_names("Nodes", self.model.nodes.keys().copied().map(node_name), look.nodes.keys())?;
        for (&n, machine) in &self.model.nodes {
            let node = &look.nodes[&node_name(n)];
            let groups =
                self.model.groups.iter().filter(|(group, _)| self.model.members(**group).contains(&n));
            let given: Vec<_> =
                groups.map(|(&group, value)| format!("{}={value}", group_key(group))).collect();
            let labels = node.labels.iter().filter(|(key, _)| key.starts_with("example.com/"));
            let labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
            let taints = given
                .iter()
                .cloned()
                .chain((machine.health == Health::Stopped).then(|| format!("{SHUTDOWN}=")));
            let mut taints: Vec<_> = taints.map(|taint| taint + ":NoSchedule").collect();
            // A Node whose instance was started again keeps the taint for as long as it is silent.
            let has_kept_taint = node.whole_taints.iter().any(|taint| taint == FAILOVER_TAINT);
            let reason = match machine.health {
                Health::Ready => "Synced",
                Health::NotReady if !has_kept_taint => "FailoverWithheld",
                Health::NotReady | Health::Stopped => "NodeOutOfService",
            };
            taints.extend((reason == "NodeOutOfService").then(|| FAILOVER_TAINT.to_owned()));
            let network = if self.vendor == Vendor::Proxmox { "" } else { "False RouteCreated" };
            let is_right = node.reason == reason
                && node.provider_id == self.cloud.provider_id(n)
                && node.label(ZONE).is_some()
                && node.network_unavailable == network
                && labels == given
                && difference(&taints, &node.whole_taints).is_empty();
            ensure!(is_right, "Node {n} is {machine:?} and in the groups {given:?}, but has {node:#?}");
        }
        Ok(())
    }

    /// Returns the balancers that the Services then have.
    fn check_services(&self, look: &Look) -> Result<Vec<Holding>> {
        check_names("Services", self.model.services.keys().copied().map(service_name), look.services.keys())?;
        let mut balancers = Vec::new();
        for (&n, wish) in &self.model.services {
            let (name, service) = (service_name(n), &look.services[&service_name(n)]);
            let is_right = match wish {
                Wish::Balancer(_) if self.model.is_spoilt && n == SPOILT_SERVICE => {
                    service.has_finalizer && service.reason == "AnnotationInvalid"
                }
                Wish::Balancer(_) => {
                    service.has_finalizer && ["Synced", "TargetUnhealthy"].contains(&&*service.reason)
                }
                Wish::ClusterIp => !service.has_finalizer && service.ingress.is_empty(),
                Wish::Theirs => service.reason == "BalancerTaken" && service.ingress.is_empty(),
            };
            ensure!(is_right, "Service {name} asks for {wish:?}, but has {service:#?}");
            balancers.extend(matches!(wish, Wish::Balancer(_)).then(|| self.balancer(name, service)));
        }
        Ok(balancers)
    }

    fn balancer(&self, name: String, service: &SeenService) -> Holding {
        let listeners = service.node_ports.iter().zip(80..).map(|(&node_port, port)| Forwarding {
            port,
            targets: self.model.nodes.keys().map(|&n| (Some(n), node_port)).collect(),
        });
        let address = service.ingress.first().map_or("not published", |entry| entry.trim_end_matches(" VIP"));
        Holding::Balancer { service: name, address: Some(address.to_owned()), listeners: listeners.collect() }
    }

    async fn check_groups(&self) -> Result<()> {
        for group in self.environment.groups().list(&ListParams::default()).await? {
            let mut members: Vec<_> =
                self.model.members(group.name_any().parse()?).into_iter().map(node_name).collect();
            members.sort();
            let status = &group.data["status"];
            let is_right = status["members"].as_array().map_or(json!([]), |own| json!(own)) == json!(members)
                && status["observedGeneration"].as_i64() == group.metadata.generation;
            ensure!(
                is_right,
                "group {} has the members {members:?}, but the status {status}",
                group.name_any()
            );
        }
        Ok(())
    }
}

fn check_names<'a>(
    kind: &str,
    own: impl Iterator<Item = String>,
    found: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let expected: Vec<_> = own.chain([FOREIGN.to_owned()]).collect();
    let wrong = difference(&expected, &found.cloned().collect::<Vec<_>>());
    ensure!(wrong.is_empty(), "the cluster does not have the {kind} that it should\n{wrong}");
    Ok(())
}
