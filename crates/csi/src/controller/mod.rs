//! The Controller service, for any [`VolumeBackend`].

mod capacity;
mod deletion;
mod kubernetes;
mod notices;
mod objects;
mod service;

use std::sync::Arc;
use std::time::Duration;

use kubemoor_cluster::Cluster;
use kubemoor_provider::volumes::{Result, VolumeBackend};
use tokio::time::sleep;
use tonic::{Response, Status};

pub(crate) use self::deletion::is_kept;
pub(crate) use self::kubernetes::ClusterAccess;
use crate::busy::BusyVolumes;
use crate::status;

/// How often to look for volumes that need a repair. It is shorter than a host takes to start its VMs.
const REPAIR_PERIOD: Duration = Duration::from_secs(3);
/// The longer pause after a repair, or the search for one, has failed.
const REPAIR_PAUSE: Duration = Duration::from_secs(10);

/// The CSI Controller service. Clones of this value share all state.
#[derive(Clone)]
pub struct ControllerPlugin(Arc<Driver>);

struct Driver {
    backend: Box<dyn VolumeBackend>,
    kubernetes: ClusterAccess,
    busy: BusyVolumes,
}

impl ControllerPlugin {
    pub fn new(backend: Box<dyn VolumeBackend>, cluster: &Cluster) -> Self {
        let kubernetes = ClusterAccess::new(cluster, backend.driver());
        Self(Arc::new(Driver { backend, kubernetes, busy: BusyVolumes::default() }))
    }

    /// Waits until no volume is being worked on.
    pub async fn idle(&self) {
        self.0.busy.idle().await;
    }

    /// Does the backend's work that no sidecar asks for. It never returns.
    pub async fn keep_repairing(self) {
        let Driver { backend, kubernetes, busy } = &*self.0;
        loop {
            let mut pause = REPAIR_PERIOD;
            let due = backend.due_for_repair(kubernetes).await.unwrap_or_else(|error| {
                tracing::warn!("{error}");
                pause = REPAIR_PAUSE;
                Vec::new()
            });
            for volume_id in due {
                // Skip a volume that a call is working on. It is repaired in a later round.
                let Ok(_guard) = busy.claim(&volume_id) else { continue };
                if let Err(error) = backend.repair(&volume_id, kubernetes).await {
                    tracing::warn!(volume = volume_id, "{error}");
                    pause = REPAIR_PAUSE;
                }
            }
            sleep(pause).await;
        }
    }

    /// Runs `work` while holding the lock on the volume `key`. The work runs to its end even if the caller gives up.
    async fn exclusively<T, F>(
        &self,
        key: &str,
        work: impl FnOnce(Arc<Driver>) -> F,
    ) -> tonic::Result<Response<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let guard = self.0.busy.claim(key)?;
        let work = work(Arc::clone(&self.0));
        let task = tokio::spawn(async move {
            let _guard = guard;
            work.await
        });
        answer(task.await.map_err(|error| Status::internal(error.to_string()))?)
    }
}

fn answer<T>(outcome: Result<T>) -> tonic::Result<Response<T>> {
    outcome.map(Response::new).map_err(status::of)
}

fn signed(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
