//! Nodes and volumes on Proxmox. The Nodes stand for two small VMs that boot nothing.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use kubemoor_core::cloud::Power;
use kubemoor_core::cloud::{Observer, Unobserved};
use kubemoor_proxmox::api::ProxmoxApi;
use kubemoor_proxmox::config::ProxmoxConfig;
use kubemoor_proxmox::volumes::FIRST_COPY_VMID;
use kubemoor_support::config::{Environment, Place, Sources};
use kubemoor_testbed::fixtures::{self, NodeBuilder, Ready};
use kubemoor_testbed::{Process, rbac};
use serde_json::{Value, json};

use super::lab::Lab;
use super::report::Report;
use super::scratch_vms::Scratch;
use super::volumes::VolumeChecks;
use super::{Trial, nodes};
use crate::sidecars::{self, Sidecars};

/// Unlike their VMs' names, so that only the UUID can match them.
pub const NODES: [&str; 2] = ["first", "second"];

#[derive(clap::Args)]
pub struct Args {
    /// The config.yaml that Kubemoor would get. Its first cluster is used
    #[arg(long, value_name = "FILE")]
    cloud_config: PathBuf,

    /// The pool for the VMs
    #[arg(long)]
    pool: String,

    /// The storage for the disks
    #[arg(long, value_name = "ID")]
    storage: String,

    /// Three or more VMIDs that are free, such as 9000-9002
    #[arg(long, value_name = "FIRST-LAST", value_parser = three_vmids)]
    vmids: RangeInclusive<u32>,

    /// The host for the VMs [default: the first that has the storage]
    #[arg(long)]
    host: Option<String>,

    /// Make qcow2 disks, if the storage keeps files
    #[arg(long)]
    qcow2: bool,

    /// Also take a snapshot and restore it, for which the driver makes VMs outside the pool and the VMIDs
    #[arg(long)]
    copies: bool,
}

/// The first three of a range.
fn three_vmids(text: &str) -> Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').context("it needs a hyphen")?;
    let (first, last): (u32, u32) = (first.parse()?, last.parse()?);
    ensure!(first >= 100 && last < FIRST_COPY_VMID, "they must be from 100 to {}", FIRST_COPY_VMID - 1);
    ensure!(last.saturating_sub(first) >= 2, "it needs three VMIDs");
    Ok(first..=first + 2)
}

pub struct ProxmoxTrial {
    scratch: Scratch,
    region: String,
    /// The user's cluster, with no feature but the owner of the disks.
    config: Value,
    is_qcow2: bool,
    tries_copies: bool,
    driver: Option<Process>,
}

impl ProxmoxTrial {
    /// Only reads.
    pub async fn prepare(args: &Args, tag: &str) -> Result<Self> {
        let mut sources = Sources::new(Environment::of_process());
        let cluster = ProxmoxConfig::read(&mut sources, Some(&args.cloud_config))
            .and_then(|read| read.clusters.into_iter().next());
        let text =
            cluster.as_ref().and_then(|_| sources.read(&args.cloud_config, &Place::named("--cloud-config")));
        let errors: Vec<_> = sources.into_parts().0.iter().map(ToString::to_string).collect();
        let (cluster, text) =
            cluster.zip(text).filter(|_| errors.is_empty()).ok_or_else(|| anyhow!(errors.join("\n")))?;
        // The parser's own error could quote the token.
        let given: Value = serde_saphyr::from_str(&text).ok().context("the config is not plain YAML")?;

        let api = ProxmoxApi::new(&cluster, &(Arc::new(Unobserved) as Arc<dyn Observer>))
            .map_err(|why| anyhow!(why))?;
        let resources = api.resources(&mut Vec::new()).await?;
        let storages = resources.iter().filter(|one| one.storage.as_ref() == Some(&args.storage));
        let hosts = storages.filter(|one| one.status == "available").map(|one| one.host.clone());
        let host = hosts.filter(|host| args.host.as_ref().is_none_or(|wanted| wanted == host)).min();
        let host =
            host.with_context(|| format!("no such host has storage {:?}; see pvesm status", args.storage))?;
        let (pool, storage) = (args.pool.clone(), args.storage.clone());
        let scratch = Scratch { api, host, pool, storage, vmids: args.vmids.clone(), tag: tag.to_owned() };
        scratch.check_is_free().await?;
        let config =
            json!({"clusters": [given["clusters"][0]], "features": {"controllerVmID": scratch.owner()}});
        let (is_qcow2, tries_copies) = (args.qcow2, args.copies);
        Ok(Self { scratch, region: cluster.region, config, is_qcow2, tries_copies, driver: None })
    }

