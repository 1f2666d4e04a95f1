//! Nodes and a load balancer, on Hetzner and OpenStack. The Nodes stand for servers that are there already.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::Api;
use kube::api::{Patch, PatchParams};
use kubemoor_core::keys::{self, Topology};
use kubemoor_testbed::fixtures::{NodeBuilder, Ready};
use serde_json::{Value, json};

use super::cloud_volumes::{CloudVolume, Place};
use super::lab::{Lab, PATIENCE};
use super::report::Report;
use super::{Trial, nodes};

/// At the very end of the range of node ports, where a server is least likely to listen.
const FIRST_NODE_PORT: u16 = 32_761;
/// A Finding that outlasts this will not pass.
const LONGEST_FINDING: Duration = Duration::from_secs(45);
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(clap::Args)]
pub struct Servers {
    /// A server that is only read, and made a target of the balancer (may be repeated)
    #[arg(long = "server", value_name = "NAME", required = true)]
    names: Vec<String>,
    /// Also make a volume, and attach it to the first server for a moment
    #[arg(long)]
    volumes: bool,
}

pub struct BalancerTrial {
    tag: String,
    nodes: Vec<String>,
    flags: Vec<OsString>,
    annotations: Value,
    /// The provider ID of a server that cannot exist.
    absent: &'static str,
    balancer: String,
    /// `None` without `--volumes`.
    place: Option<Place>,
    volume: Option<CloudVolume>,
}

fn ports(count: u16) -> Value {
    (0..count)
        .map(|n| json!({"name": format!("p{n}"), "port": 80 + n, "nodePort": FIRST_NODE_PORT + n}))
        .collect()
}

fn services(lab: &Lab) -> Api<Service> {
    Api::default_namespaced(lab.cluster.client())
}

impl BalancerTrial {
    pub fn on_hetzner(location: &str, servers: &Servers, tag: &str) -> Self {
        Self {
            tag: tag.to_owned(),
            nodes: servers.names.iter().map(|name| name.to_lowercase()).collect(),
            flags: vec!["--cloud-provider=hcloud".into()],
            annotations: json!({
                "load-balancer.hetzner.cloud/name": format!("kubemoor-{tag}"),
                "load-balancer.hetzner.cloud/location": location,
            }),
            absent: "hcloud://999999999999",
            place: servers.volumes.then_some(("csi.hetzner.cloud/location", Topology::Region)),
            volume: None,
            balancer: format!(
                "the load balancer kubemoor-{tag} in {location}, for which Hetzner bills an hour"
            ),
        }
    }

    pub fn on_openstack(config: &Path, servers: &Servers, tag: &str) -> Self {
        Self {
            tag: tag.to_owned(),
            nodes: servers.names.iter().map(|name| name.to_lowercase()).collect(),
            flags: vec!["--cloud-provider=openstack".into(), "--cloud-config".into(), config.into()],
            annotations: json!({}),
            absent: "openstack:///00000000-0000-4000-8000-000000000000",
            place: servers.volumes.then_some(("topology.cinder.csi.openstack.org/zone", Topology::Zone)),
            volume: None,
            balancer: format!("a load balancer with {tag} in its name, and its floating IP"),
        }
    }

    /// Returns its address. Nothing answers on the node ports, so the targets may well be unhealthy.
    async fn served(&self, lab: &Lab) -> Result<String> {
        let mut last_pending = Instant::now();
        let check = async || {
            let status = services(lab).get(&self.tag).await?.status.unwrap_or_default();
            let condition = status.conditions.into_iter().flatten().find(|one| one.type_ == keys::CONDITION);
            let condition = condition.context("Kubemoor has said nothing of it")?;
            if condition.status == "True" || condition.reason == "TargetUnhealthy" {
                let ingress = status.load_balancer.and_then(|balancer| balancer.ingress).unwrap_or_default();
                return ingress
                    .into_iter()
                    .find_map(|one| one.ip.or(one.hostname))
                    .map(Ok)
                    .context("it has no address");
            }
            if condition.reason == "BalancerPending" {
                last_pending = Instant::now();
            }
            let finding = anyhow!("{}: {}", condition.reason, condition.message);
            if last_pending.elapsed() > LONGEST_FINDING { Ok(Err(finding)) } else { Err(finding) }
        };
        lab.until("the balancer", PATIENCE, check).await?
    }

