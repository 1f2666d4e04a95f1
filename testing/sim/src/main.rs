//! Runs one simulated cloud until interrupted.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use clap::{Parser, ValueEnum};
use kubemoor_sim::hetzner::{self, Hetzner};
use kubemoor_sim::openstack::{self, OpenStack};
use kubemoor_sim::proxmox::{Cluster, Version};
use kubemoor_sim::{HetznerSim, OpenStackSim, Options, ProxmoxSim};

/// Serves a simulated cloud on loopback until Ctrl-C.
///
/// Standard output is the configuration that points a controller at it.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The cloud to simulate
    cloud: Cloud,
    /// How many instances it has, named node-1, node-2 and so on
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(..=60_000))]
    instances: u16,
    /// How long every answer takes, such as 20ms
    #[arg(long, default_value = "0s", value_parser = parse_latency)]
    latency: Duration,
    /// The loopback address of its first endpoint; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// The major version of Proxmox VE
    #[arg(long, default_value = "9")]
    pve_version: PveVersion,
}

#[derive(Clone, Copy, ValueEnum)]
enum Cloud {
    Proxmox,
    #[value(alias = "hcloud")]
    Hetzner,
    Openstack,
}

#[derive(Clone, Copy, ValueEnum)]
enum PveVersion {
    #[value(name = "8")]
    Eight,
    #[value(name = "9")]
    Nine,
}

fn parse_latency(text: &str) -> Result<Duration, jiff::Error> {
    text.parse::<jiff::SignedDuration>()?.try_into()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let Arguments { cloud, instances, latency, listen, pve_version } = Arguments::parse();
    let options = Options { listen, latency, tls: false };
    let cannot_listen = || format!("cannot listen on {listen}");
    match cloud {
        Cloud::Proxmox => {
            let version = match pve_version {
                PveVersion::Eight => Version::Pve8,
                PveVersion::Nine => Version::Pve9,
            };
            let cluster = Cluster::seeded(version, instances);
            let sim = ProxmoxSim::start_with(cluster, options).await.with_context(cannot_listen)?;
            serve(&sim.cloud_config(), "Save this, and pass --cloud-provider=proxmox --cloud-config=FILE")
                .await
        }
        Cloud::Hetzner => {
            let sim = HetznerSim::start_with(Hetzner::seeded(instances), options)
                .await
                .with_context(cannot_listen)?;
            let mut variables = sim.cloud_env();
            variables.push(("HCLOUD_NETWORK", hetzner::NETWORK_NAME.into()));
            // With Robot enabled, a controller refuses to start unless routes are off.
            variables.push(("HCLOUD_NETWORK_ROUTES_ENABLED", "false".into()));
            variables.extend(sim.robot_env());
            let exports: String =
                variables.iter().map(|(name, value)| format!("export {name}='{value}'\n")).collect();
            serve(&exports, "Set these variables, and pass --cloud-provider=hcloud").await
        }
        Cloud::Openstack => {
            let mut cloud = OpenStack::seeded(instances);
            cloud.region().set_up_project(openstack::SEEDED_CIDR);
            let sim = OpenStackSim::start_with(cloud, options).await.with_context(cannot_listen)?;
            serve(&sim.cloud_config(), "Save this, and pass --cloud-provider=openstack --cloud-config=FILE")
                .await
        }
    }
}

/// Prints the configuration, ended by an empty line for programs that wait on it, and waits.
async fn serve(configuration: &str, advice: &str) -> anyhow::Result<()> {
    let interrupted = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt());
    let mut interrupted = interrupted.context("cannot watch for Ctrl-C")?;
    writeln!(std::io::stdout(), "{configuration}").context("cannot print the configuration")?;
    eprintln!("{advice}. Ctrl-C stops the simulator.");
    interrupted.recv().await;
    Ok(())
}
