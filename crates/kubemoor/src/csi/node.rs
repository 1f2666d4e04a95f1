//! `kubemoor csi node`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use kubemoor_csi::node::{NodePlugin, NodePluginSettings};
use kubemoor_csi::proto::node_server::NodeServer;
use kubemoor_csi::server::SHUTDOWN_GRACE;
use kubemoor_csi::server::SocketAddress;
use kubemoor_provider::volumes::DeviceLocator;
use kubemoor_proxmox::driver::{GuestDisks, NodeId};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::PluginArgs;

const SMBIOS_SERIAL: &str = "/sys/class/dmi/id/product_serial";

#[derive(Args)]
pub struct NodeArgs {
    /// This Node's name, or NAME/VMID [default: NODE_NAME]
    #[arg(long, value_name = "NAME")]
    node_id: Option<String>,
    /// Format a disk that has no signature and begins with 4 KiB of zeros, whatever follows. For thick LVM
    #[arg(long)]
    format_recycled_disks: bool,
    /// Where to note which new disks on thick LVM have been formatted [default: the socket's directory]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) plugin: PluginArgs,
}

impl NodeArgs {
    /// As in the Go driver, an empty flag leaves it to the variable.
    fn id(&self) -> Result<NodeId> {
        let mut given = [self.node_id.clone(), std::env::var("NODE_NAME").ok()].into_iter().flatten();
        let id = given
            .find(|id| !id.trim().is_empty())
            .context("set --node-id or NODE_NAME to this Node's name")?;
        id.trim().parse().map_err(|form| anyhow!("cannot use {id:?} from --node-id or NODE_NAME: {form}"))
    }
}

pub async fn run(args: &NodeArgs, shutdown: CancellationToken) -> Result<()> {
    let beside_socket = match &args.plugin.csi_address {
        SocketAddress::Unix(socket) => socket.parent().map(Path::to_owned),
        SocketAddress::Tcp(_) => None,
    };
    let state_dir = args.state_dir.clone().or(beside_socket);
    let settings = NodePluginSettings { format_recycled_disks: args.format_recycled_disks, state_dir };
    let locator =
        GuestDisks(args.id()?.with_serial(&std::fs::read_to_string(SMBIOS_SERIAL).unwrap_or_default()));
    let driver = locator.driver();
    let plugin = Arc::new(NodePlugin::new(Arc::new(locator), &args.plugin.cluster().await?, settings));
    let routes = Routes::new(NodeServer::from_arc(plugin.clone()));
    let waiting = plugin.clone();
    tokio::spawn(async move { waiting.await_topology().await });
    let drained = async {
        shutdown.cancelled().await;
        _ = tokio::time::timeout(SHUTDOWN_GRACE, plugin.idle()).await;
        Ok(())
    };
    tokio::try_join!(args.plugin.serve(driver, routes, &shutdown), drained).map(drop)
}

#[cfg(test)]
mod tests {
    use super::super::Plugin;
    use crate::cli::{Command, Invocation, parse};

    #[test]
    fn the_go_driver_s_command_lines_are_understood() {
        let lines = [
            "/bin/proxmox-csi-node -v=5 --csi-address=unix:///run/csi.sock --node-id=web-1 --logtostderr",
            "kubemoor csi node -v 5 -csi-address /run/csi.sock -log_dir /tmp -node-id=web-1",
        ];
        for line in lines {
            let Invocation { command, ignored } = parse(line.split(' ').map(Into::into)).unwrap();
            let Command::Csi(Plugin::Node(args)) = command else { panic!("{line} is another command") };
            assert_eq!(args.id().unwrap().name, "web-1");
            assert_eq!(args.plugin.csi_address.to_string(), "/run/csi.sock");
            assert_eq!((args.plugin.verbosity, ignored.len()), (5, 1));
        }
    }
}
