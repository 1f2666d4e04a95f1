//! `kubemoor volume`.

use std::cell::RefCell;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Subcommand};
use kubemoor_cluster::{Cluster, ConnectOptions};
use kubemoor_core::cloud::{Observer, Unobserved};
use kubemoor_core::printable;
use kubemoor_csi::moves::{MoveOptions, MoveRequest, Mover, ProgressSink};
use kubemoor_doctor::Report;
use kubemoor_provider::volumes::VolumeMover;
use kubemoor_proxmox::CSI_DRIVER;
use kubemoor_proxmox::driver::ProxmoxVolumes;
use kubemoor_support::config::{Environment, parse_duration};

use crate::cli::OutputFormat;
use crate::clouds::{CloudKind, KNOWN_CLOUDS, Setup};
use crate::inquiry::{self, Spinner};
use crate::output;

#[derive(Args)]
#[command(after_help = "If one is cut short, run it again with the same arguments: it goes on where it was.")]
pub struct VolumeArgs {
    #[command(subcommand)]
    command: VolumeCommand,
    /// The claims' namespace [default: that of the context; for `list`, all]
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// Check everything and print the steps, but change nothing
    #[arg(long, global = true)]
    dry_run: bool,
    /// Delete the pods that use a claim
    #[arg(short, long, global = true)]
    force: bool,
    /// How long to wait in all, in seconds or with a unit
    #[arg(long, global = true, value_name = "DURATION", default_value = "3h", value_parser = timeout)]
    timeout: Duration,
    /// The cloud whose disks `list` shows [default: proxmox, with --cloud-config]
    #[arg(long, global = true, value_name = "NAME", ignore_case = true)]
    cloud_provider: Option<CloudKind>,
    /// The cloud's config file. `migrate` needs it, and with it `list` shows the disks
    #[arg(long, alias = "config", global = true, value_name = "FILE")]
    cloud_config: Option<PathBuf>,
    /// In place of --cloud-config, use the installed CSI controller's own config and Secret
    #[arg(long, global = true, conflicts_with = "cloud_config")]
    credentials_from_cluster: bool,
    /// The kubeconfig to use [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// pvecsictl has it.
    #[arg(long, global = true, hide = true)]
    log_level: Option<String>,
}

#[derive(Subcommand)]
enum VolumeCommand {
    /// Show each volume's claim and disk, and the disks that have no volume
    #[command(alias = "ls")]
    List,
    #[command(flatten)]
    Move(MoveCommand),
}

#[derive(Subcommand)]
enum MoveCommand {
    /// Move the volumes of claims, one after another, to the same local storage on another Proxmox host
    #[command(alias = "m")]
    Migrate {
        #[arg(required = true, value_name = "CLAIM")]
        claims: Vec<String>,
        host: String,
        /// Call off an unfinished migration, so that the volume can be used where it is
        #[arg(long, conflicts_with = "dry_run")]
        abort: bool,
        /// Delete the old disk once the copy is in use. No checksum is compared
        #[arg(long, conflicts_with = "abort")]
        delete_source: bool,
    },
    /// Give a claim's volume to a new claim, and delete the old one
    #[command(alias = "re")]
    Rename { claim: String, new_name: String },
    /// Exchange the volumes of two claims
    #[command(alias = "sw")]
    Swap { claim: String, other_claim: String },
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().map(Duration::from_secs);
    seconds.map_or_else(|| parse_duration(text), Ok)
}

/// A spinner for a person, and a line for each new reason to wait.
struct Screen {
    spinner: Spinner,
    last_reason: RefCell<String>,
}

impl ProgressSink for Screen {
    fn waiting(&self, what: &str) {
        if self.last_reason.replace(what.to_owned()) != what {
            self.spinner.note(&format!("waiting: {what}"));
        }
    }
}

pub fn main(args: &VolumeArgs) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.context("cannot start").and_then(|runtime| match &args.command {
        VolumeCommand::List => Ok(inquiry::show(&runtime.block_on(list(args))?, OutputFormat::Text, false)),
        VolumeCommand::Move(command) => Ok(output::print(&runtime.block_on(run(args, command))?)),
    });
    outcome.unwrap_or_else(|error| output::fail(format_args!("{error:#}")))
}

async fn connect(args: &VolumeArgs) -> Result<Cluster> {
    let connection = ConnectOptions {
        kubeconfig: args.kubeconfig.clone(),
        context: args.context.clone(),
        ..Default::default()
    };
    Cluster::connect(&connection).await.map_err(|error| anyhow!(error))
}

/// The cloud, its config file, and the environment to read that in.
async fn cloud_access(
    args: &VolumeArgs,
    cluster: &Cluster,
    wanted: Option<CloudKind>,
) -> Result<(Option<CloudKind>, Option<PathBuf>, Environment)> {
    if args.credentials_from_cluster {
        let (kind, config, environment) =
            inquiry::driver_config(cluster, wanted).await.map_err(|error| anyhow!(error))?;
        return Ok((Some(kind), config, environment));
    }
    let kind = wanted.or_else(|| args.cloud_config.as_ref().and(CloudKind::of_driver(CSI_DRIVER)));
    Ok((kind, args.cloud_config.clone(), Environment::of_process()))
}