    fn node_vmids(&self) -> [u32; 2] {
        [1, 2].map(|offset| self.scratch.owner() + offset)
    }

    async fn make_vms(&self, lab: &Lab) -> Result<String> {
        let scratch = &self.scratch;
        scratch.create(scratch.owner(), &[("protection", "1")]).await?;
        let mut nodes = Vec::new();
        for (node, vmid) in NODES.into_iter().zip(self.node_vmids()) {
            let uuid = format!("{:08x}-0000-4000-8000-{vmid:012}", fastrand::u32(..));
            // Without KVM it also starts on a host that is itself a VM.
            let settings =
                [("smbios1", &*format!("uuid={uuid}")), ("scsihw", "virtio-scsi-single"), ("kvm", "0")];
            scratch.create(vmid, &settings).await?;
            scratch.switch(vmid, true).await?;
            nodes.push((vmid, NodeBuilder::new(node).uninitialized().system_uuid(uuid)));
        }
        for (vmid, node) in nodes {
            scratch.await_listed(vmid, Power::Running).await?;
            node.provided_node_ip(format!("192.0.2.{}", vmid % 200 + 1))
                .create(&lab.cluster.client())
                .await?;
        }
        Ok(format!("Proxmox VE {}", scratch.api.version().await?))
    }
}

impl Trial for ProxmoxTrial {
    fn makes(&self) -> Vec<String> {
        let Scratch { host, pool, storage, vmids, tag, .. } = &self.scratch;
        let (first, last) = (vmids.start(), vmids.end());
        let mut things = vec![
            format!(
                "the VMs {first} to {last} on host {host}, in pool {pool}. Two are started, and boot nothing"
            ),
            format!("a disk of 2 GiB on storage {storage}, with {tag} in its name"),
        ];
        things.extend(self.tries_copies.then(|| {
            format!("two copies of it, through stopped VMs that have {tag} in their names and IDs from {FIRST_COPY_VMID}")
        }));
        things
    }

    async fn check(&mut self, lab: &mut Lab, report: &Report) -> Result<()> {
        let config = lab.cluster.dir().write("config.yaml", self.config.to_string())?;
        report.check("VMs are made, started and listed", self.make_vms(lab)).await?;
        lab.flags = vec!["--cloud-provider=proxmox".into(), "--cloud-config".into(), config.clone().into()];
        lab.start_controller()?;
        for node in NODES {
            report.check("A VM is found by its UUID, with its labels", nodes::initialised(lab, node)).await?;
        }

        let user = lab.cluster.user("csi", rbac::proxmox_csi_controller()).await?;
        let program = lab.kubemoor().args(["csi", "controller"]).flag("--kubeconfig", user.kubeconfig());
        let (process, channel) =
            sidecars::serve(lab.cluster.dir().path(), "csi", program.flag("--cloud-config", config)).await?;
        self.driver = Some(process);
        let checks = VolumeChecks {
            scratch: &self.scratch,
            sidecars: Sidecars(channel),
            region: &self.region,
            vmids: self.node_vmids(),
            is_qcow2: self.is_qcow2,
        };
        checks.run(report, self.tries_copies).await?;

        let ([_, node], [_, vmid]) = (NODES, self.node_vmids());
        self.scratch.switch(vmid, false).await?;
        fixtures::set_ready(&lab.cluster.client(), node, Ready::Unknown).await?;
        report.check("A VM that is stopped is seen to be", nodes::tainted_as_shut_down(lab, node)).await?;
        self.scratch.destroy(vmid).await?;
        report.check("A VM that is destroyed is proved gone", nodes::deleted(lab, node)).await
    }

    async fn clean_up(&mut self, lab: &mut Lab) -> Result<()> {
        self.driver = None;
        lab.stop_controller();
        self.scratch.remove_all().await
    }
}
