//! `cargo xtask live`
//!
//! The real `kubemoor` serves a control plane that lasts only for the run, against a cloud that the user names.

mod balancers;
mod cloud_volumes;
mod lab;
mod nodes;
mod proxmox;
mod report;
mod scratch_vms;
mod servers;
mod volumes;

use std::io::stdin;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use kubemoor_testbed::tools::{self, Tool};

use self::balancers::BalancerTrial;
use self::lab::Lab;
use self::proxmox::ProxmoxTrial;
use self::report::Report;
use self::servers::ServerTrial;
use crate::cargo;
use crate::interrupt::or_interrupt;
use crate::output::{note, print};

#[derive(clap::Args)]
pub struct Args {
    /// Go ahead without asking
    #[arg(long, global = true)]
    yes: bool,

    /// The kubemoor to run [default: one that is built now]
    #[arg(long, global = true, value_name = "PATH")]
    binary: Option<PathBuf>,

    #[command(subcommand)]
    cloud: Cloud,
}

#[derive(clap::Subcommand)]
enum Cloud {
    /// A NodeGroup makes one server and destroys it, on any cloud
    Servers(servers::Args),
    /// Nodes and volumes
    Proxmox(proxmox::Args),
    /// Nodes, a load balancer and a volume. The token is read from HCLOUD_TOKEN
    Hcloud {
        /// Where to make the balancer, such as fsn1
        #[arg(long)]
        location: String,
        #[command(flatten)]
        servers: balancers::Servers,
    },
    /// Nodes, a load balancer and a volume
    Openstack {
        /// The cloud.conf that Kubemoor would get
        #[arg(long, value_name = "FILE")]
        cloud_config: PathBuf,
        #[command(flatten)]
        servers: balancers::Servers,
    },
}

/// One cloud's checks.
trait Trial {
    /// Each thing that it will make, in a sentence.
    fn makes(&self) -> Vec<String>;

    /// Stops at the first check that fails, as the later ones build on it. It may be dropped at any point.
    async fn check(&mut self, lab: &mut Lab, report: &Report) -> Result<()>;

    /// Succeeds once all that it made is gone.
    async fn clean_up(&mut self, lab: &mut Lab) -> Result<()>;
}

pub async fn run(args: Args) -> Result<ExitCode> {
    // Whatever is made has this in its name, and nothing else is ever removed.
    let tag = format!("live-{:08x}", fastrand::u32(..));
    match &args.cloud {
        Cloud::Servers(spec) => conduct(&args, &tag, ServerTrial::new(spec, &tag)?).await,
        Cloud::Proxmox(place) => conduct(&args, &tag, ProxmoxTrial::prepare(place, &tag).await?).await,
        Cloud::Hcloud { location, servers } => {
            conduct(&args, &tag, BalancerTrial::on_hetzner(location, servers, &tag)).await
        }
        Cloud::Openstack { cloud_config, servers } => {
            conduct(&args, &tag, BalancerTrial::on_openstack(cloud_config, servers, &tag)).await
        }
    }
}

async fn conduct(args: &Args, tag: &str, mut trial: impl Trial) -> Result<ExitCode> {
    note("This makes the following in your cloud, and removes it again, also after Ctrl-C:");
    for thing in trial.makes().iter() {
        note(format!("  - {thing}"));
    }
    if !args.yes {
        note("Go ahead? [y/N]");
        let answer = stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was made");
    }
    let mut lab = or_interrupt(async { Lab::start(prepare(args).await?).await }).await?;
    let report = Report;
    print(format!("{}, on {}", lab.version().await?, jiff::Zoned::now().date()));
    let outcome = or_interrupt(trial.check(&mut lab, &report)).await;
    if outcome.is_err() {
        note("Cleaning up. Another Ctrl-C leaves the rest to you");
    }
    let cleaning = report.check("All that was made is gone", async {
        let removal = or_interrupt(trial.clean_up(&mut lab)).await;
        removal.with_context(|| format!("remove by hand what has {tag} in its name")).map(|()| "")
    });
    outcome.and(cleaning.await)?;
    print("Every check passed.");
    Ok(ExitCode::SUCCESS)
}

/// Returns the binary.
async fn prepare(args: &Args) -> Result<PathBuf> {
    tools::install(&[Tool::Etcd, Tool::ApiServer]).await?;
    if let Some(binary) = &args.binary {
        return Ok(binary.clone());
    }
    note("Building Kubemoor");
    cargo::build(["build", "--package=kubemoor"]).await?;
    cargo::built("debug", "kubemoor")
}