async fn list(args: &VolumeArgs) -> Result<Report> {
    let cluster = connect(args).await?;
    let (kind, config, environment) = cloud_access(args, &cluster, args.cloud_provider).await?;
    let setup = kind.map(|kind| Setup::One(kind, config));
    let observer: Arc<dyn Observer> = Arc::new(Unobserved);
    let input = inquiry::read_storage(&cluster, setup, &environment, &KNOWN_CLOUDS, &observer).await?;
    Ok(input.list_volumes(args.namespace.as_deref()))
}

/// Returns what to print.
async fn run(args: &VolumeArgs, command: &MoveCommand) -> Result<String> {
    let requests = match command {
        MoveCommand::Migrate { claims, host, .. } => claims
            .iter()
            .map(|claim| (claim, MoveRequest::Migrate { claim: claim.clone(), host: host.clone() }))
            .collect(),
        MoveCommand::Rename { claim, new_name } => {
            vec![(claim, MoveRequest::Rename { claim: claim.clone(), to: new_name.clone() })]
        }
        MoveCommand::Swap { claim, other_claim } => {
            vec![(claim, MoveRequest::Swap { claim: claim.clone(), with: other_claim.clone() })]
        }
    };
    let cluster = connect(args).await?;
    let mut backend = None;
    if matches!(command, MoveCommand::Migrate { .. }) {
        let proxmox = CloudKind::of_driver(CSI_DRIVER);
        ensure!(
            args.cloud_provider.is_none() || args.cloud_provider == proxmox,
            "only Proxmox has volumes that are local to a host"
        );
        let (_, config, environment) = cloud_access(args, &cluster, proxmox).await?;
        backend = Some(ProxmoxVolumes::load(config, environment, Arc::new(Unobserved))?);
    }
    let namespace = args.namespace.as_deref().unwrap_or(cluster.default_namespace());

    let screen = Screen { spinner: Spinner::start(), last_reason: RefCell::default() };
    let began = Instant::now();
    let new_mover = || {
        let options = MoveOptions {
            namespace,
            backend: backend.as_ref().map(|backend| backend as &dyn VolumeMover),
            is_forced: args.force,
            deletes_source: matches!(command, MoveCommand::Migrate { delete_source: true, .. }),
            timeout: args.timeout.saturating_sub(began.elapsed()),
        };
        Mover::new(&cluster, options, &screen)
    };
    screen.spinner.step("checking");
    let aborts = matches!(command, MoveCommand::Migrate { abort: true, .. });
    if let [(_, request)] = &*requests {
        return carry_out(args, &new_mover()?, &screen, request, aborts).await;
    }
    // Check all first, so that a mistake in the last name does not come to light hours later.
    for (claim, request) in &requests {
        new_mover()?.plan(request).await.with_context(|| format!("claim {}", printable(claim)))?;
    }
    for (claim, request) in &requests {
        let claim = printable(claim);
        screen.spinner.note(&format!("Claim {claim}:"));
        let outcome = carry_out(args, &new_mover()?, &screen, request, aborts).await;
        // Say it at once, as a later claim may fail, and this names the old disk.
        for line in outcome.with_context(|| format!("claim {claim}"))?.lines() {
            screen.spinner.note(line);
        }
    }
    Ok(String::new())
}

/// Returns what to print.
async fn carry_out(
    args: &VolumeArgs,
    mover: &Mover<'_>,
    screen: &Screen,
    request: &MoveRequest,
    aborts: bool,
) -> Result<String> {
    let Some(plan) = mover.plan(request).await? else { return Ok("There is nothing to do.\n".to_owned()) };
    if aborts {
        // The parser does not see a global flag that comes before the subcommand.
        ensure!(!args.dry_run, "--abort has no --dry-run");
        ensure!(plan.is_resumed, "no such migration is under way");
        mover.abort(&plan).await?;
        return Ok("The migration is called off.\n".to_owned());
    }
    if plan.is_resumed {
        screen.spinner.note("This job is unfinished. Steps that are done are passed over.");
    }
    let steps = plan.steps();
    let lines =
        steps.iter().zip(1..).map(|(step, at)| printable(&format!("{at}/{} {}", steps.len(), step.summary)));
    if args.dry_run {
        return Ok(lines.map(|line| line + "\n").collect());
    }
    for (step, line) in steps.iter().zip(lines) {
        screen.spinner.note(&line);
        screen.spinner.step(&line);
        mover.take(&plan, step).await?;
    }
    Ok(mover
        .leftover(&plan)
        .map_or_else(|| "Done.\n".to_owned(), |note| format!("Done. {}\n", printable(&note))))
}
