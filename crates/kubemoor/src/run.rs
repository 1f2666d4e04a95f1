//! `kubemoor run`.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kubemoor_autoscaler::TlsDirectory;
use kubemoor_cluster::{Cluster, Elector};
use kubemoor_controller::{
    Audience, CloudSource, Health, Metrics, SecureServer, ServingCertificate, serve_plain_metrics,
};
use kubemoor_core::{FailoverMode, Settings, Uuid};
use kubemoor_provider::ProcessOptions;
use kubemoor_support::config::{Environment, Loaded, Place, Sources};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::{RunArgs, ServingArgs};
use crate::clouds::{ConfiguredAccounts, ConfiguredClouds, Setup};
use crate::{logging, output};

/// The verbosity from which each cloud call is logged. Charts pass up to 4.
pub const CALL_VERBOSITY: u32 = 5;

pub fn main(args: &RunArgs, ignored: &[String]) -> ExitCode {
    let environment = Environment::of_process();
    let Some(setup) = args.cloud.setup() else {
        return output::fail("give --cloud-provider, or --config with a file");
    };
    // Bad values are reported with the rest of the configuration.
    let options = setup.process_options(&mut Sources::new(environment.clone()));
    logging::init(args.logging_format, options.logs_calls || args.verbosity >= CALL_VERBOSITY);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    for line in ignored.iter().chain(&options.ignored) {
        tracing::info!("{line}");
    }
    on_one_thread(run(args, setup, &options, environment))
}

/// Runs a daemon to its end, and logs the error that ended it.
pub fn on_one_thread(daemon: impl Future<Output = Result<()>>) -> ExitCode {
    // One thread: the work is waiting, and planning takes microseconds.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.context("cannot start").and_then(|runtime| {
        let outcome = runtime.block_on(daemon);
        // A name look-up that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome
        .inspect_err(|error| tracing::error!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn run(args: &RunArgs, setup: Setup, options: &ProcessOptions, environment: Environment) -> Result<()> {
    let shutdown = on_signal()?;
    let mut election = args.election.options(identity())?;
    let settings = Settings {
        lease_namespace: election.namespace.clone(),
        ..with_own_node(args.settings(), &environment)?
    };
    ensure!(
        !settings.manage_servers || (settings.describe_nodes && settings.node_lifecycle),
        "--manage-servers needs the controllers cloud-node and cloud-node-lifecycle: correct --controllers"
    );
    let (metrics, health) = (Arc::new(Metrics::of_controller()), Arc::new(Health::default()));
    let source = CloudSource::new(Box::new(ConfiguredAccounts::read(
        ConfiguredClouds::new(setup),
        environment,
        metrics.clone(),
    )))?;
    let cluster = Cluster::connect(&args.kubernetes.options()).await.map_err(|error| anyhow!(error))?;

    if let Some(server) = secure_server(&args.serving, &cluster).await? {
        tokio::spawn(server.serve(metrics.clone(), health.clone()));
    }
    if let Some(plain) = &options.plain_metrics {
        let listener = plain_listener(&plain.address, plain.remedy).await?;
        let audience = if plain.is_chosen { Audience::Anyone } else { Audience::Private };
        tokio::spawn(serve_plain_metrics(listener, metrics.clone(), "/metrics".to_owned(), audience));
    }

    if let Some(address) = args.autoscaler.autoscaler_address {
        ensure!(settings.manage_servers, "--autoscaler-address needs --manage-servers");
        let tls = args.autoscaler.autoscaler_tls_dir.clone().map(TlsDirectory::open);
        ensure!(
            tls.is_some() || address.ip().is_loopback(),
            "whoever reaches --autoscaler-address can make and destroy servers: give a loopback address, or --autoscaler-tls-dir"
        );
        tokio::spawn(kubemoor_autoscaler::serve(listen(address).await?, tls, cluster.clone()));
    }

    if !election.is_required {
        election.name = own_lease(&election.name, &source.first_account().unwrap_or_default(), &settings);
    }
    let lease = election.name.clone();
    metrics.set_leader(&lease, false);
    let mut elector = Elector::new(&cluster, election);
    source.keep_state_on(elector.annotations());
    let acquire = elector.acquire(|error| health.set_cluster_error(error.map(ToString::to_string)));
    if shutdown.run_until_cancelled(acquire).await.is_none() {
        return Ok(());
    }
    metrics.set_leader(&lease, true);
    let control = kubemoor_controller::run(
        cluster,
        elector.findings_board(),
        source,
        settings,
        metrics,
        health,
        shutdown,
    );
    tokio::select! {
        () = control => {}
        cause = elector.hold() => bail!("lost the Lease, as {cause}; exiting so that this process starts afresh"),
    }
    elector.release().await;
    Ok(())
}

/// Adds the Node that must never be switched off. A pod's host name may be the pod's own, so it does not count there.
fn with_own_node(settings: Settings, environment: &Environment) -> Result<Settings> {
    let named = environment.get("NODE_NAME").map(str::trim).filter(|name| !name.is_empty());
    ensure!(
        named.is_some()
            || settings.failover != FailoverMode::PowerOff
            || environment.get("KUBERNETES_SERVICE_HOST").is_none(),
        "--failover=power-off must know this pod's Node: set the variable NODE_NAME from the field spec.nodeName"
    );
    Ok(Settings { own_node: Some(named.map_or_else(host_name, str::to_owned)), ..settings })
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The Lease by which processes with `--leader-elect=false` take turns if they do the same work. It is not the
/// configured one, as election is often turned off because another cloud's controller holds that.
///
/// Every later release must derive the same name, or a rolling update would have two writers.
fn own_lease(configured: &str, account: &str, settings: &Settings) -> String {
    let Settings { describe_nodes, node_lifecycle, serve_balancers, manage_routes, .. } = settings;
    let class = settings.balancer_class.as_deref().unwrap_or_default();
    let work = format!(
        "{configured} {account} {describe_nodes} {node_lifecycle} {serve_balancers} {manage_routes} {class}"
    );
    format!("kubemoor-{}", kubemoor_support::fingerprint(&work, 5))
}

pub fn on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
        trigger.cancel();
    });
    Ok(shutdown)
}

