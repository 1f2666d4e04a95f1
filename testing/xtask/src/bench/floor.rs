//! The floor: the least that a client can do to initialise Nodes. It has no cloud, no Lease and no plan.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Result, ensure};
use kube::api::{ListParams, Patch, PatchParams, PostParams, WatchParams};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::core::Request;
use kube::{Client, Config};
use kubemoor_testbed::Program;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::additions::{self, EVENTS, NODES, Watch};
use super::fixture::Fixture;
use super::script::{Script, Writes};
use crate::output::note;

/// What the floor logs once it has listed the Nodes and watches them.
pub const READY_LINE: &str = "watching the Nodes";
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    kubeconfig: PathBuf,
    /// The writes for each Node
    #[arg(long)]
    script: PathBuf,
    /// How many writes are under way at once
    #[arg(long)]
    concurrency: usize,
}

/// The floor as a process of its own, so that it is started and measured as Kubemoor is.
pub(super) fn program(fixture: &Fixture, script: &Script, concurrency: usize) -> Result<Program> {
    Ok(Program::new(env::current_exe()?)
        .name("the floor")
        .arg("floor")
        .flag("--kubeconfig", fixture.account.kubeconfig())
        .flag("--script", fixture.cluster.dir().write("script.json", serde_json::to_vec(script)?)?)
        .flag("--concurrency", concurrency.to_string()))
}

#[derive(Deserialize)]
struct NodeList {
    metadata: Metadata,
    items: Vec<Node>,
}

/// The parser skips the rest.
#[derive(Clone, Deserialize)]
struct Node {
    metadata: Metadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
}

/// Runs until it is killed, or something fails.
pub async fn run(args: Args) -> Result<ExitCode> {
    let mut script: Script = serde_json::from_slice(&fs::read(&args.script)?)?;
    let kubeconfig = Kubeconfig::read_from(&args.kubeconfig)?;
    let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    let client = Client::try_from(config)?;

    let turns = Arc::new(Semaphore::new(args.concurrency));
    let mut begin = |jobs: &mut JoinSet<Result<Value>>, node: Node| {
        let Some(writes) = script.remove(&node.metadata.name) else { return };
        let (client, turns) = (client.clone(), turns.clone());
        jobs.spawn(async move { initialise(&client, &turns, node.metadata, writes).await });
    };

    // One answer from the server's cache is the fastest list.
    let list = Request::new(NODES).list(&ListParams::default().match_any())?;
    let list: NodeList = timeout(DEADLINE, client.request(list)).await??;
    let watch = Watch {
        client: client.clone(),
        collection: NODES,
        params: WatchParams::default(),
        only_metadata: true,
        version_of: |node: &Node| Some(node.metadata.resource_version.clone()),
    };
    let mut joining = timeout(DEADLINE, watch.additions(list.metadata.resource_version)).await??;
    note(READY_LINE);

    let mut jobs = JoinSet::new();
    for node in list.items {
        begin(&mut jobs, node);
    }
    let (mut backlog, mut events) = (VecDeque::new(), JoinSet::new());
    loop {
        // As Kubemoor's do, the Events give way to the Nodes.
        let room = if jobs.is_empty() { args.concurrency } else { 1 };
        while let Some(event) = backlog.pop_front_if(|_| events.len() < room) {
            events.spawn(timeout(DEADLINE, announce(client.clone(), event)));
        }
        tokio::select! {
            node = additions::next(&mut joining) => begin(&mut jobs, node?),
            Some(job) = jobs.join_next() => backlog.push_back(job??),
            Some(event) = events.join_next() => event???,
        }
    }
}

/// Returns the Event that is left to write. Each write queues anew, so that the API server's cache has the
/// first before the second comes.
async fn initialise(client: &Client, turns: &Semaphore, node: Metadata, writes: Writes) -> Result<Value> {
    let Writes { status, spec, mut event } = writes;
    let nodes = Request::new(NODES);
    let params = PatchParams { field_manager: Some("kubemoor".to_owned()), ..PatchParams::default() };
    let status = nodes.patch_subresource("status", &node.name, &params, &Patch::Strategic(status))?;
    for mut request in [status, nodes.patch(&node.name, &params, &Patch::Strategic(spec))?] {
        let _turn = turns.acquire().await?;
        // The answer is not read, and this is the cheapest form for the server to send.
        request.headers_mut().insert("accept", "application/vnd.kubernetes.protobuf".parse()?);
        let answer = timeout(DEADLINE, client.send(request.map(Body::from))).await??;
        ensure!(answer.status().is_success(), "a write to {} was answered {}", node.name, answer.status());
        timeout(DEADLINE, answer.into_body().collect_bytes()).await??;
    }
    event["involvedObject"]["uid"] = node.uid.into();
    Ok(event)
}

async fn announce(client: Client, event: Value) -> Result<()> {
    let request = Request::new(EVENTS).create(&PostParams::default(), serde_json::to_vec(&event)?)?;
    client.request::<IgnoredAny>(request).await?;
    Ok(())
}
