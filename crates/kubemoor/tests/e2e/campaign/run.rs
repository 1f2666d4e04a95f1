//! Takes a script's steps.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kubemoor_testbed::fixtures::{self, NodeBuilder, Ready};
use kubemoor_testbed::wait_for;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::clouds::{self, Cloud, OTHER_SERVERS};
use super::environment::Environment;
use super::model::{Churn, Health, Model, SPOILT_SERVICE, Wish, node_name, service_name};
use super::replicas::Replicas;
use super::script::{Script, Step, Trouble, Upset, Vendor};
use super::sidecars::Sidecars;
use super::tally::Tally;
use super::troubles::{self, Begun};
use super::{PERIOD, TICK};
use crate::csi::register;
use crate::groups::with_groups;
use crate::harness::{PATIENCE, with_failover};

/// The name of a Node and of a Service that are another controller's.
pub const FOREIGN: &str = "foreign";

pub struct Run<'s> {
    pub environment: &'s mut Environment,
    pub vendor: Vendor,
    pub cloud: Box<dyn Cloud>,
    pub replicas: Replicas,
    pub sidecars: Sidecars,
    pub model: Model,
    pub tally: Tally,
    /// The foreign objects as they were planted.
    pub planted: Vec<String>,
    /// What `plan` and the metrics have said.
    pub said: Vec<String>,
    /// The memory of a leader and of the CSI controller, once the opening has settled.
    pub warm_kib: Option<[u64; 2]>,
    /// A short list may have hidden a balancer, which is then made again until the list shows both.
    pub may_have_twins: bool,
    /// The Node that is out of service, whose VM may name disks that have moved on.
    pub declared_off: Option<u8>,
    troubles: Vec<Begun>,
    has_other_credentials: bool,
}

impl<'s> Run<'s> {
    pub async fn start(environment: &'s mut Environment, script: &Script) -> Result<Self> {
        let cloud = clouds::start(script.vendor).await;
        environment.await_api_service().await;
        let (access, k8s) = (cloud.access(), &environment.k8s);
        k8s.control_plane.set_rules(&k8s.user, with_failover(with_groups(access.rules.clone()))).await?;
        let node = NodeBuilder::new(FOREIGN).provider_id("metal://1").ready(Ready::Unknown);
        k8s.add(node.label("node.kubernetes.io/exclude-from-external-load-balancers", "true")).await;
        k8s.services().add(FOREIGN, json!({}), json!({ "loadBalancerClass": "example.com/other" })).await;

        let replicas = Replicas::start(environment, &access, script.has_long_lease);
        let sidecars = Sidecars::start(environment, script.vendor, &access);
        let vendor = script.vendor;
        let mut run = Self {
            environment,
            vendor,
            cloud,
            replicas,
            sidecars,
            model: Default::default(),
            tally: Default::default(),
            planted: Default::default(),
            said: Default::default(),
            warm_kib: Default::default(),
            may_have_twins: Default::default(),
            declared_off: None,
            troubles: Default::default(),
            has_other_credentials: false,
        };
        run.planted = run.foreign(&run.look().await?);
        Ok(run)
    }