/// `<host name>_<UUID>`, as a Go controller calls itself.
fn identity() -> String {
    let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
    let unique =
        Uuid::parse(&format!("{high:016x}{low:016x}")).map(|uuid| uuid.to_string()).unwrap_or_default();
    format!("{}_{unique}", host_name())
}

async fn secure_server(args: &ServingArgs, cluster: &Cluster) -> Result<Option<SecureServer>> {
    if args.secure_port == 0 {
        return Ok(None);
    }
    let certificate = match args.certificate_files() {
        Some((chain, key)) => ServingCertificate::from_files(chain, key, |path, flag| {
            Loaded::read(&Environment::default(), |sources| sources.read(path, &Place::named(flag))).value
        }),
        None => ServingCertificate::self_signed(),
    };
    let certificate = certificate.map_err(|error| anyhow!(error))?;
    let listener = listen(SocketAddr::new(args.bind_address, args.secure_port)).await;
    Ok(Some(SecureServer {
        listener: listener
            .context("choose another --secure-port, or 0 for none; RKE2's own controller may hold 10258")?,
        certificate,
        open_paths: args.authorization_always_allow_paths.iter().map(|path| path.trim().to_owned()).collect(),
        cluster: cluster.clone(),
    }))
}

/// `address` is Go's `host:port`, where the host may be left out.
pub async fn plain_listener(address: &str, advice: &'static str) -> Result<TcpListener> {
    let full = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
    let resolved = tokio::net::lookup_host(full).await.ok().and_then(|mut addresses| addresses.next());
    listen(resolved.context(advice)?).await.context(advice)
}

/// As in Go, `0.0.0.0` means both address families where the machine has both.
async fn listen(address: SocketAddr) -> Result<TcpListener> {
    let both = address
        .ip()
        .is_unspecified()
        .then(|| SocketAddr::new(std::net::Ipv6Addr::UNSPECIFIED.into(), address.port()));
    let candidates: Vec<_> = both.into_iter().chain([address]).collect();
    let listener =
        TcpListener::bind(&*candidates).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    Ok(listener)
}
