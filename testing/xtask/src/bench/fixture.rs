//! The fresh cluster and cloud that each run gets.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::ListParams;
use kubemoor_testbed::fixtures::Ready;
use kubemoor_testbed::{ControlPlane, ControlPlaneBuilder, Process, Program, Requests, Signal, User};

use super::cloud::Cloud;
use super::fleet::Fleet;
use crate::{cargo, controller, group, service};

/// How many of the Nodes' own requests are under way at once.
pub const KUBELET_CONCURRENCY: usize = 64;
/// The longest that one step of a run may take.
pub const STEP_TIMEOUT: Duration = Duration::from_secs(280);
/// A process is idle once it has used no CPU time and made no cloud call for this long.
const IDLE_SPAN: Duration = Duration::from_secs(1);
/// It is quiet once it has made no cloud call for this long.
const QUIET_SPAN: Duration = Duration::from_secs(3);
/// What Kubemoor logs when it begins to work.
pub const LEADER_LINE: &str = "became the leader";

pub struct Fixture {
    pub fleet: Fleet,
    pub cluster: ControlPlane,
    /// Whom the measured process acts as. An administrator would be exempt from RBAC and flow control.
    pub account: User,
}

impl Fixture {
    pub async fn start(control_plane: ControlPlaneBuilder, cloud: Cloud, nodes: u16) -> Result<Self> {
        let cluster = control_plane.start().await?;
        let account = controller::account(&cluster).await?;
        // As the chart does, so that NodeGroups are watched.
        group::install_crd(&cluster.client(), &cargo::built("release", "kubemoor")?).await?;
        Ok(Self { fleet: Fleet::start(cloud, nodes).await?, cluster, account })
    }

    /// Kubemoor, with its default flags.
    pub fn kubemoor(&self) -> Result<Program> {
        self.kubemoor_on(&self.fleet)
    }

    pub fn kubemoor_on(&self, fleet: &Fleet) -> Result<Program> {
        let program = controller::program(&cargo::built("release", "kubemoor")?, &self.account);
        fleet.configure(program, self.cluster.dir())
    }

    pub fn spawn(&self, program: Program) -> Result<Process> {
        static SPAWNED: AtomicU32 = AtomicU32::new(0);
        let log = format!("measured-{}.log", SPAWNED.fetch_add(1, Ordering::Relaxed));
        program.spawn(self.cluster.dir().path().join(log))
    }

    /// Makes the Nodes register as Ready. The Go controllers poll the cloud for each one that is not.
    pub fn with_ready_nodes(mut self) -> Self {
        self.fleet.edit_nodes(|_, node| node.ready(Ready::True));
        self
    }

    pub async fn create_nodes(&self) -> Result<()> {
        let client = self.cluster.client();
        let creations = stream::iter(&self.fleet.nodes).map(|node| node.create(&client));
        creations.buffer_unordered(KUBELET_CONCURRENCY).try_for_each(async |_| Ok(())).await
    }

    pub async fn wait_until_idle(&self, process: &Process, ready_line: &str) -> Result<()> {
        let work = || Ok((process.cpu_time()?, self.fleet.calls().total));
        wait_until_still(process, ready_line, IDLE_SPAN, work).await
    }

    /// Unlike an idle process, a quiet one cannot be sleeping between two looks at a change in the cloud.
    pub async fn wait_until_quiet(&self, process: &Process, ready_line: &str) -> Result<()> {
        wait_until_still(process, ready_line, QUIET_SPAN, || Ok(self.fleet.calls().total)).await
    }

    /// Has a Kubemoor that is not measured initialise the Nodes and serve `services`.
    pub async fn settle(&self, services: &[String]) -> Result<()> {
        let client = self.cluster.client();
        let kubemoor = self.spawn(self.kubemoor()?.arg("--secure-port=0"))?;
        for name in services {
            kubemoor.wait_until(name, STEP_TIMEOUT, async || service::address(&client, name).await).await?;
        }
        self.wait_until_idle(&kubemoor, LEADER_LINE).await?;
        stop(&kubemoor).await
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

async fn wait_until_still<W: PartialEq>(
    process: &Process,
    ready_line: &str,
    span: Duration,
    work: impl Fn() -> Result<W>,
) -> Result<()> {
    let (mut last_work, mut since) = (None, Instant::now());
    let is_still = async || {
        ensure!(process.log().contains(ready_line), "it has not logged {ready_line:?}");
        let work = Some(work()?);
        if work != last_work {
            (last_work, since) = (work, Instant::now());
        }
        ensure!(since.elapsed() >= span, "it is still at work");
        Ok(())
    };
    process.wait_until("the process to be idle", STEP_TIMEOUT, is_still).await
}

/// Ends a process as Kubernetes would, so that it gives up its Lease.
pub async fn stop(process: &Process) -> Result<()> {
    process.signal(Signal::TERM)?;
    ensure!(process.wait(STEP_TIMEOUT).await?.success(), "{}", process.log_tail());
    Ok(())
}

/// Returns within 5 ms of the moment at which `holds` does.
pub async fn until(holds: impl Fn() -> bool) -> Result<()> {
    let mut looks = tokio::time::interval(Duration::from_millis(5));
    while !holds() {
        looks.tick().await;
    }
    Ok(())
}

/// Awaits `step`, but fails with the end of the log if `process` exits or the step takes too long.
pub async fn supervise<T>(process: &Process, step: impl Future<Output = Result<T>>) -> Result<T> {
    supervise_for(STEP_TIMEOUT, process, step).await
}

pub async fn supervise_for<T>(
    limit: Duration,
    process: &Process,
    step: impl Future<Output = Result<T>>,
) -> Result<T> {
    let outcome = tokio::select! {
        outcome = step => outcome,
        exit = process.wait(limit) => Err(match exit {
            Ok(status) => anyhow!("the measured process ended ({status})"),
            Err(_) => anyhow!("the run did not finish in {limit:?}"),
        }),
    };
    outcome.map_err(|error| anyhow!("{error:#}\n{}", process.log_tail()))
}
