//! The fresh cluster and cloud that each run gets.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use kubemoor_testbed::{ControlPlane, ControlPlaneBuilder, Process, Program, Requests, User};

use super::cloud::{Cloud, Fleet};
use crate::{cargo, controller};

/// How many of the Nodes' own requests are under way at once.
pub const KUBELET_CONCURRENCY: usize = 64;
/// The longest that one step of a run may take.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(280);
/// A process is idle once it has used no CPU time and made no cloud call for this long.
const IDLE_SPAN: Duration = Duration::from_secs(1);
/// What Kubemoor logs when it begins to work.
pub const LEADER_LINE: &str = "became the leader";

pub struct Rig {
    pub fleet: Fleet,
    pub cluster: ControlPlane,
    /// Whom the measured process acts as. An administrator would be exempt from RBAC and flow control.
    pub account: User,
}

impl Rig {
    pub async fn start(control_plane: ControlPlaneBuilder, cloud: Cloud, nodes: u16) -> Result<Self> {
        let cluster = control_plane.start().await?;
        let account = controller::account(&cluster).await?;
        Ok(Self { fleet: Fleet::start(cloud, nodes).await?, cluster, account })
    }

    /// Kubemoor, with its default flags.
    pub fn kubemoor(&self) -> Result<Program> {
        let program = controller::program(&cargo::built("release", "kubemoor")?, &self.account);
        self.fleet.configure(program, self.cluster.dir())
    }

    pub fn spawn(&self, program: Program) -> Result<Process> {
        program.spawn(self.cluster.dir().path().join("measured.log"))
    }

    pub async fn create_nodes(&self) -> Result<()> {
        let client = self.cluster.client();
        let creations = stream::iter(&self.fleet.nodes).map(|node| node.create(&client));
        creations.buffer_unordered(KUBELET_CONCURRENCY).try_for_each(async |_| Ok(())).await
    }

    pub async fn wait_until_idle(&self, process: &Process, ready_line: &str) -> Result<()> {
        let (mut last_work, mut since) = (None, Instant::now());
        let is_idle = async || {
            ensure!(process.log().contains(ready_line), "it has not logged {ready_line:?}");
            let work = Some((process.cpu_time()?, self.fleet.calls().total));
            if work != last_work {
                (last_work, since) = (work, Instant::now());
            }
            ensure!(since.elapsed() >= IDLE_SPAN, "it is still at work");
            Ok(())
        };
        process.wait_until("the process to be idle", STEP_TIMEOUT, is_idle).await
    }

    /// The measured process's writes, but for the Lease's. The control plane needs an audit log.
    pub fn writes(&self) -> Result<Requests> {
        Ok(self.cluster.requests(&self.account)?.writes().except("leases"))
    }

    /// Reads all Nodes back, and fails unless each is initialised.
    pub async fn verified_nodes(&self) -> Result<Vec<Node>> {
        let nodes = Api::all(self.cluster.client()).list(&ListParams::default()).await?.items;
        let expected = self.fleet.nodes.len();
        ensure!(nodes.len() == expected, "{} of {expected} Nodes are left", nodes.len());
        nodes.iter().try_for_each(controller::ensure_initialised)?;
        Ok(nodes)
    }
}

/// Awaits `step`, but fails with the end of the log if `process` exits or the step takes too long.
pub async fn supervise<T>(process: &Process, step: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::select! {
        outcome = step => outcome,
        exit = process.wait(STEP_TIMEOUT) => Err(match exit {
            Ok(status) => anyhow!("the measured process ended ({status})"),
            Err(_) => anyhow!("the run did not finish in {STEP_TIMEOUT:?}"),
        }),
    };
    outcome.map_err(|error| anyhow!("{error:#}\n{}", process.log_tail()))
}
