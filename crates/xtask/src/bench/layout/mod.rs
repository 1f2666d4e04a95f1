//! `cargo xtask layout`: writes the linker script that keeps each command's code together.
//!
//! The kernel maps a program 64 KiB or more at a time. Spread over the whole binary, the few functions that a
//! command runs make most of it resident.

mod prefixes;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use goblin::elf::Elf;
use kube::ResourceExt;
use kubemoor_csi::proto::identity_client::IdentityClient;
use kubemoor_csi::proto::node_client::NodeClient;
use kubemoor_csi::proto::*;
use kubemoor_testbed::tools::{self, Tool};
use kubemoor_testbed::{ControlPlane, Process, Program, ScratchDir, fixtures, rbac};

use self::prefixes::Symbols;
use super::cloud::Cloud;
use super::driver::{NODES, Site};
use super::observer::Observer;
use super::rig::{Rig, STEP_TIMEOUT, stop, supervise, until};
use crate::interrupt::or_interrupt;
use crate::output::note;
use crate::{apt, cargo, controller, group, isolation, service};

const SCRIPT: &str = "crates/kubemoor/layout.ld";
const HEADING: &str = "/* Made by `cargo xtask layout`. It only orders functions: a stale one costs memory, and nothing else. */";

type Functions = BTreeSet<String>;

pub async fn run() -> Result<ExitCode> {
    isolation::enter_after(prepare()).await?;
    let binary = cargo::built("release", "kubemoor")?;
    let mut symbols = symbols(&binary)?;
    let mut lines = vec![HEADING.to_owned(), "SECTIONS {\n  .text.used : {".to_owned()];
    for (title, functions) in or_interrupt(record(&binary)).await? {
        let prefixes = symbols.place(&functions);
        note(format!("{title}: {} patterns", prefixes.len()));
        let patterns: String = prefixes.iter().map(|prefix| format!("      .text.{prefix}*\n")).collect();
        lines.push(format!("    /* {title} */\n    *(\n{patterns}    )"));
    }
    lines.push("    *(.text.unlikely.*)\n  }\n} INSERT BEFORE .text;\n".to_owned());
    fs::write(cargo::checkout().join(SCRIPT), lines.join("\n"))
        .with_context(|| format!("writing {SCRIPT}"))?;
    Ok(ExitCode::SUCCESS)
}

async fn prepare() -> Result<()> {
    apt::install_missing(&[("valgrind", "valgrind")]).await?;
    tools::install(&[Tool::Etcd, Tool::ApiServer]).await?;
    cargo::build(["rustc", "--release", "--package=kubemoor", "--", "-Cstrip=none"]).await
}

fn symbols(binary: &Path) -> Result<Symbols> {
    let bytes = fs::read(binary).with_context(|| format!("reading {}", binary.display()))?;
    let elf = Elf::parse(&bytes)?;
    ensure!(!elf.syms.is_empty(), "{} is stripped", binary.display());
    let functions = elf.syms.iter().filter(|symbol| symbol.is_function() && !symbol.is_import());
    Ok(functions.filter_map(|symbol| Some(elf.strtab.get_at(symbol.st_name)?.to_owned())).collect())
}

/// What each command runs, in the order of the script.
async fn record(binary: &Path) -> Result<Vec<(String, Functions)>> {
    let mut groups = vec![("csi node".to_owned(), node_plugin(binary).await?)];
    let mut clouds = Vec::new();
    for cloud in [Cloud::Proxmox, Cloud::Hcloud, Cloud::Openstack] {
        clouds.push((format!("run, on {cloud}"), controller(binary, cloud).await?));
    }
    let common = clouds.iter().map(|(_, functions)| functions.clone()).reduce(|a, b| &a & &b);
    groups.push(("run, on every cloud".to_owned(), common.unwrap_or_default()));
    groups.extend(clouds);
    Ok(groups)
}

/// A run of Kubemoor under Callgrind.
struct Recording(PathBuf);

impl Recording {
    fn begin(binary: &Path, dir: &ScratchDir) -> (Self, Program) {
        let file = dir.path().join("callgrind.out");
        let valgrind =
            Program::new("valgrind").args(["--tool=callgrind", "--demangle=no", "--compress-strings=no"]);
        let program = valgrind.arg(format!("--callgrind-out-file={}", file.display())).arg(binary);
        (Self(file), program)
    }

    async fn end(self, process: &Process) -> Result<Functions> {
        stop(process).await?;
        let text = fs::read_to_string(&self.0)?;
        // A recursive call has a quote and its depth after the name.
        Ok(text
            .lines()
            .filter_map(|line| Some(line.strip_prefix("fn=")?.split('\'').next()?.to_owned()))
            .collect())
    }
}

async fn node_plugin(binary: &Path) -> Result<Functions> {
    let site = Site::start(30).await?;
    let (recording, program) = Recording::begin(binary, site.cluster.dir());
    let user = site.cluster.user("node", rbac::proxmox_csi_node()).await?;
    let program =
        program.args(["csi", "node"]).flag("--node-id", NODES[0].0).flag("--kubeconfig", user.kubeconfig());
    let (process, channel) = crate::sidecars::serve(site.cluster.dir().path(), "node", program).await?;
    let (mut identity, mut node) = (IdentityClient::new(channel.clone()), NodeClient::new(channel));
    identity.get_plugin_info(GetPluginInfoRequest {}).await?;
    identity.probe(ProbeRequest {}).await?;
    node.node_get_capabilities(NodeGetCapabilitiesRequest {}).await?;
    node.node_get_info(NodeGetInfoRequest {}).await?;
    drop((identity, node));
    recording.end(&process).await
}

/// Nodes join a group and, where the cloud has them, a load balancer. Then they heartbeat.
async fn controller(binary: &Path, cloud: Cloud) -> Result<Functions> {
    let rig = Rig::start(ControlPlane::builder(), cloud, 20).await?.with_ready_nodes();
    let client = rig.cluster.client();
    rig.fleet.allow_balancers();
    group::install_crd(&client, binary).await?;
    group::apply(&client, "all", &[r#"selector: {names: ["*"]}"#, "labels: {tier: gold}"]).await?;
    let (recording, program) = Recording::begin(binary, rig.cluster.dir());
    let program = controller::running(program, &rig.account).arg("--cloud-sync-period=2s");
    // Callgrind is slow.
    let program = program.args(["--leader-elect-lease-duration=3m", "--leader-elect-renew-deadline=2m"]);
    let observer = Observer::start(client.clone()).await?;
    let process = rig.spawn(rig.fleet.configure(program, rig.cluster.dir())?)?;
    supervise(&process, until(|| rig.fleet.listings() > 0)).await?;
    rig.create_nodes().await?;
    supervise(&process, observer.finish(rig.fleet.nodes.len())).await?;
    if cloud.has_balancers() {
        service::create(&client, "web").await?;
        process
            .wait_until("the Service", STEP_TIMEOUT, async || service::address(&client, "web").await)
            .await?;
    }
    for node in rig.verified_nodes().await? {
        fixtures::heartbeat(&client, &node.name_any()).await?;
    }
    let listings = rig.fleet.listings();
    supervise(&process, until(|| rig.fleet.listings() > listings + 1)).await?;
    recording.end(&process).await
}
