//! `cargo xtask test`

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kubemoor_testbed::tools::{self, Tool};
use kubemoor_testbed::{Guest, Kubelet, OpenStack, RELEASES, Release, ScratchDir, Site, host};

use crate::interrupt::or_interrupt;
use crate::{apt, cargo, isolation, release};

const THREADS: &str = "RUST_TEST_THREADS";
const TEST_TIMEOUT: Duration = Duration::from_secs(3600);
/// What every run needs from the system, each with the Debian package that has it.
const SYSTEM_PROGRAMS: &[(&str, &str)] = &[("curl", "curl"), ("blkid", "util-linux")];
/// Ignored tests that `--all` runs only if these variables name other people's programs or files.
const NEED_OUTSIDE_FILES: [(&str, &[&str]); 12] = [
    ("conformance::", &["KUBEMOOR_SCHEMAS"]),
    ("csi::sidecars::", &["KUBEMOOR_CSI_PROVISIONER", "KUBEMOOR_CSI_ATTACHER"]),
    ("csi_guest::sanity::", &["KUBEMOOR_CSI_SANITY"]),
    ("csi_guest::go_drivers::hetzner", &["KUBEMOOR_PEER_HCLOUD_CSI"]),
    ("csi_guest::go_drivers::cinder", &["KUBEMOOR_PEER_CINDER_CSI"]),
    ("servers::autoscaler::the_real", &["KUBEMOOR_CLUSTER_AUTOSCALER"]),
    ("guides::moving::", &["KUBEMOOR_GO_CHARTS"]),
    (
        "guides::backup::",
        &[
            "KUBEMOOR_CSI_PROVISIONER",
            "KUBEMOOR_CSI_SNAPSHOTTER",
            "KUBEMOOR_SNAPSHOT_CONTROLLER",
            "KUBEMOOR_SNAPSHOT_CRDS",
        ],
    ),
    ("peers::csi::", &["KUBEMOOR_PEER_PROXMOX_CSI"]),
    ("peers::hetzner::", &["KUBEMOOR_PEER_HCLOUD"]),
    ("peers::openstack::", &["KUBEMOOR_PEER_OPENSTACK"]),
    ("peers::proxmox::", &["KUBEMOOR_PEER_PROXMOX"]),
];

#[derive(clap::Args)]
pub struct Args {
    /// Also run the tests with a real kubelet, real OpenStack, a QEMU guest and Hetzner's client (needs root)
    #[arg(long)]
    all: bool,

    /// Test only this package (may be repeated)
    #[arg(short, long = "package", value_name = "PACKAGE")]
    packages: Vec<String>,

    /// Arguments for the test programs, such as a filter
    #[arg(last = true)]
    test_args: Vec<String>,
}

impl Args {
    /// The arguments of `cargo test` that select the packages, and then `more`.
    fn cargo_test(&self, more: &[&str]) -> Vec<String> {
        let mut args = vec!["test".to_owned()];
        args.extend(self.packages.iter().map(|package| format!("--package={package}")));
        args.extend(self.packages.is_empty().then(|| "--workspace".to_owned()));
        args.extend(more.iter().map(|&arg| arg.to_owned()));
        args
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    isolation::enter_after(prepare(&args)).await?;
    let outcome = or_interrupt(run_tests(&args)).await;
    ScratchDir::sweep();
    outcome
}

async fn prepare(args: &Args) -> Result<()> {
    if args.all {
        ensure!(host::is_root(), "--all needs root, to run a kubelet; without it the other tests need none");
        apt::install_missing(
            &[
                Kubelet::SYSTEM_PROGRAMS,
                OpenStack::SYSTEM_PROGRAMS,
                Guest::SYSTEM_PROGRAMS,
                Site::SYSTEM_PROGRAMS,
            ]
            .concat(),
        )
        .await?;
        apt::install_venv_if_missing().await?;
        tools::install(&[Tool::Kubelet, Tool::Kubeadm, Tool::Proxy]).await?;
        OpenStack::install().await?;
        Guest::install().await?;
        tools::hcloud::install().await?;
    }
    apt::install_missing(SYSTEM_PROGRAMS).await?;
    tools::install(Tool::CONTROL_PLANE).await?;
    tools::install(&[Tool::ControllerManager, Tool::Helm, Tool::Actionlint, Tool::Prometheus]).await?;
    cargo::build(args.cargo_test(&["--no-run"])).await?;
    if args.all && (args.packages.is_empty() || args.packages.iter().any(|package| package == "kubemoor")) {
        release::build_for_tests().await?;
        if has_history().await {
            for release in RELEASES {
                release.install(cargo::command()).await?;
            }
        }
    }
    Ok(())
}

async fn run_tests(args: &Args) -> Result<ExitCode> {
    let openstack = if args.all { Some(start_openstack().await?) } else { None };
    let mut left_out = Vec::new();
    if args.all {
        for (tests, variables) in NEED_OUTSIDE_FILES {
            if let Some(variable) = variables.iter().find(|name| host::path_from_env(name).is_none()) {
                left_out.push((tests, format!("{variable} is not set")));
            }
        }
        if !release::has_apt() {
            let needs_images = ["install::images", "guides::"];
            left_out
                .extend(needs_images.map(|tests| (tests, "images are assembled with apt-get".to_owned())));
        }
        if !has_history().await {
            left_out
                .push(("upgrade::", "this checkout lacks the commits of the earlier releases".to_owned()));
        }
    }
    let tests = cargo::program()
        .args(args.cargo_test(&["--offline", "--no-fail-fast", "--"]))
        .args(args.all.then_some("--include-ignored"))
        .args(left_out.iter().map(|(tests, _)| format!("--skip={tests}")))
        .args(&args.test_args)
        .envs(std::env::var_os(THREADS).is_none().then(|| (THREADS, threads(args).to_string())))
        .envs(openstack.as_ref().map(|cloud| (OpenStack::DIR_VARIABLE, cloud.dir())))
        .spawn_attached()?;
    let status = tests.wait(TEST_TIMEOUT).await?;
    for (tests, reason) in left_out {
        eprintln!("ignored {tests}: {reason}");
    }
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn has_history() -> bool {
    futures::future::join_all(RELEASES.map(Release::is_in_history)).await.into_iter().all(|has| has)
}

/// Most tests wait much of the time, so more run at once than there are cores. Those that `--all` adds need a core each.
fn threads(args: &Args) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if args.all { cores + 1 } else { (cores * 5 / 2).min(16).max(cores) }
}

async fn start_openstack() -> Result<OpenStack> {
    eprintln!("Starting OpenStack, which takes longest the first time");
    let start = Instant::now();
    let cloud = OpenStack::start().await?;
    eprintln!("OpenStack is ready after {:.0?}; its logs are in {}", start.elapsed(), cloud.dir().display());
    Ok(cloud)
}
