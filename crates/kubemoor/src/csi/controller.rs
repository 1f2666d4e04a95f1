//! `kubemoor csi controller`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use kubemoor_controller::{Audience, Metrics, serve_plain_metrics};
use kubemoor_csi::controller::ControllerPlugin;
use kubemoor_csi::proto::controller_server::ControllerServer;
use kubemoor_csi::server::SHUTDOWN_GRACE;
use kubemoor_provider::volumes::VolumeBackend;
use kubemoor_proxmox::driver::ProxmoxVolumes;
use kubemoor_support::config::{Environment, parse_duration};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::PluginArgs;
use super::audit::Audit;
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
    /// How often to check the volumes and their disks, as `doctor` does; 0 for never
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    check_period: Duration,
    #[command(flatten)]
    pub(super) plugin: PluginArgs,
}

pub async fn run(args: &ControllerArgs, shutdown: CancellationToken) -> Result<()> {
    let metrics = Arc::new(Metrics::of_driver());
    let backend =
        ProxmoxVolumes::load(args.cloud_config.clone(), Environment::of_process(), metrics.clone())?;
    if let Some(address) = args.metrics_address.as_deref().filter(|address| !address.is_empty()) {
        let listener = plain_listener(address, "set --metrics-address to a free host:port").await?;
        tokio::spawn(serve_plain_metrics(
            listener,
            metrics.clone(),
            args.metrics_path.clone(),
            Audience::Anyone,
        ));
    }
    let driver = backend.driver();
    let cluster = args.plugin.cluster().await?;
    let plugin = ControllerPlugin::new(Box::new(backend), &cluster);
    let audit = async {
        if !args.check_period.is_zero() {
            Audit { cluster, driver, cloud_config: args.cloud_config.clone(), metrics }
                .repeat(args.check_period)
                .await;
        }
        std::future::pending().await
    };
    tokio::spawn(plugin.clone().keep_repairing());
    let served = args.plugin.serve(driver, Routes::new(ControllerServer::new(plugin.clone())), &shutdown);
    let drained = async {
        shutdown.cancelled().await;
        // Work whose caller has given up goes on. Cutting it short is safe too, only untidy.
        _ = tokio::time::timeout(SHUTDOWN_GRACE, plugin.idle()).await;
        Ok(())
    };
    tokio::select! {
        ended = async { tokio::try_join!(served, drained) } => ended.map(drop),
        never = audit => never,
    }
}
