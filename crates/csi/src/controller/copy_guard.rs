//! Keeps a cluster that was restored from an etcd snapshot away from the original's volumes.
//!
//! Such a copy has the original's PersistentVolumes and credentials. Once its silent Nodes are deleted, Kubernetes asks
//! for their disks to be detached, although the original's servers still use them.

use std::sync::atomic::{AtomicBool, Ordering};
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
    verdict: Mutex<Option<(Instant, Result<()>)>>,
    /// Once the cluster is proved to be the original, it stays so for this process, whatever becomes of its Nodes.
    is_proved: AtomicBool,
}

impl CopyGuard {
    pub fn new(cluster: &Cluster, driver: &str) -> Self {
        let name = format!("kubemoor-witnesses-{}", driver.replace('.', "-"));
        Self {
            take_over: format!("kubectl -n {} delete lease {name}", cluster.default_namespace()),
            lease: cluster.lease_annotations(name),
            started: Timestamp::now(),
            verdict: Mutex::default(),
            is_proved: AtomicBool::default(),
        }
    }

    async fn recorded(&self) -> Result<Vec<Witness>> {
        match self.lease.get(ANNOTATION).await {
            // Such a role has recorded nothing either. The failure to record is logged.
            Err(ApiError::Forbidden(_)) => Ok(Vec::new()),
            text => Ok(serde_json::from_str(&text.map_err(cannot("get leases"))?).unwrap_or_default()),
        }
    }

    fn refusal(&self, witness: &Witness) -> VolumeError {
        VolumeError::blocked(
            format!(
                "no volume is changed, as this cluster may be a restored copy: none of the Nodes that it had reports to \
                 it, and the server of Node {} is still running",
                witness.name
            ),
            format!(
                "none is needed in a restore drill. If this cluster is to have the volumes, stop those servers, or run: {}",
                self.take_over
            ),
        )
    }
}

impl Driver {
    /// Succeeds unless the cluster may be a copy of one that still runs.
    pub(super) async fn confirm_original(&self) -> Result<()> {
        let mut verdict = self.copy_guard.verdict.lock().await;
        match &*verdict {
            Some((at, outcome)) if outcome.is_ok() || at.elapsed() < REFUSAL_KEPT => outcome.clone(),
            _ => {
                let outcome = self.look_for_witnesses().await;
                verdict.insert((Instant::now(), outcome)).1.clone()
            }
        }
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
            // The first look may have believed a Ready condition from the snapshot.
            if !self.copy_guard.is_proved.load(Ordering::Relaxed) {
                self.copy_guard.verdict.lock().await.take();
            }
        }
    }

    async fn look_for_witnesses(&self) -> Result<()> {
        let (guard, now) = (&self.copy_guard, Timestamp::now());
        let recorded = guard.recorded().await?;
        let mut nodes = if recorded.is_empty() { Vec::new() } else { self.kubernetes.nodes().await? };
        nodes.retain(|node| recorded.iter().any(|witness| witness.is(node)));

        if nodes.iter().any(|node| node.is_reporting(guard.started, now)) {
            guard.is_proved.store(now.duration_since(guard.started) >= SETTLING_TIME, Ordering::Relaxed);
            return Ok(());
        }
        if nodes.iter().any(Node::is_ready) {
            return Err(VolumeError::busy("the Nodes have yet to show that they report to this cluster"));
        }
        for backend in (self.backends)().values() {
            for witness in &recorded {
                let is_running =
                    backend.is_running(witness.server_id.as_deref(), witness.system_uuid()).await;
                if is_running
                    .map_err(|error| error.during("checking that this cluster is no restored copy"))?
                {
                    return Err(guard.refusal(witness));
                }
            }
        }
        guard.is_proved.store(true, Ordering::Relaxed);
        Ok(())
    }

    async fn record_witnesses(&self) -> Result<()> {
        self.confirm_original().await?;
        if !self.copy_guard.is_proved.load(Ordering::Relaxed) {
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
