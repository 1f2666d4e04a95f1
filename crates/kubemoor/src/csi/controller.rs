//! `kubemoor csi controller`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use kubemoor_controller::{Audience, Metrics, serve_plain_metrics};
use kubemoor_csi::controller::ControllerPlugin;
use kubemoor_csi::proto::controller_server::ControllerServer;
use kubemoor_csi::server::SHUTDOWN_GRACE;
use kubemoor_provider::volumes::VolumeBackend;
use kubemoor_proxmox::driver::ProxmoxVolumes;
use kubemoor_support::config::Environment;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::PluginArgs;
use crate::run::plain_listener;

#[derive(Args)]
pub struct ControllerArgs {
    /// The Proxmox config file, which the controller manager can share
    #[arg(long, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// Where to serve metrics over plain HTTP, such as :8080 [default: nowhere]
    #[arg(long, value_name = "HOST:PORT")]
    metrics_address: Option<String>,
    /// The path of the metrics
    #[arg(long, value_name = "PATH", default_value = "/metrics")]
    metrics_path: String,
    #[command(flatten)]
    pub(super) plugin: PluginArgs,
}

pub async fn run(args: &ControllerArgs, shutdown: CancellationToken) -> Result<()> {
    let metrics = Arc::new(Metrics::default());
    let backend =
        ProxmoxVolumes::load(args.cloud_config.clone(), Environment::of_process(), metrics.clone())?;
    if let Some(address) = args.metrics_address.as_deref().filter(|address| !address.is_empty()) {
        let listener = plain_listener(address, "set --metrics-address to a free host:port").await?;
        tokio::spawn(serve_plain_metrics(listener, metrics, args.metrics_path.clone(), Audience::Anyone));
    }
    let driver = backend.driver();
    let plugin = ControllerPlugin::new(Box::new(backend), &args.plugin.cluster().await?);
    tokio::spawn(plugin.clone().keep_repairing());
    let served = args.plugin.serve(driver, Routes::new(ControllerServer::new(plugin.clone())), &shutdown);
    let drained = async {
        shutdown.cancelled().await;
        // Work whose caller has given up goes on. Cutting it short is safe too, only untidy.
        _ = tokio::time::timeout(SHUTDOWN_GRACE, plugin.idle()).await;
        Ok(())
    };
    tokio::try_join!(served, drained).map(drop)
}
