//! Keeps a cluster that was restored from an etcd snapshot away from the original's volumes.
//!
//! Such a copy has the original's PersistentVolumes and credentials. Once its silent Nodes are deleted, Kubernetes asks
//! for their disks to be detached, although the original's servers still use them.

use std::time::Duration;

use jiff::Timestamp;
use kubemoor_cluster::{ApiError, Cluster, LeaseAnnotations};
use kubemoor_core::cluster::{Node, SETTLING_TIME};
use kubemoor_provider::volumes::{Kubernetes, Result, VolumeError};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::Driver;
use super::kubernetes::cannot;
use super::witnesses::{self, Witness};

const ANNOTATION: &str = "kubemoor.dev/witnesses";
const RECORDING_PERIOD: Duration = Duration::from_secs(300);
/// How long a refusal is repeated without a new look, as every volume's sidecar keeps asking.
const REFUSAL_KEPT: Duration = Duration::from_secs(2);

pub(super) struct CopyGuard {
    lease: LeaseAnnotations,
    /// The command that removes the record.
    take_over: String,
    started: Timestamp,
    /// The latest look, and when it ended.
    verdict: Mutex<Option<(Instant, Result<Original>)>>,
}

/// How sure it is that this cluster is the original.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Original {
    /// It rests on a Ready condition that may have come with a snapshot, so there is a second look.
    Believed,
    /// It stays so for this process, whatever becomes of the Nodes.
    Proved,
}

impl CopyGuard {
    pub fn new(cluster: &Cluster, driver: &str) -> Self {
        let name = format!("kubemoor-witnesses-{}", driver.replace('.', "-"));
        Self {
            take_over: format!("kubectl -n {} delete lease {name}", cluster.default_namespace()),
            lease: cluster.lease_annotations(name),
            started: Timestamp::now(),
            verdict: Mutex::default(),
        }
    }

    async fn recorded(&self) -> Result<Vec<Witness>> {
        match self.lease.get(ANNOTATION).await {
            // Such a role has recorded nothing either. The failure to record is logged.
            Err(ApiError::Forbidden(_)) => Ok(Vec::new()),
            text => Ok(serde_json::from_str(&text.map_err(cannot("get leases"))?).unwrap_or_default()),
        }
    }

    fn refusal(&self, cause: &str) -> VolumeError {
        VolumeError::blocked(
            format!("no volume is changed, as this cluster may be a restored copy: {cause}"),
            format!(
                "none is needed in a restore drill. If this cluster is to have the volumes, stop the other cluster's \
                 servers, or run: {}",
                self.take_over
            ),
        )
    }
}

impl Driver {
    /// Succeeds unless the cluster may be a copy of one that still runs.
    pub(super) async fn confirm_original(&self) -> Result<()> {
        self.copy_verdict().await.map(drop)
    }

    /// Keeps the record current. It never returns.
    pub(super) async fn keep_witnesses(&self) {
        let mut pause = SETTLING_TIME.unsigned_abs();
        loop {
            if let Err(error) = self.record_witnesses().await {
                tracing::warn!("{error}");
            }
            sleep(pause).await;
            pause = RECORDING_PERIOD;
            self.copy_guard.verdict.lock().await.take_if(|(_, last)| !matches!(last, Ok(Original::Proved)));
        }
    }

    async fn copy_verdict(&self) -> Result<Original> {
        let mut verdict = self.copy_guard.verdict.lock().await;
        match &*verdict {
            Some((at, outcome)) if outcome.is_ok() || at.elapsed() < REFUSAL_KEPT => outcome.clone(),
            _ => {
                let outcome = self.look_for_witnesses().await;
                verdict.insert((Instant::now(), outcome)).1.clone()
            }
        }
    }

    async fn look_for_witnesses(&self) -> Result<Original> {
        let (guard, now) = (&self.copy_guard, Timestamp::now());
        let recorded = guard.recorded().await?;
        if recorded.is_empty() {
            return Ok(Original::Proved);
        }
        let nodes = self.kubernetes.nodes().await?;
        let is_ready_witness = |node: &&Node| node.is_ready() && recorded.iter().any(|one| one.is(node));
        let (reporting, doubted): (Vec<_>, Vec<_>) =
            nodes.iter().filter(is_ready_witness).partition(|node| node.is_reporting(guard.started, now));

        for node in &reporting {
            if !self.has_twin(node, &nodes).await {
                let has_settled = now.duration_since(guard.started) >= SETTLING_TIME;
                return Ok(if has_settled { Original::Proved } else { Original::Believed });
            }
        }
        if !doubted.is_empty() {
            return Err(VolumeError::busy("the Nodes have yet to show that they report to this cluster"));
        }
        if let Some(Node { name, .. }) = reporting.first() {
            return Err(guard.refusal(&format!("two running servers have the system UUID of Node {name}")));
        }
        match self.first_running(&recorded).await? {
            Some(Witness { name, .. }) => Err(guard.refusal(&format!(
                "none of the Nodes that it had reports to it, and the server of Node {name} is still running"
            ))),
            None => Ok(Original::Proved),
        }
    }

    /// A machine that was restored from a backup keeps its UUID, so its kubelet passes for the original's.
    async fn has_twin(&self, node: &Node, nodes: &[Node]) -> bool {
        let Some(uuid) = witnesses::own_uuid(node, nodes) else { return false };
        for backend in (self.backends)().values() {
            if backend.runs_twice(uuid).await {
                return true;
            }
        }
        false
    }

    async fn first_running<'a>(&self, recorded: &'a [Witness]) -> Result<Option<&'a Witness>> {
        let checking = |error: VolumeError| error.during("checking that this cluster is no restored copy");
        for backend in (self.backends)().values() {
            for witness in recorded {
                let (id, uuid) = (witness.server_id.as_deref(), witness.system_uuid());
                if backend.is_running(id, uuid).await.map_err(checking)? {
                    return Ok(Some(witness));
                }
            }
        }
        Ok(None)
    }

    async fn record_witnesses(&self) -> Result<()> {
        if self.copy_verdict().await? != Original::Proved {
            return Ok(());
        }
        let chosen = witnesses::choose(&self.kubernetes.registered_nodes().await?);
        if chosen.is_empty() {
            return Ok(());
        }
        let text = serde_json::json!(chosen).to_string();
        let written = self.copy_guard.lease.update(ANNOTATION, |_| text.clone()).await;
        written.map(drop).map_err(|error| {
            cannot("get, create and update leases")(error)
                .during("a restored copy of this cluster would not be kept from its volumes")
        })
    }
}