    /// Makes a change while the controller is away. `plan` must see work in it, and none once the controller is back.
    async fn follows(lab: &mut Lab, change: impl Future<Output = Result<()>>) -> Result<&'static str> {
        Self::at_rest(lab).await?;
        lab.stop_controller();
        change.await?;
        ensure!(!lab.planned_changes().await?.is_empty(), "kubemoor plan sees nothing to change");
        lab.start_controller()?;
        Self::at_rest(lab).await.map(|()| "")
    }

    async fn at_rest(lab: &Lab) -> Result<()> {
        let check = async || {
            let changes = lab.planned_changes().await?;
            if !changes.is_empty() {
                // Each plan lists the cloud, whose rate limit is the project's.
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
            ensure!(changes.is_empty(), "these are left: {}", json!(changes));
            Ok(())
        };
        lab.until("the plan to be empty", PATIENCE, check).await
    }
}

impl Trial for BalancerTrial {
    fn makes(&self) -> Vec<String> {
        let (balancer, servers, last) = (&self.balancer, self.nodes.join(", "), FIRST_NODE_PORT + 1);
        let balancer =
            format!("{balancer}. It forwards to the ports {FIRST_NODE_PORT} and {last} of {servers}");
        let volume = self
            .place
            .map(|_| format!("the volume kubemoor-{}, which is attached to {}", self.tag, self.nodes[0]));
        [balancer].into_iter().chain(volume).collect()
    }

    async fn check(&mut self, lab: &mut Lab, report: &Report) -> Result<()> {
        let client = lab.cluster.client();
        lab.flags.clone_from(&self.flags);
        lab.flags.push("--controllers=cloud-node,cloud-node-lifecycle,service".into());
        lab.start_controller()?;
        for name in &self.nodes {
            NodeBuilder::new(name).uninitialized().create(&client).await?;
            report
                .check("A server is found by its name, with its labels", nodes::initialised(lab, name))
                .await?;
        }
        let absent = NodeBuilder::new(&self.tag).provider_id(self.absent).label(EXCLUDED, "true");
        absent.ready(Ready::Unknown).create(&client).await?;
        report.check("A server that does not exist is proved gone", nodes::deleted(lab, &self.tag)).await?;

        if let Some(place) = self.place {
            let volume =
                CloudVolume::prepare(lab, &self.flags, &format!("kubemoor-{}", self.tag), place, &self.nodes)
                    .await?;
            self.volume.insert(volume).check(report).await?;
        } else {
            report.skip("A volume's life", "it takes --volumes");
        }

        let metadata = json!({"name": self.tag, "annotations": self.annotations});
        let service = json!({"metadata": metadata, "spec": {"type": "LoadBalancer", "ports": ports(1)}});
        let services = services(lab);
        services.create(&Default::default(), &serde_json::from_value(service)?).await?;
        report.check("A balancer is made, with an address", self.served(lab)).await?;

        let params = PatchParams::default();
        let add_port = async {
            services.patch(&self.tag, &params, &Patch::Merge(json!({"spec": {"ports": ports(2)}}))).await?;
            Ok(())
        };
        report
            .check("It is found again after a restart, and gets a new port", Self::follows(lab, add_port))
            .await?;

        let claim = "A target is removed";
        let [leaving, _, ..] = &self.nodes[..] else {
            report.skip(claim, "it takes a second --server");
            return Ok(());
        };
        let exclude = async {
            let label = Patch::Merge(json!({"metadata": {"labels": {EXCLUDED: "true"}}}));
            Api::<Node>::all(client).patch(leaving, &params, &label).await?;
            Ok(())
        };
        report.check(claim, Self::follows(lab, exclude)).await
    }

    /// The Service goes only once Kubemoor has read that nothing is left of its balancer.
    async fn clean_up(&mut self, lab: &mut Lab) -> Result<()> {
        if let Some(volume) = &self.volume {
            volume.clean_up().await?;
        }
        let services = services(lab);
        if services.get_opt(&self.tag).await?.is_none() {
            return Ok(());
        }
        lab.start_controller()?;
        services.delete(&self.tag, &Default::default()).await?;
        let is_gone = async || match services.get_opt(&self.tag).await? {
            Some(service) => Err(anyhow!("{}", json!(service.status))),
            None => Ok(()),
        };
        lab.until("the balancer to be deleted", PATIENCE, is_gone).await
    }
}