    pub async fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Churn(churn) => self.churn(churn).await?,
            Step::Break(Trouble::OtherProject, _) => {
                self.use_credentials(true).await?;
                self.tally.faults.add(Trouble::OtherProject, 1);
            }
            Step::Break(trouble, reach) => {
                if matches!(trouble, Trouble::ShortBalancerList(_)) {
                    self.await_releases().await?;
                    self.may_have_twins = true;
                }
                self.troubles.push(troubles::begin(&*self.cloud, trouble, reach));
            }
            Step::Upset(upset) => self.upset(upset).await?,
            Step::Pause(hundredths) => {
                self.pause(Instant::now() + PERIOD * hundredths / 100, |_| false).await?;
                self.check_holdings()?;
                self.check_memory()?;
            }
            Step::AwaitVolume(volume) => self.await_volume(volume).await?,
            Step::TakeSnapshot(node) => self.take_snapshot(node)?,
            Step::Suffer(accident, subject) => self.suffer(accident, subject).await?,
            Step::Recover(accident, subject) => self.recover(accident, subject).await?,
            Step::Mend => self.mend().await?,
            Step::Settle => self.settle().await?,
        }
        Ok(())
    }

    /// Keeps two replicas running until `end`, or until it `is_over`. Tells whether it is.
    pub async fn pause(&mut self, end: Instant, is_over: impl Fn(&Self) -> bool) -> Result<bool> {
        loop {
            self.tally.lost_leases += self.replicas.revive(self.environment)?;
            if is_over(self) || Instant::now() >= end {
                return Ok(is_over(self));
            }
            sleep(TICK.min(end - Instant::now())).await;
        }
    }

    pub async fn await_leader(&mut self) -> Result<()> {
        let is_led = self.pause(Instant::now() + PATIENCE, |run| run.replicas.leader().is_ok()).await?;
        ensure!(is_led, "no replica takes the Lease");
        Ok(())
    }

    /// Rewrites the file, and waits until the leader lists the project that it is for.
    async fn use_credentials(&mut self, are_other: bool) -> Result<()> {
        let access = self.cloud.access();
        self.environment
            .k8s
            .write("config", &access.other_config.filter(|_| are_other).unwrap_or(access.config));
        self.has_other_credentials = are_other;
        let end = Instant::now() + PATIENCE;
        loop {
            let listed = self.leader_metric("kubemoor_inventory_instances").await;
            if listed.is_ok_and(|(_, count)| count > 0 && (count == u32::from(OTHER_SERVERS)) == are_other) {
                return Ok(());
            }
            ensure!(Instant::now() < end, "the changed credentials are never used");
            self.pause(Instant::now() + TICK, |_| false).await?;
        }
    }

    async fn await_releases(&mut self) -> Result<()> {
        let end = Instant::now() + PATIENCE;
        loop {
            let services = self.look().await?.services;
            let wanted = self.model.services.iter().filter(|(_, wish)| **wish != Wish::ClusterIp);
            let wanted: Vec<_> = wanted.map(|(&n, _)| service_name(n)).collect();
            match services.into_iter().find(|(name, seen)| seen.has_finalizer && !wanted.contains(name)) {
                None => return Ok(()),
                Some((name, _)) if Instant::now() > end => bail!("Service {name} is never let go"),
                Some(_) => self.pause(Instant::now() + 2 * TICK, |_| false).await?,
            };
        }
    }

    async fn upset(&mut self, upset: Upset) -> Result<()> {
        self.await_leader().await?;
        let mut hits = 1;
        match upset {
            Upset::KillLeader => self.replicas.kill_leader(self.environment)?,
            Upset::FreezeLeader => self.replicas.freeze_leader()?,
            Upset::KillCsiController => self.sidecars.restart(),
            Upset::RestartApiServer => self.environment.restart_api_server().await?,
            Upset::DeleteApiService => {
                self.environment.await_api_service().await;
                self.environment.k8s.services().begin_deleting("kubernetes").await;
            }
            Upset::PlantOddObjects => self.environment.plant_odd_objects().await,
            Upset::ExpireWatches => {
                let before = self.environment.expired_watches();
                self.environment.expire_watches().await?;
                self.pause(Instant::now() + PERIOD, |run| run.environment.expired_watches() > before).await?;
                hits = (self.environment.expired_watches() - before) as u64;
            }
        }
        self.tally.faults.add(upset, hits);
        Ok(())
    }

    /// First gives the troubles a chance to hit a leader.
    async fn mend(&mut self) -> Result<()> {
        self.await_leader().await?;
        self.replicas.thaw(self.environment).await?;
        let has_hit = |run: &Self| run.troubles.first().is_none_or(|begun| begun.hits(&*run.cloud) > 0);
        self.pause(Instant::now() + PERIOD + TICK, has_hit).await?;
        for begun in self.troubles.drain(..) {
            self.tally.faults.add(begun.trouble, begun.hits(&*self.cloud));
        }
        troubles::end_all(&*self.cloud);
        if self.has_other_credentials {
            self.use_credentials(false).await?;
        }
        self.check_safety().await.map(drop)
    }

    async fn churn(&mut self, churn: Churn) -> Result<()> {
        let (client, delete) = (self.environment.k8s.control_plane.client(), DeleteParams::default());
        let mut has_happened = true;
        if matches!(churn, Churn::DestroyInstance(_) | Churn::RemoveNode(_)) {
            // The last moment at which a wrong deletion of this Node would show.
            self.check_safety().await?;
        }
        self.model.apply(churn);
        match churn {
            Churn::Join(n) => {
                self.cloud.create(n).create(&client).await?;
                if self.vendor == Vendor::Proxmox {
                    register(&self.environment.k8s, &clouds::node_id(self.vendor, n)).await;
                }
            }
            Churn::SetHealth(n, health) => {
                self.cloud.update(n, self.model.nodes[&n]);
                let ready = if health == Health::Ready { Ready::True } else { Ready::Unknown };
                if let Err(error) = fixtures::set_ready(&client, &node_name(n), ready).await {
                    return self.check_safety().await.and(Err(error));
                }
            }
            Churn::Retag(n, _) => self.cloud.update(n, self.model.nodes[&n]),
            Churn::DestroyInstance(n) | Churn::RemoveNode(n) => {
                let node = fixtures::set_ready(&client, &node_name(n), Ready::Unknown).await?;
                self.cloud.destroy(n);
                // Without a provider ID nothing can be proved of it, so it is a person's to delete.
                let is_bound = node.spec.is_some_and(|spec| spec.provider_id.is_some());
                if matches!(churn, Churn::RemoveNode(_)) || !is_bound {
                    self.environment.k8s.nodes.delete_collection(&delete, &named(&node_name(n))).await?;
                }
            }
            Churn::SetGroup(n, value) => self.set_group(n, value).await?,
            Churn::RemoveGroup(n) => _ = self.environment.groups().delete(&n.to_string(), &delete).await?,
            Churn::SetService(n, wish) => self.set_service(&service_name(n), wish).await?,
            Churn::RemoveService(n) => self.environment.k8s.services().begin_deleting(&service_name(n)).await,
            Churn::SpoilService => {
                self.environment
                    .k8s
                    .services()
                    .annotate(&service_name(SPOILT_SERVICE), self.cloud.bad_annotation())
                    .await;
            }
            Churn::SetVolume(..) | Churn::RemoveVolume(_) => {}
            Churn::ContestVolume(n, rival) => {
                has_happened = self.sidecars.contest(n, rival).await;
            }
        }
        self.sidecars.follow(&self.model.volumes);
        self.tally.churn.add(churn, has_happened.into());
        Ok(())
    }

    async fn set_group(&self, n: u8, value: u32) -> Result<()> {
        let (key, value) = (group_key(n), value.to_string());
        let spec = json!({
            "selector": if n == 0 { self.cloud.selector() } else { json!({ "names": ["node-*"] }) },
            "labels": BTreeMap::from([(&key, &value)]),
            "taints": [{ "key": key, "value": value, "effect": "NoSchedule" }],
        });
        let group = Patch::Apply(
            json!({ "apiVersion": "kubemoor.dev/v1alpha1", "kind": "NodeGroup", "metadata": { "name": n.to_string() }, "spec": spec }),
        );
        self.environment
            .groups()
            .patch(&n.to_string(), &PatchParams::apply("campaign").force(), &group)
            .await?;
        Ok(())
    }

    async fn set_service(&self, name: &str, wish: Wish) -> Result<()> {
        let mut annotations = self.cloud.annotations(Some(name).filter(|_| wish != Wish::Theirs));
        annotations["kubemoor.dev/delete-balancer"] = "true".into();
        let count = if let Wish::Balancer(count) = wish { count } else { 1 };
        let ports = (80..80 + count).map(|port| json!({ "name": format!("p{port}"), "port": port }));
        let kind = if wish == Wish::ClusterIp { "ClusterIP" } else { "LoadBalancer" };
        let service = Patch::Apply(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": { "name": name, "annotations": annotations },
            "spec": { "type": kind, "ports": ports.collect::<Vec<_>>() },
        }));
        let (services, params) =
            (self.environment.k8s.services().api, PatchParams::apply("campaign").force());
        // An API server that has just started allocates no address for a moment.
        let apply = async || Ok(services.patch(name, &params, &service).await.map(drop)?);
        wait_for("the Service to be accepted", PATIENCE, apply).await
    }
}

/// The key of the label and the taint that a group gives.
pub fn group_key(n: u8) -> String {
    format!("example.com/group-{n}")
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}
