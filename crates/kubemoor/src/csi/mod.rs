//! `kubemoor csi`.

mod args;
mod audit;
mod controller;
mod node;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use futures::FutureExt;
use futures::future::{BoxFuture, LocalBoxFuture, join_all, try_join_all};
use kubemoor_controller::{Audience, Metrics, serve_plain_metrics};
use kubemoor_csi::server::{self, SHUTDOWN_GRACE, SocketAddress};
use kubemoor_provider::volumes::DriverProcess;
use kubemoor_support::config::{Environment, Loaded};
use tokio_util::sync::CancellationToken;
use tonic::service::RoutesBuilder;

use self::args::PluginArgs;
use self::controller::ControllerArgs;
use self::node::NodeArgs;
use crate::run::{CALL_VERBOSITY, on_one_thread, on_signal, plain_listener};
use crate::{logging, output};

const GO_FLAGS: &str =
    "As in Go, one dash will do. klog's other flags are accepted, and logged as having no effect.";
const DEFAULT_SOCKET: &str = "/csi/csi.sock";

#[derive(Subcommand)]
pub enum Plugin {
    /// Create, attach, grow, copy and delete volumes in the cloud
    #[command(args_override_self = true, after_help = GO_FLAGS)]
    Controller {
        #[command(flatten)]
        controller: ControllerArgs,
        #[command(flatten)]
        plugin: PluginArgs,
    },
    /// Format, mount and grow the volumes of this Node
    #[command(args_override_self = true, after_help = GO_FLAGS)]
    Node {
        #[command(flatten)]
        node: NodeArgs,
        #[command(flatten)]
        plugin: PluginArgs,
    },
    /// Both on one socket, as some manifests of the Go drivers ask
    #[command(args_override_self = true, after_help = GO_FLAGS)]
    All {
        #[command(flatten)]
        controller: ControllerArgs,
        #[command(flatten)]
        node: NodeArgs,
        #[command(flatten)]
        plugin: PluginArgs,
    },
}

/// What the plugins of one process share, and what each adds to it.
struct Server<'a> {
    args: &'a PluginArgs,
    address: SocketAddress,
    metrics: Arc<Metrics>,
    shutdown: CancellationToken,
    routes: RoutesBuilder,
    /// Each ends once its plugin has no work that has outlived its caller.
    idle: Vec<BoxFuture<'static, ()>>,
    /// Each ends at the shutdown. An error ends the process.
    duties: Vec<LocalBoxFuture<'static, Result<()>>>,
}

pub fn main(plugin: &Plugin, ignored: &[String]) -> ExitCode {
    let (args, controller, node) = match plugin {
        Plugin::Controller { controller, plugin } => (plugin, Some(controller), None),
        Plugin::Node { node, plugin } => (plugin, None, Some(node)),
        Plugin::All { controller, node, plugin } => (plugin, Some(controller), Some(node)),
    };
    let read = Loaded::read(&Environment::of_process(), |sources| {
        Some((args.cloud_provider.driver.process)(sources))
    });
    let process = match read.value {
        Ok(process) => process,
        Err(invalid) => return output::fail(format_args!("{invalid}")),
    };
    logging::init(args.logging_format, args.verbosity >= CALL_VERBOSITY || process.options.logs_calls);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    for line in ignored.iter().chain(&process.options.ignored) {
        tracing::info!("{line}");
    }
    on_one_thread(async {
        let mut server = Server::new(args, &process, on_signal()?)?;
        if let Some(controller) = controller {
            controller.add_to(&mut server).await?;
        }
        if let Some(node) = node {
            node.add_to(&mut server, controller.is_none()).await?;
        }
        server.serve_metrics(&process).await?;
        server.run().await
    })
}

impl<'a> Server<'a> {
    fn new(args: &'a PluginArgs, process: &DriverProcess, shutdown: CancellationToken) -> Result<Self> {
        let address = match (&args.csi_address, &process.csi_address) {
            (Some(address), _) => address.clone(),
            (None, Some(text)) => {
                text.parse().map_err(|forms| anyhow!("cannot use CSI_ENDPOINT: {forms}"))?
            }
            (None, None) => SocketAddress::Unix(DEFAULT_SOCKET.into()),
        };
        let (metrics, routes) = (Arc::new(Metrics::of_driver()), RoutesBuilder::default());
        Ok(Self { args, address, metrics, shutdown, routes, idle: Vec::new(), duties: Vec::new() })
    }

    async fn serve_metrics(&self, process: &DriverProcess) -> Result<()> {
        let flag = self.args.metrics_address.as_deref();
        let (address, remedy, is_chosen) = match (flag, &process.options.plain_metrics) {
            (Some(""), _) | (None, None) => return Ok(()),
            (Some(address), _) => (address, "set --metrics-address to a free host:port", true),
            (None, Some(plain)) => (&*plain.address, plain.remedy, plain.is_chosen),
        };
        let (listener, path) = (plain_listener(address, remedy).await?, self.args.metrics_path.clone());
        let audience = if is_chosen { Audience::Anyone } else { Audience::Private };
        tokio::spawn(serve_plain_metrics(listener, Arc::clone(&self.metrics), path, audience));
        Ok(())
    }

    async fn run(self) -> Result<()> {
        let Self { args, address, shutdown, routes, idle, duties, .. } = self;
        let served = server::serve(&address, args.driver(), routes.routes(), shutdown.cancelled())
            .map(|served| served.with_context(|| format!("cannot serve on {address} (--csi-address)")));
        let drained = async {
            shutdown.cancelled().await;
            // Work whose caller has given up goes on. Cutting it short is safe too, only untidy.
            _ = tokio::time::timeout(SHUTDOWN_GRACE, join_all(idle)).await;
            Ok(())
        };
        tokio::try_join!(served, drained, try_join_all(duties)).map(drop)
    }
}
