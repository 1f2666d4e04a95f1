//! `kubemoor csi node`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use futures::FutureExt;
use kubemoor_controller::serve_plain;
use kubemoor_csi::node::{NodePlugin, NodePluginSettings};
use kubemoor_csi::proto::node_server::NodeServer;
use kubemoor_csi::registrar::{Registrar, health};
use kubemoor_csi::server::SocketAddress;
use kubemoor_provider::volumes::GuestIdentity;
use kubemoor_support::config::{Environment, Loaded};

use super::Server;
use super::controller::log_warnings;
use crate::run::plain_listener;

const SMBIOS: &str = "/sys/class/dmi/id";

#[derive(Args)]
pub struct NodeArgs {
    /// This Node's name; on Proxmox also NAME/VMID [default: NODE_NAME]
    #[arg(long, value_name = "NAME")]
    node_id: Option<String>,
    /// Format a disk that has no signature and begins with 4 KiB of zeros, whatever follows. For thick LVM
    #[arg(long)]
    format_recycled_disks: bool,
    /// How many volumes this Node takes; 0 for any number [default: the cloud's limit]
    #[arg(long, value_name = "COUNT")]
    max_volumes: Option<u16>,
    /// Where to note which new disks have been formatted [default: the socket's directory]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Register with the kubelet, which finds the CSI socket at this path [default: leave that to a sidecar]
    #[arg(long, value_name = "PATH")]
    kubelet_registration_path: Option<String>,
    /// The kubelet's plugins_registry directory, as this process sees it
    #[arg(long, value_name = "DIR", default_value = "/registration")]
    plugin_registration_path: PathBuf,
    /// Where to serve /healthz and /readyz over plain HTTP, such as :9808
    #[arg(long, value_name = "HOST:PORT")]
    health_address: Option<String>,
}

impl NodeArgs {
    /// As in Proxmox's Go driver, an empty flag leaves the name to the variable.
    fn identity(&self, environment: &Environment) -> GuestIdentity {
        let flag = self.node_id.as_deref().map(str::trim).filter(|id| !id.is_empty());
        let smbios = |name| {
            std::fs::read_to_string(Path::new(SMBIOS).join(name)).unwrap_or_default().trim().to_owned()
        };
        GuestIdentity {
            node_id: flag.or(environment.get("NODE_NAME")).map(str::to_owned),
            vendor: smbios("sys_vendor"),
            serial: smbios("product_serial"),
            uuid: smbios("product_uuid"),
        }
    }

    /// Unless it `is_alone`, the process may be a controller that no kubelet will ever ask, and so need not say what it
    /// lacks as a node plugin.
    pub(super) async fn add_to(&self, server: &mut Server<'_>, is_alone: bool) -> Result<()> {
        let (environment, options) = (Environment::of_process(), server.args.options());
        let (read, identity) = (server.args.cloud_provider.driver.locator, self.identity(&environment));
        let locator = log_warnings(Loaded::read(&environment, |sources| read(&options, &identity, sources)))?;
        let cluster = match locator.node_name() {
            Some(_) => Some(server.args.cluster().await?),
            None => None,
        };
        let beside_socket = match &server.address {
            SocketAddress::Unix(socket) => socket.parent().map(Path::to_owned),
            SocketAddress::Tcp(_) => None,
        };
        let state_dir = self.state_dir.clone().or(beside_socket);
        let settings = NodePluginSettings {
            format_recycled_disks: self.format_recycled_disks,
            max_volumes: self.max_volumes,
            state_dir,
        };
        let plugin = Arc::new(NodePlugin::new(locator, cluster.as_ref(), settings));
        server.routes.add_service(NodeServer::from_arc(Arc::clone(&plugin)));

        let registrar = (self.kubelet_registration_path.clone())
            .map(|path| Registrar::new(server.args.driver(), path, self.plugin_registration_path.clone()));
        if let Some(address) = &self.health_address {
            let listener = plain_listener(address, "set --health-address to a free host:port").await?;
            tokio::spawn(serve_plain(listener, health(registrar.clone())));
        }
        if is_alone || registrar.is_some() {
            let (plugin, shutdown) = (Arc::clone(&plugin), server.shutdown.clone());
            let registering = async move {
                let is_known = shutdown.run_until_cancelled(plugin.await_topology()).await.is_some();
                let Some(registrar) = registrar.filter(|_| is_known) else { return Ok(()) };
                let offered = registrar.offer(shutdown.cancelled()).await;
                offered.context("cannot make a socket in the kubelet's registry (--plugin-registration-path)")
            };
            server.duties.push(registering.boxed_local());
        }
        server.idle.push(async move { plugin.idle().await }.boxed());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::Plugin;
    use super::*;
    use crate::cli::{Command, Invocation, parse};

    #[test]
    fn the_go_drivers_command_lines_are_understood() {
        let lines = [
            "/bin/proxmox-csi-node -v=5 --csi-address=unix:///run/csi.sock --node-id=web-1 --logtostderr",
            "kubemoor csi node -v 5 -csi-address /run/csi.sock -log_dir /tmp -node-id=web-1",
            "kubemoor /bin/cinder-csi-plugin --v=5 --endpoint=unix://run/csi.sock --provide-controller-service=false \
             --cloud-config=/a --cloud-config=/b --nodeid=x --additional-topology a=b,c=d --node-id=web-1",
        ];
        for line in lines {
            let Invocation { command, ignored } = parse(line.split(' ').map(Into::into)).unwrap();
            let Command::Csi(plugin) = command else { panic!("{line} is another command") };
            let Plugin::Node { node, plugin } = *plugin else { panic!("{line} is another plugin") };
            assert_eq!(node.identity(&Environment::default()).node_id.unwrap(), "web-1");
            assert_eq!(plugin.csi_address.unwrap().to_string(), "/run/csi.sock");
            assert_eq!((plugin.verbosity, ignored.len()), (5, 1));
        }
    }
}
