//! `kubemoor csi`.

mod audit;
mod controller;
mod node;

use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::{Args, Subcommand};
use kubemoor_cluster::Cluster;
use kubemoor_csi::server::{self, SocketAddress};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::cli::KubernetesArgs;
use crate::logging::{self, Format};
use crate::run::{CALL_VERBOSITY, on_one_thread, on_signal};

const GO_FLAGS: &str =
    "As in Go, one dash will do. klog's other flags are accepted, and logged as having no effect.";

#[derive(Subcommand)]
pub enum Plugin {
    /// Create, attach, grow, copy and delete disks in Proxmox VE
    #[command(args_override_self = true, after_help = GO_FLAGS)]
    Controller(Box<controller::ControllerArgs>),
    /// Format, mount and grow the volumes of this Node
    #[command(args_override_self = true, after_help = GO_FLAGS)]
    Node(Box<node::NodeArgs>),
}

/// The flags that both plugins take.
#[derive(Args)]
struct PluginArgs {
    /// Where to serve CSI: unix:///PATH, a path, or tcp://HOST:PORT
    #[arg(long, value_name = "ADDRESS", default_value = "unix:///csi/csi.sock")]
    csi_address: SocketAddress,
    #[command(flatten)]
    kubernetes: KubernetesArgs,
    /// The format of the log
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true, help_heading = "Logging")]
    logging_format: Format,
    /// From 5 on, every call is logged
    #[arg(short = 'v', long = "v", value_name = "LEVEL", default_value = "0", help_heading = "Logging")]
    verbosity: u32,
}

pub fn main(plugin: &Plugin, ignored: &[String]) -> ExitCode {
    match plugin {
        Plugin::Controller(args) => {
            args.plugin.run(ignored, async |shutdown| controller::run(args, shutdown).await)
        }
        Plugin::Node(args) => args.plugin.run(ignored, async |shutdown| node::run(args, shutdown).await),
    }
}

impl PluginArgs {
    /// Sets up the log and the signals, and runs `plugin`, whose argument is cancelled by a signal.
    fn run(&self, ignored: &[String], plugin: impl AsyncFnOnce(CancellationToken) -> Result<()>) -> ExitCode {
        logging::init(self.logging_format, self.verbosity >= CALL_VERBOSITY);
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        for line in ignored.iter() {
            tracing::info!("{line}");
        }
        on_one_thread(async { plugin(on_signal()?).await })
    }

    async fn cluster(&self) -> Result<Cluster> {
        Cluster::connect(&self.kubernetes.options()).await.map_err(|error| anyhow!(error))
    }

    async fn serve(&self, driver: &'static str, routes: Routes, shutdown: &CancellationToken) -> Result<()> {
        let served = server::serve(&self.csi_address, driver, routes, shutdown.cancelled()).await;
        served.with_context(|| format!("cannot serve on {} (--csi-address)", self.csi_address))
    }
}
