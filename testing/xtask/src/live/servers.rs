//! One server of a NodeGroup, on any cloud. It gets no user data, so a Node is made to stand for it.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use kubemoor_core::servers::Phase;
use kubemoor_testbed::fixtures::NodeBuilder;
use serde_json::{Value, json};

use super::Trial;
use super::lab::{Lab, PATIENCE};
use super::report::Report;
use crate::group;

#[derive(clap::Args)]
pub struct Args {
    /// The config.yaml or cloud.conf that Kubemoor would get. Hetzner's token is read from HCLOUD_TOKEN
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// A NodeGroup's spec.servers, such as '{type: cx23, image: debian-12, hetzner: {}}'
    #[arg(long, value_name = "YAML")]
    spec: String,
}

pub struct ServerTrial {
    group: String,
    servers: Value,
    flags: Vec<OsString>,
    is_applied: bool,
}

impl ServerTrial {
    pub fn new(args: &Args, tag: &str) -> Result<Self> {
        let mut servers: serde_json::Map<_, _> =
            serde_saphyr::from_str(&args.spec).context("--spec is not a YAML map")?;
        let clouds = [("hetzner", "hcloud"), ("openstack", "openstack"), ("proxmox", "proxmox")];
        let cloud = clouds.into_iter().find(|(section, _)| servers.contains_key(*section));
        let (_, provider) = cloud.context("--spec needs one of hetzner, openstack and proxmox")?;
        let mut flags = vec!["--manage-servers".into(), format!("--cloud-provider={provider}").into()];
        flags.extend(args.cloud_config.iter().flat_map(|file| ["--cloud-config".into(), file.into()]));
        // The user's own user data would have the server join their cluster.
        servers.retain(|key, _| !["userDataSecret", "bootstrapToken"].contains(&&**key));
        servers.extend([("min".to_owned(), json!(0)), ("max".to_owned(), json!(1))]);
        Ok(Self { group: format!("kubemoor-{tag}"), servers: servers.into(), flags, is_applied: false })
    }

    async fn scale(&self, lab: &Lab, replicas: u32) -> Result<()> {
        let spec = [
            format!("replicas: {replicas}"),
            format!("servers: {}", self.servers),
            "labels: {live: member}".to_owned(),
        ];
        group::apply(&lab.cluster.client(), &self.group, &spec.each_ref().map(String::as_str)).await
    }

    async fn emptied(&self, lab: &Lab) -> Result<&'static str> {
        self.scale(lab, 0).await?;
        let is_empty = async || {
            let client = lab.cluster.client();
            let (status, ledger) = (
                group::status(&client, &self.group).await?,
                group::ledger(&client, &self.group).await.unwrap_or_default(),
            );
            ensure!(ledger.list.is_empty() && ledger.size == 0, "{}", status.message);
            Ok("")
        };
        lab.until("the group to be empty", PATIENCE, is_empty).await
    }
}

impl Trial for ServerTrial {
    fn makes(&self) -> Vec<String> {
        vec![format!(
            "one server whose name begins with {}, for which a cloud may bill an hour: {}",
            self.group, self.servers
        )]
    }

    async fn check(&mut self, lab: &mut Lab, report: &Report) -> Result<()> {
        let (client, nodes) = (lab.cluster.client(), Api::<Node>::all(lab.cluster.client()));
        lab.flags.clone_from(&self.flags);
        group::install_crd(&client, lab.binary()).await?;
        lab.start_controller()?;
        self.scale(lab, 1).await?;
        self.is_applied = true;
        let is_made = async || {
            let status = group::status(&client, &self.group).await?;
            if status.reason != "Synced" {
                return Ok(Err(anyhow!(status.message)));
            }
            let record = group::ledger(&client, &self.group).await?.list.pop();
            record
                .filter(|record| record.phase == Phase::Joining)
                .map(Ok)
                .context("the cloud has not accepted it")
        };
        let mut record = Default::default();
        let made = async {
            record = lab.until("the server", PATIENCE, is_made).await??;
            Ok(record.name.clone())
        };
        report.check("A server is made", made).await?;

        let node = NodeBuilder::new(&record.name)
            .uninitialized()
            .provider_id(record.provider_id.unwrap_or_default());
        record.uuid.into_iter().fold(node, NodeBuilder::system_uuid).create(&client).await?;
        let is_member = async || {
            ensure!(
                nodes.get(&record.name).await?.labels().contains_key("live"),
                "its Node lacks the group's label"
            );
            ensure!(group::ledger(&client, &self.group).await?.ready == 1, "it does not count as ready");
            Ok("")
        };
        report
            .check("It is listed, and its Node is a member", lab.until("its Node", PATIENCE, is_member))
            .await?;
        report
            .check("It still has its mark, and is destroyed with its Node", async {
                self.emptied(lab).await?;
                ensure!(
                    nodes.get_opt(&record.name).await?.is_none(),
                    "its Node is left, so it was not destroyed"
                );
                Ok("")
            })
            .await
    }

    async fn clean_up(&mut self, lab: &mut Lab) -> Result<()> {
        if self.is_applied {
            lab.start_controller()?;
            self.emptied(lab).await?;
        }
        Ok(())
    }
}
