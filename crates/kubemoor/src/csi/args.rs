//! The flags that both plugins take.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{ArgAction, Args};
use kubemoor_cluster::Cluster;
use kubemoor_core::label;
use kubemoor_csi::server::SocketAddress;
use kubemoor_provider::volumes::DriverOptions;

use crate::cli::{KubernetesArgs, boolean};
use crate::clouds::CloudKind;
use crate::logging::Format;

#[derive(Args)]
pub struct PluginArgs {
    /// The cloud whose driver to be
    #[arg(long, value_name = "NAME", default_value = "proxmox", ignore_case = true)]
    pub cloud_provider: CloudKind,
    /// The cloud's config file, which the controller manager can share. On OpenStack it repeats, and later files win
    #[arg(long, value_name = "FILE")]
    cloud_config: Vec<PathBuf>,
    /// Where to serve CSI: unix:///PATH, a path, or tcp://HOST:PORT [default: unix:///csi/csi.sock]
    #[arg(long, alias = "endpoint", value_name = "ADDRESS")]
    pub csi_address: Option<SocketAddress>,
    /// Where to serve metrics over plain HTTP, such as :8080
    #[arg(long, alias = "http-endpoint", value_name = "HOST:PORT")]
    pub metrics_address: Option<String>,
    /// The path of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics")]
    pub metrics_path: String,
    #[command(flatten)]
    kubernetes: KubernetesArgs,
    /// The format of the log
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true, help_heading = "Logging")]
    pub logging_format: Format,
    /// From 5 on, every call is logged
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value = "0", help_heading = "Logging")]
    pub verbosity: u32,
    #[command(flatten)]
    cinder: CinderArgs,
}

#[derive(Args)]
#[command(next_help_heading = "OpenStack")]
struct CinderArgs {
    /// The cluster's name, for the metadata of its volumes
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    cluster: String,
    /// A [Global "NAME"] to serve, which a call chooses by the key `cloud` of its CSI secret. It repeats
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cloud_name: Vec<String>,
    /// Whether volumes and Nodes have zones
    #[arg(long, value_name = "BOOL", default_value = "true", default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    with_topology: bool,
    /// One more segment of this Node's topology. It repeats
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = segment)]
    additional_topology: Vec<(String, String)>,
    /// Place a volume by its claim's affinity annotations
    #[arg(long, value_name = "BOOL", default_value = "false", default_missing_value = "true")]
    #[arg(num_args = 0..=1, require_equals = true, action = ArgAction::Set, value_parser = boolean)]
    pvc_annotations: bool,
}

fn segment(text: &str) -> Result<(String, String), &'static str> {
    let pair =
        text.split_once('=').filter(|(key, value)| label::is_valid_key(key) && label::is_valid_value(value));
    pair.map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("expected a label, as key=value")
}

impl PluginArgs {
    pub fn driver(&self) -> &'static str {
        self.cloud_provider.facts.csi_driver
    }

    pub fn options(&self) -> DriverOptions {
        DriverOptions {
            cloud_configs: self.cloud_config.clone(),
            cloud_names: self.cinder.cloud_name.clone(),
            cluster: self.cinder.cluster.clone(),
            with_topology: self.cinder.with_topology,
            additional_topology: self.cinder.additional_topology.iter().cloned().collect(),
            reads_claim_annotations: self.cinder.pvc_annotations,
        }
    }

    pub async fn cluster(&self) -> Result<Cluster> {
        Cluster::connect(&self.kubernetes.options()).await.map_err(|error| anyhow!(error))
    }
}
